"""The feature steps as a SavedModel of stock ops: `DIR/serving`, and for tensorflow-transform `DIR/transform`."""

import os
import shutil
from collections.abc import Callable

from recprep.pipelines import storage
from recprep.pipelines.serving import tft_metadata
from recprep.pipelines.serving.requests import reading
from recprep.pipelines.serving.signatures import Signatures
from recprep.pipelines.serving.tables import Table, with_tables
from recprep.transforms.core.lazy import tf
from recprep.transforms.plan import Plan
from recprep.transforms.plan.serving import StoredJoin


def export_graphs(plan: Plan, folder: str, read_table: Callable[[StoredJoin], Table]) -> dict[str, str]:
    """Writes `serving` and `transform` into a local folder. Returns each field's argument of `tensors`."""
    tables = [(join, read_table(join)) for join in plan.serving.joins]
    program = reading(plan, with_tables(plan.features, tables))
    signatures, model = Signatures(program, plan.serving.specs, plan.serving.context), tf.Module()
    model.resources = program.resources()
    model.transform_fn = signatures.transform_fn
    tf.saved_model.save(model, f"{folder}/serving", signatures.all())
    shutil.copytree(f"{folder}/serving", f"{folder}/transform/transform_fn", copy_function=os.link)
    storage.write(f"{folder}/transform/metadata/schema.pbtxt", tft_metadata.raw_schema(plan.serving.specs).encode())
    stored = tft_metadata.stored_schema(plan.features.outputs)
    storage.write(f"{folder}/transform/transformed_metadata/schema.pbtxt", stored.encode())
    return signatures.arguments
