"""Mutated files through our own parsers, against independent ones. Set FUZZ_SEEDS for a longer search."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import re
import tracemalloc
import zlib
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError

from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.columns.conform import Entries, conform
from recprep.pipelines.sources.compat.graph_table import TypedTextSource
from recprep.schemas.errors import RecprepError
from recprep.schemas.features import Field
from recprep.schemas.inputs import GraphTable
from recprep.tools.init.convert import text_proto
from tests.pipelines.sources.examples import Record, example, framed, sequence_example
from tests.pipelines.sources.reading import declare, listed, read, write

WIRE = [b"\x0a", b"\x12", b"\x1a", b"\x00", b"\x12\x00", b"\x08\x01", b"\x80" * 11, b"\xff" * 9 + b"\x01", b"\xff\x7f"]
LISTS = {"b": "bytes_list", "f": "float_list", "i": "int64_list"}
FIELDS = "b:STRING:-1 f:FLOAT:-1 i:INT64:-1"
CODECS = {
    "gzip": gzip.compress,
    **{f"zlib{level}": lambda data, level=level: zlib.compress(data, level) for level in (1, 3, 6)},
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}


@pytest.fixture(params=range(int(os.environ.get("FUZZ_SEEDS", "1"))))
def rng(request):
    return random.Random(request.param)


def mutate(rng, data, tokens=WIRE):
    data = bytearray(data)
    for _ in range(rng.choice((0, 1, 1, 1, 2, 4))):
        at, other, token = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.choice(tokens)
        match rng.randrange(8):
            case 0 | 1 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                del data[at : at + rng.choice((1, 1, 3, len(data)))]
            case 3:
                data[at:at] = data[other : other + rng.randint(1, 20)]
            case 4:
                data[at:at] = token * rng.choice((1, 1, 1, 70))
            case _:
                data[at : at + len(token)] = token
    return bytes(data)


def good_rows(result):
    return dict(zip((row for row in result.ordinals if row not in result.bad), result.rows, strict=True))


def random_features(rng):
    return {
        "b": [rng.randbytes(rng.choice((0, 3, 140))) for _ in range(rng.randint(1, 2))],
        "f": [rng.random() for _ in range(rng.randint(1, 3))],
        "i": [rng.getrandbits(rng.choice((3, 30, 63))) * rng.choice((1, -1)) for _ in range(rng.randint(1, 9))],
    }


def decoded(features):
    found = {name: features[name] for name, kind in LISTS.items() if name in features and features[name].HasField(kind)}
    b, f, i = (list(getattr(found[name], kind).value) if name in found else None for name, kind in LISTS.items())
    return [b, f and [each if np.isfinite(each) else None for each in f], i]


def protobuf_rows(payload, batched):
    record = Record.FromString(payload)
    context = {entry.key: entry.feature for entry in record.features.entries}
    lists = {entry.key: entry.feature_list.steps for entry in record.feature_lists.entries}
    steps = [dict(zip(lists, step, strict=True)) for step in zip(*lists.values(), strict=True)] if batched else [{}]
    return [decoded(context | step) for step in steps]


@pytest.mark.parametrize("kind", ["tfrecord", "batch_tfrecord"])
def test_records_read_as_protobuf_does(tmp_path, rng, kind):
    batched, originals = kind != "tfrecord", []
    for _ in range(100):
        one, two = random_features(rng), random_features(rng)
        lists = {name: [one[name], two[name]] for name in "fi"}
        originals.append(sequence_example(lists, {"b": one["b"]}) if batched else example(one))
    payloads = [mutate(rng, original) for original in originals * 100]
    result = read(write(tmp_path / "a", framed(payloads)), FIELDS, input_type=kind)
    good, found, offset = good_rows(result), {}, 0
    for row, place in enumerate(result.places):
        found.setdefault(place, []).append(good.get(row))
    for payload in payloads:
        rows, offset = found.get(offset, []), offset + len(payload) + 16
        assert (rows and all(rows)) or payload not in originals
        try:
            expected = protobuf_rows(payload, batched) if any(rows) else rows
        except DecodeError:
            # A malformed step spoils only its own row, and features that nobody wants are not looked into.
            assert any(row is None or None in row for row in rows), payload
        else:
            assert all(row is None or repr(row) == repr(each) for row, each in zip(rows, expected, strict=True))


@pytest.mark.parametrize("codec", [None, "gzip", "zlib6"])
def test_damaged_framing_never_changes_or_hides_a_record(tmp_path, rng, codec):
    records = [framed([example({"n": n})]) for n in range(20)]
    for _ in range(100):
        data = mutate(rng, CODECS.get(codec, bytes)(b"".join(records)))
        result = read(write(tmp_path / "a", data), "n:INT64", input_type="tfrecord", cut=rng.choice((None, 200)))
        assert set(result.columns["n"]) <= set(range(20))
        if not result.bad and not result.unread:
            assert result.columns["n"] == list(range(20)) or data == b"".join(records[n] for n in result.columns["n"])


@pytest.mark.parametrize("codec", CODECS)
def test_damaged_compression_is_never_silent(tmp_path, rng, codec):
    first, second = (CODECS[codec](b"".join(b"%d\n" % n for n in range(at, at + 50))) for at in (0, 50))
    for _ in range(60):
        data = first + mutate(rng, second)
        result = read(write(tmp_path / "a", data), "n:INT64", input_type="csv", separator=",", with_header=False)
        assert result.unread or result.columns["n"] == list(range(100)) or not data[len(first) :].strip(b"\0"), data
        assert data != first + second or not result.unread


def test_csv_reads_as_python_does(tmp_path, rng, monkeypatch):
    for _ in range(150):
        monkeypatch.setattr("recprep.pipelines.sources.text.rows._STEP", rng.choice((3, 7, 1000)))
        text = io.StringIO()
        cells = ["".join(rng.choices('ab ,"\n\r', k=rng.choice((1, 2, 5, 70)))) for _ in range(18)]
        csv.writer(text).writerows(zip(cells[::3], cells[1::3], cells[2::3], strict=True))
        data = b"a,b,c\n" + mutate(rng, text.getvalue().encode(), [b'"', b",", b"\n", b"\r", b'""', b"\0"])
        options = {"input_type": "csv", "separator": ",", "quoting": True, "encoding": "binary"}
        result = read(write(tmp_path / "a", data), "a b c", **options)
        assert read(tmp_path / "a", "a b c", cut=100, **options) == result
        try:
            rows = list(csv.reader(io.StringIO(data.decode("latin-1"), newline=""), strict=True))[1:]
        except csv.Error:
            assert result.bad, data
        else:
            assert result.rows == [[cell.encode("latin-1") or None for cell in row] for row in rows if len(row) == 3]


def mutated_lines(rng, line, tokens, count=5000):
    lines = (re.sub(rb"[\r\n]", b"", mutate(rng, line, tokens)) for _ in range(count))
    return [line, *(each for each in lines if each.strip(b" "))]


def test_rtp_reads_as_split_does(tmp_path, rng):
    lines = mutated_lines(rng, b"1;u3;red\x02" + b"x" * 50 + b"\x02a|b", [b";", b"\x02", b"|", b'"'])
    path, expected = write(tmp_path / "a", b"\n".join(lines)), {}
    for row, outer in enumerate(line.split(b";") for line in lines):
        if len(outer) == 3 and len(packed := outer[2].split(b"\x02")) == 3:
            tags = [tag or None for tag in packed[2].split(b"|")] if packed[2] else None
            expected[row] = [outer[0] or None, packed[0] or None, packed[1] or None, tags]
    assert (
        good_rows(read(path, "a b c d:STRING:-1", input_type="rtp", selected_cols="0,2", encoding="binary")) == expected
    )


def test_rtp_v2_reads_as_split_does(tmp_path, rng):
    lines = mutated_lines(rng, b"a\x031\x02b\x03red\x02b\x03blue\x02c\x03x", [b"\x02", b"\x03", b"a", b"b"])
    expected = {}
    for row, line in enumerate(lines):
        pairs = [pair.partition(b"\x03") for pair in line.split(b"\x02") if pair]
        if all(mark for _, mark, _ in pairs):
            expected[row] = [b",".join(v for k, _, v in pairs if k == key and v) or None for key in (b"a", b"b")]
    assert (
        good_rows(read(write(tmp_path / "a", b"\n".join(lines)), "a b", input_type="rtp_v2", encoding="binary"))
        == expected
    )


def leaves(value):
    if isinstance(value, list):
        return [leaf for each in value for leaf in leaves(each)]
    text = json.dumps(value) if isinstance(value, bool) else value
    return [text.encode(errors="surrogatepass") if isinstance(text, str) else text]


def test_json_reads_as_python_does(tmp_path, rng):
    line = rb'{"a": "x\n\u00e9\ud83d\ude00", "z": {"k": [{}, -1e5]}, "b": [1.5, [null, "y"], true], "c": {"d": 0}}'
    tokens = [*(bytes([byte]) for byte in b'{}[]",:\\ 0e.-'), b"null", b"\\u", b"\\ud800", b'"a":', b"NaN"]
    lines = [each for each in mutated_lines(rng, line, tokens, 20_000) if each.isascii()]
    found = good_rows(
        read(write(tmp_path / "a", b"\n".join(lines)), "a b:STRING:-1 c.d", input_type="jsonl", encoding="binary")
    )
    for row, each in enumerate(lines):
        try:
            value = json.loads(each.decode(), strict=False, parse_int=str, parse_float=str, parse_constant=str)
        except ValueError:
            value = None
        if not isinstance(value, dict):
            assert row not in found, each
            continue
        a, b, d = value.get("a"), value.get("b"), value["c"].get("d") if isinstance(value.get("c"), dict) else None
        if isinstance(b, list) and not any(isinstance(one, list | dict) for one in (a, d, *leaves(b))):
            assert found.get(row) == [*leaves(a), leaves(b), *leaves(d)], each


def random_json(rng, depth):
    if (kind := rng.randrange(7 if depth else 4)) < 4:
        return (None, 1, "2|3", rng.choice(("", "gone")))[kind]
    if kind == 4:
        return [random_json(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(("a", "b", "a.b", "b.a")): random_json(rng, depth - 1) for _ in range(2)}


def test_a_json_row_reads_the_same_beside_any_other(tmp_path, rng):
    def rows(lines):
        path = write(tmp_path / "a", "\n".join(lines))
        return good_rows(read(path, fields, input_type="jsonl", null_values=["gone"]))

    for fields in ("a.b:STRING:-1 a.b.a:INT64:-1", "a.b:INT64 b:STRING:-1", "a.b.a a.a:INT64:2") * 6:
        lines = [json.dumps({key: random_json(rng, 3) for key in rng.sample(("a", "b", "a.b"), 2)}) for _ in range(12)]
        together = rows(lines)
        for row, line in enumerate(lines):
            assert rows([line]).get(0) == together.get(row), (fields, line)


def test_numerals_read_as_python_does(tmp_path, rng):
    seeds = [b"12345678", b"-9223372036854775808", b"18446744073709551615", b"3.4028235e38", b"1.4e-45", b"16777217.0"]
    tokens = [bytes([byte]) for byte in b"00159.e-+ "]
    lines = [each for seed in seeds for each in mutated_lines(rng, seed, tokens, 2000) if each.isascii()]
    lines = [each for each in lines if not re.search(rb"(?i)e[+-]?\d{4}|[,_\x1c-\x1f]|\d{4}-\d\d-", each)]
    path = write(tmp_path / "a", b"\n".join([b"n", *lines]))
    ints, floats = (good_rows(read(path, f"n:{kind}", separator=",", quoting=False)) for kind in ("INT64", "FLOAT"))
    for row, each in enumerate(lines):
        try:
            double, number = float(each), Fraction(each.decode())
        except ValueError:
            assert ints.get(row, [None]) == floats.get(row, [None]) == [None], each
            continue
        with np.errstate(over="ignore"):
            nearest = np.float32(double)
        assert floats.get(row) == ([nearest] if np.isfinite(nearest) else None), each
        fits = abs(number) <= 2**53 if b"e" in each.lower() else -(2**63) <= number < 2**64
        assert ints.get(row) == ([(number + 2**63) % 2**64 - 2**63] if fits and number % 1 == 0 else None), each


def test_any_format_gives_rows_or_our_own_error(tmp_path, rng):
    text = b'a,b\n1,"2|3"\n2024-01-31,4\n'
    seeds = [text, b'{"a": 1, "b": [2, 3]}\n' * 2, b"a\x031\x02b\x032\n", framed([example({"a": 1, "b": [2.0]})])]
    seeds += [pa.compress(text, name, asbytes=True) for name in ("zstd", "lz4")]
    seeds += [compress(text) for compress in CODECS.values()] + [text.decode().encode("utf-16")]
    for seed in seeds * 25:
        path = write(tmp_path / "a", mutate(rng, seed))
        try:
            result = read(path, "a:INT64 b:FLOAT:-1", encoding="utf-16" if seed is seeds[-1] else "utf-8")
        except RecprepError as error:
            assert str(path) in str(error)
        else:
            assert result.ordinals == list(range(len(result.rows) + len(result.bad)))


def test_criteo_is_read_whole_or_refused(tmp_path, rng):
    for _ in range(40):
        files = {kind: rng.randbytes(20 * width) for kind, width in (("label", 1), ("dense", 13), ("cat", 26))}
        kind = rng.choice(list(files))
        size, files[kind] = len(files[kind]), mutate(rng, files[kind])
        paths = [write(tmp_path / f"{name}.bin", data) for name, data in files.items()]
        if len(files[kind]) != size:
            with pytest.raises(RecprepError, match="cut short"):
                read(paths, input_type="criteo")
        else:
            columns = read(paths, input_type="criteo", only=("label", "c26"), cut=200).columns
            assert columns["label"] == np.frombuffer(files["label"], "<i4").tolist()
            assert columns["c26"] == np.frombuffer(files["cat"], "<u4")[25::26].tolist()


def test_typed_text_reads_as_split_does(tmp_path, rng):
    lines = mutated_lines(rng, b"id\t0.5\tred::blue", [b"\t", b":", b"::", b'"'])
    (file,) = listed(write(tmp_path / "a", b"\n".join([b"id:string\tw:float\tattrs:string", *lines])))
    fields = {name: Field(name, "bytes") for name in ("id", "a", "b")}
    layout = {"ids": ["id"], "weight": "w", "attributes": ["a", "b"], "attr_delimiter": "::"}
    table = GraphTable.parse({"inputs": file.path, "input_fields": declare("id a b"), "encoding": "binary"} | layout)
    (chunk,) = TypedTextSource(table, fields).read([Piece(file)])
    for row, (line, found) in enumerate(zip(lines, pa.table(chunk.load(list(fields))).to_pylist(), strict=True)):
        cells = line.split(b"\t")
        if len(cells) == 3 and len(packed := cells[2].split(b"::")) == 2:
            assert (row in chunk.bad_rows, *found.values()) == (False, *(each or None for each in (cells[0], *packed)))
        else:
            assert row in chunk.bad_rows


def test_protobuf_text_is_read_or_refused_with_its_line(rng):
    text = b'a: 1 # note\nb { c: ["x\\n", \'y\' "z"] d < e: -1.5e3; f: ON >, g [{}, {h: true}] }'
    tokens = [*(bytes([byte]) for byte in b"{}<>[]\"':,\\\n"), b"a{", b"\\x", b"\\777", b"\\U", b"\\ud800", b"\\N{"]
    for _ in range(3000):
        try:
            text_proto.parse(mutate(rng, text, tokens).decode(errors="replace"))
        except ValueError as error:
            assert re.match(r"this is not protobuf text: line \d", str(error))


def delimited(number, content):
    return bytes([8 * number + 2, len(content)]) + content


def entry(*values):
    return delimited(1, delimited(1, b"i") + b"".join(delimited(2, value) for value in values))


def packed(content):
    return delimited(3, delimited(1, content))


def test_a_varint_of_over_ten_bytes_is_malformed_wherever_it_lies(tmp_path):
    cases = [(before, size, after) for before in range(40) for size in (9, 10, 11) for after in range(40)]
    lists = [
        packed(b"\x81\x01" + b"\1" * before + b"\x80" * size + b"\1" * (after + 1)) for before, size, after in cases
    ]
    result = read(write(tmp_path / "a", framed(delimited(1, entry(each)) for each in lists)), "i:INT64:-1")
    assert sorted(result.bad) == [row for row, (_, size, _) in enumerate(cases) if size > 9]


def test_a_value_in_two_parts_is_not_read_as_its_last(tmp_path):
    one, two = packed(b"\1"), packed(b"\2")
    record = delimited(1, entry(one, two))
    assert read(write(tmp_path / "a", framed([record])), "i:INT64:-1").reasons == {0: "malformed record"}


def test_a_record_of_many_steps_is_decoded_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("recprep.pipelines.sources.base.CHUNK_ROWS", 16_384)
    records = [sequence_example({"n": range(40_000)}), sequence_example({"n": range(40_000), "m": [1]})]
    result = read(write(tmp_path / "a", framed(records) + b"cut"), "n:INT64", input_type="batch_tfrecord")
    assert (result.columns["n"], result.ordinals) == ([*range(40_000)], [*range(80_000)])
    assert (sorted(result.bad), result.chunks, len(result.unread)) == ([*range(40_000, 80_000)], 5, 1)


def test_an_array_in_one_json_row_does_not_change_the_others(tmp_path):
    path = write(tmp_path / "a", '{"user": {"tags": "a|b"}}\n{"user": {}}\n{"user": []}\n{"user": [{"tags": "a|b"}]}')
    assert read(path, "user.tags:STRING:-1").columns["user.tags"] == [[b"a", b"b"], None, [], [b"a|b"]]


def test_only_the_first_bad_value_of_a_list_is_described():
    field, cell = Field("a", "int64", -1), "1|x|" + "y|" * 200_000
    conform(Entries(pa.array(["x"])), field)
    tracemalloc.start()
    _, bad_rows = conform(Entries(pa.array(["1", None, cell, "z"])), field)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {row: bad.detail[:3] for row, bad in bad_rows.items()} == {2: "'x'", 3: "'z'"}
    assert peak < 20 << 20


@pytest.mark.parametrize("codec", ["bzip2", "xz"])
def test_a_later_stream_may_be_padded_but_not_damaged(tmp_path, codec):
    first, second = CODECS[codec](b"n\n" + b"1\n" * 200_000), CODECS[codec](b"2\n")
    whole = read(write(tmp_path / "a", first + bytes(4) + second + bytes(4)), "n:INT64")
    damaged = read(write(tmp_path / "a", first + b"?" + second[1:]), "n:INT64")
    assert (whole.columns["n"], whole.unread) == ([1] * 200_000 + [2], [])
    assert (len(damaged.ordinals), "line 200002" in damaged.unread[0].reason) == (200_000, True)


@pytest.mark.parametrize("level", [None, *range(10)])
@pytest.mark.parametrize("first", ["x", "x^2"])
def test_zlib_is_told_from_text_that_starts_like_it(tmp_path, first, level):
    text = f"{first}\x011\n".encode()
    path = write(tmp_path / "a", text if level is None else zlib.compress(text, level))
    assert read(path, "a n:INT64", input_type="hive").rows == [[first.encode(), 1]]
