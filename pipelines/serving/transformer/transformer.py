"""Runs a dataset's saved steps with NumPy."""

import functools
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.checksums import CheckedFiles
from recprep.pipelines.dataset.folder import locate, read_manifest
from recprep.pipelines.reader.arrays.tables import Ragged
from recprep.pipelines.serving.listwise import as_lists
from recprep.pipelines.serving.transformer.request import Request, columns_of, count_rows, end_to_end, names_in
from recprep.pipelines.serving.transformer.saved import STEPS, SavedSteps
from recprep.schemas.errors import ConfigError, DataError, DatasetError
from recprep.schemas.features import Groups
from recprep.schemas.names import listed
from recprep.transforms.core.ancestry import needs
from recprep.transforms.core.fit import Fit
from recprep.transforms.core.maths import TEXT
from recprep.transforms.core.maths.arrays import NumPyMaths
from recprep.transforms.core.on_arrow import bad_rows_of, by_name, taken_in, to_column
from recprep.transforms.core.program import Program, Results
from recprep.transforms.core.stack import Stack
from recprep.transforms.core.wiring import Intake

Features = dict[str, np.ndarray | Ragged]

_KEPT_RANKINGS = 16


def transformer(dataset: str | os.PathLike[str]) -> "Transformer":
    """A function from raw requests to the features that the dataset in this folder stores for such rows."""
    folder = locate(dataset)
    manifest = read_manifest(folder)
    if function := manifest.config.get("preprocess", {}).get("preprocessing_fn"):
        raise ConfigError(
            f"{folder}: its features come from the preprocessing_fn {function}, which only TensorFlow can run. Serve "
            "them with the SavedModel in its `serving` folder, or write them with the operations of `features`"
        )
    if STEPS not in manifest.files:
        raise DatasetError(
            f"{folder} was written by an earlier release, which did not save the steps that the transformer runs. "
            f"Run its config again with `--transform-from {folder}` into a new folder, which keeps every id and "
            "statistic; a few rows of input will do. In a daily series, use the folder of the next run"
        )
    files = CheckedFiles(folder)
    opened = Transformer(
        SavedSteps.from_files(files.read), fit_files.read_checked_fit(files, manifest), manifest.schema.groups
    )
    opened({name: [None] for name in opened.fields})  # The first call builds the tables and loads the kernels.
    return opened


class Transformer:
    """It never changes, so any number of threads may call it."""

    def __init__(self, steps: SavedSteps, fit: Fit, groups: Groups | None = None) -> None:
        self._steps, self._program, self._groups = steps, Program(steps.columns, fit), groups
        self._ranking = functools.lru_cache(_KEPT_RANKINGS)(lambda context: replace(self._program, context=context))
        self._features = [name for name in steps.columns if not name.startswith("\0")]
        self.fields = list(steps.fields)
        """The names of the fields that a request must have."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformer, (self._steps, self._program.fit, self._groups)

    def __call__(self, request: Request) -> Features:
        """Every feature, as `recprep.arrays` gives it, for a request with a value of each field for each row."""
        return self._arrays(self._run(self._program, columns_of(request, self.fields)), self._features)

    def rank(self, context: Mapping[str, Any], candidates: Request) -> Features:
        """Every feature for each candidate. `context` has one value for each of the fields that they share."""
        if not hasattr(context, "keys"):
            raise DataError(f"The context must be a dict with one value a field, not a {type(context).__name__}")
        shared = {name: _one_row(context[name]) for name in self.fields if name in context}
        own = columns_of(candidates, [name for name in self.fields if name not in shared])
        if twice := [name for name in names_in(candidates) if name in shared]:
            raise DataError(f"Both the context and the candidates have {listed(list(map(repr, twice)))}")
        if not own:
            raise DataError("The context has every field; leave out those that describe a candidate")
        return self._arrays(self._run(self._ranking(frozenset(shared)), own, shared), self._features)

    def listwise(self, context: Mapping[str, Any], candidates: Request) -> Features:
        """As `rank`, but shaped as the rows of a dataset with `groups.size`."""
        if not (self._groups and self._groups.size):
            raise ConfigError("listwise: the dataset's config has no `groups.size`; call `rank`")
        features = self.rank(context, candidates)
        first = next(iter(features.values()))
        return as_lists(NumPyMaths, features, self._groups, len(getattr(first, "lengths", first)), _rows_or_zeros)

    def context(self, request: Request) -> Features:
        """The features that need only the fields of `serving.context`, for any number of users."""
        return self._one_side("context", request)

    def candidates(self, request: Request) -> Features:
        """The features that need only the other fields."""
        return self._one_side("candidates", request)

    def columns(self, request: Request) -> dict[str, pa.Array]:
        """Every feature as an Arrow column. A bfloat16 is its bits."""
        results = self._run(self._program, columns_of(request, self.fields))
        stacks = {name: stack for name, stack, _ in by_name(results)}
        return {name: to_column(stacks[name]) for name in self._features}

    def _one_side(self, side: str, request: Request) -> Features:
        if not self._steps.context:
            raise ConfigError(f"{side}: the dataset's config has no `serving.context` to say which fields are whose")
        program, features = self._sides[side]
        if not features:
            raise ConfigError(f"{side}: no feature is made of these fields alone; call `rank`")
        return self._arrays(self._run(program, columns_of(request, list(program.inputs))), features)

    @functools.cached_property
    def _sides(self) -> dict[str, tuple[Program, list[str]]]:
        shared, sides = set(self._steps.context), {}
        for side, fields in (("context", shared), ("candidates", set(self.fields) - shared)):
            program = self._program.only(name for name, each in self._program.columns.items() if needs(each) <= fields)
            sides[side] = program, [name for name in self._features if name in program.columns]
        return sides

    def _run(self, program: Program, own: dict[str, Any], shared: dict[str, Any] | None = None) -> Results:
        rows, columns = count_rows(own), own | shared if shared else own

        def take_in(intake: Intake) -> Stack:
            joined = end_to_end([columns[name] for name in intake.names], intake.type)
            if joined is None:
                parts = [self._steps.fields[name].column(columns[name]) for name in intake.names]
                joined = pa.concat_arrays(parts) if len(parts) > 1 else parts[0]
            return taken_in(joined, intake)

        results, faults = program.run(NumPyMaths, take_in, serving=True, rows=rows)
        for row, bad in sorted(bad_rows_of(faults).items()):
            raise DataError(bad.describe(f"The request's row {row}"))
        return results

    @staticmethod
    def _arrays(results: Results, features: list[str]) -> Features:
        found: dict[str, Any] = dict.fromkeys(features)
        for output, (values, _, splits) in results:
            if values.dtype == TEXT:
                values = values.to_arrow().to_numpy(zero_copy_only=False).reshape(values.shape)
            if not _is_its_own(values):
                values = values.copy()
            for name, place in output.places.items():
                if splits is not None:
                    found[name] = Ragged(values.reshape(-1), splits[1:] - splits[:-1])
                elif name in found:
                    found[name] = values[place, :, 0] if output.type.scalar else values[place]
        return found


def _rows_or_zeros(feature: np.ndarray | Ragged, rows: np.ndarray) -> np.ndarray | Ragged:
    if isinstance(feature, Ragged):
        starts, lengths = (np.cumsum(feature.lengths) - feature.lengths)[rows], feature.lengths[rows]
        return Ragged(feature.values[NumPyMaths.ranges(starts, lengths)], lengths)
    zeros = np.full((1, *feature.shape[1:]), b"" if feature.dtype == object else 0, feature.dtype)
    return np.concatenate([feature, zeros])[rows]


def _is_its_own(values: np.ndarray) -> bool:
    """False for a view of the request, and for one with gaps."""
    owner = values if values.base is None else values.base
    return isinstance(owner, np.ndarray) and owner.flags.owndata and values.flags.c_contiguous


def _one_row(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return pa.repeat(value, 1)
    if isinstance(value, pa.Array):
        return pa.LargeListArray.from_arrays([0, len(value)], value)
    return [value.tolist() if hasattr(value, "numpy") else value]
