"""A model's folder as TensorFlow Serving watches it: numbered versions, each with its warm-up requests."""

import contextlib
import errno
import os
import random
import tempfile
import time
import uuid
from collections.abc import Iterator
from typing import Any

from recprep.pipelines import storage
from recprep.schemas.errors import DatasetError
from recprep.schemas.features import LENGTHS
from recprep.transforms.core.lazy import Tensor, tf
from recprep.transforms.core.tensors import marker_of

WARM_UP = "assets.extra/tf_serving_warmup_requests"
_GRAPH, _CLAIMS, _STAGED = "saved_model.pb", ".claims", ".export-"


@contextlib.contextmanager
def staging(target: str) -> Iterator[str]:
    """A local folder to build a version in. Beside its final place it can be renamed; the server ignores its name."""
    if is_local := storage.is_local(target):
        if storage.stat(target) or storage.stat(storage.join(target, _GRAPH)):
            raise DatasetError(f"{target} is a file or a SavedModel, but must be the folder that holds the versions.")
        os.makedirs(target, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGED, dir=target if is_local else None) as folder:
        yield f"{folder}/model"


def publish(folder: str, target: str) -> str:
    """Makes a staged model the version after the newest, and returns its path."""
    if not storage.is_local(target):
        return _upload(folder, target)
    while True:
        version = _next_version(target)
        try:
            os.rename(folder, version)
            return version
        except OSError as error:
            if error.errno != errno.ENOTEMPTY or not any(storage.walk(version)):  # Else another export took the number.
                raise


def _next_version(target: str) -> str:
    return storage.join(target, str(1 + max(_numbers(target), default=0)))


def _numbers(target: str) -> list[int]:
    """The version that each file belongs to, or claims."""
    paths = (
        file.path.removeprefix(storage.join(target, "")).removeprefix(f"{_CLAIMS}/") for file in storage.walk(target)
    )
    return [int(name) for path in paths if (name := path.partition("/")[0]).isdecimal()]


def _upload(folder: str, target: str) -> str:
    """The server gives up on a version five minutes after it sees its first file, so the upload goes elsewhere."""
    uploaded = storage.join(target, f"{_STAGED}{uuid.uuid4().hex}")
    try:
        storage.copy_tree(folder, uploaded)
        while True:
            with _claimed(target, version := _next_version(target)) as is_ours:
                if is_ours:
                    _move_into_place(uploaded, version)
                    return version
    finally:
        storage.delete_tree(uploaded)


@contextlib.contextmanager
def _claimed(target: str, version: str) -> Iterator[bool]:
    """False if another export wants the number. Each claims it and then looks, so at least one sees the other."""
    number = version.rpartition("/")[2]
    storage.write(claim := storage.join(target, _CLAIMS, number, uuid.uuid4().hex), b"")
    try:
        is_ours = _numbers(target).count(int(number)) == 1
        if not is_ours:
            time.sleep(random.SystemRandom().random())  # Or both might step aside for ever.
        yield is_ours
    finally:
        storage.delete(claim)


def _move_into_place(uploaded: str, version: str) -> None:
    """An object store cannot rename a folder, and an object appears only when its copy is whole.

    So the largest file goes first, while the server sees nothing, and the one without which nothing loads goes last.
    """

    def move(name: str) -> None:
        storage.move(storage.join(uploaded, name), storage.join(version, name))

    files = sorted(storage.walk(uploaded), key=lambda file: file.size, reverse=True)
    names = [name for file in files if (name := file.path[len(uploaded) + 1 :]) != _GRAPH]
    try:
        for some in names[:1], names[1:], [_GRAPH]:
            storage.each(move, some)
    except BaseException:
        storage.delete_tree(version)
        raise


def write_warm_up(folder: str, features: Any) -> None:
    """A request for each signature, of one row that lacks every value, so that it holds nobody's data.

    Raises the model's error if it fails on a request that `features`, the dataset's own graph, takes.
    """
    from tensorflow_serving.apis import prediction_log_pb2

    os.makedirs(os.path.dirname(path := f"{folder}/{WARM_UP}"), exist_ok=True)
    model = tf.saved_model.load(folder)
    with tf.io.TFRecordWriter(path) as writer:
        for name, function in model.signatures.items():
            specs = function.structured_input_signature[1]
            tensors = {argument: _blank(argument, specs) for argument in specs}
            try:
                features.signatures[name](**tensors)
            except tf.errors.InvalidArgumentError:
                continue  # A user's function may refuse such a row, and a failing warm-up would keep the model out.
            function(**tensors)
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for argument, tensor in tensors.items():
                log.predict_log.request.inputs[argument].CopyFrom(tf.make_tensor_proto(tensor))
            writer.write(log.SerializeToString())


def _blank(argument: str, specs: dict[str, Any]) -> Tensor:
    spec = specs[argument]
    is_lengths = argument.endswith(LENGTHS) and spec.shape.rank == 1 and argument.removesuffix(LENGTHS) in specs
    value = 1 if is_lengths else b"" if list(specs) == ["examples"] else marker_of(spec.dtype)
    return tf.constant(value, spec.dtype, [size or 1 for size in spec.shape])
