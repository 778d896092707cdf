"""The user's own functions, named as `module:function` or `file.py:function`. Config text is never evaluated."""

import contextlib
import functools
import hashlib
import inspect
import linecache
import marshal
import os
import pkgutil
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import VARIABLE, Dtype, Feature
from recprep.transforms.core.lazy import Tensor, tf

_CALLBACKS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})


@dataclass(frozen=True)
class UserFunction:
    """A function by name. One from a file carries the file's text, and so reaches workers that lack the file."""

    key: str
    name: str
    source: bytes | None = field(default=None, repr=False)

    def load(self) -> Callable[..., Any]:
        where, _, attribute = self.name.rpartition(":")
        tf.module()  # Before the user's file imports it in its own way.
        with blame(self):
            if self.source is not None:
                module = _run_file(where, self.source)
                sys.modules[module.__name__] = module  # A copy of the file in another folder has the same name.
                return getattr(module, attribute)
            return pkgutil.resolve_name(f"tensorflow{self.name[2:]}" if where.split(".")[0] == "tf" else self.name)

    def code(self) -> bytes:
        """The text of the module that defines it; where that has none, as in a notebook, the function's bytecode."""
        if self.source is not None:
            return self.source
        try:
            return inspect.getsource(inspect.getmodule(self.load()) or inspect).encode()
        except (OSError, TypeError):
            return marshal.dumps(getattr(self.load(), "__code__", None))

    def digest(self) -> str | None:
        """Of its code. TensorFlow's own functions have none, so that an upgrade does not look like a change."""
        is_tensorflows = self.source is None and self.name.partition(":")[0].split(".")[0] in ("tf", "tensorflow")
        return None if is_tensorflows else hashlib.sha256(self.code()).hexdigest()[:16]

    @property
    def attribute(self) -> str:
        """Its name without that of its file, which may move."""
        return self.name.rpartition(":")[2]


@functools.cache
def _run_file(path: str, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"recprep_user_{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = path
    # It must stay there: `pickle` and `dataclasses` look a class's module up by name whenever the user calls them.
    sys.modules[module.__name__] = module
    # Tracebacks look the source up by path. AutoGraph drops that entry, and asks the loader where the file is absent.
    text = source.decode(errors="replace")
    linecache.cache[path] = (len(source), None, text.splitlines(keepends=True), path)
    vars(module)["__loader__"] = types.SimpleNamespace(get_source=lambda _: text)
    if (folder := os.path.dirname(path)) not in sys.path and os.path.isdir(folder):
        sys.path.append(folder)  # Like a script, it may import the modules beside it.
    exec(compile(source, path, "exec"), module.__dict__)
    return module


@contextlib.contextmanager
def blame(function: UserFunction) -> Iterator[None]:
    """Reports an exception in the user's code by the config key and the line."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        path = function.name.rpartition(":")[0]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" at line {lines[-1]}" if lines else ""
        raise ConfigError(f"{function.key}: {function.name} failed{place}: {type(error).__name__}: {error}") from error


def conform(name: str, tensor: Tensor) -> tuple[Tensor, Feature]:
    """A function's result in a dtype and shape that shards can hold."""
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.RaggedTensor.from_sparse(tensor)
    if not isinstance(tensor, tf.RaggedTensor):
        tensor = tf.convert_to_tensor(tensor)
    kind, shape = tensor.dtype, tensor.shape
    dtype: Dtype = (
        "bytes" if kind == tf.string else "bool" if kind.is_bool else "int64" if kind.is_integer else "float32"
    )
    tensor = tensor if dtype == "bytes" else tf.cast(tensor, dtype)
    if isinstance(tensor, tf.RaggedTensor) and shape.rank == 2:
        return tensor.with_row_splits_dtype(tf.int64), Feature(dtype, VARIABLE)
    if shape.rank == 1 and shape[0] is None:
        return tensor, Feature(dtype, scalar=True)
    if shape.rank == 2 and shape[0] is None and shape[1]:
        return tensor, Feature(dtype, shape[1])
    raise ValueError(f"{name!r} has the shape {shape}, but must be [batch], [batch, length] or ragged [batch, None]")


def upstream_ops(output: Tensor) -> set[Any]:
    """The ops of a traced graph that a tensor is computed from."""
    seen, waiting = set(), [tensor.op for tensor in tf.nest.flatten(output, expand_composites=True)]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += (tensor.op for tensor in op.inputs)
    return seen


def refuse_callbacks(key: str, op_types: Iterable[str]) -> None:
    """A graph that calls back into Python runs only in the process that traced it."""
    for op_type in sorted(_CALLBACKS.intersection(op_types)):
        raise ConfigError(
            f"{key}: it calls back into Python through the op {op_type}, as tf.numpy_function and tf.py_function do. "
            "An exported graph cannot run that; use TensorFlow's own ops"
        )


def library_op_types(graph_def: Any) -> set[str]:
    """Those inside a graph's functions, such as the branches of a `tf.cond`."""
    return {node.op for function in graph_def.library.function for node in function.node_def}
