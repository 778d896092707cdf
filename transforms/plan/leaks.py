"""Refuses a graph in which a row's outcome can reach its features."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import listed
from recprep.transforms.core.column import require
from recprep.transforms.core.sources import field_of, source_of
from recprep.transforms.plan.facts import Fact, Facts, OfEvents, Use, is_same
from recprep.transforms.plan.graph import Graph


@dataclass(frozen=True)
class Doubt:
    """A label and features that a user's function cuts from the same lists or vectors. Only rows can tell how."""

    task: str
    features: Sequence[str]
    fields: Sequence[str]


Outcomes = Mapping[Fact, str]
"""Facts, each with what messages call it."""


def refuse_leaks(graph: Graph) -> list[Doubt]:
    """Returns what is left to be checked on a sample."""
    facts = Facts(_same_tables(graph))
    outcomes = {use.fact: name for name in graph.outcomes for use in facts.ingredients(graph.scope[name])}
    if not outcomes and not graph.computed.labels:
        return []
    features = {name: facts.uses(column) for name, column in graph.computed.features.items()}
    predicted = {task: _predicted(graph, facts, task) for task in graph.computed.labels}
    _require_delays(
        graph, facts, outcomes, {fact: uses[0].name for each in predicted.values() for fact, uses in each.items()}
    )
    if outcomes:
        _refuse_as_keys(graph, facts, outcomes)
        arguments = graph.computed.call.inputs if graph.computed.call else ()
        _refuse_outcomes(outcomes, [*features.items(), *((each.name, facts.uses(each)) for each in arguments)])
        if sampler := graph.config.negative_sampler:
            fields: dict[str, Sequence[str | None]] = {
                "item_id_field": [sampler.item_id_field],
                "user_id_field": [sampler.user_id_field],
                "attr_fields": list(sampler.attr_fields),
            }
            for key, names in fields.items():
                given = ((name, facts.uses(graph.scope[name])) for name in names if name and name in graph.scope)
                _refuse_outcomes(outcomes, given, f"negative_sampler.{key}")
    doubts = (_check_feature_label(task, made_of, features) for task, made_of in predicted.items())
    return [doubt for doubt in doubts if doubt]


def _same_tables(graph: Graph) -> dict[str | None, str]:
    """Two tables share rows if they read the same files, and one's filter only adds to the other's."""
    same: dict[str | None, str] = {}
    for (first, one), (second, other) in combinations(graph.config.tables.items(), 2):
        is_narrower = all(each in other.filter for each in one.filter) or all(
            each in one.filter for each in other.filter
        )
        if is_narrower and one.input.location == other.input.location:
            same.setdefault(second, same.get(first, first))
    return same


def _among(use: Use, facts: Collection[Fact]) -> Fact | None:
    if use.fact in facts:
        return use.fact
    return next((fact for fact in facts if is_same(fact, use.fact)), None) if isinstance(use.fact, OfEvents) else None


def _first_outcome(outcomes: Outcomes, uses: Iterable[Use]) -> str | None:
    return next((outcomes[fact] for use in uses if (fact := _among(use, outcomes))), None)


def _refuse_outcomes(
    outcomes: Outcomes, features: Iterable[tuple[str, Sequence[Use]]], key: str = "preprocess"
) -> None:
    for name, uses in features:
        if outcome := _first_outcome(outcomes, uses):
            remedy = "" if name == outcome else f", and {name!r} holds it or is made of it. Remove {name!r}"
            raise ConfigError(f"{key}: {outcome!r} gives the outcome away, so it cannot go into a feature{remedy}")


def _refuse_as_keys(graph: Graph, facts: Facts, outcomes: Outcomes) -> None:
    for key, lookup in graph.logs[None].lookups.items():
        for mine, theirs in lookup.keys:
            for column in [mine] if lookup.table else [mine, theirs]:
                if _first_outcome(outcomes, facts.uses(column)):
                    raise ConfigError(f"{key}.by: {column.name!r} gives the outcome away, so it cannot be a key")


def _require_delays(graph: Graph, facts: Facts, outcomes: Outcomes, predicted: Outcomes) -> None:
    """A join that takes the outcomes of earlier rows must say how soon those are known."""
    for number, join in enumerate(graph.config.joins):
        if join.table or join.delay is not None:
            continue
        for aggregate, column in graph.logs[None].lookups[f"joins.{number}"].aggregates:
            taken, tested = (
                facts.uses(each) if each else [] for each in (aggregate.taken(column), aggregate.tested(column))
            )
            # A label from events says itself when it is known, and its aggregates wait for that.
            uses = [use for use in (*taken, *tested) if not _looks_ahead(use)]
            # The id that a `feature` label predicts is the event itself, and so is its time.
            quantities = [use for use in uses if _is_quantity(use, graph) or (use in taken and aggregate.adds_up)]
            if outcome := _first_outcome(outcomes, uses) or _first_outcome(predicted, quantities):
                raise ConfigError(
                    f"joins.{number}: {outcome!r} is known only some time after its row. Give the join a `delay` that "
                    "says how long, such as 1h, or 0s if it is known at once"
                )


def _looks_ahead(use: Use) -> bool:
    source = source_of(use.source)
    return bool(source and (source.horizon or 0) > 0)


def _is_quantity(use: Use, graph: Graph) -> bool:
    kind = use.source.type
    return kind.dtype in ("float32", "float64") or (bool(kind.clock) and use.source.name != graph.config.time)


def _predicted(graph: Graph, facts: Facts, task: str) -> dict[Fact, list[Use]]:
    """What a `feature` label is made of, but for the `known` fields."""
    key, made_of = f"tasks.{task}.known", facts.ingredients(graph.computed.labels[task])
    outcomes: dict[Fact, list[Use]] = defaultdict(list)
    for use in made_of:
        outcomes[use.fact].append(use)
    for name in graph.config.tasks[task].known:
        known = {use.fact for use in facts.ingredients(require(key, name, graph.scope))}
        if known.isdisjoint(use.fact for use in made_of):
            raise ConfigError(f"{key}: the label is not made of {name!r}")
        outcomes = {fact: found for fact, found in outcomes.items() if fact not in known}
        if not outcomes:
            raise ConfigError(f"{key}: if all of the label's fields are known, there is nothing to predict")
    return outcomes


def _check_feature_label(
    task: str, outcomes: Mapping[Fact, Sequence[Use]], features: Mapping[str, Sequence[Use]]
) -> Doubt | None:
    """No feature may be made of, or joined by, any part of the label's `outcomes`."""
    leaks: dict[str, set[str]] = defaultdict(set)
    doubtful: dict[str, None] = {}
    fields: dict[str, None] = {}
    for name, found in features.items():
        for theirs, mine in ((use, other) for use in found for other in outcomes.get(_among(use, outcomes), ())):
            if theirs.is_opaque:
                doubtful[name] = None
                fields |= dict.fromkeys(field_of(use.source).name for use in (mine, theirs) if use.is_own_row)
            elif theirs.overlaps(mine):
                leaks[name].add(mine.name)
    if leaks:
        sources = listed(list(map(repr, sorted(set().union(*leaks.values())))))
        several = ". List a field that exists at request time under `known`" if len(outcomes) > 1 else ""
        raise ConfigError(
            f"tasks.{task}: {listed(list(map(repr, leaks)))} would give the label away, being made of or joined by "
            f"{sources}. "
            "Put each in preprocess.drop_features, or if the model's item tower needs it, make it a label too with "
            f"`feature`{several}"
        )
    return Doubt(task, list(doubtful), list(fields)) if doubtful else None
