"""Config models, the feature schema and the manifest. Imports neither TensorFlow nor Beam."""
