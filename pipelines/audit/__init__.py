"""Checks on datasets and configs: serving parity, `verify`, `diff`, `advise` and `inspect`."""
