"""Small files that decode to much, and values that are too large."""

import contextlib
import gzip
import json
import os
import re
import subprocess
import sys

import duckdb
import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from recprep.pipelines.sources import open_source, records, tables
from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.sizes import arrays, limits, orc_stripes, parquet_batches
from recprep.pipelines.sources.sizes.limits import MAX_CELL_BYTES
from recprep.pipelines.sources.sizes.parquet_footer import TextSizes
from recprep.pipelines.sources.tables import Matcher, TableSource
from recprep.schemas.errors import DataError
from recprep.schemas.inputs import Table
from tests.pipelines.sources import examples
from tests.pipelines.sources.reading import declare, listed, read, write

BUDGET = 1 << 18
# The long rows come last, so that neither an average nor the first batches tell of them.
TEXTS = [b"a"] * 9000 + [bytes([65 + n % 5]) * 2000 for n in range(1500)]
LISTS = [[]] * 9000 + [[0] * 300] * 1500
TEXT_LISTS = [[text] * (n % 3) for n, text in enumerate(TEXTS)]


def parquet(**options):
    return lambda path, column: pq.write_table(pa.table({"s": column}), path, write_batch_size=16, **options)


def ipc(encode=lambda column: column):
    def save(path, column):
        table = pa.table({"s": encode(pa.array(column))})
        with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table)

    return save


def orc_file(codec, **options):
    return lambda path, column: orc.write_table(pa.table({"s": column}), path, compression=codec, **options)


def avro(path, column, block=16_000):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "s", "type": "bytes"}]}
    with open(path, "wb") as stream:
        fastavro.writer(stream, schema, [{"s": each} for each in column], "zstandard", block)


def tfrecord(path, column):
    write(path, examples.framed(examples.example({"s": [None] if each == [] else each}) for each in column))


def sequences(path, column):
    write(path, examples.framed(examples.sequence_example({"s": [each]}) for each in column))


def lines(path, column):
    write(path, gzip.compress(b"\n".join([b"s", *column, b""]), 1))


def json_lines(path, column):
    write(path, "".join(json.dumps({"s": each.decode()}) + "\n" for each in column))


def source_of(path, fields):
    config, files = Table.parse({"inputs": "x", "input_fields": declare(fields)}), listed(path)
    return open_source(config, {each.name: each for each in config.declared_fields()}, files, True), files[0]


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (arrays, tables, records, parquet_batches, orc_stripes):
        monkeypatch.setattr(module, "CHUNK_BYTES", BUDGET)
    monkeypatch.setattr(parquet_batches, "_UNSEEN_BYTES", 4 * BUDGET)
    monkeypatch.setattr(parquet_batches, "_EVEN_BYTES", BUDGET // 4)
    monkeypatch.setattr(parquet_batches, "_STEP", BUDGET // 64)
    monkeypatch.setattr(orc_stripes, "_WHOLE_BYTES", 4 * BUDGET)


PLAIN = {"use_dictionary": False, "data_page_size": 1 << 14}
PREFIXED = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "max_rows_per_page": 64}
GROWING = {
    "dictionary": (parquet(), TEXTS),
    "dictionary in small groups": (parquet(row_group_size=3000, compression="lz4"), TEXTS),
    "dictionary that overflows": (parquet(dictionary_pagesize_limit=7000, data_page_size=1 << 14), TEXTS),
    "dictionary in lists": (parquet(compression="zstd"), TEXT_LISTS),
    "plain": (parquet(**PLAIN), TEXTS),
    "plain in lists": (parquet(**PLAIN), TEXT_LISTS),
    "prefixes": (parquet(**PREFIXED), sorted(TEXTS, key=lambda text: (len(text), text))),
    "prefixes v2": (parquet(data_page_version="2.0", **PREFIXED), sorted(TEXTS, key=lambda text: (len(text), text))),
    "runs": (parquet(compression="gzip"), LISTS),
    "runs v2": (parquet(data_page_version="2.0"), LISTS),
    "arrow": (ipc(), TEXTS),
    "arrow dictionary": (ipc(pa.Array.dictionary_encode), TEXTS),
    "arrow runs": (ipc(pc.run_end_encode), TEXTS),
    "arrow views": (ipc(lambda column: column.cast(pa.binary_view())), TEXTS),
    "arrow bytes": (ipc(lambda column: column.cast(pa.list_(pa.int8()))), LISTS),
    "avro": (lambda path, column: avro(path, column, 1 << 30), TEXTS),
    "tfrecord": (tfrecord, LISTS[9000:]),
    **{f"orc {codec}": (orc_file(codec, batch_size=64), TEXTS) for codec in ("uncompressed", "lz4", "snappy", "zlib")},
    "orc stripes": (orc_file("zstd", stripe_size=1 << 20, batch_size=64), TEXT_LISTS),
}


@pytest.mark.parametrize("name", GROWING)
def test_batches_are_bounded_by_their_decoded_size(tmp_path, small_chunks, name):
    save, column = GROWING[name]
    save(path := tmp_path / "a", column)
    fields = "s" if isinstance(column[-1], bytes) else "s:INT64:-1" if 0 in column[-1] else "s:STRING:-1"
    source, file = source_of(path, fields)
    sizes = [chunk.load(["s"])["s"].nbytes for chunk in source.read([Piece(file)])]
    assert max(sizes) <= 3 * BUDGET < sum(sizes) / 3
    if isinstance(source, TableSource) and not name.startswith(("arrow", "avro")):
        parts = source.parts(Piece(file), Matcher(source.fields))
        assert max(part.batch.get_total_buffer_size() for part in parts) <= 4 * BUDGET
    for result in read(path, fields), read(path, fields, cut=file.size // 3):
        assert (result.columns["s"], result.ordinals, result.unread) == (column, list(range(len(column))), [])


def test_long_texts_that_repeat_in_maps_structs_and_json(tmp_path, small_chunks):
    texts = [b'"%b"' % each for each in TEXTS]
    columns = {"m": pa.array([{"k": each} for each in texts], pa.map_(pa.string(), pa.binary()))}
    columns |= {"t": [{"u": each} for each in texts], "j": pa.array(texts, pa.string()).cast(pa.json_())}
    pq.write_table(pa.table(columns), tmp_path / "a")
    source, file = source_of(tmp_path / "a", "m.k t.u j")
    parts = source.parts(Piece(file), Matcher(source.fields))
    assert max(part.batch.get_total_buffer_size() for part in parts) <= 4 * BUDGET
    assert read(tmp_path / "a", "m.k t.u j").columns == dict.fromkeys(["m.k", "t.u", "j"], texts)


@pytest.mark.parametrize("name", ["dictionary in lists", "prefixes", "prefixes v2", "runs", "runs v2", "orc stripes"])
def test_damage_met_while_measuring_is_damage(tmp_path, small_chunks, name):
    save, column = GROWING[name]
    save(path := tmp_path / "a", column)
    fields = "s" if isinstance(column[-1], bytes) else "s:INT64:-1" if 0 in column[-1] else "s:STRING:-1"
    data, random = path.read_bytes(), np.random.default_rng(0)
    for at in random.integers(4, len(data), int(os.environ.get("FLIPS", 10))):
        write(path, data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        with contextlib.suppress(DataError):
            source, file = source_of(path, fields)
            assert any(len(chunk) or chunk.unread for chunk in list(source.read([Piece(file)])))


def test_rows_are_measured_as_python_measures_them():
    def size(value):
        if isinstance(value, dict | tuple):
            return sum(map(size, value.values() if isinstance(value, dict) else value))
        return max(sum(map(size, value)), 1) if isinstance(value, list) else 1 + len(value or "")

    words, coded = ["a", None, "x" * 20, "x" * 20, "bc"], pa.dictionary(pa.int8(), pa.string())
    lists = [words[:n] for n in range(5)]
    columns = [pa.array(words, kind) for kind in (pa.string(), pa.large_string(), pa.string_view(), coded)]
    columns += [pa.array(lists, kind(coded)) for kind in (pa.list_, pa.large_list, pa.list_view)]
    columns += [pc.run_end_encode(pa.array(words)), pa.array([{"a": each, "b": lists} for each in words])]
    columns += [pa.array([[word, "z"] for word in words], pa.list_(pa.string(), 2))]
    columns += [pa.array([{"k": word} for word in words], pa.map_(pa.string(), pa.string()))]
    for column in columns:
        assert arrays.row_bytes(column[1:], 1).tolist() == list(map(size, column[1:].to_pylist())), column.type


@pytest.mark.parametrize("shape", ["same", "any", "rising", "falling", "outliers"])
def test_the_longest_text_of_an_orc_stripe_is_found(tmp_path, shape):
    random = np.random.default_rng(0)
    lengths = {
        "same": np.repeat([3, 700, 5], [5, 600, 4]),
        "any": random.integers(0, 3000, 1500),
        "rising": random.integers(1, 9, 700).cumsum(),
        "falling": random.integers(1, 9, 700).cumsum()[::-1],
        "outliers": np.where(np.arange(1500) % 97, random.integers(2, 9, 1500), 2 + (np.arange(1500) << 6)),
    }[shape]
    orc.write_table(pa.table({"s": ["x" * length for length in lengths]}), tmp_path / "a", compression="zlib")
    with pa.OSFile(str(tmp_path / "a")) as stream:
        reader = orc.ORCFile(stream)
        found = orc_stripes.Stripes(reader, orc_stripes.Footers(reader, stream), "a")._longest(0, {1})[1]
    assert lengths.max() - 64 * (shape == "outliers") <= found <= lengths.max()


FORMATS = {
    "parquet": parquet(write_statistics=False),
    "arrow": ipc(),
    "orc": orc_file("zstd"),
    "avro": avro,
    "tfrecord": tfrecord,
    "sequence_example": sequences,
    "batch_tfrecord": sequences,
    "csv": lines,
    "jsonl": json_lines,
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_cell_has_one_limit_in_every_format(tmp_path, name):
    fits = [b"a", b"x" * (MAX_CELL_BYTES - 20), b"b"]
    FORMATS[name](tmp_path / "a", fits)
    assert read(tmp_path / "a", "s", input_type=name).columns["s"] == fits
    FORMATS[name](tmp_path / "a", [b"a", b"x" * (MAX_CELL_BYTES + 1), b"b"])
    with pytest.raises(DataError, match=r"/a, (row 2|line [23]|offset [1-9]).* a cell may hold 16 MiB"):
        read(tmp_path / "a", "s", input_type=name, tolerant=True)


def test_what_can_only_be_decompressed_whole_has_a_limit(tmp_path, monkeypatch, small_chunks):
    monkeypatch.setattr(limits, "MAX_BLOCK_BYTES", 1 << 20)
    table = pa.table({"s": [b"%d" % n * 2000 for n in range(1000)]})
    pq.write_table(table, tmp_path / "a")
    with pytest.raises(DataError, match="column 's': a page is too large.*write_batch_size=16"):
        read(tmp_path / "a", "s", tolerant=True)
    monkeypatch.setattr(limits, "MAX_BLOCK_BYTES", 2 << 20)
    pq.write_table(table, tmp_path / "a", write_batch_size=16)
    assert len(read(tmp_path / "a", "s").rows) == 1000
    with h5py.File(tmp_path / "b", "w") as file:
        file.create_dataset("data", (1 << 20,), np.int32, chunks=(1 << 20,), compression="gzip")
    with pytest.raises(DataError, match="a chunk is too large"):
        read(tmp_path / "b", input_type="hdf5", max_sequence_length=8)


# Reads one file to load all that is needed, and then others with only so many more bytes of memory.
CAPPED = """
import json, pathlib, resource, sys
import psutil
from tests.pipelines.sources.test_sizes import Piece, source_of

def count(path):
    try:
        source, file = source_of(pathlib.Path(path), "s")
        return sum(len(chunk.load(["s"])["s"]) for chunk in source.read([Piece(file)]))
    except Exception as error:
        return f"{type(error).__name__}: {error}"

for small, large, room in json.loads(sys.argv[1]):
    count(small)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (room << 20), -1))
    result = count(large)
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    print(json.dumps(result))
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_under_a_cap_on_memory(tmp_path):
    cell, cases = [b"a"] * 50 + [b"x" * (300 << 20)], []
    repeated = pa.DictionaryArray.from_arrays(np.arange(200_000) % 50, [b"%02d" % n * 5000 for n in range(50)])

    def case(name, save, column, room, expected):
        save(small := tmp_path / f"{len(cases)}-small", [b"a"] * 9000 + [b"b" * 40_000])
        save(large := tmp_path / f"{len(cases)}-{name}", column)
        cases.append((str(small), str(large), room, expected))

    for name in ("parquet", "orc", "avro", "csv"):
        case(name, FORMATS[name], cell, 150, "DataError: .* a cell may hold 16 MiB")
    case("arrow", FORMATS["arrow"], cell, 400, "DataError: .* a cell may hold 16 MiB")
    for name in ("parquet", "orc", "arrow"):
        case(name, FORMATS[name], [b"%x" % n * (12 << 20) for n in range(12)], 30, f"MemoryError: while .*-{name}")
    case("parquet", parquet(store_schema=False, row_group_size=100_000), repeated, 500, "200000")
    case("arrow", lambda path, column: ipc(lambda _: repeated)(path, []), None, 500, "200000")
    command = [sys.executable, "-c", CAPPED, json.dumps([each[:3] for each in cases])]
    settings = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "131072"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings, check=False)
    assert done.returncode == 0, done.stderr
    for line, (_, large, _, expected) in zip(done.stdout.splitlines(), cases, strict=True):
        assert re.match(expected, str(json.loads(line))), (large, line)


def test_the_footer_gives_the_bytes_of_text(tmp_path):
    columns = {f"n{n}": np.arange(len(TEXTS)) / 3 for n in range(15)} | {"s": TEXTS, "l": TEXT_LISTS}
    pq.write_table(pa.table(columns), tmp_path / "a", row_group_size=600, write_page_index=True)
    with pa.OSFile(str(tmp_path / "a")) as stream:
        sizes = TextSizes(stream, pq.read_metadata(stream))
        for group, start in enumerate(range(0, len(TEXTS), 600)):
            texts, lists = TEXTS[start : start + 600], TEXT_LISTS[start : start + 600]
            expected = [None, len(b"".join(texts)), len(b"".join(map(b"".join, lists)))]
            assert [sizes.of(group, column) for column in (14, 15, 16)] == expected


def test_a_dictionary_from_a_writer_that_notes_no_sizes(tmp_path, small_chunks):
    texts = "case when range < 9000 then 'a' else repeat(chr(65 + (range % 5)::int), 2000) end"
    duckdb.sql(f"copy (select {texts} as s from range(10500)) to '{tmp_path}/a' (format parquet)")
    source, file = source_of(tmp_path / "a", "s")
    assert all(part.batch.nbytes <= BUDGET for part in source.parts(Piece(file), Matcher(source.fields)))
    assert read(tmp_path / "a", "s").columns["s"] == TEXTS


def test_a_large_orc_stripe_keeps_its_times(tmp_path, small_chunks):
    times = pa.array(range(1_700_000_000_000, 1_700_000_000_000 + len(TEXTS)), pa.timestamp("ms"))
    orc.write_table(pa.table({"s": TEXTS, "t": times}), tmp_path / "a", compression="zlib")
    assert read(tmp_path / "a", "s t:TIME").columns == {"s": TEXTS, "t": times.cast(pa.int64()).to_pylist()}
