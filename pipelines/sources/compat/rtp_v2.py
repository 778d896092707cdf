"""EasyRec's second RTP format: `clk^C1^Btag^Ca^Btag^Cb`, keys and values in any order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines.kernels.names import Names, find_name
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.columns.conform import Entries
from recprep.pipelines.sources.text.rows import Rows, top_rows
from recprep.pipelines.sources.text.scan import find
from recprep.pipelines.sources.text.source import HEAD_ROWS, TextSource
from recprep.schemas.errors import BadRow
from recprep.schemas.features import Field
from recprep.transforms.core import arrow
from recprep.transforms.core.memory import address, kernel

BETWEEN_PAIRS, IN_PAIR = "\x02", "\x03"
_IN_PAIR = ord(IN_PAIR)
_NO_VALUE = -2


class RtpV2Source(TextSource):
    has_schema = False

    def names(self, file: InputFile) -> list[str]:
        text = BETWEEN_PAIRS.encode().join(top_rows(file, self.dialect, HEAD_ROWS)).decode(errors="replace")
        return list(dict.fromkeys(pair.partition(IN_PAIR)[0] for pair in text.split(BETWEEN_PAIRS) if IN_PAIR in pair))

    def parse(self, rows: Rows) -> tuple[dict[str, Entries], dict[int, BadRow]]:
        pairs, splits = rows.cells.split(BETWEEN_PAIRS)
        keys, slots = Names(list(self.fields)), np.empty(len(pairs), np.int32)
        _to_values(address(pairs.buffer), pairs.spans, *keys.table, slots)
        row_of = np.arange(len(rows.cells), dtype=np.int32).repeat(np.diff(splits))
        unpaired = BadRow("malformed row", None, "a key is not followed by 0x03 and its value")
        bad_rows = dict.fromkeys(row_of[slots == _NO_VALUE].tolist(), unpaired)
        order = np.argsort(slots.astype(np.int16) if len(self.fields) < 2**15 else slots, kind="stable")
        bounds = np.searchsorted(slots[order], np.arange(len(self.fields) + 1))
        entries = {}
        for slot, field in enumerate(self.fields.values()):
            found = order[bounds[slot] : bounds[slot + 1]]
            entries[field.name] = _entries(
                field, pairs.take(found), np.bincount(row_of[found], minlength=len(rows.cells))
            )
        return entries, bad_rows


def _entries(field: Field, values: Cells, counts: np.ndarray) -> Entries:
    """A repeated key adds to a list, and is joined with commas in a single string."""
    splits, absent = np.concatenate([[0], np.cumsum(counts)]), counts == 0
    if field.length != 1:
        parts, bounds = values.split(field.separator or "|")
        return Entries(parts, bounds[splits], absent)
    if field.dtype == "bytes" and (counts > 1).any():
        lists = arrow.from_values(values.to_arrow(), -1, splits, absent)
        return Entries(pc.binary_join(lists, pa.scalar(b",", pa.large_binary())))
    return Entries(values, splits, absent)


@kernel
def _to_values(base: int, spans: np.ndarray, table: np.ndarray, bounds: np.ndarray, slots: np.ndarray) -> None:
    """Narrows each pair's span to its value, and gives it its key's slot; -1 if it is unwanted or empty."""
    for pair in range(len(spans)):
        at, end = base + spans[pair, 0], base + spans[pair, 1]
        mark = find(at, end, _IN_PAIR, _IN_PAIR, _IN_PAIR)
        if mark + 1 >= end:
            slots[pair] = _NO_VALUE if at < mark == end else -1
        else:
            slots[pair], spans[pair, 0] = find_name(at, mark - at, table, bounds), mark + 1 - base
