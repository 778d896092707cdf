"""The errors that a user can cause and fix. The command line prints them without a traceback."""


class RecprepError(Exception):
    """The base of every error that recprep raises on purpose."""


class ConfigError(RecprepError, ValueError):
    """The config or an argument is wrong. The message starts with the key."""


class DataError(RecprepError):
    """An input file is missing, damaged or does not fit the config."""


class DatasetError(RecprepError):
    """An output folder cannot be written, or is not a whole dataset."""
