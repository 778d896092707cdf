"""Writes a dataset's two ways of serving, the SavedModel and the transformer's steps."""

from collections.abc import Mapping, Sequence

from recprep.pipelines import storage
from recprep.pipelines.report.sample import Sample
from recprep.pipelines.serving import parity
from recprep.pipelines.serving.requests import placeholders, request_program
from recprep.pipelines.serving.tables import with_tables
from recprep.pipelines.serving.transformer.request import RequestField
from recprep.pipelines.serving.transformer.saved import SavedSteps
from recprep.schemas.features import Field
from recprep.transforms.core.column import Column
from recprep.transforms.core.lazy import tf
from recprep.transforms.core.program import Program
from recprep.transforms.plan import Plan
from recprep.transforms.plan.serving import StoredJoin, StoredRows


def served_columns(plan: Plan, tables: Sequence[tuple[StoredJoin, StoredRows]]) -> Mapping[str, Column]:
    """The features and their checks, with the stored tables in place of their joins."""
    program = Program({**plan.features.columns, **plan.serving.checks}, plan.features.fit)
    return with_tables(program, tables)


def write_graph(plan: Plan, columns: Mapping[str, Column], folder: str) -> dict[str, str]:
    """Returns each field's argument of `tensors`."""
    tf.module()  # No earlier step of a job waits for it.
    from recprep.pipelines.serving.export import export_graph

    return export_graph(plan, columns, folder)


def write_steps(plan: Plan, columns: Mapping[str, Column], folder: str, sample: Sample | None) -> None:
    """It also checks them on the sample."""
    if plan.config.preprocess.preprocessing_fn:
        return
    fields = {}
    for name, field in plan.serving.fields.items():
        plain = Field(
            name,
            field.dtype,
            field.length,
            separator=field.separator,
            clock=field.clock,
            decimal=field.decimal,
            point_stated=field.point_stated,
        )
        null_texts = () if field.dtype == "bytes" else field.null_values
        fields[name] = RequestField(
            plain, null_texts, placeholders(field), field.default if field.keeps_absent else None
        )
    steps = SavedSteps(fields, plan.serving.context, request_program(plan, columns, from_signature=False).columns)
    for name, content in steps.to_files().items():
        storage.write(f"{folder}/{name}", content)
    if sample:
        parity.check_transformer(folder, plan, sample)
