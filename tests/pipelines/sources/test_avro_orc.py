import datetime
import decimal
import uuid

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from recprep.schemas.errors import DataError
from tests.pipelines.sources.reading import read, write

START = datetime.datetime(2024, 1, 31, tzinfo=datetime.UTC)
ROWS = [
    {
        "id": 2**62 + n,
        "price": None if n % 3 else decimal.Decimal(n) / 4,
        "at": START + datetime.timedelta(milliseconds=n),
        "day": START.date(),
        "key": str(uuid.UUID(int=n)),
        "user": {"age": n} if n % 2 else None,
        "others": [{"age": n}] * (n % 3),
        "rates": {"ctr": n / 2},
    }
    for n in range(3000)
]
AVRO = {
    "id": "long",
    "price": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "day": {"type": "int", "logicalType": "date"},
    "key": {"type": "string", "logicalType": "uuid"},
    "user": ["null", {"type": "record", "name": "x.User", "fields": [{"name": "age", "type": ["int", "long"]}]}],
    "others": {"type": "array", "items": "x.User"},
    "rates": {"type": "map", "values": "double"},
    "mixed": ["null", "string", "long"],
}
FIELDS = "id:INT64 price:FLOAT at:TIME day key user.age:INT64 others.age:INT64:-1 rates.ctr:FLOAT"


def table():
    return pa.Table.from_pylist(ROWS).set_column(
        7, "rates", pa.array([row["rates"] for row in ROWS], pa.map_(pa.string(), pa.float64()))
    )


def save_avro(path, codec="deflate"):
    schema = {"type": "record", "name": "Row", "fields": [{"name": k, "type": v} for k, v in AVRO.items()]}
    with open(path, "wb") as stream:
        fastavro.writer(stream, schema, ROWS, codec)
    return path


def save_orc(path):
    orc.write_table(table(), path, stripe_size=1000, batch_size=500, compression="zlib")
    return path


@pytest.mark.parametrize("save", [save_avro, save_orc, lambda path: save_avro(path, "snappy")])
def test_they_read_as_parquet_does_whole_and_in_pieces(tmp_path, save):
    pq.write_table(table(), tmp_path / "a.parquet")
    expected, cut = read(tmp_path / "a.parquet", FIELDS), read(save(tmp_path / "a"), FIELDS, cut=4000)
    assert len(expected.rows) == len(ROWS)
    assert read(tmp_path / "a", FIELDS) == cut == expected
    assert cut.pieces > 1
    with pytest.raises(DataError, match="no column 'prise'. Did you mean 'price'"):
        read(tmp_path / "a", "id prise")
    with pytest.raises(DataError, match="a.parquet: this is not an"):
        read(tmp_path, FIELDS)


@pytest.mark.parametrize("save", [save_avro, save_orc])
def test_a_cut_file_is_reported(tmp_path, save):
    data = save(tmp_path / "a").read_bytes()
    for size in (40, len(data) // 2, len(data) - 5):
        result = read(write(tmp_path / "a", data[:size]), "id:INT64")
        assert result.unread
        assert result.columns["id"] == [row["id"] for row in ROWS[: len(result.rows)]]


def test_a_damaged_avro_block_spoils_no_other(tmp_path):
    data = bytearray(save_avro(tmp_path / "a", "bzip2").read_bytes())
    data[len(data) // 2] ^= 1
    result = read(write(tmp_path / "a", data), "id:INT64")
    assert result.columns["id"] == [2**62 + ordinal for ordinal in result.ordinals]
    assert (len(result.rows) + result.unread[0].estimated_rows, result.ordinals[-1]) == (3000, 2999)


def test_an_avro_block_without_rows_is_no_damage(tmp_path):
    data = save_avro(tmp_path / "a", "null").read_bytes()
    result = read(write(tmp_path / "a", data + bytes(2) + data[-16:]), "id:INT64")
    assert len(result.rows) == 3000 and not result.unread


def test_avro_types_of_one_name_differ_by_namespace(tmp_path):
    kinds = [{"type": "record", "name": f"{each}.Id", "fields": [{"name": each, "type": "long"}]} for each in "ab"]
    columns = [{"name": name, "type": kind} for name, kind in zip("xyzw", [*kinds, "a.Id", "Id"], strict=True)]
    with open(tmp_path / "a", "wb") as stream:
        row = {"x": {"a": 1}, "y": {"b": 2}, "z": {"a": 3}, "w": {"a": 4}}
        fastavro.writer(stream, {"type": "record", "name": "a.Row", "fields": columns}, [row])
    assert read(tmp_path / "a", "y.b:INT64 z.a:INT64 w.a:INT64").rows == [[2, 3, 4]]


def test_few_of_many_avro_columns(tmp_path):
    columns = [{"name": name, "type": kind} for name, kind in AVRO.items()]
    columns += [{"name": f"more{n}", "type": "string", "default": "x"} for n in range(9)]
    with open(tmp_path / "a", "wb") as stream:
        fastavro.writer(stream, {"type": "record", "name": "Row", "fields": columns}, ROWS[:50])
    whole = read(tmp_path / "a", FIELDS).columns
    assert all(read(tmp_path / "a", FIELDS, only=[name]).columns == {name: whole[name]} for name in whole)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "lz4", "bzip2", "xz"])
def test_every_avro_codec_in_small_and_large_blocks(tmp_path, codec):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "s", "type": "bytes"}]}
    texts = [b"%d" % n * 300 for n in range(1500)]
    for block in (16_000, 1 << 30):
        with open(tmp_path / "a", "wb") as stream:
            fastavro.writer(stream, schema, [{"s": text} for text in texts], codec, block)
        result = read(tmp_path / "a", "s")
        assert (result.columns["s"], result.ordinals, result.unread) == (texts, list(range(1500)), [])


def test_a_transactional_orc_file_is_refused(tmp_path):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    orc.write_table(pa.table({name: [0] for name in names} | {"row": [{"y": 1}]}), tmp_path / "bucket_00000")
    with pytest.raises(DataError, match="transactional"):
        read(tmp_path, "row.y")


@pytest.mark.parametrize(
    ("kind", "value", "name"),
    [
        (["null", "long", "string"], "a", "e"),
        ({"type": "array", "items": ["long", "string"]}, [1], "E"),
        ({"type": "map", "values": ["long", "string"]}, {"k": 1}, "e.k"),
        ({"type": "record", "name": "E", "fields": [{"name": "k", "type": ["long", "string"]}]}, {"k": 1}, "e.k"),
    ],
)
def test_a_default_never_replaces_an_avro_column_that_cannot_be_read(tmp_path, kind, value, name):
    columns = [{"name": "x", "type": "long"}, {"name": "e", "type": kind}]
    with open(path := tmp_path / "log.avro", "wb") as stream:
        fastavro.writer(stream, {"type": "record", "name": "Row", "fields": columns}, [{"x": 1, "e": value}])
    with pytest.raises(DataError, match=f"log.avro: the column '{name}' is a union of unlike types"):
        read(path, [{"input_name": name, "optional": True, "default_val": "none"}])
    assert read(path, "x:INT64").columns == {"x": [1]}


def test_an_orc_time_beyond_arrows_range_is_no_damage_to_skip(tmp_path):
    orc.write_table(pa.table({"at": [datetime.datetime(9999, 12, 31)]}), path := tmp_path / "log.orc")
    with pytest.raises(DataError, match="log.orc, row 1 or later: a timestamp lies outside the years"):
        read(path, "at:TIME", tolerant=True)
