"""Folders of tables that keep replaced and deleted rows on disk, so that only their metadata tells the current ones."""

import contextlib
import re
from collections.abc import Collection

from recprep.pipelines import storage
from recprep.schemas.errors import DataError

_MARKS = {
    "Delta": ("_delta_log", r"\.(json|parquet)$"),
    "Iceberg": ("metadata", r"\.metadata\.json(\.gz)?$"),
    "Hudi": (".hoodie", r"/hoodie\.properties$"),
    "Paimon": ("snapshot", r"/snapshot-\d+$"),
}
_HIVE_TRANSACTION = re.compile(r"/(base_\d{7,}|(delete_)?delta_\d{7,}_\d{7,})(_\w+)?/[^/]*$")
_PARTITION = re.compile(r"/([^/]+=[^/]*|[\d-]+)$")


def table_format(folder: str) -> str | None:
    """The format of the table whose top folder this is."""
    for name, (below, pattern) in _MARKS.items():
        with contextlib.suppress(PermissionError):  # A user need not have access above the inputs.
            files = storage.walk(storage.join(folder, below), lambda _: False)
            if any(re.search(pattern, file.path) for file in files):
                return name
    return None


def refuse_table_files(paths: Collection[str]) -> None:
    for path in filter(_HIVE_TRANSACTION.search, paths):
        raise DataError(
            f"{path} belongs to a transactional Hive table, whose files also hold rows that were replaced or never "
            "committed. Copy its current rows to an external table."
        )
    folders = {path.rpartition("/")[0] for path in paths if path.endswith((".parquet", ".orc", ".avro"))}
    above = {folder[: cut.start()] for folder in folders for cut in re.finditer(r"(?<=[^:/])(/|$)", folder)}
    # A store charges a request for each look, and its partitions are too many.
    tops = sorted(each for each in above if storage.is_local(each) or not _PARTITION.search(each))
    for folder, name in zip(tops, storage.each_brief(table_format, tops), strict=True):
        if name:
            remedy = "Export its current rows as Parquet to another folder."
            if name in ("Delta", "Iceberg"):
                remedy = "Give that folder alone as `inputs`, and choose rows with `partitions` or a `filter`."
            raise DataError(
                f"{folder} is a table in the {name} format. Its files also hold rows that were replaced or deleted, "
                f"so they cannot be read as plain files. {remedy}"
            )
