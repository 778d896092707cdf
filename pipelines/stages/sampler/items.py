"""Each item's features, and its chance of being drawn."""

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.stages.sampler.tables import refuse
from recprep.schemas.errors import DataError
from recprep.transforms.core import arrow
from recprep.transforms.core.absent import without_ignored
from recprep.transforms.core.ancestry import substitute
from recprep.transforms.core.memory import kernel
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_of
from recprep.transforms.plan import Plan
from recprep.transforms.plan.sampler import SamplerPlan


class ItemFeatures:
    """The rows' own fitted steps, on the item table."""

    def __init__(self, plan: Plan, sampler: SamplerPlan) -> None:
        attributes = {field.name: field for field in sampler.attributes}
        program = plan.computed.only(sampler.features)
        # The table holds values as they were logged, also those that the rows have from a join.
        ruled = {
            source: without_ignored(source, field_of(source))
            for source in program.sources
            if source.inputs and field_of(source).name in attributes
        }
        program = Program(substitute(program.columns, ruled), program.fit)
        self.columns = dict(program.outputs)
        self.fields = [plan.fields[name] for name in program.inputs if name in attributes]
        # A `preprocessing_fn` takes every feature, also those that have no bearing on the outputs wanted here.
        self._absent = {name: spec for name, spec in program.inputs.items() if name not in attributes}
        self._program = program

    def __call__(self, chunk: Chunk, rows: np.ndarray) -> pa.RecordBatch:
        absent = {
            name: pa.nulls(len(rows), arrow.arrow_type(spec.dtype, spec.length)) for name, spec in self._absent.items()
        }
        computed = Computed(self._program, chunk.load([field.name for field in self.fields], rows) | absent)
        refuse(chunk, {int(rows[at]): bad for at, bad in computed.bad_rows.items()})
        return pa.record_batch(computed.columns()).select(list(self.columns))


def log_probabilities(table: str, weights: np.ndarray, sampler: SamplerPlan) -> np.ndarray:
    """Of a single draw. A weight of 0 gives minus infinity, whatever the exponent."""
    drawable, draws = weights > 0, sampler.draws
    if not (count := np.count_nonzero(drawable)):
        raise DataError(f"{table}: every weight is 0. Give items weights, or set `distribution: uniform`")
    if not draws.replacement and count < (needed := max(draws.num_sample, draws.num_eval_sample)):
        raise DataError(
            f"{table}: only {count:,} item(s) can be drawn, too few for {needed:,} negatives without replacement. "
            "Draw fewer, or set `replacement: true`"
        )
    logs = np.full(len(weights), -np.inf)
    logs[drawable] = sampler.config.exponent * np.log(weights[drawable], dtype=np.float64)
    logs -= logs.max()
    return logs - np.log(np.exp(logs).sum())


def alias_table(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's table: pick a slot uniformly, keep it with the first array's probability, else take the second's item.

    >>> alias_table(np.array([0.25, 0.75]))
    (array([0.5, 1. ], dtype=float32), array([1, 1]))
    """
    keep, alias = probabilities * len(probabilities), np.arange(len(probabilities))
    light, heavy = np.flatnonzero(keep < 1), np.flatnonzero(keep >= 1)
    _fill_slots(keep, alias, light, heavy)
    return np.minimum(keep, 1).astype(np.float32), alias


@kernel
def _fill_slots(keep: np.ndarray, alias: np.ndarray, light: np.ndarray, heavy: np.ndarray) -> None:
    """The heavy items in turn top up the light ones' slots. One that turns light is topped up by the next."""
    turn = 0
    for item in light[: len(light) if len(heavy) else 0]:
        alias[item] = heavy[turn]
        keep[heavy[turn]] -= 1 - keep[item]
        while keep[heavy[turn]] < 1 and turn + 1 < len(heavy):
            alias[heavy[turn]] = heavy[turn + 1]
            keep[heavy[turn + 1]] -= 1 - keep[heavy[turn]]
            turn += 1
