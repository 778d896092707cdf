"""The kernels against google-crc32c, protobuf and TensorFlow's own record writer."""

import struct

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from recprep.pipelines.dataset.layouts.example import ExampleEncoder
from recprep.pipelines.kernels import checksum, framing
from recprep.pipelines.sources.base import InputFile, Piece
from recprep.pipelines.sources.tfrecord import TFRecordSource
from recprep.schemas.features import Feature, Field, Schema
from recprep.transforms.core.arrow import arrow_type
from recprep.transforms.core.memory import address, kernel
from tests.support import example, write_records

INTS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)
VALUES = {"i": INTS, "f": st.floats(width=32, allow_nan=False), "b": st.binary(max_size=200)}
KINDS = {"i": ("int64", "int64_list"), "f": ("float32", "float_list"), "b": ("bytes", "bytes_list")}
ROWS = st.lists(st.fixed_dictionaries({name: st.lists(each, max_size=40) for name, each in VALUES.items()}), min_size=1)
LISTS = {name: Field(name, dtype, -1) for name, (dtype, _) in KINDS.items()}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "data"


def parse(path, fields=LISTS, cut=None):
    source, file = TFRecordSource(None, fields), InputFile(str(path), path.stat().st_size, 0, "data")
    rows, bad = [], {}
    for piece in source.cut(file, cut) if cut else [Piece(file)]:
        for chunk in source.read([piece]):
            assert chunk.origins.ordinal.tolist() == list(range(len(rows), len(rows) + len(chunk)))
            bad |= {len(rows) + row: each for row, each in chunk.bad_rows.items()}
            rows += pa.table(chunk.load(list(fields))).to_pylist()
    return rows, bad


def by_protobuf(record):
    features = tf.train.Example.FromString(record).features.feature
    return {
        name: list(getattr(features[name], kind).value) if features[name].WhichOneof("kind") else None
        for name, (_, kind) in KINDS.items()
    }


@given(st.integers(0, 6000), st.integers(0, 7))
def test_checksum(size, start):
    data = np.random.default_rng(size).integers(0, 256, size + start, np.uint8)[start:]
    assert checksum.crc32c(address(data), size) == google_crc32c.value(data.tobytes())


@given(INTS)
def test_checksum_without_the_instruction(word):
    assert checksum.add_word_portably(0xFFFFFFFF, word) ^ 0xFFFFFFFF == google_crc32c.value(struct.pack("<q", word))


@given(rows=ROWS, compression=st.sampled_from(["", "GZIP", "ZLIB"]), cut=st.integers(1, 2000))
def test_parser_agrees_with_protobuf(path, rows, compression, cut):
    records = [example(**row, other=[1.5]) for row in rows]
    assert parse(write_records(path, records, compression), cut=cut) == (list(map(by_protobuf, records)), {})


def test_parser_reads_unpacked_values_and_concatenated_examples(path):
    def delimited(number, content):
        return bytes([8 * number + 2, len(content)]) + content

    def entry(name, kind, values):
        return delimited(1, delimited(1, delimited(2, delimited(kind, values)) + delimited(1, name)))

    record = (
        example(i=[9], b=[b"x"]) + entry(b"i", 3, b"\x08\x01\x0a\x02\x02\x03") + entry(b"f", 2, b"\x0d\0\0\x80\x3f" * 2)
    )
    assert (
        parse(write_records(path, [record]))[0] == [by_protobuf(record)] == [{"i": [1, 2, 3], "f": [1, 1], "b": [b"x"]}]
    )


def test_a_mutated_record_is_refused_or_read_as_protobuf_reads_it(path):
    random, sound = np.random.default_rng(0), example(i=[1, -1, 300], f=[1.0, 2.0], b=[b"ab", b""])
    records = []
    for _ in range(20_000):
        record = bytearray(sound[: random.integers(1, len(sound) + 1)] if random.random() < 0.1 else sound)
        for place in random.integers(0, len(record), random.integers(1, 3)):
            record[place] = random.integers(0, 256) if random.random() < 0.5 else random.integers(0, 32)
        records.append(bytes(record))
    rows, bad = parse(write_records(path, records))
    compared = 0
    for number, (row, record) in enumerate(zip(rows, records, strict=True)):
        if number not in bad:
            try:
                expected = by_protobuf(record)
            except DecodeError:
                continue  # The damage lies in a feature that was not asked for.
            assert repr(row) == repr(expected), record
            compared += 1
    assert compared > 1000 and len(bad) > 1000


@settings(max_examples=25)
@given(rows=ROWS, skip=st.integers(0, 2))
def test_encoder_agrees_with_protobuf_and_tensorflow(path, rows, skip):
    schema = Schema(features={name: Feature(field.dtype, -1) for name, field in LISTS.items()}, labels={})
    batch = pa.RecordBatch.from_pylist(rows, pa.schema({name: arrow_type(f.dtype, -1) for name, f in LISTS.items()}))
    path.write_bytes(b"".join(ExampleEncoder(schema).encode(batch[skip:])))
    assert [by_protobuf(record.numpy()) for record in tf.data.TFRecordDataset(str(path))] == rows[skip:]


def test_a_row_larger_than_the_encoder_block(path):
    values = [b"a", bytes(3 << 20), b"c"]
    encoder = ExampleEncoder(Schema(features={"b": Feature("bytes")}, labels={}))
    path.write_bytes(b"".join(encoder.encode(pa.record_batch({"b": pa.array(values, pa.large_binary())}))))
    assert parse(path, {"b": Field("b", "bytes")})[0] == [{"b": value} for value in values]


def test_a_plain_file_whose_first_length_looks_like_gzip(path):
    record = next(r for size in range(0x088B1F - 40, 0x088B1F) if len(r := example(b=[bytes(size)])) == 0x088B1F)
    assert write_records(path, [record]).read_bytes().startswith(b"\x1f\x8b\x08")
    assert parse(path)[0] == [by_protobuf(record)]
    assert framing.frame([np.frombuffer(record, np.uint8)]).tobytes() == path.read_bytes()


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert kernel(lambda number: number + 1)(1) == 2
