"""`groups`: a request is served at one instant, so joins answer all the rows of a group as of its start."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.sources import Given
from recprep.transforms.core.types import INTEGER
from recprep.transforms.keyed.records import GROUP_PLACE, GROUP_START, PLACE
from recprep.transforms.rows.series import KeptOr

ROW_PLACE = Given.column(PLACE, INTEGER)
FIRST_PLACE = derive(KeptOr(), ROW_PLACE, Given.column(GROUP_PLACE, INTEGER))
"""The place in the input of the first row of a row's group. A row without the group's key has its own."""


@dataclass(frozen=True)
class GroupStart:
    keys: Sequence[tuple[str, Column]]
    """Each part of the group's key, with its name in the config."""
    time: Column

    def asks_with(self, ties: bool) -> dict[str, Column]:
        """The columns that tell a sort when a row asks. With `ties`, its group's place in the input counts too."""
        start = {GROUP_START: derive(KeptOr(), self.time, Given.column(GROUP_START, INTEGER))}
        return start | {GROUP_PLACE: FIRST_PLACE} if ties else start
