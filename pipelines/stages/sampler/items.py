"""Each item's features, and its chance of being drawn."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.base import Chunk
from recprep.pipelines.stages.sampler.tables import SamplerTable, refuse, sampler_of
from recprep.pipelines.stages.shuffle.merge import with_whole_keys
from recprep.schemas.errors import DataError
from recprep.transforms.core import arrow
from recprep.transforms.core.memory import kernel
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import ORDER
from recprep.transforms.plan import Plan
from recprep.transforms.plan.sampler import SamplerPlan, from_logged_values
from recprep.transforms.plan.sampler_tables import ITEM, WEIGHT


class ItemFeatures:
    """The rows' own fitted steps, on an item's attributes."""

    def __init__(self, plan: Plan, sampler: SamplerPlan) -> None:
        attributes = {field.name for field in sampler.attributes}
        program = plan.computed.only(sampler.features)
        program = Program(from_logged_values(program.columns, attributes), program.fit)
        self.columns = dict(program.outputs)
        self.inputs = [name for name in program.inputs if name in attributes]
        # A `preprocessing_fn` takes every feature, also those that have no bearing on the outputs wanted here.
        self._absent = {name: spec for name, spec in program.inputs.items() if name not in attributes}
        self._program = program

    @classmethod
    def of(cls, job: Job) -> "ItemFeatures":
        return job.shared("item features", lambda: cls(job.fitted_plan(), sampler_of(job)))

    def __call__(self, chunk: Chunk, rows: np.ndarray, values: Mapping[str, pa.Array]) -> pa.RecordBatch:
        """`values` has the `inputs` for those rows of the chunk."""
        absent = {
            name: pa.nulls(len(rows), arrow.arrow_type(spec.dtype, spec.length)) for name, spec in self._absent.items()
        }
        computed = Computed(self._program, {**values, **absent})
        refuse(chunk, {int(rows[at]): bad for at, bad in computed.bad_rows.items()})
        return pa.record_batch(computed.columns()).select(list(self.columns))


def item_records(features: pa.RecordBatch, keys: np.ndarray, weights: np.ndarray) -> pa.RecordBatch:
    """Items as they are regrouped."""
    return features.append_column(ORDER, pa.array(keys)).append_column(WEIGHT, pa.array(weights.astype(np.float64)))


def distinct_items(batches: Iterable[pa.RecordBatch], table: SamplerTable | None) -> Iterator[pa.RecordBatch]:
    """Of sorted records, each item's last, with the sum of its weights. A `table` must list each item once."""
    for rows in with_whole_keys(batches):
        keys = rows[ORDER].to_numpy()
        if table:
            table.refuse_repeats(ITEM, keys)
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        weights = np.add.reduceat(rows[WEIGHT].to_numpy(), firsts)
        lasts = rows.take(np.append(firsts[1:], len(rows)) - 1)
        yield lasts.drop_columns(WEIGHT).append_column(WEIGHT, pa.array(weights))


def log_probabilities(table: str, weights: np.ndarray, exponent: float, sampler: SamplerPlan) -> np.ndarray:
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
    logs[drawable] = exponent * np.log(weights[drawable], dtype=np.float64)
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
