"""The errors that a user can cause and fix. The command line prints them without a traceback."""

from typing import NamedTuple


class RecprepError(Exception):
    """The base of every error that recprep raises on purpose."""


class ConfigError(RecprepError, ValueError):
    """The config or an argument is wrong. The message starts with the key."""


class DataError(RecprepError):
    """An input file is missing, damaged or does not fit the config."""


class DatasetError(RecprepError):
    """An output folder cannot be written, or is not a whole dataset."""


class BadRow(NamedTuple):
    reason: str
    """A few fixed words, by which bad rows are counted: "wrong length"."""
    feature: str | None
    detail: str
    """What was found and what was expected."""
    fatal: bool = False
    """Whether it fails the job even with `ignore_data_errors`."""

    def describe(self, place: str) -> str:
        return f"{place}{f', feature {self.feature!r}' if self.feature else ''}: {self.detail}"
