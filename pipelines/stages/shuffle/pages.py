"""Long lists of runs lie in files, so that a task loads only the part that it needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from recprep.pipelines import storage
from recprep.pipelines.runners.failures import damaged
from recprep.pipelines.stages.shuffle.runs import Run
from recprep.pipelines.storage.sealed import seal_of, unseal


@dataclass(slots=True)
class Page:
    """Stands for consecutive runs of one layer, or for several whole layers."""

    path: str
    layers: int
    bytes: int
    low: int
    high: int
    shift: int = 0
    """What has since been added to the `low` and `high` of its runs, where those number the rows."""


Layer = Sequence[Run | Page]
"""Runs whose rows are in order from one to the next."""

_LISTED = TypeAdapter(list[list[Run]], config={"defer_build": True})


def write_page(path: str, layers: list[list[Run]]) -> Page:
    content, runs = _LISTED.dump_json(layers), [run for layer in layers for run in layer]
    storage.write(path, content + seal_of(content))
    size = sum(run.bytes for run in runs)
    return Page(path, len(layers), size, min(run.low for run in runs), max(run.high for run in runs))


def read_page(page: Page) -> list[list[Run]]:
    try:
        content = unseal(storage.read(page.path))
    except FileNotFoundError:
        content = None
    if not content:
        raise damaged(page.path)
    layers = _LISTED.validate_json(bytes(content))
    return [[shifted(run, page.shift) for run in layer] for layer in layers] if page.shift else layers


def shifted(listed: Any, rows: int) -> Any:
    """A run or a page of numbered rows, after so many more."""
    moved = replace(listed, low=listed.low + rows, high=listed.high + rows)
    return replace(moved, shift=moved.shift + rows) if isinstance(moved, Page) else moved


def count_layers(layer: Layer) -> int:
    return layer[0].layers if layer and isinstance(layer[0], Page) else 1


def listed_runs(layers: Sequence[Layer], is_wanted: Callable[[Run | Page], bool] = bool) -> Iterator[list[Run]]:
    """Each layer's runs that are wanted. A page that is not wanted is not read."""
    layers = [list(filter(is_wanted, layer)) for layer in layers]
    pages = iter(storage.each_brief(read_page, (each for layer in layers for each in layer if isinstance(each, Page))))
    for layer in layers:
        runs: list[Run] = []
        for each in layer:
            *whole, last = next(pages) if isinstance(each, Page) else [[each]]
            yield from (list(filter(is_wanted, some)) for some in whole)
            runs += filter(is_wanted, last)
        yield runs
