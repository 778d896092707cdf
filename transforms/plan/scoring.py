"""`--score-from`: the graph of a config for rows that have no outcome yet."""

from collections.abc import Sequence
from dataclasses import replace

from recprep.schemas.conditions import Condition
from recprep.schemas.config import Config, GroupBy, Serving
from recprep.schemas.errors import ConfigError
from recprep.schemas.expect import Expect
from recprep.transforms.core.ancestry import all_ancestors, ancestors, computed_from, needs, sources
from recprep.transforms.core.column import Column
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.core.step import FILTERED, ORDER, SPLIT
from recprep.transforms.plan.graph import Graph, build_graph
from recprep.transforms.plan.joins.declare import Declared
from recprep.transforms.plan.joins.group_start import FIRST_PLACE
from recprep.transforms.plan.joins.logs import verdicts_of
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.rows import RowColumns
from recprep.transforms.rows.events import KEYED
from recprep.transforms.rows.filter import EXCLUSIONS
from recprep.transforms.rows.series import IS_OWN, given_flag


def scoring_graph(config: Config, outside: Outside, split: str, has_state: bool) -> Graph:
    """It has the features and what passes through, and of the joins only those that they need."""
    if config.sessions:
        raise ConfigError("sessions: --score-from keeps its rows apart, so they make no sessions. Use --transform-from")
    config = _without_training(config, has_state)
    conditions = _conditions_that_apply(build_graph(config, outside, [split], True))
    config = config.model_copy(update={"preprocess": config.preprocess.model_copy(update={"filter": conditions})})
    graph = build_graph(config, outside, [split], True)

    made, log = graph.computed, graph.logs[None]
    wanted = [*made.features.values(), *made.passthrough.values(), *made.checks, *log.tests]
    used = set(all_ancestors([*wanted, *(key for _, key in log.group_keys)]))
    log.lookups = {key: lookup for key, lookup in log.lookups.items() if not used.isdisjoint(lookup.columns)}
    log.labelled = {}
    if not any(lookup.timed for lookup in log.lookups.values()):
        log.checked_time = None
    logs: dict[str | None, Declared] = {None: log}
    for name in reversed(list(graph.logs)):  # Each table stands before those that join it.
        if any(lookup.table == name for each in logs.values() for lookup in each.lookups.values()):
            logs[name] = graph.logs[name]
    columns = {name: column for name, column in graph.rows.columns.items() if name in (FILTERED, SPLIT, KEYED)}
    if config.groups:
        columns[ORDER], log.orders_groups = FIRST_PLACE, True
        if has_state:  # The rows that were pending belong to no group of the rows that are scored.
            log.group_keys = [*log.group_keys, (IS_OWN, given_flag(IS_OWN))]
    return replace(
        graph,
        config=config.model_copy(update={"tasks": {}}),
        logs={name: logs[name] for name in graph.logs if name in logs},
        rows=RowColumns(columns | (verdicts_of(log) if log.lookups else {}), None, {}),
        computed=replace(made, labels={}, label_checks=()),
    )


def asked_fields(graph: Graph) -> set[str]:
    """The stored fields that a row needs for its own features. The others only tell later rows what happened."""

    def own_inputs(column: Column) -> Sequence[Column]:
        source = source_of(column)
        return [mine for mine, _ in source.keys(column)] if source else computed_from(column)

    log = graph.logs[None]
    tests = (test for test, each in zip(log.tests, log.conditions, strict=True) if each.op not in EXCLUSIONS)
    passed = (column for name, column in graph.computed.passthrough.items() if needs(column).isdisjoint(graph.outcomes))
    wanted = [
        *graph.computed.features.values(),
        *passed,
        *tests,
        *filter(None, [log.checked_time, graph.rows.columns.get(KEYED)]),
    ]
    return {field_of(source).name for source in sources(ancestors(wanted, own_inputs))}


def _without_training(config: Config, has_state: bool) -> Config:
    steps = config.preprocess.model_copy(update={"downsample_negatives": None, "k_core": {}})
    output = config.output.model_copy(update={"shuffle": False, "cluster_by": []})
    return config.model_copy(
        update={"preprocess": steps, "output": output, "keep_state": has_state, "pending": "row"}
        | {"splits": None, "unique": None, "negative_sampler": None, "key_fields": [], "evaluation_tasks": []}
        | {"expect": Expect(), "serving": Serving(), "groups": config.groups and GroupBy(by=config.groups.by)}
    )


def _conditions_that_apply(graph: Graph) -> list[Condition]:
    """Conditions on outcomes and on a row's past choose what to learn from, so they go. Those that erase ids stay."""
    outcomes, lookups = _outcome_fields(graph), graph.logs[None].lookups.values()
    of_past = {each.field.name: each for lookup in lookups if lookup.timed for each, _ in lookup.aggregates}

    def applies(condition: Condition) -> bool:
        if aggregate := of_past.get(condition.field):
            return condition.op in EXCLUSIONS and aggregate.copies
        return condition.op in EXCLUSIONS or condition.field not in outcomes

    return list(filter(applies, graph.config.preprocess.filter))


def _outcome_fields(graph: Graph) -> set[str]:
    """The names of the fields that hold an outcome, also of those that a `feature` label is made of."""
    found = set(graph.outcomes)
    for task, label in graph.computed.labels.items():
        made_of = {name for name in graph.scope if graph.scope.named(name).field.name in needs(label)}
        found |= made_of - {*graph.config.tasks[task].known}
    return found
