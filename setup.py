"""Installs the four source folders under the one name `recprep`."""

import platform

from setuptools import find_packages, setup

# Elsewhere TensorFlow or tfx-bsl has no wheel, and pip would only report a conflict of versions.
if (here := f"{platform.system()} {platform.machine()}") not in ("Linux x86_64", "Darwin arm64"):
    raise SystemExit(
        f"recprep runs on Linux (x86-64) and macOS (Apple silicon), and this is {here}. Use an x86-64 Linux container, "
        "or WSL on Windows. To only read datasets, on ARM64 Linux or an Intel Mac: pip install ./trainer"
    )

LAYERS = ("pipelines", "transforms", "schemas")
EXTRAS = {
    "dask": ["dask[distributed]>=2025.4"],
    "s3": ["boto3>=1.36"],
    "delta": ["deltalake>=1.7"],
    "iceberg": ["pyiceberg>=0.12"],
    "kafka": ["confluent-kafka>=2.16"],
    "hive": ["pymetastore>=0.4.2"],
    "odps": ["pyodps>=0.13"],
    "datahub": ["pydatahub>=2.29"],
}

setup(
    name="recprep",
    version="0.1.0",
    description="Training data for ranking and retrieval models, from one YAML file",
    python_requires=">=3.11,<3.14",  # TensorFlow 2.21 has no wheels for later ones.
    package_dir={"recprep": "api"} | {f"recprep.{layer}": layer for layer in LAYERS},
    packages=[
        "recprep",
        *(f"recprep.{name}" for name in find_packages("api")),
        *(f"recprep.{layer}" for layer in LAYERS),
        *(f"recprep.{layer}.{name}" for layer in LAYERS for name in find_packages(layer)),
    ],
    package_data={"": ["py.typed"], "recprep.pipelines.report": ["assets/*"]},
    entry_points={"console_scripts": ["recprep = recprep.cli:main"]},
    install_requires=[
        "apache-beam[gcp]>=2.79,<2.80",
        "bokeh>=3.9,<4",
        "cloudpickle>=3",
        "fastavro",
        "google-cloud-storage>=3",
        "google-crc32c>=1.7",
        "h5py>=3.11",
        "isal>=1.8,<2",
        "keras>=3",
        "loky>=3.5",
        "ml-dtypes!=0.7.0",  # That release adds 0.6 s to importing TensorFlow.
        "numba>=0.61,<0.69",
        "numpy>=2",
        "packaging>=24",
        "pandas>=2.2",
        "protobuf>=6",
        "pyarrow>=26",
        "pydantic>=2.11,<3",
        "pyyaml>=6",
        "tensorflow>=2.21,<2.22",
        "tensorflow-serving-api",
        "tensorflow-transform>=1.21,<1.22",
        "tqdm>=4.66",
    ],
    extras_require={
        **EXTRAS,
        "torch": ["torch>=2.4"],
        "trainers": ["torch==2.14.*", "torchrec==1.9.*", "torchdata", "jax", "xgboost", "datasets", "litdata"],
        "dev": [
            *(each for extra in EXTRAS.values() for each in extra),
            "pyiceberg[sql-sqlite,pyiceberg-core]",
            "build",
            "duckdb",
            "fastavro[codecs]",
            "gcp-storage-emulator",
            "hypothesis",
            "mypy",
            "polars",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scipy",
            "types-PyYAML",
        ],
    },
)
