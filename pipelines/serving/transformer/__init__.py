"""`recprep.transformer`: a dataset's features for raw requests, with neither TensorFlow nor Beam.

`saved` is how a dataset stores its steps, `request` reads the caller's values, and `transformer` runs the steps.
"""
