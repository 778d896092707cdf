"""Takes columns of JSON values apart. A `null` is an empty cell."""

from collections.abc import Sequence

import numpy as np

from recprep.pipelines.kernels.names import Names, find_name
from recprep.pipelines.sources.columns.cells import Cells
from recprep.pipelines.sources.text import json_syntax as syntax
from recprep.pipelines.sources.text.json_syntax import COMMA, INVALID, NULL, OPEN_ARRAY, OPEN_OBJECT, skip_value
from recprep.pipelines.sources.text.scan import QUOTE, look_ahead, skip_blanks
from recprep.transforms.core.memory import address, kernel, peek8


def members(objects: Cells, names: Sequence[str]) -> tuple[dict[str, Cells], np.ndarray]:
    """The named members of each cell, and whether the cell is a valid object."""
    keys, valid = Names(names), np.empty(len(objects), bool)
    spans = np.zeros((len(names), len(objects) | 8, 2), np.int32)
    _members(address(objects.buffer), objects.mirror, objects.spans, *keys.table, spans, valid)
    spans[:, np.flatnonzero(~valid)] = 0
    return {name: Cells(objects.buffer, spans[slot, : len(objects)]) for slot, name in enumerate(names)}, valid


def elements(values: Cells, keep_nulls: bool = False) -> tuple[Cells, np.ndarray]:
    """The elements of all arrays, and where each cell's start. Any other value is its own single element."""
    base, splits = address(values.buffer), np.empty(len(values) + 1, np.int64)
    _elements(base, values.spans, keep_nulls, splits, np.empty((0, 2), np.int32))
    spans = np.empty((splits[-1], 2), np.int32)
    _elements(base, values.spans, keep_nulls, splits, spans)
    return Cells(values.buffer, spans), splits


def first_bytes(values: Cells) -> np.ndarray:
    """What each value starts with, which tells its kind; 0 for a null."""
    firsts = np.empty(len(values), np.uint8)
    _first_bytes(address(values.buffer), values.spans, firsts)
    return firsts


def scalars(values: Cells) -> Cells:
    """The text of numbers as it stands, and of strings without quotes and escapes."""
    spans = values.spans.copy()
    _unquote(address(values.buffer), values.mirror, spans)
    return Cells(values.buffer, spans, values.missing())


@kernel
def _first_bytes(base: int, spans: np.ndarray, firsts: np.ndarray) -> None:
    for cell in range(len(spans)):
        look_ahead(base, spans, cell)
        firsts[cell] = peek8(base + spans[cell, 0]) if spans[cell, 0] < spans[cell, 1] else 0


@kernel
def _object(
    base: int, mirror: int, at: int, end: int, table: np.ndarray, bounds: np.ndarray, out: np.ndarray, cell: int
) -> bool:
    at = skip_blanks(at, end)
    if at == end or peek8(at) != OPEN_OBJECT:
        return False
    at = skip_blanks(at + 1, end)
    more = at < end and peek8(at) != syntax.CLOSE_OBJECT
    while more:
        key_end, value = syntax.skip_key(at, end)
        stop = skip_value(value, end)
        if stop == INVALID:
            return False
        key, key_end = syntax.string_text(at, key_end, mirror)
        slot = find_name(key, key_end - key, table, bounds)
        if slot >= 0:
            out[slot, cell, 0], out[slot, cell, 1] = value - base, (value if peek8(value) == NULL else stop) - base
        at = skip_blanks(stop, end)
        more = at < end and peek8(at) == COMMA
        if more:
            at = skip_blanks(at + 1, end)
    return at < end and peek8(at) == syntax.CLOSE_OBJECT and skip_blanks(at + 1, end) == end


@kernel
def _members(
    base: int, mirror: int, spans: np.ndarray, table: np.ndarray, bounds: np.ndarray, out: np.ndarray, valid: np.ndarray
) -> None:
    for cell in range(len(spans)):
        valid[cell] = _object(base, mirror, base + spans[cell, 0], base + spans[cell, 1], table, bounds, out, cell)


@kernel
def _elements(base: int, spans: np.ndarray, keep_nulls: bool, splits: np.ndarray, out: np.ndarray) -> None:
    """Only counts where `out` is empty."""
    splits[0] = count = 0
    for cell in range(len(spans)):
        at, end = base + spans[cell, 0], base + spans[cell, 1]
        if at == end and keep_nulls:
            if len(out):
                out[count, 0] = out[count, 1] = 0
            count += 1
        elif at < end and peek8(at) == OPEN_ARRAY:
            at, end = skip_blanks(at + 1, end), end - 1
        while at < end:
            stop = skip_value(at, end)
            if len(out):
                out[count, 0], out[count, 1] = at - base, (at if peek8(at) == NULL else stop) - base
            at, count = skip_blanks(skip_blanks(stop, end) + 1, end), count + 1
        splits[cell + 1] = count


@kernel
def _unquote(base: int, mirror: int, spans: np.ndarray) -> None:
    for cell in range(len(spans)):
        at, end = base + spans[cell, 0], base + spans[cell, 1]
        if at < end and peek8(at) == QUOTE:
            at, end = syntax.string_text(at, end, mirror)
            spans[cell, 0], spans[cell, 1] = at - base, end - base
