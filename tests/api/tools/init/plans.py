"""What a config says, and what its source reads."""

from dataclasses import replace

import numpy as np

from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.files.listing import list_inputs


def _chunks(plan, fields):
    files = list_inputs(plan.config.input, None, plan.config.splits)
    return open_source(plan.config.input, fields, files).read([Piece(file) for file in files])


def good_and_bad_rows(plan):
    counts = [(len(chunk) - len(chunk.bad_rows), len(chunk.bad_rows)) for chunk in _chunks(plan, plan.fields)]
    return np.sum(counts, 0).tolist()


def read(plan, name):
    """A declared field's values, also if it is dropped."""
    declared = {field.name: field for field in plan.config.input.declared_fields()}
    fields = declared | {task: replace(declared[task], is_label=True) for task in plan.config.tasks}
    values = []
    for chunk in _chunks(plan, fields):
        assert not chunk.bad_rows
        values += chunk.load([name])[name].to_pylist()
    return values


def types(plan):
    return {field.name: (field.dtype, field.length) for field in plan.config.input.declared_fields()}


def chains(plan):
    return {
        name: [next(iter(each)) for each in chain.operations] for name, chain in plan.config.preprocess.features.items()
    }
