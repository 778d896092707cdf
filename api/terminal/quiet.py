"""Keeps TensorFlow's and Beam's chatter off the command line."""

import contextlib
import faulthandler
import logging
import os
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def libraries() -> Iterator[None]:
    """Silences them for a while. What goes wrong still arrives, as an exception."""
    logging.disable(logging.ERROR)
    level = logging.NOTSET
    try:
        with warnings.catch_warnings(action="ignore"), _native_code():
            yield
    except KeyboardInterrupt:
        level = logging.ERROR  # Workers are still busy, and Beam would log how they end.
        raise
    finally:
        logging.disable(level)


@contextlib.contextmanager
def _native_code() -> Iterator[None]:
    """It writes straight to descriptor 2, whatever its log level. Python's own messages, and a crash, go by a copy."""
    if sys.stderr is not sys.__stderr__:
        yield
        return
    with open(os.dup(2), "w", 1, sys.stderr.encoding, sys.stderr.errors) as copy, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        faulthandler.enable(copy)
        try:
            with contextlib.redirect_stderr(copy):
                yield
        finally:
            faulthandler.disable()
            os.dup2(copy.fileno(), 2)
