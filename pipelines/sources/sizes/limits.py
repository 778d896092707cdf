"""What is too large to read. Such data is sound, so it fails the job even with `ignore_data_errors`."""

from recprep.schemas.errors import DataError

MAX_CELL_BYTES = 16 << 20
"""In every format. A cell counts the bytes of its text, and one more for each of its values."""
MAX_BLOCK_BYTES = 512 << 20
"""For what can only be decompressed whole, such as a page of Parquet."""

_CELL_LIMIT = f"a cell may hold {MAX_CELL_BYTES >> 20} MiB"


def cell_too_large(place: str, column: str) -> DataError:
    return DataError(
        f"{place}, column {column!r}: a value is too large, since {_CELL_LIMIT}. Shorten it, or remove its row"
    )


def row_too_large(place: str, limit: int) -> DataError:
    of_row = f"and a row of this format {limit >> 20} MiB" if limit > MAX_CELL_BYTES else "and so may a row of text"
    return DataError(f"{place}: the row is too large, since {_CELL_LIMIT}, {of_row}. Shorten it, or remove it")


def require_small_block(place: str, what: str, size: int, remedy: str) -> None:
    if size > MAX_BLOCK_BYTES:
        raise DataError(
            f"{place}: {what} is too large, since it takes {size >> 20:,} MiB at once and the limit is "
            f"{MAX_BLOCK_BYTES >> 20}. Shorten any value that is too long ({_CELL_LIMIT}), or else {remedy}"
        )
