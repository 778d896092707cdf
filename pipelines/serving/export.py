"""The feature steps as a SavedModel of stock ops: `DIR/serving`, and for tensorflow-transform `DIR/transform`."""

import os
import shutil
from collections.abc import Mapping

from recprep.pipelines import storage
from recprep.pipelines.serving import tft_metadata
from recprep.pipelines.serving.requests import request_program
from recprep.pipelines.serving.signatures import Signatures
from recprep.transforms.core.column import Column
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.maths.graph import GraphMaths
from recprep.transforms.plan import Plan


def export_graph(plan: Plan, columns: Mapping[str, Column], folder: str) -> dict[str, str]:
    """Writes `serving` and `transform` into a local folder. Returns each field's argument of `tensors`."""
    program, xp = (
        request_program(plan, columns, from_signature=True).only(plan.feature_names),
        GraphMaths(portable=True, folder=folder),
    )
    signatures, model = Signatures(xp, program, plan.serving.specs, plan.serving.context), tf.Module()
    functions = signatures.all()
    model.resources, model.transform_fn = list(xp.resources.values()), signatures.transform_fn
    tf.saved_model.save(model, f"{folder}/serving", functions)
    if not plan.serving.joins:  # This copy would store the tables again.
        shutil.copytree(f"{folder}/serving", f"{folder}/transform/transform_fn", copy_function=os.link)
    storage.write(f"{folder}/transform/metadata/schema.pbtxt", tft_metadata.raw_schema(plan.serving.specs).encode())
    stored = tft_metadata.stored_schema(plan.features.outputs)
    storage.write(f"{folder}/transform/transformed_metadata/schema.pbtxt", stored.encode())
    return signatures.arguments
