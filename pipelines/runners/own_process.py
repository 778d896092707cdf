"""Settings for a process that is recprep's own. A library may not force them on its host."""

import ctypes
import gc
import importlib
import os
import platform
import sys
import threading
import time
from typing import Any

from recprep.transforms.core import lazy

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_UNUSED = {
    "tensorflow": ("keras.src.optimizers", "scipy", "scipy.sparse", "googleapiclient"),
    "apache_beam": ("apache_beam.io.gcp.bigquery", "pymongo"),
}
"""What each imports if it can, which takes more than a second in all."""
_UNUSED_LOCALLY = (
    *("apache_beam.io.gcp.gcsfilesystem", "apache_beam.io.gcp.gcsio", "apache_beam.io.aws.s3filesystem"),
    *("apitools", "google.cloud.dataflow"),
)
"""What Beam needs only for other runners, and for a user's own transforms."""
_tuned = threading.Event()


def tune() -> None:
    _tuned.set()
    lazy.tf.load = import_tensorflow
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")  # No command needs a GPU, or should take its memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nor BLAS, whose threads spin while they wait.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # Workers fill the cores already.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "3000")  # Arrow's freed memory waits so many ms to be used again.
    gc.set_threshold(200_000, 50, 100)  # The imports make millions of lasting objects, to be scanned again and again.
    if platform.libc_ver()[0] == "glibc":
        # By default each batch's buffers go back to the kernel, and are faulted in again for the next.
        for option, size in ((_M_TRIM_THRESHOLD, 256 << 20), (_M_MMAP_THRESHOLD, 32 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def import_lean(name: str, is_self_contained: bool = False) -> None:
    """Imports TensorFlow or Beam; in a process that has been tuned, without the optional parts that no job uses.

    A job `is_self_contained` if it runs locally and has no code of the user's that could need more of Beam.
    """
    unused = {*_UNUSED[name], *(_UNUSED_LOCALLY if is_self_contained else ())}
    hidden = unused - sys.modules.keys() if _tuned.is_set() else set()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(name)
    finally:
        for each in hidden:
            del sys.modules[each]


def import_tensorflow() -> Any:
    """Without the lines that it writes straight to standard error, whatever its log level."""
    if "tensorflow" not in sys.modules:
        with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
            os.dup2(nowhere.fileno(), 2)
            try:
                import_lean("tensorflow")
                sys.modules["tensorflow"].config.list_physical_devices()
            finally:
                os.dup2(stderr.fileno(), 2)
    return importlib.import_module("tensorflow")


def follow(driver: int) -> None:
    """For a process that works for another, and must not outlive it."""

    def end_with_the_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    os.setpgid(0, 0)  # Ctrl-C is for the driver.
    tune()
    threading.Thread(target=end_with_the_driver, daemon=True).start()


def dask_setup(_worker: Any) -> None:
    """What `dask worker --preload recprep.pipelines.runners.own_process` calls."""
    tune()
    importlib.import_module("recprep.pipelines.runners.versions")  # It notes which source the worker started with.
