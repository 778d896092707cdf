"""The runs of rows that are sorted together, as they are added up from task to task."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from recprep.pipelines import storage
from recprep.pipelines.stages.shuffle import runs
from recprep.pipelines.stages.shuffle.merge import KeyRange
from recprep.pipelines.stages.shuffle.pages import Page, listed_runs, shifted, write_page
from recprep.pipelines.stages.shuffle.runs import Run
from recprep.pipelines.stages.sums import Sum

FAN_IN = 64
"""A task reads from about so many layers at most."""
_RUNS_A_PAGE = 128


class Group(Sum):
    layers: list[list[Run | Page]] = []
    histogram: list[int] = []
    """Empty for rows without keys, which stay in the order of their runs."""
    rows: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, found: Iterable[Run]) -> Self:
        group = cls()
        for run in found:
            histogram = run.counts().tolist() if run.histogram else []
            layers: list[list[Run | Page]] = [[replace(run, histogram="")]]
            group.add(cls.model_construct(layers=layers, histogram=histogram, rows=run.rows, bytes=run.bytes))
        return group

    def add(self, later: "Group") -> None:
        if later.histogram:
            self.histogram = np.add(later.histogram, self.histogram or 0).tolist()
            self.layers += later.layers
        elif later.layers:
            self.layers = self.layers or [[]]
            self.layers[0] += [shifted(each, self.rows) for each in later.layers[0]]
        self.rows, self.bytes = self.rows + later.rows, self.bytes + later.bytes

    def shelve(self, stem: str) -> None:
        if len(self.layers) == 1:
            self.layers = [shelved_layer(stem, self.layers[0])]
        elif self.layers:
            layers, count = list(listed_runs(self.layers)), max(round(len(self.layers) / FAN_IN), 1)
            parts = [layers[n * len(layers) // count : (n + 1) * len(layers) // count] for n in range(count)]
            self.layers = [[page] for page in _write_pages(stem, parts)]

    def compact(self, stem: str) -> "Group":
        """For runs that follow each other by key, but for ties. They form a few layers, with the long ones in pages.

        Each entry of `layers` stays one layer, and runs that share a key keep their order.
        """
        layers: list[list[Run]] = []
        for run in (run for layer in listed_runs(self.layers) for run in layer):
            after = max((at + 1 for at, layer in enumerate(layers) if layer[-1].high >= run.low), default=0)
            if after == len(layers):
                layers.append([])
            layers[after].append(run)
        paged = [
            shelved_layer(f"{stem}-{number}", layer) if len(layer) > _RUNS_A_PAGE else layer
            for number, layer in enumerate(layers)
        ]
        return self.model_copy(update={"layers": paged})

    def unshelved(self) -> "Group":
        return self.model_copy(update={"layers": list(listed_runs(self.layers))})

    def ranges(self, count: int) -> list[KeyRange]:
        """About equally many rows each. A key is never divided, so a range may have none."""
        numbers = [part * self.rows // count for part in range(1, count)]
        bounds = runs.even_bounds(self.histogram, count) if self.histogram else numbers
        return [KeyRange(*ends) for ends in pairwise([None, *bounds, None])] if count else []


class Grouped(Sum):
    """The base of the result of a phase whose runs are regrouped."""

    groups: dict[str, Group] = {}


def groups_of(found: Mapping[str, Iterable[Run]]) -> dict[str, Group]:
    return {name: Group.of(each) for name, each in found.items()}


def shelved_layer(stem: str, layer: list[Any]) -> list[Run | Page]:
    """A layer of runs, as pages."""
    return [*_write_pages(stem, [[layer[at : at + _RUNS_A_PAGE]] for at in range(0, len(layer), _RUNS_A_PAGE)])]


def _write_pages(stem: str, parts: list[list[list[Run]]]) -> list[Page]:
    return storage.each_brief(lambda part: write_page(f"{stem}-{part[0]}", part[1]), enumerate(parts))
