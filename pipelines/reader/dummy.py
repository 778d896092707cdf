"""`recprep.dummy`."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from recprep.pipelines import storage
from recprep.pipelines.config_file import ConfigSource
from recprep.pipelines.dataset import locate, read_manifest
from recprep.pipelines.reader.batches import finish
from recprep.pipelines.reader.options import Options
from recprep.pipelines.reader.outputs import chosen_schema, zeros
from recprep.pipelines.reader.tables import Dataset
from recprep.schemas.features import Schema


def dummy(
    source: ConfigSource,
    split: str | None = None,
    batch_size: int | None = None,
    *,
    section: str | None = None,
    subset: str | None = None,
    **more: Any,
) -> Dataset:
    """Endless batches of zeros, shaped like `load`'s. A model that is no faster on them is not waiting for its input.

    Args:
        source: A dataset's folder, of which only the manifest is read, or a config as a file or a dict.
        split: Has no effect, like `subset` and the arguments that order rows, so that this can stand in for `load`.
        batch_size: As for `load`.
        section: The part of a config file to use, such as `train_data`.
        **more: The other arguments of `load`.
    """
    schema, defaults = _described(source, section)
    options = Options.over(defaults, more | {"batch_size": batch_size, "data_service_dispatcher": None})
    return finish(zeros(chosen_schema(schema, options), options), options, tf.data.INFINITE_CARDINALITY)


def _described(source: ConfigSource, section: str | None) -> tuple[Schema, dict[str, Any]]:
    if not isinstance(source, Mapping) and not storage.stat(folder := locate(os.fspath(source))):
        manifest = read_manifest(folder)
        return manifest.schema, manifest.reader
    from recprep.pipelines.prepared import prepare  # The rest of the reader does without the plan and its imports.

    plan = prepare(source, section).plan
    return plan.schema, {"global_batch_size": plan.config.global_batch_size}
