"""Which files a path, folder or glob stands for."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from recprep.pipelines import storage
from recprep.pipelines.storage import File

_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")
_CONFIGS = (".yaml", ".yml")
_MARKER = re.compile(
    r"_(SUCCESS|DONE|READY|(started|committed)_.*|(common_|spark_)?metadata|temporary|recprep_.*|_MACOSX|_pycache__)"
    r"|\.(DS_Store|_.*|git.*|keep|venv|cache|ipynb_checkpoints|~lock.*|.*\.sw.)|~\$.*|Thumbs\.db|desktop\.ini"
    r"|.*(\.crc|_\$folder\$)"
)


def is_marker(name: str) -> bool:
    """What Spark, Hadoop, editors and desktops leave beside data."""
    return bool(_MARKER.fullmatch(name))


def is_hidden(name: str) -> bool:
    """Left out unless a pattern spells it out, as in Spark and Hadoop. `_key=value` is a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or is_marker(name)


class FilePattern:
    """`*` stays within a folder and `**` crosses them. A folder that matches stands for all the files below it."""

    def __init__(self, pattern: str) -> None:
        self._file = None if "*" in pattern else storage.stat(pattern)
        wildcard = _WILDCARD.search(pattern)
        if wildcard and not re.search("[*?]", pattern) and next(storage.walk(pattern), None):
            wildcard = None  # A folder with brackets in its name.
        if self._file:
            self.root, self._parts = storage.parent(pattern), []
        else:
            self.root = pattern[: pattern.rindex("/", 0, wildcard.start())] if wildcard else pattern.rstrip("/")
            self._parts = [part for part in pattern[len(self.root) :].split("/") if part]
        # A config is often saved beside its data, and no format is YAML.
        self._left_out = () if pattern.endswith(_CONFIGS) else _CONFIGS
        self.beside: list[File] = []
        """The files that `files` came across but that do not match."""
        self.hidden: list[File] = []
        """Those of them that are no markers, and would match but for a name that starts with `_` or `.`."""
        self.folders: set[str] = set()
        """The folders that `files` came across, hidden ones too."""

    @property
    def is_file(self) -> bool:
        return self._file is not None

    def files(self) -> list[File]:
        if self._file:
            return [self._file]
        found: list[File] = []
        # A bucket gives 1,000 names a request from any number of folders, so it is not walked folder by folder.
        is_one_listing = not storage.is_local(self.root) and self._reaches_every_folder()
        for file in storage.walk(self.root or "/", None if is_one_listing else self._descends):
            data = not file.path.endswith(self._left_out)
            if data and self._matches(file.path, is_hidden):
                found.append(file)
            else:
                self.beside.append(file)
                self.folders.add(storage.parent(file.path))  # Some file systems list all that is below at once.
                self.hidden += [file] * (data and self._matches(file.path, is_marker))
        return found

    def _reaches_every_folder(self) -> bool:
        """True of `logs`, `logs/*` and `logs/**/*.csv`, and false of `logs/*.csv`."""
        return next((part for part in self._parts if part != "*"), "**") == "**"

    def _descends(self, folder: str) -> bool:
        self.folders.add(folder)
        return self._matches(folder, is_marker, partly=True)

    def takes(self, path: str) -> bool:
        """Whether `files` would give a file at this path below the root, if there were one."""
        return path == self._file.path if self._file else self._matches(path, is_hidden)

    def _matches(self, path: str, hides: Callable[[str], bool], partly: bool = False) -> bool:
        return _match(self._parts, path[len(self.root) + 1 :].split("/"), hides, partly)


def _match(parts: Sequence[str], names: Sequence[str], hides: Callable[[str], bool], partly: bool) -> bool:
    """Whether a pattern's `parts` take the path of these `names`, or if `partly`, may take one below it."""
    if not parts:
        return not any(map(hides, names))
    if not names:
        return partly
    if parts[0] == "**":
        return _match(parts[1:], names, hides, partly) or (
            not hides(names[0]) and _match(parts, names[1:], hides, partly)
        )
    if hides(names[0]) and not is_hidden(parts[0]):
        return False
    return fnmatch.fnmatchcase(names[0], parts[0]) and _match(parts[1:], names[1:], hides, partly)
