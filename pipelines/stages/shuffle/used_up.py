"""Deletes the runs that nothing will read again. Those on pages are left to the workers of the next stage."""

import contextlib
from collections.abc import Iterable

from pydantic import TypeAdapter

from recprep.pipelines import storage
from recprep.pipelines.runners.attempt import Attempt
from recprep.pipelines.runners.failures import DamagedWork
from recprep.pipelines.stages.shuffle.pages import Layer, Page, read_page

_FOLDER = "used-up"
_PAGES = TypeAdapter(list[Page], config={"defer_build": True})


def discard(attempt: Attempt, name: str, layers: Iterable[Layer]) -> None:
    """To be called when the phase `name` ends: its tasks all have their records, so none is done again."""
    listed = [each for layer in layers for each in layer if each.path.startswith(f"{attempt.work}/")]
    if pages := [each for each in listed if isinstance(each, Page)]:
        storage.write(storage.join(attempt.work, _FOLDER, name), _PAGES.dump_json(pages))
    attempt.delete(each.path for each in listed if not isinstance(each, Page))


def waiting(attempt: Attempt) -> tuple[list[str], list[Page]]:
    """The files that `discard` has left, and the pages that they list."""
    found = storage.walk(storage.join(attempt.work, _FOLDER))
    paths, pages = [file.path for file in found if not storage.is_partial(file.path)], []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            pages += _PAGES.validate_json(storage.read(path))
    return paths, pages


def delete_page(attempt: Attempt, page: Page) -> None:
    """With its runs. A page that is gone was deleted by an earlier try."""
    with contextlib.suppress(DamagedWork):
        attempt.delete(run.path for layer in read_page(page) for run in layer)
        storage.delete(page.path)
