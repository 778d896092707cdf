"""The first half of a round: each unit's rows become records, in sorted runs. A table's last round publishes it."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.runners.job import Job
from recprep.pipelines.serving.tables import least_row_bytes
from recprep.pipelines.sources.checked import CheckedRows, Fate
from recprep.pipelines.stages.join.broadcast import batches_of, key_filter
from recprep.pipelines.stages.join.errors import repeated_keys, require_like_units
from recprep.pipelines.stages.join.reading import rows_in_round
from recprep.pipelines.stages.join.records import ColumnReader, records_of
from recprep.pipelines.stages.join.results import (
    HOUR,
    MAX_BY_LIST_BYTES,
    Sent,
    broadcast_sides,
    group_name,
    is_held_whole,
    needs_sorting,
    published,
    table_group,
)
from recprep.pipelines.stages.read.cuts import units_of_log
from recprep.pipelines.stages.read.rejects import write_rejects
from recprep.pipelines.stages.read.units import Unit, input_units, listed_groups
from recprep.pipelines.stages.read.verdict import check_totals
from recprep.pipelines.stages.shuffle.group import Group
from recprep.pipelines.stages.shuffle.runs import RunWriter
from recprep.schemas.errors import DataError
from recprep.transforms.core.step import FILTERED
from recprep.transforms.keyed.extent import extent
from recprep.transforms.keyed.grouped import group as group_by_key
from recprep.transforms.keyed.measures import OWN
from recprep.transforms.keyed.records import EARLIEST, LATEST, READ_TODAY, SENT_AGAIN
from recprep.transforms.plan.joins.logs import Log, columns_of
from recprep.transforms.plan.joins.rounds import Grouping
from recprep.transforms.plan.serving import require_room
from recprep.transforms.rows.events import LATE, TIME, UNSEEN


def list_units(name: str | None, number: int, job: Job) -> Iterable[Unit]:
    log = job.plan.logs[name]
    is_counted = number == len(log.rounds)
    return units_of_log(job, name) if is_counted or _sides(job, log, number) else ()


def send_unit(name: str | None, number: int, job: Job, unit: Unit) -> Sent:
    log, result = job.plan.logs[name], Sent()
    sides, publishing = _sides(job, log, number), number == len(log.rounds)
    sent = columns_of(grouping.sides[side] for grouping, side in sides.values())
    if job.plan.scores and not name and not unit.resumed:  # These rows are no events.
        sides = {group: (grouping, side) for group, (grouping, side) in sides.items() if side == OWN}
    wheres = _wheres(sides.values())
    read = job.shared(f"columns {log.number} {number}", lambda: ColumnReader(sent))
    writers = {group: RunWriter(job.path("records", group, unit.name)) for group in sides}
    size = job.tables[name].size if name else input_units(job).size
    stage = f"join {name or 'keys'} {number + 1}" if number else f"join {name or 'keys'}"
    arrival = SENT_AGAIN if unit.resumed else READ_TODAY
    with write_rejects(job, f"table-{log.number}-{unit.name}") as add_rejects:
        for chunk, checked in rows_in_round(job, log, number, unit):
            if len(rows := np.flatnonzero(checked.good())):
                columns, times = read(chunk, rows), checked.flag(TIME)[rows]
                for where, key in wheres.items():
                    result.tally.conditions.count(key, len(rows), columns[where].true_count)
                for group, (grouping, side) in sides.items():
                    records = records_of(grouping, side, columns, times, chunk.position + rows, arrival)
                    keys = key_filter(job, grouping) if side == OWN else None
                    writers[group].add(records.take(keys.may_have(records)) if keys else records)
            if log.time and not unit.resumed:
                _note_times(job, log, checked, result)
            if publishing:
                add_rejects(result.tally.reject(chunk, checked.bad_rows))
                result.tally.count(checked, log)
            job.advance(stage, size, chunk.input_bytes, len(chunk))
    result.groups = {group: Group.of(writer.finish()) for group, writer in writers.items()}
    return result


def gather(name: str | None, number: int, job: Job, result: Sent) -> Sent:
    log = job.plan.logs[name]
    result.groups = {group: result.groups.get(group, Group()) for group in _sides(job, log, number)}
    result.tally.conditions.require_met(job.in_series)
    if name and number == len(log.rounds):
        _check_table(job, name, result)
        return result
    for grouping in (grouping for grouping in log.rounds[number] if needs_sorting(job, grouping)):
        for key, side in grouping.without(broadcast_sides(job, grouping)).sides.items():
            if side.table:
                require_like_units(log, result.times, job.plan.logs[side.table], published(job, side.table).times)
                result.groups[group_name(grouping, key)] = table_group(job, grouping, key)
    return result


def _check_table(job: Job, name: str, result: Sent) -> None:
    table = job.tables[name]
    check_totals(result.tally, job, lambda: table.source.names(next(listed_groups(job, name))[0]), name)
    for join in (each for each in job.plan.serving.joins if each.lookup.table == name and not each.lookup.timed):
        require_room(join.lookup, result.tally.staying * least_row_bytes(job.plan, join))
    for grouping, side in job.plan.logs[name].published:
        group = result.groups[group_name(grouping, side)]
        if grouping.is_by_list and group.bytes > MAX_BY_LIST_BYTES:
            raise DataError(
                f"tables.{name}: each worker holds what is joined by a list, and that is {group.bytes >> 20:,} MiB, "
                f"more than {MAX_BY_LIST_BYTES >> 20:,}. Take fewer fields, or filter the table"
            )
        if group.rows and grouping.measures and is_held_whole(job, grouping, side, group):  # No sweep will see it.
            with repeated_keys(job, grouping):
                group_by_key(pa.concat_batches(batches_of(group)))[0].refuse_repeats(side)


def _wheres(sides: Iterable[tuple[Grouping, str]]) -> dict[str, str]:
    """The columns of the records that say which events meet a `where`, each with its key in the config."""
    return {
        measure.where: grouping.sides[side].columns[measure.where].name
        for grouping, side in sides
        for measure in grouping.measures
        if measure.side == side and measure.where
    }


def _sides(job: Job, log: Log, number: int) -> dict[str, tuple[Grouping, str]]:
    """By the names of their groups."""
    wanted = (each for each in log.sent_in(number) if number == len(log.rounds) or needs_sorting(job, each[0]))
    return {group_name(*each): each for each in wanted}


def _note_times(job: Job, log: Log, checked: CheckedRows, result: Sent) -> None:
    """A row that is filtered or has a bad label still shows how far the log reaches, unlike an unreadable one."""
    left_out = (checked.flag(FILTERED) | checked.flag(UNSEEN)) & log.picked.is_cut_short
    left_out |= checked.has(Fate.REJECTED) & checked.flag(LATE)
    left_out[list(checked.chunk.bad_rows)] = True
    times = checked.flag(TIME)[~left_out]
    times = times[(times >= EARLIEST) & (times <= LATEST)]
    if not len(times):
        return
    if log.name or job.plan.config.keep_state:
        hours = pc.value_counts(times // HOUR)
        result.hours.update(dict(zip(hours.field(0).to_pylist(), hours.field(1).to_pylist(), strict=True)))
    else:
        times = np.array([times.min(), times.max()])
    result.times = extent(times, result.times)
