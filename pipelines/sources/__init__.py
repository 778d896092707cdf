"""Input formats. A new one is a `Source` in a file of its own, and a line in `SOURCES`."""

import pkgutil
from collections.abc import Mapping, Sequence

from recprep.pipelines.sources.base import InputFile, Source
from recprep.schemas.features import Field
from recprep.schemas.inputs import Inputs

SOURCES = {
    "tfrecord": "tfrecord:TFRecordSource",
}


def open_source(config: Inputs, fields: Mapping[str, Field], files: Sequence[InputFile]) -> Source:
    """The source that reads `fields` from `files`."""
    return pkgutil.resolve_name(f"{__name__}.{SOURCES[config.input_type or 'tfrecord']}")(config, fields)
