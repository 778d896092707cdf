"""A run of steps, cut down to what its outputs need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from recprep.transforms.lazy import Tensor
from recprep.transforms.step import FILTERED, Batch, Specs, Step


@dataclass(frozen=True)
class Program:
    """Steps in order, with the columns that go in and come out."""

    inputs: Specs
    steps: Sequence[Step]
    outputs: Specs

    @classmethod
    def of(cls, available: Specs, steps: Iterable[Step], outputs: Iterable[str]) -> "Program":
        """The part of `steps` that `outputs` depend on, and the `available` columns that it reads."""
        specs, written = dict(available), []
        for step in steps:
            written.append((step, step.writes(specs)))
            specs.update(written[-1][1])
        results = {name: specs[name] for name in outputs}
        live, needed = set(results), list[Step]()
        for step, writes in reversed(written):
            if not live.isdisjoint(writes):
                needed.append(step.only(live))
                live -= writes.keys() - {FILTERED}  # Each filter adds to the verdict of those before it.
                live.update(needed[-1].reads)
        return cls({name: spec for name, spec in available.items() if name in live}, needed[::-1], results)

    def apply(self, columns: Mapping[str, Tensor], serving: bool = False) -> Batch:
        batch = Batch(dict(columns), serving)
        for step in self.steps:
            step.apply(batch)
        batch.columns = {name: batch.columns[name] for name in self.outputs}
        return batch


class ProgramBuilder:
    """Collects steps, keeping `specs` up to date with the columns that exist after them."""

    def __init__(self, available: Specs) -> None:
        self._available = available
        self.steps: list[Step] = []
        self.specs = dict(available)

    def add(self, *steps: Step) -> list[str]:
        """Returns the names of the columns that the steps write, without the internal ones."""
        written: list[str] = []
        for step in steps:
            self.steps.append(step)
            writes = step.writes(self.specs)
            self.specs.update(writes)
            written += (name for name in writes if not name.startswith("\0"))
        return written

    def program(self, outputs: Iterable[str]) -> Program:
        return Program.of(self._available, self.steps, outputs)
