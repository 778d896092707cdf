"""EasyRec's graph tables: text with a header of `name:type` cells, whose columns go by position."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.delimited import DelimitedSource
from recprep.pipelines.sources.text.rows import Dialect, Rows, first_row
from recprep.pipelines.sources.text.splitting import column_names, misshapen, split_rows
from recprep.schemas.errors import BadRow, DataError
from recprep.schemas.formats import Format
from recprep.schemas.inputs import GraphTable

ID_TYPES, WEIGHT_TYPES, TEXT_TYPES = ("int64", "int32", "string"), ("float", "double"), ("string",)


def has_typed_header(config: Format, files: Sequence[InputFile]) -> bool:
    first = next(filter(None, (first_row(file, Dialect(config.encoding, config.skip_rows)) for file in files)), b"")
    return bool(re.match(rf"(?i)[^:\t,]+: *({'|'.join(ID_TYPES)})\b", first[:200].decode(errors="replace")))


class TypedTextSource(DelimitedSource):
    """After the fields' slots come one for the packed attributes, and one for the id that is among them."""

    config: GraphTable

    @property
    def separator(self) -> str:
        return self.config.separator or "\t"

    @property
    def dialect(self) -> Dialect:
        return super().dialect._replace(header=True)

    @property
    def _header(self) -> Mapping[str, Sequence[str]]:
        """EasyRec's usual name for each column, with the types that the header may give it."""
        ids = ["id"] if len(self.config.ids) == 1 else ["userid", "itemid"]
        packed = {"attrs": TEXT_TYPES} if self.config.attributes else {}
        return {**dict.fromkeys(ids, ID_TYPES), "weight": WEIGHT_TYPES, **packed}

    def layout(self, file: InputFile, first: bytes) -> np.ndarray:
        expected = self._header
        found = [cell.partition(":")[2].strip().lower() for cell in column_names(first, self.separator, False)]
        if len(found) != len(expected) or any(
            t not in types for t, types in zip(found, expected.values(), strict=True)
        ):
            header = self.separator.join(f"{name}:{types[0]}" for name, types in expected.items())
            raise DataError(
                f"{file.path}: the header is {first[:100].decode(errors='replace')!r}, but this table needs one like "
                f"{header!r}. The names are free; the columns' order and types are not"
            )
        slots = self.slots([*self.config.ids, self.config.weight])
        return np.append(slots, len(self.fields)) if self.config.attributes else slots

    def own_names(self, rows: Rows, file: int) -> Sequence[str]:
        return list(self.fields)

    def names(self, file: InputFile) -> list[str]:
        return list(self.fields)

    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        spans, bad_rows = self.split(rows, self.separator, False, len(self.fields) + 2)
        cells = [Cells(rows.cells.buffer, each[: len(rows.cells)]) for each in spans]
        if self.config.attributes:
            bad_rows = self._unpack(cells[-2], spans) | bad_rows
            bad_rows = self._with_other_id(cells) | bad_rows
        if self.config.weight in self.fields:
            weightless = np.flatnonzero(cells[list(self.fields).index(self.config.weight)].missing())
            bad = BadRow("absent weight", None, "the weight is missing. Give it one, or remove the row")
            bad_rows = dict.fromkeys(weightless.tolist(), bad) | bad_rows
        return self.entries(rows, spans), bad_rows

    def _unpack(self, packed: Cells, spans: np.ndarray) -> dict[int, BadRow]:
        """Fills the attributes' spans, and gives the rows that have too few or too many."""
        attributes, delimiter = self.config.attributes, self.config.attr_delimiter
        slots = np.where(np.isin(attributes, self.config.ids), len(spans) - 1, self.slots(attributes))
        wrong = misshapen(split_rows(packed, delimiter, False, slots, spans), len(attributes), delimiter, "attributes")
        remedy = ". They must match attr_fields, and none may hold the attr_delimiter"
        return {row: bad._replace(detail=bad.detail + remedy) for row, bad in wrong.items()}

    def _with_other_id(self, cells: Sequence[Cells]) -> dict[int, BadRow]:
        """The rows whose attributes give another id than the first column, mostly since their order is wrong."""
        (name,) = self.config.ids
        if name not in self.config.attributes:
            return {}
        unlike = pc.not_equal(cells[list(self.fields).index(name)].to_arrow(), cells[-1].to_arrow())
        detail = "the attributes give another id than the first column. They must be in the order of attr_fields"
        return dict.fromkeys(pc.indices_nonzero(unlike).to_pylist(), BadRow("two ids", name, detail))
