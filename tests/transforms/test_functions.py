"""A user's `file.py` behaves as a module that was imported, also on a worker that lacks the file."""

import tensorflow as tf

from recprep.transforms.core.functions import UserFunction

SOURCE = b"""
from __future__ import annotations

import dataclasses
import pickle

import tensorflow as tf


@dataclasses.dataclass
class Settings:
    least: int


@tf.function
def at_least(value, least):
    if value < least:
        value = least
    return value


def apply(value):
    @dataclasses.dataclass
    class Result:
        value: tf.Tensor

    settings = pickle.loads(pickle.dumps(Settings(3)))
    return Result(at_least(value, tf.constant(settings.least))).value
"""


def test_dataclasses_autograph_and_pickle_work_in_a_file_and_in_its_copy(tmp_path):
    first, copy = (UserFunction("key", f"{tmp_path}/{folder}/steps.py:apply", SOURCE) for folder in "ab")
    assert [int(each.load()(tf.constant(1))) for each in (first, copy, first)] == [3, 3, 3]
