"""Deletes the runs that nothing will read again. Where they are many, the workers of the next stage do."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from recprep.pipelines import storage
from recprep.pipelines.runners.attempt import Attempt
from recprep.pipelines.runners.failures import DamagedWork
from recprep.pipelines.stages.shuffle.pages import Layer, Page, read_page


@dataclass
class Totalled:
    """A folder of records, and their total beside it."""

    folder: str


Deletion = Page | Totalled | list[str]
"""A page with its runs, a crew's records, or some paths."""

_FOLDER = "used-up"
_FEW = 64
_DELETIONS = TypeAdapter(list[Deletion], config={"defer_build": True})


def discard(attempt: Attempt, name: str, layers: Iterable[Layer]) -> None:
    """For the end of the last phase that reads them. Its tasks all have their records, so none is done again."""
    listed = [each for layer in layers for each in layer if each.path.startswith(f"{attempt.work}/")]
    pages = [each for each in listed if isinstance(each, Page)]
    paths = [each.path for each in listed if not isinstance(each, Page)]
    if pages or len(paths) > _FEW:
        leave(attempt, name, [*pages, *_in_shares(paths)])
    else:
        attempt.delete(paths)


def leave(attempt: Attempt, name: str, deletions: Sequence[Deletion]) -> None:
    """For the workers of the next stage."""
    storage.write(storage.join(attempt.work, _FOLDER, name), _DELETIONS.dump_json(list(deletions)))


def waiting(attempt: Attempt) -> tuple[list[str], list[Deletion]]:
    """The files that `discard` has left, and the deletions that they list."""
    found = storage.walk(storage.join(attempt.work, _FOLDER))
    paths, deletions = [file.path for file in found if not storage.is_partial(file.path)], []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            deletions += _DELETIONS.validate_json(storage.read(path))
    return paths, deletions


def at_the_end(attempt: Attempt, *folders: str) -> list[Deletion]:
    """The deletions that are waiting, and those of all else that is in some of the job's folders."""
    _, deletions = waiting(attempt)
    pages = {each.path for each in deletions if isinstance(each, Page)}
    found = (file.path for folder in folders for file in storage.walk(storage.join(attempt.work, folder)))
    return deletions + _in_shares([path for path in found if path not in pages])


def _in_shares(paths: list[str]) -> list[Deletion]:
    return [paths[at : at + _FEW] for at in range(0, len(paths), _FEW)]


def delete(attempt: Attempt, deletion: Deletion) -> None:
    if isinstance(deletion, Totalled):
        attempt.delete([*(file.path for file in storage.walk(deletion.folder)), f"{deletion.folder}.all"])
    elif isinstance(deletion, Page):
        with contextlib.suppress(DamagedWork):  # A page that is gone was deleted by an earlier try.
            attempt.delete(run.path for layer in read_page(deletion) for run in layer)
            storage.delete(deletion.path)
    else:
        attempt.delete(deletion)
