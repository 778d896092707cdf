"""A config as one graph of columns, from the fields of its logs to all that the job writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.config import Config
from recprep.transforms.core.ancestry import all_ancestors
from recprep.transforms.core.column import Column
from recprep.transforms.features.chains import Chains
from recprep.transforms.plan.features import FeatureColumns, build_features
from recprep.transforms.plan.joins.declare import Declared, declare_logs
from recprep.transforms.plan.joins.sessions import as_sessions
from recprep.transforms.plan.labels import Labels
from recprep.transforms.plan.outside import Outside
from recprep.transforms.plan.rows import RowColumns, build_rows
from recprep.transforms.plan.sampler_tables import declare_path_tables
from recprep.transforms.plan.scope import Scope


@dataclass(frozen=True)
class Graph:
    config: Config
    splits: Sequence[str]
    logs: Mapping[str | None, Declared]
    """The tables that are joined, and last the input, under None."""
    scope: Scope
    """The names that the steps use: the input's, or those of its sessions."""
    labels: Labels
    outcomes: Sequence[str]
    """The fields that the config says are known only after their row: labels, their times, and the sample weight."""
    rows: RowColumns
    computed: FeatureColumns


def build_graph(config: Config, outside: Outside, splits: Sequence[str], ordered: bool) -> Graph:
    chains = Chains(config.preprocess.features)
    logs, labels = declare_logs(config, outside, chains.included_tables)
    scope = as_sessions(config, logs[None].scope)
    rows = build_rows(config, logs[None], scope, labels, splits, ordered)
    outcomes = _outcomes(config, scope, labels)
    stored = {scope.named(name).field.name for name in outcomes}
    withheld = {name for name in scope if scope.named(name).field.name in stored}
    computed = build_features(config, chains, scope, withheld, outside)
    _add_twins(logs, list(rows.columns.values()))
    logs = declare_path_tables(config, logs, scope)
    return Graph(config, splits, logs, scope, labels, outcomes, rows, computed)


def _outcomes(config: Config, scope: Scope, labels: Labels) -> list[str]:
    names = [name for task in labels.read for name in labels.outcomes(task)]
    names += filter(None, [config.sample_weight])
    if rectify := config.preprocess.rectify_labels:
        names += [rectify.impressed_timestamp_field, *rectify.label_to_engaged_timestamp_field.values()]
    return [name for name in dict.fromkeys(names) if name in scope]


def _add_twins(logs: Mapping[str | None, Declared], rows: Sequence[Column]) -> None:
    """A condition on a joined value asks its join for a twin of that value, which the join must then make too."""
    if logs[None].lookups:
        tests = (test for log in logs.values() for test in log.tests)
        joined = (column for log in logs.values() for lookup in log.lookups.values() for column in lookup.columns)
        used = all_ancestors([*rows, *tests, *joined])
        for log in logs.values():
            log.lookups = {key: lookup.with_twins(used) for key, lookup in log.lookups.items()}
