"""Refuses a graph in which a row's outcome can reach its features."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import listed
from recprep.transforms.core.column import Column, require
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.plan.facts import Fact, Use, ingredients, uses
from recprep.transforms.plan.graph import Graph


@dataclass(frozen=True)
class Doubt:
    """A label and features that a user's function cuts from the same lists or vectors. Only rows can tell how."""

    task: str
    features: Sequence[str]
    fields: Sequence[str]


def refuse_leaks(graph: Graph) -> list[Doubt]:
    """Returns what is left to be checked on a sample."""
    outcomes = {use.fact: name for name in graph.outcomes for use in ingredients(graph.scope[name])}
    if not outcomes and not graph.computed.labels:
        return []
    features = {name: uses(column) for name, column in graph.computed.features.items()}
    if outcomes:
        _refuse_in_joins(graph, outcomes)
        arguments = graph.computed.call.inputs if graph.computed.call else ()
        _refuse_outcomes(outcomes, [*features.items(), *((each.name, uses(each)) for each in arguments)])
        if sampler := graph.config.negative_sampler:
            fields: dict[str, Sequence[str | None]] = {
                "item_id_field": [sampler.item_id_field],
                "user_id_field": [sampler.user_id_field],
                "attr_fields": list(sampler.attr_fields),
            }
            for key, names in fields.items():
                given = ((name, uses(graph.scope[name])) for name in names if name and name in graph.scope)
                _refuse_outcomes(outcomes, given, f"negative_sampler.{key}")
    doubts = (_check_feature_label(graph, task, label, features) for task, label in graph.computed.labels.items())
    return [doubt for doubt in doubts if doubt]


def _refuse_outcomes(
    outcomes: Mapping[Fact, str], features: Iterable[tuple[str, Sequence[Use]]], key: str = "preprocess"
) -> None:
    for name, found in features:
        for outcome in (outcomes[use.fact] for use in found if use.fact in outcomes):
            remedy = "" if name == outcome else f", and {name!r} holds it or is made of it. Remove {name!r}"
            raise ConfigError(f"{key}: {outcome!r} gives the outcome away, so it cannot go into a feature{remedy}")


def _refuse_in_joins(graph: Graph, outcomes: Mapping[Fact, str]) -> None:
    def outcomes_in(column: Column) -> list[Use]:
        return [use for use in uses(column) if use.fact in outcomes]

    delays = {f"joins.{number}": join.delay for number, join in enumerate(graph.config.joins)}
    for key, lookup in graph.logs[None].lookups.items():
        for mine, theirs in lookup.keys:
            for column in filter(outcomes_in, [mine] if lookup.table else [mine, theirs]):
                raise ConfigError(f"{key}.by: {column.name!r} gives the outcome away, so it cannot be a key")
        if lookup.table or delays[key] is not None:
            continue
        # A label from events says itself when it is known, and its aggregates wait for that.
        for use in (use for column in lookup.sent.values() for use in outcomes_in(column) if not _looks_ahead(use)):
            raise ConfigError(
                f"{key}: {outcomes[use.fact]!r} is known only some time after its row. Give the join a `delay` that "
                "says how long, such as 1h, or 0s if it is known at once"
            )


def _looks_ahead(use: Use) -> bool:
    source = source_of(use.source)
    return bool(source and (source.horizon or 0) > 0)


def _check_feature_label(graph: Graph, task: str, label: Column, features: Mapping[str, Sequence[Use]]) -> Doubt | None:
    """No feature may be made of, or joined by, any part of what the label is made of, but for the `known` fields."""
    key, made_of = f"tasks.{task}", ingredients(label)
    outcomes: dict[Fact, list[Use]] = defaultdict(list)
    for use in made_of:
        outcomes[use.fact].append(use)
    for name in graph.config.tasks[task].known:
        facts = {use.fact for use in ingredients(require(f"{key}.known", name, graph.scope))}
        if facts.isdisjoint(use.fact for use in made_of):
            raise ConfigError(f"{key}.known: the label is not made of {name!r}")
        outcomes = {fact: found for fact, found in outcomes.items() if fact not in facts}
        if not outcomes:
            raise ConfigError(f"{key}.known: if all of the label's fields are known, there is nothing to predict")

    leaks: dict[str, set[str]] = defaultdict(set)
    doubtful: dict[str, None] = {}
    fields: dict[str, None] = {}
    for name, found in features.items():
        for theirs, mine in ((use, other) for use in found for other in outcomes.get(use.fact, ())):
            if theirs.is_opaque:
                doubtful[name] = None
                fields |= dict.fromkeys(field_of(use.source).name for use in (mine, theirs) if use.is_own_row)
            elif theirs.overlaps(mine):
                leaks[name].add(mine.name)
    if leaks:
        sources = listed(list(map(repr, sorted(set().union(*leaks.values())))))
        several = ". List a field that exists at request time under `known`" if len(outcomes) > 1 else ""
        raise ConfigError(
            f"{key}: {listed(list(map(repr, leaks)))} would give the label away, being made of or joined by {sources}. "
            "Put each in preprocess.drop_features, or if the model's item tower needs it, make it a label too with "
            f"`feature`{several}"
        )
    return Doubt(task, list(doubtful), list(fields)) if doubtful else None
