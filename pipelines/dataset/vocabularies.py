"""`recprep.vocabulary`. It imports no TensorFlow."""

import contextlib
import os

import pyarrow as pa

from recprep.pipelines.dataset.folder import locate
from recprep.pipelines.dataset.meanings import Dataset
from recprep.schemas.errors import ConfigError
from recprep.schemas.names import suggest


def vocabulary(folder: str | os.PathLike[str], feature: str) -> pa.Table:
    """The vocabulary of a feature or a label as a table of `token`, `id`, `count` and `is_new`, by id.

    Tokens are strings or integers, as they were read; bytes where they are not UTF-8. `count` is over the train rows of
    the dataset and of all that it continues. A token `is_new` if this dataset's run gave it its id.
    """
    dataset = Dataset.open(locate(folder))
    entries = _entries(dataset)
    if feature not in entries:
        raise ConfigError(f"feature: {feature!r} has no vocabulary.{suggest(feature, entries)}")
    definitions, entry = dataset.definitions, entries[feature]
    rows = dataset.vocabulary(entry)
    tokens, inputs = rows["token"], definitions.columns[definitions.fitted[entry][0]].inputs
    is_text = not inputs or definitions.columns[inputs[0]].dtype == "bytes"
    with contextlib.suppress(pa.ArrowInvalid):
        tokens = tokens.cast(pa.string()).cast(pa.string() if is_text else pa.int64())
    return pa.table({"token": tokens, "id": rows["id"], "count": rows["count"], "is_new": rows["is_new"]})


def _entries(dataset: Dataset) -> dict[str, str]:
    """Each name that has a vocabulary, with its entry. An entry that is not shared is named after its feature."""
    own = (entry for entry, found in dataset.statistics.items() if "tokens" in found and not entry.endswith(":shared"))
    return {entry.rpartition(":")[0]: entry for entry in own} | dataset.definitions.vocabularies
