"""Checks that all which `expect` names is there to be measured."""

from collections.abc import Collection, Mapping

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import suggest
from recprep.transforms.core.ancestry import Origin
from recprep.transforms.plan.graph import Graph


def expected_fields(graph: Graph, read: Collection[str]) -> Mapping[str, str]:
    """The stored name of each field in `expect.missing`. `read` are those that the job reads or joins."""
    expect, scope = graph.config.expect, graph.logs[None].scope
    stored = {name: scope.named(name).field.name for name in scope} if expect.missing else {}
    _require("missing", expect.missing, [name for name in stored if stored[name] in read], "field that the job uses")
    outputs = {**graph.computed.features, **graph.computed.labels} if expect.out_of_vocabulary else {}
    with_ids = [name for name, each in outputs.items() if Origin.of(each).vocabulary]
    _require("out_of_vocabulary", expect.out_of_vocabulary, with_ids, "feature that holds the ids of a vocabulary")
    _require("positive_rate", expect.positive_rate, list(graph.labels), "task with a logged or joined label")
    return {name: stored[name] for name in expect.missing}


def _require(key: str, names: Collection[str], allowed: Collection[str], kind: str) -> None:
    for name in (name for name in names if name not in allowed):
        raise ConfigError(f"expect.{key}: {name!r} is no {kind}.{suggest(name, allowed)}")
