"""Runs a program on both backends, which must agree to the bit."""

import numpy as np
import tensorflow as tf

from recprep.schemas.features import MISSING
from recprep.transforms.core.column import derive
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.maths.graph import GraphMaths
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import Given
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.types import ColumnType
from tests.support import assert_same_bits


def run_on(xp, program, serving, columns):
    """Markers stand for absent values, in the columns and in the outputs."""

    def take_in(intake):
        values = np.stack([columns[name].reshape(len(columns[name]), -1) for name in intake.names])
        absent = values == MISSING.get(values.dtype.name)
        values = values != 0 if intake.type.dtype == "bool" else values
        return Stack(xp.asarray(values), xp.asarray(absent))

    results, faults = program.run(xp, take_in, serving)
    outputs = {}
    for output, stack in results:
        marker = MISSING.get(output.type.dtype)
        values = np.asarray(stack.values if marker is None else stack.filled(xp, marker))
        outputs |= {name: values[at, :, 0] if output.type.scalar else values[at] for name, at in output.places.items()}
    bad = [np.asarray(fault.where).any(axis=0) for fault in faults]
    return outputs, [where for where in bad if where.any()]


def run(program, serving=False, **columns):
    """The outputs, and for each check that fails, which values fail it."""
    outputs, faults = run_on(NumPyMaths, program, serving, columns)
    with tf.device("/CPU:0"):
        theirs, their_faults = run_on(GraphMaths(), program, serving, columns)
    for name, values in outputs.items():
        is_number = values == values
        assert (is_number == (theirs[name] == theirs[name])).all()
        assert_same_bits(values[is_number], theirs[name][is_number])
    np.testing.assert_equal(faults, their_faults)
    return outputs, faults


def apply(operation, *columns, serving=False):
    named = {str(number): values for number, values in enumerate(columns)}
    inputs = (Given.column(name, ColumnType(values.dtype.name, values.shape[1])) for name, values in named.items())
    outputs, faults = run(Program({"result": derive(operation, *inputs)}), serving, **named)
    return outputs["result"], faults
