"""Keeps TensorFlow's and Beam's chatter off the command line."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

from recprep.transforms.core.lazy import tf


@contextlib.contextmanager
def libraries(with_tensorflow: bool = False) -> Iterator[None]:
    """Silences them for a while. What goes wrong still arrives, as an exception."""
    logging.disable(logging.ERROR)
    level = logging.NOTSET
    try:
        with warnings.catch_warnings(action="ignore"):
            if with_tensorflow:
                tf.module()
            yield
    except KeyboardInterrupt:
        level = logging.ERROR  # Workers are still busy, and Beam would log how they end.
        raise
    finally:
        logging.disable(level)
