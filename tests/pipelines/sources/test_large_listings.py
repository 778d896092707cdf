"""Folders of a bucket that take many requests to list."""

import errno
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import slow_store
from benchmarks.slow_store import LATENCY, ROOT, Account, SlowStore, charging
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.files.listing import list_files
from recprep.pipelines.storage.base import File
from recprep.pipelines.storage.names import FolderListing, ListedFiles
from recprep.schemas.errors import DataError
from recprep.schemas.inputs import Table
from tests.pipelines.sources.reading import write

STARTS = {
    "at it": lambda paths, start: sum(path < start for path in paths),
    "after it": lambda paths, start: sum(path <= start for path in paths),
    "at the top": lambda paths, start: 0,
    "at the end": lambda paths, start: len(paths),
    "anywhere": lambda paths, start: sum(start.encode()) % len(paths),
    "refused": None,
}


@given(
    st.sets(st.from_regex(r"[01a~é]{1,4}/?", fullmatch=True), min_size=10, max_size=150),
    st.integers(1, 4),
    st.sampled_from(list(STARTS)),
    st.sampled_from([str, lambda path: path[::-1]]),
)
def test_each_name_comes_once_whatever_a_store_makes_of_a_start(names, size, starts, order):
    paths = sorted((f"d/{name}" for name in names), key=order)

    def read(request):
        if request.start and starts == "refused":
            raise OSError(errno.EIO, "not supported")
        first = int(request.token or 0) or (STARTS[starts](paths, request.start) if request.start else 0)
        end = first + (request.limit or size)
        files = [File(path, 1, 0) for path in paths[first:end] if not path.endswith("/")]
        folders = [path for path in paths[first:end] if path.endswith("/")]
        return ListedFiles(files, folders, str(end) if end < len(paths) else None)

    pages = list(FolderListing("d/", read).pages())
    found = [file.path for page in pages for file in page.files] + [path for page in pages for path in page.folders]
    assert sorted(found) == sorted(paths)


def listing(*inputs):
    return list_files(Table.model_construct(inputs=list(inputs)))


def bucket_of(names, content=b"x"):
    store = SlowStore()
    for name in sorted(names):
        store.hold(f"{ROOT}/logs/{name}", content)
    return store


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"part-{n:05}.csv",
        lambda n: f"events_{n}.csv",
        lambda n: hashlib.sha256(b"%d" % n).hexdigest(),
        lambda n: f"dt={n // 240:02}/hour={n // 10 % 24:02}/{n % 10}.csv",
    ],
)
def test_many_files_take_few_turns_of_requests(name, monkeypatch):
    monkeypatch.setattr(slow_store, "_PAGE", 10)
    names = sorted(map(name, range(10_000)))
    with bucket_of(names).in_use(), charging(spent := Account()):
        assert [file.key for file in listing(f"{ROOT}/logs").files] == names
    assert spent.requests < 2000 and spent.waited / LATENCY < 150  # One cursor would take 1,000 turns.


def test_files_that_are_named_one_by_one_are_looked_up_side_by_side():
    names = [f"{n:03}/a.parquet".replace("0", "x") for n in range(320)]
    with bucket_of(names).in_use(), charging(spent := Account()):
        assert [file.key for file in listing(*(f"{ROOT}/logs/{name}" for name in names)).files] == sorted(names)
    assert spent.waited / LATENCY < spent.requests / 16


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.csv", "/*/**", "/*/*.csv", "/d1*", "/_old"])
def test_a_bucket_gives_the_files_that_a_disk_gives(pattern, tmp_path, monkeypatch):
    monkeypatch.setattr(slow_store, "_PAGE", 2)
    below = ["a.csv", "b.txt", "_c.csv", "_SUCCESS", "e/f.csv", "_temporary/0/g.csv", ".git/h.csv"]
    names = [f"{folder}{name}" for folder in ("", "_old/", *(f"d{n}/" for n in range(12))) for name in below]
    for name in names:
        write(tmp_path / "logs" / name, "x")

    def below_root(root):
        found = listing(f"{root}/logs{pattern}")
        return [file.key for file in found.files], [path.removeprefix(root) for path in found.skipped]

    with bucket_of(names).in_use():
        assert below_root(ROOT) == below_root(str(tmp_path))


def test_a_column_that_has_a_default_is_looked_for_in_many_files_at_once():
    store = bucket_of([f"{n:03}.csv" for n in range(500)], b"id,other\n1,2\n")
    declared = [{"input_name": name, "input_type": "INT64", "default_val": "0"} for name in ("id", "rare")]
    table = Table.parse({"inputs": f"{ROOT}/logs", "input_fields": declared})
    fields = {field.name: field for field in table.declared_fields()}
    with store.in_use():
        with charging(spent := Account()), pytest.raises(DataError, match="no column 'rare', here or in any other"):
            open_source(table, fields, list_files(table).files)
        assert spent.waited / LATENCY < spent.requests / 8
        store.hold(f"{ROOT}/logs/123.csv", b"id,rare\n1,2\n")
        assert open_source(table, fields, list_files(table).files).fields == fields


def test_a_streams_log_is_found_in_one_listing_of_all_folders():
    store = bucket_of(["a/kept.csv", "a/uncommitted.csv", "b/other.csv"])
    store.hold(f"{ROOT}/logs/a/_spark_metadata/0", b'v1\n{"path": "gs://old/a/kept.csv", "size": 1}')
    with store.in_use():
        found = listing(f"{ROOT}/logs")
    assert [file.key for file in found.files] == ["a/kept.csv", "b/other.csv"]
    assert found.skipped == [f"{ROOT}/logs/a/uncommitted.csv"]
