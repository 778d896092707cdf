"""A config's joins in words, for `check`."""

from collections.abc import Iterator, Mapping, Sequence

from recprep.schemas.conditions import Condition
from recprep.schemas.config import Config
from recprep.schemas.joins import Aggregate, Join, Unique
from recprep.schemas.names import listed
from recprep.schemas.times import duration_text
from recprep.transforms.rows.filter import EXCLUSIONS


def describe_joins(config: Config) -> Iterator[str]:
    for name, table in config.tables.items():
        yield from (f"in {name}, {line}" for line in _unique(table.unique))
        for join in table.joins:
            yield from (f"in {name}, {line}" for line in _join(join, config))
    yield from _unique(config.unique)
    if counts := [f"each {name} has {least}" for name, least in config.preprocess.k_core.items()]:
        yield f"after the filter, drop rows until {listed(counts)}"
    for name, task in config.tasks.items():
        if events := task.events:
            value = f"the sum of {events.of} over" if events.of else "1 if there are"
            yield (
                f"label {name}: {value} {events.table} {_same(events.by)}{_where(events.where)}, within "
                f"{duration_text(events.within)} from the row's time and before the key's next later row"
            )
    for join in config.joins:
        yield from _join(join, config)
    if sessions := config.sessions:
        yield (
            f"merge rows with the same {listed(sessions.by)} into sessions of {sessions.min_length:,} to "
            f"{sessions.max_length:,} rows, which end at a pause of more than {duration_text(sessions.gap)}"
        )


def _unique(unique: Unique | None) -> Iterator[str]:
    if unique:
        order = f" by {unique.order}" if unique.order else ""
        yield f"keep the {unique.keep}{order} of the rows with the same {listed(unique.by)}"


def _join(join: Join, config: Config) -> Iterator[str]:
    events, fields = f"{join.table or 'rows'} {_same(join.by)}", listed(list(join.fields))
    if join.table and not config.tables[join.table].time:
        yield f"join {fields}: from the row of {events}"
        return
    by_group = config.groups and join in config.joins and not join.makes_any(config.groups.by)
    now = "the first time of the row's group" if by_group else "the row's time"
    end = f"{duration_text(join.delay)} before {now}" if join.delay else now
    if join.refresh:
        end = f"the last multiple of {duration_text(join.refresh)} in {config.input.zone_of(config.time)} as of {end}"

    def seen(aggregate: Aggregate) -> str:
        window = aggregate.window or join.window
        span = f"in the {duration_text(window)} up to {end}" if window else f"up to {end}"
        ties = "and the earlier rows at that instant" if join.ties == "ordered" else "that instant excluded"
        return f"{events}{_where([*join.where, *aggregate.where])}, {span}, {ties}"

    if join.fields:
        yield f"join {fields}: from the latest of {seen(Aggregate(op='count'))}"
    for name, each in join.aggregates.items():
        what = {
            "count": f"the number of {each.of} values in" if each.of else "the number of",
            "last": f"{each.of} of the last {each.length:,} of" if each.length else f"{each.of} of the latest of",
            "seconds_since": "the seconds since the latest of",
        }.get(each.op, f"the {each.op} of {each.of} over")
        prior = f", with {each.prior.count:g} more of {each.prior.mean:g}" if each.prior else ""
        yield f"join {name}: {what} {seen(each)}{prior}"


def _same(by: Mapping[str, str]) -> str:
    return "with " + " and ".join(f"the same {a}" if a == b else f"the row's {a} as {b}" for a, b in by.items())


def _where(conditions: Sequence[Condition]) -> str:
    def words(each: Condition) -> str:
        # What is excluded may be ids that must leave no trace, as in a filter.
        shown = f"{len(each.value):,} value(s)" if each.op in EXCLUSIONS else listed(each.value)
        return f"{each.field} {each.op} {shown}".strip()

    return " where " + " and ".join(map(words, conditions)) if conditions else ""
