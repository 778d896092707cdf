"""The errors that a user can cause and fix. The command line prints them without a traceback."""

from typing import NamedTuple


class RecprepError(Exception):
    """The base of every error that recprep raises on purpose."""

    exit_status = 1


class ConfigError(RecprepError, ValueError):
    """The config or an argument is wrong. The message starts with the key."""


class DataError(RecprepError):
    """An input file is missing, damaged or does not fit the config."""


class NotThereYet(DataError):
    """A folder of a window of days or hours has no data. The same job may succeed later."""

    exit_status = 75


class Unexpected(DataError):
    """The finished work misses an expectation. It is kept, and the same job with `accept` commits it."""

    exit_status = 3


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
