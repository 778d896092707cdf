"""Delta's partitions by a timestamp. Older writers log one by their wall clock, and `deltalake` takes that for UTC."""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import unquote

import pyarrow.parquet as pq

from recprep.pipelines import storage

_WITHOUT_ZONE = re.compile(r"[\d-]+ [\d:.]+")
_MICROSECONDS, _PADDED = re.compile(r".*\.\d{6}"), re.compile(r".*\.\d{5}0")


def wall_clock_values(folder: str, paths: Collection[str], columns: Collection[str]) -> dict[str, dict[str, str]]:
    """For the files with these decoded paths, those of the `columns` that the log has without a zone."""
    found: dict[str, dict[str, str]] = {}
    for path, values in _logged_partitions(folder):
        if path in paths and path not in found:
            found[path] = {name: text for name in columns if _WITHOUT_ZONE.fullmatch(text := values.get(name) or "")}
            if len(found) == len(paths):
                break
    # `deltalake` itself writes UTC in this form. It always gives six decimals, and Spark drops the zeros at their end.
    if any(_PADDED.fullmatch(text) for values in found.values() for text in values.values()):
        return {
            path: {name: text for name, text in values.items() if not _MICROSECONDS.fullmatch(text)}
            for path, values in found.items()
        }
    return found


def _logged_partitions(folder: str) -> Iterator[tuple[str, Mapping[str, str | None]]]:
    """Of the commits and checkpoints from the latest back, and then of the checkpoints' sidecars."""
    paths = [file.path for file in storage.walk(storage.join(folder, "_delta_log"))]
    logs = sorted((path for path in paths if re.search(r"/\d{20}\.([^/]*\.)?(json|parquet)$", path)), reverse=True)
    for path in (*logs, *(path for path in paths if re.search(r"/_sidecars/[^./][^/]*\.parquet$", path))):
        content = storage.read(path)
        if path.endswith(".json"):
            actions = [json.loads(line) for line in content.splitlines() if line.strip()]
        else:
            actions = pq.ParquetFile(io.BytesIO(content)).read(["add.path", "add.partitionValues"]).to_pylist()
        for add in filter(None, (action.get("add") for action in actions)):
            yield unquote(add["path"]), dict(add["partitionValues"])
