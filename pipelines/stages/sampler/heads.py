"""For `recprep check`: the job's rules for the sampler's tables, on as much of each as is quick to read."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.checked import CheckedRows
from recprep.pipelines.stages.sampler.edges import LISTS, refuse_unlisted
from recprep.pipelines.stages.sampler.items import log_probabilities
from recprep.pipelines.stages.sampler.tables import Chunks, SamplerTable
from recprep.schemas.sampler import ITEMS, USERS
from recprep.transforms.core.on_arrow import Computed
from recprep.transforms.plan import Plan
from recprep.transforms.plan.joins.logs import Log
from recprep.transforms.plan.sampler import SamplerPlan
from recprep.transforms.plan.sampler_tables import ITEM, USER

MOST_ROWS = 2_000_000


def check_tables(plan: Plan, sampler: SamplerPlan, files: Mapping[str, Sequence[InputFile]]) -> None:
    """Leaves out a table that has joins or `unique`, since only the job can tell what its rows are."""
    tables = {
        kind: SamplerTable(kind, sampler, partial(_chunks, plan, plan.logs[each.name], files[each.name]))
        for kind, each in sampler.tables.items()
        if not plan.logs[each.name].rounds
    }
    heads = {kind: _Head(table) for kind, table in tables.items()}
    for kind, role in ((ITEMS, ITEM), (USERS, USER)):
        if head := heads.get(kind):
            tables[kind].refuse_repeats(role, np.sort(head.keys(role)))
            for edges in (heads[each] for each in LISTS if each in heads and head.is_whole):
                keys = edges.keys(role)
                refuse_unlisted(tables, role, keys[~np.isin(keys, head.keys(role))])
    if (items := heads.get(ITEMS)) and items.is_whole:
        if not items.weights:
            raise tables[ITEMS].emptied()
        log_probabilities(str(tables[ITEMS]), np.concatenate(items.weights), sampler.config.exponent, sampler)


class _Head:
    """The keys and weights of a table's first rows."""

    def __init__(self, table: SamplerTable) -> None:
        self._keys: list[Mapping[str, np.ndarray]] = []
        self.weights: list[np.ndarray] = []
        self.is_whole = True
        for read in table.read(table.chunks()):
            self._keys.append(read.keys)
            self.weights.append(read.weights.copy())
            if sum(map(len, self.weights)) > MOST_ROWS:
                self.is_whole = False
                break

    def keys(self, role: str) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(each[role] for each in self._keys)])


def _chunks(plan: Plan, log: Log, files: Sequence[InputFile]) -> Chunks:
    source, checks = open_source(log.table, log.fields, files, plan.config.ignore_data_errors), log.checks(False)
    for chunk in source.read([Piece(file) for file in files]):
        checked, faults = CheckedRows(plan, chunk), {}
        if len(chunk):
            computed = Computed(checks, chunk.held(list(checks.inputs)))
            checked.take_outputs(computed.arrays())
            faults = computed.bad_rows
        checked.reject_unless_dropped(faults)
        yield chunk, np.flatnonzero(checked.good())
