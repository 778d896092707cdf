"""The modules that the user's functions import, and how the user's own reach workers that lack them."""

import ast
import atexit
import contextlib
import hashlib
import importlib.util
import io
import os
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from recprep.transforms.core import functions
from recprep.transforms.core.functions import UserFunction
from recprep.transforms.plan import Plan

Sources = tuple[tuple[str, bytes], ...]
"""Files by their path below an entry of `sys.path`."""


class Imports(NamedTuple):
    sources: Sources
    """The user's own modules: all that are Python source outside the folders where packages are installed."""
    installed: set[str]
    """The top-level names of the others, but for the standard library's."""


def imports_of(function: UserFunction) -> Imports:
    """Follows import statements. The function has been traced, so the modules that it really needs are loaded."""
    libraries = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    sources, installed, seen = dict[str, bytes](), set[str](), set[str]()
    names = [function.name.rpartition(":")[0]] if function.source is None else list(_imported(function.source, ""))
    while names:
        name = names.pop()
        top = name.partition(".")[0]
        if name in seen or top in ("recprep", "__main__", *sys.stdlib_module_names):
            continue
        seen.add(name)
        names.append(name.rpartition(".")[0] or top)
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if not spec or not spec.origin:  # A name inside a module, or a package that is only a folder.
            continue
        if not spec.origin.endswith(".py") or any(map(Path(spec.origin).is_relative_to, libraries)):
            installed.add(top)
            continue
        path = name.replace(".", "/") + (".py" if spec.submodule_search_locations is None else "/__init__.py")
        sources[path] = Path(spec.origin).read_bytes()
        names += _imported(sources[path], spec.parent)
    return Imports(tuple(sorted(sources.items())), installed)


def _imported(source: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def functions_in(plan: Plan) -> list[UserFunction]:
    """Every function that travels with the plan, whichever step holds it."""
    (pickler := _Pickler(io.BytesIO())).dump(plan)
    return list(pickler.functions)


def dumps(value: Any) -> bytes:
    """A pickle in which each function brings its modules along. Only some kinds of worker install staged files."""
    _Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.functions: dict[UserFunction, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, UserFunction):
            return super().reducer_override(value)
        self.functions[value] = None
        return _unpack, (imports_of(value).sources, vars(value))


def _unpack(sources: Sources, fields: dict[str, Any]) -> UserFunction:
    if sources:
        _install(sources)
    return UserFunction(**fields)


def _install(sources: Sources) -> None:
    """A Dask worker lives on, and may have loaded an earlier version of these modules for another job."""
    if any(_on_path(name) != source for name, source in sources):
        _put_first_on_path(sources)
    modules = {name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): text for name, text in sources}
    loaded = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules}
    if any(path and Path(path).read_bytes() != modules[name] for name, path in loaded.items()):
        for name in modules:
            sys.modules.pop(name, None)
        functions._run_file.cache_clear()  # The function files that imported them.


def _on_path(name: str) -> bytes | None:
    """The file that an import would find. Where that is the user's own, it can still reach the data beside it."""
    paths = (Path(entry, name) for entry in sys.path)
    return next((path.read_bytes() for path in paths if path.is_file()), None)


def _put_first_on_path(sources: Sources) -> None:
    prefix = f"recprep-modules-{hashlib.sha256(repr(sources).encode()).hexdigest()[:16]}-"
    if not (folder := next((entry for entry in sys.path if os.path.basename(entry).startswith(prefix)), None)):
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix=prefix))
        for name, source in sources:
            os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
            Path(path).write_bytes(source)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
