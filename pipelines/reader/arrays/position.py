"""How far a trainer has come."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from recprep.pipelines.reader.lanes import Lanes
from recprep.pipelines.reader.plan import ReadPlan
from recprep.pipelines.reader.schedule import LOOK_BATCHES
from recprep.schemas.errors import ConfigError

_EPOCH, _START, _TAKEN, _OVER, _MOVES, _ASKED = range(6)
_UNNAMED = -1
"""The first pass, before `set_epoch` has given it a number."""


class Loop(NamedTuple):
    """The position at which a loop over the dataset began."""

    epoch: int
    start: int
    moves: int
    """How often `set_epoch` and `restore` had moved the position."""


class Position:
    """A pass over the dataset, the global batch at which it starts, and the batches that it has given."""

    def __init__(self, plan: ReadPlan) -> None:
        self._plan, self._steps = plan, plan.schedule.steps
        self.cells: Any = [_UNNAMED, plan.options.start, 0, 0, 0, _UNNAMED]
        """Any six integers, which may be in memory that another process shares."""

    def upcoming(self) -> tuple[int, int]:
        """The number and the start of the next pass. Only a sole rank moves on by itself, or ranks could disagree."""
        epoch, start, taken, over, *_ = map(int, self.cells)
        # A saved position at the end of a pass is one that all ranks have.
        if over and (self._plan.options.is_alone or start == self._steps):
            return max(epoch, 0) + 1, 0
        return max(epoch, 0), 0 if over and start + taken == self._steps else start

    def begin(self) -> Loop:
        epoch, start = self.upcoming()
        loop = Loop(epoch or min(int(self.cells[_EPOCH]), 0), start, int(self.cells[_MOVES]))
        self._set(loop.epoch, start, over=start == self._steps)
        self.cells[_ASKED] = _UNNAMED
        return loop

    def note(self, loop: Loop, taken: int) -> None:
        """The position follows the loop that gave the last batch, unless the trainer has moved it since that began."""
        epoch, start, _, _, moves, _ = map(int, self.cells)
        if moves != loop.moves:
            return
        if (epoch, start) != (loop.epoch, loop.start):
            self._set(loop.epoch, loop.start)
        self.cells[_TAKEN] = taken
        self.cells[_OVER] = int(taken >= LOOK_BATCHES or loop.start + taken == self._steps)

    def set_epoch(self, epoch: int) -> None:
        if epoch < 0:
            raise ConfigError(f"epoch: {epoch} is below 0.")
        current, start, _, over, *_ = map(int, self.cells)
        resumes = epoch == current or (current == _UNNAMED and not over)
        self.cells[_MOVES] += int(epoch != max(current, 0))
        self._set(epoch, start if resumes else 0)
        self.cells[_ASKED] = epoch

    def state(self, taken: int | None) -> dict[str, Any]:
        epoch, start, given, *_ = map(int, self.cells)
        if taken is not None and not 0 <= taken <= given:
            raise ConfigError(
                f"batches: {taken:,} cannot have been used, since this loop over the dataset has drawn {given:,}. "
                "Count from 0 whenever a loop begins, also after resuming."
            )
        return {"epoch": max(epoch, 0), "start": start + (given if taken is None else taken)} | self._order

    def restore(self, state: dict[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"epoch", "start"} <= state.keys():
            raise ConfigError("state: this is not what the dataset's `state_dict()` returned. Pass that dict alone.")
        for key, value in self._order.items():
            if state.get(key) != value:
                raise ConfigError(
                    f"{key}: this is {value!r} here but {state.get(key)!r} in the saved state, so resuming would "
                    "repeat some rows and skip others. Read the same dataset with the same arguments."
                )
        self._plan.check_start(state["start"])
        self.cells[_MOVES] += 1
        self._set(state["epoch"], state["start"], over=state["start"] == self._steps)
        # A StatefulDataLoader restores only as its loop begins, which is after the trainer has named that pass.
        if state["start"] == self._steps and self.cells[_ASKED] >= state["epoch"]:
            self.set_epoch(int(self.cells[_ASKED]))

    def _set(self, epoch: int, start: int, over: bool = False) -> None:
        for place, value in enumerate((epoch, start, 0, int(over))):
            self.cells[place] = value

    @cached_property
    def _order(self) -> dict[str, Any]:
        """All that the order depends on: first what a message can name, and then a digest of the rest."""
        plan, lanes = self._plan, Lanes(self._plan) if self._steps else None
        pieces = [[(piece.shard.crc32c, piece.first, piece.rows) for piece in each.pieces] for each in plan.sources]
        rest = pieces, lanes and (lanes.columns.tolist(), lanes.windows, lanes.permutes)
        named = {"batch_size": plan.schedule.batch_size, "shuffle": plan.shuffles, "rows": plan.counts}
        order = hashlib.sha256(repr(rest).encode()).hexdigest()[:16]
        return plan.options.model_dump(include={"seed", "epochs", "last_batch"}) | named | {"order": order}
