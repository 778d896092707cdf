"""The Beam job. `graph` is the pipeline from top to bottom, and `driver` what happens before and after it."""
