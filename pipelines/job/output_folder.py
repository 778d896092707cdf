"""The output folder while a job owns it. At any moment it holds the old dataset, none, or the new one."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping

import pydantic

from recprep.pipelines import storage
from recprep.pipelines.dataset import WORK_FOLDER, read_manifest
from recprep.schemas.errors import DatasetError
from recprep.schemas.manifest import MANIFEST, Manifest

_ALWAYS_WRITTEN = ("serving/saved_model.pb", "report.html", "report.json")


class _Journal(pydantic.BaseModel):
    """A commit that has begun. Carrying it out twice does no harm, so an interrupted one is simply finished."""

    fingerprint: str
    deletions: list[str]
    moves: dict[str, str]
    manifest: Manifest


class OutputFolder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._work = storage.join(folder, WORK_FOLDER)
        self._journal = storage.join(self._work, "commit.json")
        self._old: set[str] = set()
        self.finished: tuple[str, Manifest] | None = None
        """The fingerprint and manifest of an interrupted commit that `claim` finished."""

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other jobs out."""
        with _lock(self.folder):
            if storage.stat(self._journal):
                journal = _Journal.model_validate_json(storage.read(self._journal))
                self._carry_out(journal)
                self.finished = journal.fingerprint, journal.manifest
            yield

    def check_writable(self, overwrite: bool) -> None:
        if storage.stat(self._path(MANIFEST)):
            self._old = set(read_manifest(self.folder).paths)
            if not overwrite:
                raise DatasetError(f"{self.folder} already holds a dataset. Pass --overwrite to replace it.")
        self._refuse_foreign(_ALWAYS_WRITTEN)

    def work_folder(self, fingerprint: str) -> str:
        """The folder for this config and input, with what an interrupted run left in it. Other runs' files go."""
        mine = storage.join(self._work, fingerprint)
        if any(not file.path.startswith(f"{mine}/") for file in storage.walk(self._work)):
            self.discard_work()
        return mine

    def discard_work(self) -> None:
        storage.delete_tree(self._work)

    def commit(self, fingerprint: str, moves: Mapping[str, str], manifest: Manifest) -> None:
        """Replaces the old dataset. `moves` gives each new file's place in the work folder, by its relative path."""
        self._refuse_foreign(moves)
        sources = {name: path.removeprefix(f"{self.folder}/") for name, path in moves.items()}
        journal = _Journal(
            fingerprint=fingerprint, deletions=sorted(self._old - set(moves)), moves=sources, manifest=manifest
        )
        storage.write(self._journal, journal.model_dump_json().encode())
        self._carry_out(journal)

    def _carry_out(self, journal: _Journal) -> None:
        storage.delete(self._path(MANIFEST))
        for name in journal.deletions:
            storage.delete(self._path(name))
        for name, source in journal.moves.items():
            if storage.stat(self._path(source)):
                storage.move(self._path(source), self._path(name))
            elif not storage.stat(self._path(name)):
                self.discard_work()
                raise DatasetError(f"{self._path(source)} vanished before it was committed. Run the job again.")
        # Written in the work folder first, so that a crash leaves no partial file outside it.
        storage.write(storage.join(self._work, MANIFEST), journal.manifest.model_dump_json(indent=1).encode())
        storage.move(storage.join(self._work, MANIFEST), self._path(MANIFEST))
        if storage.is_local(self.folder):
            for folder in sorted({os.path.dirname(name) for name in journal.deletions} - {""}, reverse=True):
                with contextlib.suppress(OSError):
                    os.removedirs(self._path(folder))
        storage.delete_tree(storage.join(self._work, journal.fingerprint))
        self.discard_work()

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._old and storage.stat(self._path(name)):
                raise DatasetError(f"{self._path(name)} is in the way, and recprep did not write it. Move it away.")

    def _path(self, name: str) -> str:
        return storage.join(self.folder, name)


@contextlib.contextmanager
def _lock(folder: str) -> Iterator[None]:
    if not storage.is_local(folder):
        yield
        return
    new = not os.path.exists(folder)
    os.makedirs(folder, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DatasetError(f"Another job is writing to {folder}.") from None
        try:
            yield
        finally:
            if new and not os.listdir(folder):
                os.rmdir(folder)
    finally:
        os.close(handle)
