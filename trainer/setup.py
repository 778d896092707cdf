"""The same package with only what reading and serving need, so no TensorFlow or Beam: pip install ./trainer"""

import platform

from setuptools import find_packages, setup

# The kernels take words to be 64-bit and little-endian, and the cache of shards is locked with `flock`.
PLATFORMS = ("Linux x86_64", "Linux aarch64", "Darwin x86_64", "Darwin arm64")
if (here := f"{platform.system()} {platform.machine()}") not in PLATFORMS:
    raise SystemExit(f"recprep's readers run on Linux and macOS, on x86-64 or ARM64, and this is {here}.")

FOLDERS = {"recprep": "../api"} | {
    f"recprep.{layer}": f"../{layer}" for layer in ("pipelines", "transforms", "schemas")
}

setup(
    name="recprep",
    version="0.1.0",
    description="Reads recprep's datasets into NumPy and PyTorch, and serves their features",
    python_requires=">=3.11",
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{package}.{name}" for package, folder in FOLDERS.items() for name in find_packages(folder)),
    ],
    package_data={"": ["py.typed"], "recprep.pipelines.report": ["assets/*"]},
    install_requires=[
        "google-crc32c>=1.7",
        "isal>=1.8,<2",
        "ml-dtypes",
        "numba>=0.61",
        "numpy>=2",
        "pyarrow>=26",
        "pydantic>=2.11,<3",
    ],
    extras_require={"torch": ["torch>=2.4"], "gcs": ["google-cloud-storage>=3"], "s3": ["boto3>=1.36"]},
)
