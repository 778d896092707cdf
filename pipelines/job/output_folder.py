"""The output folder while a job owns it. At any moment it holds the old dataset, none, or the new one."""

import contextlib
import errno
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import pydantic

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import SHOWN_REPORT, WORK_FOLDER, read_manifest
from recprep.pipelines.dataset.lineage import identity_of
from recprep.pipelines.job import locks
from recprep.pipelines.runners.attempt import ATTEMPTS, Attempt, is_marker
from recprep.pipelines.runners.failures import JobFailed, damaged
from recprep.schemas.errors import DatasetError, RecprepError
from recprep.schemas.manifest import MANIFEST, Manifest

_ALWAYS_WRITTEN = ("serving/saved_model.pb", "report.html", "report.json")
_JOURNAL = ".journal"
_SHARE = 32

Share = Sequence[tuple[str, str | None]]
"""Some of a commit's changes: each a file's name, and where it comes from, or None to delete it."""


class _Journal(pydantic.BaseModel):
    """A commit that has begun. Carrying it out twice does no harm, so an interrupted one is simply finished."""

    fingerprint: str
    attempt: str
    """It counts only while this attempt has its marker, since a stale task can still write a journal."""
    replaced: float | None
    """When the old manifest was written."""
    deletions: list[str]
    moves: dict[str, str]
    manifest: Manifest


class OutputFolder:
    def __init__(self, folder: str, held: locks.RequireHeld = lambda: None) -> None:
        """`held` is called before each change, and raises unless the folder is still this job's."""
        self.folder, self._held = folder, held
        self._work = storage.join(folder, WORK_FOLDER)
        self._commits = storage.join(self._work, "commits")
        self._awaited = storage.join(self._commits, "awaited")
        self._shown = storage.join(folder, SHOWN_REPORT)
        self._old: set[str] = set()
        self._replaced: float | None = None

    @contextlib.contextmanager
    def claim(self, check: Callable[[], None] = lambda: None) -> Iterator[tuple[str, Manifest] | None]:
        """Keeps other jobs out. Gives what `finish_interrupted_commit` does.

        An unfinished job is displaced only after `check`, which raises if this one could not start.
        """
        if not storage.is_writable(self.folder):
            scheme = self.folder.partition("://")[0]
            raise DatasetError(
                f"{storage.without_credentials(self.folder)}: recprep cannot commit a dataset safely to {scheme}://. "
                "Write to a disk, gs:// or s3://, and copy the dataset from there."
            )
        if storage.is_local(self.folder) and storage.stat(self.folder):
            raise DatasetError(f"{self.folder} is a file, but a dataset is a folder. Choose another output.")
        with locks.lock(self.folder) as self._held:
            self._withdraw_report()
            try:
                if self._markers():
                    check()
            except RecprepError:
                if not self._journals():  # Else that job has only its commit left, which is finished here.
                    raise
            # A job may be running without its driver. Once it is stopped, it has begun its commit or never will.
            for marker in self._markers():
                try:
                    Attempt.of(marker).stop(JobFailed(f"Another job took over {self.folder}"))
                except OSError as error:
                    if error.errno != errno.ENOSPC:  # Its files may be what fills the disk.
                        raise
            if finished := self.finish_interrupted_commit():
                self.discard_work()
            storage.prune_tree(self._work)
            yield finished

    def show_report(self, files: Mapping[str, str]) -> str:
        """Puts the report of work that is not committed in its usual place, unless a dataset's is there.

        `files` gives each one's path by its name. Returns where the last one is now.
        """
        if storage.stat(self._path(MANIFEST)):
            return list(files.values())[-1]
        storage.write(self._shown, "\n".join(files).encode())
        for name, path in files.items():
            storage.write(self._path(name), storage.read(path))
        return self._path(list(files)[-1])

    def _withdraw_report(self) -> None:
        if storage.stat(self._shown):
            for name in set(storage.read(self._shown).decode().split("\n")).intersection(_ALWAYS_WRITTEN):
                self._delete(name)
            storage.delete(self._shown)

    def committed_by(self, job: str) -> Manifest | None:
        """The manifest of the dataset, if the `job` with this identity wrote it."""
        has_dataset = storage.stat(self._path(MANIFEST))
        return read_manifest(self.folder) if has_dataset and identity_of(self.folder).job == job else None

    def await_commit(self) -> None:
        """Makes the commit leave its journal until `discard_work`: a driver that is gone by then finds it next time."""
        storage.write(self._awaited, b"", durable=False)

    def finish_interrupted_commit(self) -> tuple[str, Manifest] | None:
        """Its job's fingerprint and its manifest, if there was one, or one that has left its journal."""
        for path in self._journals():
            journal = _Journal.model_validate_json(storage.read(path))
            if storage.stat(self._marker_of(journal)):
                self._carry_out(journal)
            elif storage.stat(path.removesuffix(_JOURNAL)) or not self.holds(journal.manifest):
                continue
            return journal.fingerprint, journal.manifest
        return None

    def check_writable(self, overwrite: bool) -> None:
        if old := storage.stat(self._path(MANIFEST)):
            self._old, self._replaced = set(read_manifest(self.folder).paths), old.modified
            if not overwrite:
                raise DatasetError(
                    f"{self.folder} already holds a dataset. To replace it, pass --overwrite (overwrite=True)."
                )
        self._refuse_foreign(_ALWAYS_WRITTEN)
        self._require_writable(self._old)

    def work_folder(self, fingerprint: str) -> str:
        """The folder for this config and input, with what an interrupted run left in it. Other runs' files go."""
        mine = storage.join(self._work, fingerprint)
        found = {file.path for file in storage.walk(self._work)}
        others = {path for path in found if not path.startswith(f"{mine}/")}
        # With no attempt's marker, the files are from a deletion left half done, or from tasks that outlived a job.
        if any(map(is_marker, found - others)):
            for paths in (list(filter(is_marker, others)), others):
                storage.each(storage.delete, paths)
        else:
            self.discard_work()
        return mine

    def discard_work(self) -> None:
        self._held()
        storage.each(storage.delete, self._markers())
        storage.delete_tree(self._work)

    def commit(self, fingerprint: str, moves: Mapping[str, str], manifest: Manifest) -> None:
        """Replaces the old dataset. `moves` gives each new file's place in the work folder, by its relative path."""
        if journal := self._write_journal(fingerprint, moves, manifest):
            self._carry_out(journal)

    def begun_commit(self) -> Manifest | None:
        """The manifest of a commit that has begun and not ended."""
        journal = self._live_journal()
        return journal.manifest if journal else None

    def begin_commit(self, fingerprint: str, moves: Mapping[str, str], manifest: Manifest) -> list[Share]:
        """Begins a commit unless it has begun, and gives the shares that other tasks can do.

        `finish_interrupted_commit` then does whatever they have not.
        """
        journal = self._live_journal() or self._write_journal(fingerprint, moves, manifest)
        if not journal or not storage.stat(storage.join(self._commits, journal.attempt)):
            return []
        self._delete_old_manifest(journal)
        changes = [*((name, None) for name in journal.deletions), *journal.moves.items()]
        return [changes[at : at + _SHARE] for at in range(0, len(changes), _SHARE)]

    def do_share(self, share: Share) -> None:
        storage.each(self._delete, [name for name, source in share if source is None])
        storage.each(self._move, [(name, source) for name, source in share if source is not None])

    def _write_journal(self, fingerprint: str, moves: Mapping[str, str], manifest: Manifest) -> _Journal | None:
        markers = self._markers()
        self._held()
        if self.finish_interrupted_commit():  # A spare copy of this task got there first.
            return None
        self._refuse_foreign(moves)
        self._require_writable(moves)
        self._check_shards(moves, manifest)
        journal = _Journal(
            fingerprint=fingerprint,
            attempt=posixpath.basename(markers[0]),
            replaced=self._replaced,
            deletions=sorted(self._old - set(moves)),
            moves={name: path.removeprefix(f"{self.folder}/") for name, path in moves.items()},
            manifest=manifest,
        )
        # All that takes space is written first, so a full disk stops the commit before the old dataset is touched.
        storage.write(staged := storage.join(self._commits, journal.attempt), _text_of(manifest))
        storage.write(staged + _JOURNAL, journal.model_dump_json().encode())
        return journal

    def _delete_old_manifest(self, journal: _Journal) -> None:
        storage.delete(self._path(MANIFEST), lambda file: self._may_change() and file.modified == journal.replaced)

    def _carry_out(self, journal: _Journal) -> None:
        if storage.stat(staged := storage.join(self._commits, journal.attempt)):
            self._delete_old_manifest(journal)
            there = self._found([*journal.deletions, *journal.moves, *journal.moves.values()])
            storage.each(self._delete, [name for name in journal.deletions if name in there])
            left = [(name, source) for name, source in journal.moves.items() if source in there or name not in there]
            if vanished := list(filter(None, storage.each(self._move, left))):
                for name in journal.moves:
                    self._delete(name)
                self.discard_work()
                raise damaged(vanished[0])
            self._move((MANIFEST, staged.removeprefix(f"{self.folder}/")))
        for name in sorted({storage.parent(name) for name in journal.deletions}, reverse=True):
            while name:
                storage.prune(self._path(name))
                name = storage.parent(name)
        marker = self._marker_of(journal)
        files = {file.path for file in storage.walk(self._work)} - {marker, staged + _JOURNAL, self._awaited}
        self._held()  # So none of these is a later job's.
        storage.delete(marker)
        storage.each(storage.delete, files)
        # The journal goes last: while it is there, a rerun knows that this job is done.
        if not storage.stat(self._awaited):
            storage.delete(staged + _JOURNAL)
        storage.prune_tree(self._work)

    def _move(self, move: tuple[str, str]) -> str | None:
        """Returns the file's path if it is neither where it was nor where it should go."""
        self._held()
        target, source = map(self._path, move)
        try:
            storage.move(source, target)
        except FileNotFoundError:
            return None if storage.stat(target) else source
        return None

    def _delete(self, name: str) -> None:
        storage.delete(self._path(name), lambda _: self._may_change())

    def _may_change(self) -> bool:
        self._held()
        return True

    def holds(self, manifest: Manifest) -> bool:
        return bool(storage.stat(path := self._path(MANIFEST))) and storage.read(path) == _text_of(manifest)

    def _journals(self) -> list[str]:
        return [file.path for file in storage.walk(self._commits) if file.path.endswith(_JOURNAL)]

    def _live_journal(self) -> _Journal | None:
        journals = (_Journal.model_validate_json(storage.read(path)) for path in self._journals())
        return next((journal for journal in journals if storage.stat(self._marker_of(journal))), None)

    def _marker_of(self, journal: _Journal) -> str:
        return storage.join(self._work, journal.fingerprint, ATTEMPTS, journal.attempt)

    def _markers(self) -> list[str]:
        def leads_there(folder: str) -> bool:
            return storage.parent(folder) == self._work or folder.endswith(f"/{ATTEMPTS}")

        return [file.path for file in storage.walk(self._work, leads_there) if is_marker(file.path)]

    def _check_shards(self, moves: Mapping[str, str], manifest: Manifest) -> None:
        shards = [shard for split in manifest.splits.values() for shard in split.shards]
        sources = {shard.path: moves[shard.path].removeprefix(f"{self.folder}/") for shard in shards}
        found = self._found(sources.values())
        for shard in shards:
            if not (file := found.get(sources[shard.path])) or file.size != shard.bytes:
                raise damaged(moves[shard.path])

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        for file in self._found(name for name in names if name not in self._old).values():
            raise DatasetError(f"{file.path} is in the way, and recprep did not write it. Move it away.")

    def _found(self, names: Iterable[str]) -> dict[str, storage.File]:
        """Those of the files that are there. One request lists a thousand, so a folder with many is listed."""
        by_folder: dict[str, list[str]] = {}
        for name in names:
            by_folder.setdefault(storage.parent(name), []).append(name)
        listed = [folder for folder, some in by_folder.items() if len(some) > _SHARE]
        asked = [self._path(name) for some in by_folder.values() if len(some) <= _SHARE for name in some]
        files = chain(storage.each_brief(storage.stat, asked), *storage.each(self._files_in, listed))
        found = {file.path.removeprefix(f"{self.folder}/"): file for file in files if file}
        return {name: found[name] for some in by_folder.values() for name in some if name in found}

    def _files_in(self, folder: str) -> list[storage.File]:
        return list(storage.walk(self._path(folder), lambda _: False))

    def _require_writable(self, names: Iterable[str]) -> None:
        """A commit that met a read-only folder halfway would leave neither dataset."""
        for folder in {storage.parent(self._path(name)) for name in names} if storage.is_local(self.folder) else ():
            while not os.path.lexists(folder):
                folder = storage.parent(folder)
            try:
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise DatasetError(
                        f"{folder} cannot be written to ({error.strerror}). Nothing was replaced."
                    ) from None

    def _path(self, name: str) -> str:
        return storage.join(self.folder, name)


def _text_of(manifest: Manifest) -> bytes:
    return manifest.model_dump_json(indent=1).encode()
