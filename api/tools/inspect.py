"""`recprep inspect`: the first rows of a dataset, or what a raw TFRecord file holds."""

import base64
import math
from typing import Any

from recprep.pipelines import storage
from recprep.pipelines.serving.columns import tensor_to_column
from recprep.pipelines.serving.served import python_rows
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.records import read_records
from recprep.pipelines.sources.survey import ExampleSurvey
from recprep.schemas.errors import DataError, DatasetError
from recprep.schemas.manifest import Manifest
from recprep.tools.verify import reader_message, stored_rows
from recprep.transforms.core.lazy import tf

Row = dict[str, Any]
RECORDS = 1000


def first_rows(folder: str, manifest: Manifest, split: str | None, count: int) -> list[Row]:
    """Each row as `features`, `labels` and `weights`, as the reader gives them."""
    try:
        batch = next(iter(stored_rows(folder, split, count)), None)
    except tf.errors.OpError as error:
        raise DatasetError(reader_message(error)) from None
    if batch is None:
        return []
    (features, labels, weights), schema = batch, manifest.schema
    stored = schema.columns

    def rows_of(name: str, tensor: Any) -> list[Any]:
        """The candidates of a group stand end to end."""
        spec = stored[name]
        return python_rows(spec, tensor_to_column(tensor if spec.ragged else tf.reshape(tensor, [-1, spec.length])))

    parts = {
        "features": {name: rows_of(name, features[name]) for name in [*schema.features, *schema.of_group]},
        "labels": {task: rows_of(task, labels[task]) for task in schema.labels},
        "weights": {task: weights[task].numpy().tolist() for task in schema.labels},
    }
    return [
        {part: {name: values[row] for name, values in columns.items()} for part, columns in parts.items()}
        for row in range(len(next(iter(parts["features"].values()))))
    ]


def raw_file(file: storage.File, count: int) -> dict[str, Any]:
    """The features in the file's first `RECORDS` records, and `count` of those records."""
    records = next(read_records([Piece(InputFile(*file, key=""))], RECORDS), None)
    if records is None or not len(records.starts):
        raise DataError(
            f"{file.path}: {records.unread[0].reason if records else 'it holds no records'}. "
            "`inspect` takes a dataset's folder or a TFRecord file; `recprep init` shows the columns of other formats."
        )
    (survey := ExampleSurvey(keep=count)).add(records)
    found = [
        {"name": name, "dtype": kind, "shortest": min(seen), "longest": max(seen), "records": seen.total()}
        for (name, kind), seen in sorted(survey.lengths.items())
    ]
    return {"records": survey.records, "features": found, "problems": survey.problems, "rows": survey.rows}


def for_json(value: Any) -> Any:
    """
    >>> for_json({"x": [b"a", b"\\xff", float("nan")]})
    {'x': ['a', {'base64': '/w=='}, 'nan']}
    """
    if isinstance(value, dict):
        return {key: for_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(for_json, value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            return {"base64": base64.b64encode(value).decode()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
