"""Training data for ranking and retrieval models, from one YAML file. Names are imported on first use."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recprep.job import run as run
    from recprep.pipelines.reader.calibration import calibrate as calibrate
    from recprep.pipelines.reader.tf.dataset import load as load
    from recprep.pipelines.reader.tf.dataset import mix as mix

_PUBLIC = {
    "run": "job:run",
    "load": "pipelines.reader.tf.dataset:load",
    "mix": "pipelines.reader.tf.dataset:mix",
    "arrays": "pipelines.reader.arrays.dataset:Arrays",
    "dummy": "tools.dummy:dummy",
    "torch_dataset": "pipelines.reader.arrays.pytorch:TorchDataset",
    "keyed_jagged_tensor": "pipelines.reader.arrays.pytorch:keyed_jagged_tensor",
    "calibrate": "pipelines.reader.calibration:calibrate",
    "manifest": "pipelines.dataset.folder:open_manifest",
    "vocabulary": "pipelines.dataset.vocabularies:vocabulary",
    "fit_of": "tools.fit:fit_of",
    "transformer": "pipelines.serving.transformer.transformer:transformer",
    "Ragged": "pipelines.reader.arrays.tables:Ragged",
    "export": "pipelines.serving.model:export",
    "MISSING": "schemas.features:MISSING",
    "RecprepError": "schemas.errors:RecprepError",
    "ConfigError": "schemas.errors:ConfigError",
    "DataError": "schemas.errors:DataError",
    "NotThereYet": "schemas.errors:NotThereYet",
    "Unexpected": "schemas.errors:Unexpected",
    "DatasetError": "schemas.errors:DatasetError",
    "transforms": "transforms",
    "pipelines": "pipelines",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_PUBLIC[name]}{'' if ':' in _PUBLIC[name] else ':'}")


def __dir__() -> list[str]:
    return list(_PUBLIC)
