"""A config compiled to a plan, with every name, index, mask and dtype checked before any data is read.

`graph` makes the config into columns, `leaks` checks them, and `lower` turns them into the programs that a job runs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from recprep.schemas.config import RESERVED_FOLDERS, TRAIN, Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import PASSTHROUGH, Field, Groups, Scalar, Schema
from recprep.transforms.core.ancestry import sources
from recprep.transforms.core.column import Column
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.program import Program
from recprep.transforms.core.sources import field_of
from recprep.transforms.features.slicing import ReadFile
from recprep.transforms.plan.erasure import Erasure
from recprep.transforms.plan.expect import expected_fields
from recprep.transforms.plan.graph import Graph, build_graph
from recprep.transforms.plan.groups import stored_groups
from recprep.transforms.plan.joins.included import included_keys
from recprep.transforms.plan.joins.logs import Log, compile_logs
from recprep.transforms.plan.joins.rounds import Grouping
from recprep.transforms.plan.joins.sessions import session_lists
from recprep.transforms.plan.leaks import Doubt, refuse_leaks
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.passes import FitPass, fitted_columns, schedule_passes
from recprep.transforms.plan.reading import compared_values, fields_read, only_stored, used_lengths
from recprep.transforms.plan.sampler import SamplerPlan, compile_sampler, with_table_tokens
from recprep.transforms.plan.scoring import asked_fields, scoring_graph
from recprep.transforms.plan.serving import ServingPlan, compile_serving


@dataclass(frozen=True)
class Plan:
    config: Config
    splits: Sequence[str]
    fields: Mapping[str, Field]
    """What the steps take, by stored name: fields as they are read, or as joins and sessions make them."""
    source_fields: Mapping[str, Field]
    """What to read from the input."""
    logs: Mapping[str | None, Log]
    """The tables that are joined, and last the input, under None. Empty if nothing is joined or sorted by key."""
    rows: Program
    """Steps 0 to 3: each row's fate, labels and weights."""
    computed: Program
    """Steps 0 and 4 to 8: the features, the labels that are made of one, and the checks of both."""
    feature_names: Sequence[str]
    entries: Mapping[str, Sequence[Column]]
    """Each entry of the fit, with the columns that use it."""
    passes: Sequence[FitPass]
    erased_tokens: Mapping[str, Sequence[Scalar]]
    """For an entry of the fit, the ids that filters exclude from every column that it is fitted on."""
    function: Column | None
    """The call of the user's `preprocessing_fn`."""
    split_of_key: Column | None
    waits_for: Mapping[str, Sequence[str]]
    """With `pending: task`: for each task, the labels from events that it needs, by their keys in the config."""
    stored_names: Mapping[str, str]
    """Of the fields in `expect.missing`."""
    sampler: SamplerPlan | None
    serving: ServingPlan
    groups: Groups | None
    included: Mapping[str, Grouping]
    """For each vocabulary with `include`, by its entry of the fit, the sort to which its table sends its keys."""
    doubts: Sequence[Doubt] = ()
    scores: bool = False
    """Whether its rows only ask: they have no labels, join no other row's past, and leave no state."""

    @cached_property
    def features(self) -> Program:
        """The features' share of `computed`, which is also the serving graph."""
        is_all = len(self.feature_names) == len(self.computed.columns)
        return self.computed if is_all else self.computed.only(self.feature_names)

    @property
    def labels(self) -> dict[str, Column]:
        return {task: self.rows.columns.get(task) or self.computed.columns[task] for task in self.config.tasks}

    @property
    def schema(self) -> Schema:
        labels = {task: self.rows.outputs.get(task) or self.computed.outputs[task] for task in self.config.tasks}
        keys = {name: self.rows.outputs[name] for name in (self.sampler.keys if self.sampler else ())}
        passthrough = {name: self.computed.outputs[name] for name in self.passthrough}
        return Schema(
            features=dict(self.features.outputs), labels=labels, keys=keys, passthrough=passthrough, groups=self.groups
        )

    @property
    def passthrough(self) -> dict[str, Column]:
        return {
            name: self.computed.columns[name]
            for name in (PASSTHROUGH + each for each in self.config.preprocess.passthrough)
        }

    @property
    def used_lengths(self) -> dict[str, int]:
        return {name: field.used_length for name, field in self.fields.items() if field.used_length}

    def fitted(self, fit: Fit) -> "Plan":
        return replace(self, computed=replace(self.computed, fit=fit))


def compile_plan(config: Config, read_file: ReadFile, split: str = TRAIN, ordered: bool = True) -> Plan:
    """`split` names the only split, unless the config has its own. `ordered` is false for rows that have no order."""
    graph = build_graph(config, Outside(read_file), split_names(config, split), ordered)
    doubts = refuse_leaks(graph)
    return replace(lower(graph), doubts=doubts)


def compile_scoring(config: Config, read_file: ReadFile, split: str, has_state: bool) -> Plan:
    graph = scoring_graph(config, Outside(read_file), split, has_state)
    plan, asked = lower(graph), asked_fields(graph)

    def if_there(fields: Mapping[str, Field]) -> dict[str, Field]:
        return {name: each if name in asked else replace(each, optional=True) for name, each in fields.items()}

    logs = {name: log if name else replace(log, fields=if_there(log.fields)) for name, log in plan.logs.items()}
    groups = compile_plan(config, read_file, split).groups if config.groups else None
    return replace(plan, source_fields=if_there(plan.source_fields), logs=logs, groups=groups, scores=True)


def lower(graph: Graph) -> Plan:
    config, made, erasure = graph.config, graph.computed, Erasure(graph.logs.values())
    checks = {f"\0check/{number}": check for number, check in enumerate([*made.checks, *made.label_checks])}
    rows, computed = (
        Program(graph.rows.columns),
        Program({**made.features, **made.labels, **made.passthrough, **checks}),
    )
    of_features = [*computed.columns.values(), *made.lenders]
    entries = fitted_columns(of_features)
    passes = schedule_passes(entries)

    handed = sources([*rows.columns.values(), *of_features])
    labels = {task: graph.labels[task] for task in config.tasks if task in graph.labels}
    included = included_keys(graph.logs, {entry: each for some in passes for entry, each in some.items()})
    sampler = compile_sampler(config, graph.logs, graph.scope, Program({**made.features, **made.labels}), erasure)
    if sampler:
        passes, included = with_table_tokens(sampler, passes, included)
    only_read = list(included.values())
    logs = compile_logs(config, graph.logs, labels, session_lists(handed), erasure, graph.rows.of_groups, only_read)
    for table in sampler.tables.values() if sampler else ():
        logs[table.name] = replace(logs[table.name], read_later=[*logs[table.name].read_later, *table.columns.values()])
    of_rows = [*rows.columns.values(), *(logs[None].computed if logs else ())]
    compared = compared_values([*of_rows, *(column for log in logs.values() for column in log.computed)])
    for name, log in logs.items():
        logs[name] = replace(log, fields=fields_read(graph.logs[name].fields.stored, name, log.computed, compared))
    read = fields_read(graph.logs[None].fields.stored, None, [*of_rows, *of_features], compared)
    needed_whole = {field_of(source).name for source in sources(of_rows)}
    for name, length in used_lengths(of_features).items():
        if name not in needed_whole:
            read[name] = replace(read[name], used_length=length)
    for name in only_stored(of_features) - needed_whole:
        read[name] = replace(read[name], is_only_stored=True)

    order = list(dict.fromkeys([*graph.logs[None].fields.stored, *graph.scope.listed, *graph.scope]))
    by_name = {field_of(source).name: source for source in handed}
    fields = {name: _as_handed(by_name[name], read) for name in order if name in by_name}
    erased = {
        entry: list(set.intersection(*(erasure.ids(column) for column in analysis.columns)))
        for each in passes
        for entry, analysis in each.items()
    }
    joined = [name for lookup in graph.logs[None].lookups.values() for name in lookup.fields]
    serving = compile_serving(graph, order, erasure)
    return Plan(
        config=config,
        splits=graph.splits,
        fields=fields,
        source_fields=read,
        logs=logs,
        rows=rows,
        computed=computed,
        feature_names=list(made.features),
        entries=entries,
        passes=passes,
        erased_tokens={entry: ids for entry, ids in erased.items() if ids},
        function=made.call,
        split_of_key=graph.rows.split_of_key,
        waits_for=graph.rows.waits_for,
        stored_names=expected_fields(graph, {*read, *joined}),
        sampler=sampler,
        serving=serving,
        groups=stored_groups(config, made.features, made.passthrough, serving),
        included=included,
    )


def _as_handed(source: Column, read: Mapping[str, Field]) -> Field:
    """A field of the files as it is read, which may be in full or cut short; or one that a sort makes."""
    field = field_of(source)
    return field if source.inputs else read.get(field.name, field)


def split_names(config: Config, split: str) -> list[str]:
    own = config.splits.names if config.splits else [TRAIN, "valid", "test"] if config.input.time_windows else []
    if own and split != TRAIN:
        raise ConfigError(f"splits: this section writes the one split {split!r}, so it cannot have splits of its own")
    for name in own or [split]:
        if name in RESERVED_FOLDERS or "/" in name or name[0] in "._":
            raise ConfigError(f"splits: {name!r} cannot be the name of a split's folder")
    if own and TRAIN not in own and config.preprocess.downsample_negatives:
        raise ConfigError(f"splits: downsample_negatives applies to the split called {TRAIN!r}, and there is none")
    return own or [split]
