import csv
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recprep.pipelines.sources import open_source
from recprep.schemas.errors import DataError
from recprep.schemas.inputs import Table
from tests.pipelines.sources.reading import PUBLIC, listed, needs_public, read, write


def parquet(table, path, rows=None, **options):
    pq.write_table(table, path, row_group_size=rows, **options)


def _ipc(new):
    def save(table, path, rows=None):
        with new(path, table.schema) as writer:
            writer.write_table(table, rows)

    return save


ipc_file, ipc_stream = _ipc(pa.ipc.new_file), _ipc(pa.ipc.new_stream)


@pytest.fixture(params=[parquet, ipc_file, ipc_stream], ids=["parquet", "ipc_file", "ipc_stream"])
def save(request, tmp_path):
    def save(columns, name="data", **options):
        request.param(pa.table(columns), write(tmp_path / name, ""), **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize("flavour", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_lists_keep_their_null_entries(save, flavour):
    tokens = pa.array([["a", None], None, []], flavour(pa.string()))
    path = save({"tokens": tokens, "weights": pa.array([[1, 2], None, []], flavour(pa.int8()))})
    assert read(path, "tokens:STRING:-1 weights:FLOAT:-1").rows == [[[b"a", None], [1, 2]], [None, None], [[], []]]
    fixed = read(path, "tokens:STRING:2")
    assert (fixed.rows, fixed.reasons) == ([[[b"a", None]], [None]], {2: "wrong length"})


def test_types(save):
    columns = {
        "price": pa.array([Decimal("12.34"), None]),
        "ms": pa.array([1_700_000_000_123, None], pa.timestamp("ms")),
        "ns": pa.array([1_700_000_000_123_000_000, None], pa.timestamp("ns", "UTC")),
        "id": pa.array([2**64 - 1, 2**53 + 1], pa.uint64()),
        "city": pa.array(["x", None]).dictionary_encode(),
        "flag": [True, None],
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2)),
        "text": ["1|2", None],
        "none": pa.nulls(2),
    }
    fields = "price:FLOAT ms:INT64 ns:INT64 id:INT64 city flag:BOOL pair:INT64:2 grid:INT64:4 text:FLOAT:2 none:FLOAT:2"
    assert read(save(columns), fields).rows == [
        [np.float32(12.34), 1_700_000_000_123, 1_700_000_000_123, -1, b"x", True, [1, 2], [0, 1, 2, 3], [1, 2], None],
        [None, None, None, 2**53 + 1, None, None, [3, 4], [4, 5, 6, 7], None, None],
    ]


def test_nested_fields_by_dotted_path(save):
    columns = {
        "user": [{"age": 3, "home": {"city": "x", "zip": 1}}, None],
        "a.b": [1, 2],
        "items": [[{"id": 1}, None, {"id": 3}], None],
        "scores": pa.array([[("ctr", 0.5), ("cvr", 1)], []], pa.map_(pa.string(), pa.float32())),
    }
    path = save(columns)
    assert read(
        path, "user.home.city user.age:INT64 a.b:INT64 items.id:INT64:-1 scores.cvr:FLOAT scores.key:STRING:-1"
    ).rows == [
        [b"x", 3, 1, [1, None, 3], 1, [b"ctr", b"cvr"]],
        [None, None, 2, None, None, []],
    ]
    with pytest.raises(DataError, match="column 'user' holds struct.*such as 'user.age'"):
        read(path, "user")
    with pytest.raises(DataError, match="Did you mean 'user.home.city'"):
        read(path, "user.home.cty")


def test_files_may_differ_in_order_and_width_and_folders_are_columns(save, tmp_path):
    save({"a": pa.array([1], pa.int8()), "b": ["x"]}, "day=1/0")
    save({"a": pa.array([], pa.int8()), "b": pa.array([], pa.string())}, "day=1/1")
    write(tmp_path / "day=1/2", "")
    save({"extra": [0], "b": [5], "a": [2**40]}, "day=2/0")
    save({"a": [3], "b": ["z"]}, "day=x/0")
    result = read(tmp_path, "a:INT64 b day:INT64")
    assert (result.rows, result.reasons) == ([[1, b"x", 1], [2**40, b"5", 2]], {2: "wrong kind"})
    assert read(tmp_path, "day").rows == [[b"1"], [b"2"], [b"x"]]


@pytest.mark.parametrize(
    ("later", "message"), [({"c": [1]}, "there is no column 'b'"), ({"b": [{"c": 0.5}]}, "column 'b' holds struct")]
)
def test_a_later_file_that_does_not_fit(save, tmp_path, later, message):
    save({"b": ["x"]}, "first")
    save(later, "later")
    with pytest.raises(DataError, match=f"later: {message}"):
        read(tmp_path, "b")


def test_small_files_share_a_chunk(save, tmp_path):
    for number in range(20):
        save({"n": [number, number], "s": pa.array([str(number)] * 2).dictionary_encode()}, f"{number:02}")
    result = read(tmp_path, "n:INT64 s")
    assert result.rows == [[n, b"%d" % n] for n in range(20) for _ in range(2)]
    assert (result.ordinals, result.chunks) == ([0, 1] * 20, 1)


@pytest.mark.parametrize(("save", "rows"), [(parquet, 3000), (parquet, None), (ipc_file, 3000)])
def test_cuts_change_nothing(tmp_path, save, rows):
    numbers = np.arange(40_000.0)
    numbers[20_000] = 0.5
    save(pa.table({"n": numbers}), tmp_path / "a", rows)
    whole, cut = read(tmp_path, "n:INT64"), read(tmp_path, "n:INT64", cut=20_000)
    assert (whole.ordinals, list(whole.bad), whole.places[20_000]) == (list(range(40_000)), [20_000], 20_001)
    assert (cut, cut.pieces >= 4) == (whole, True)


def test_a_cut_file_is_reported(save):
    path = save({"n": np.arange(1000)}, rows=100)
    (unread,) = read(write(path, path.read_bytes()[:-300]), "n:INT64", cut=1000).unread
    assert (unread.path, "cut short" in unread.reason) == (str(path), True)


def test_a_damaged_page_costs_only_its_row_group(tmp_path):
    path = tmp_path / "a"
    parquet(
        pa.table({"n": np.arange(300)}), path, 100, write_page_checksum=True, compression="none", use_dictionary=False
    )
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).data_page_offset + 400] ^= 1
    result = read(write(path, data), "n:INT64")
    assert result.ordinals == result.columns["n"] == [*range(100), *range(200, 300)]
    assert [(each.reason[:8], each.estimated_rows) for each in result.unread] == [("row 101:", 100)]


def test_a_file_of_another_format_is_named(save, tmp_path):
    save({"n": [1]})
    write(tmp_path / "notes", "hello")
    with pytest.raises(DataError, match="notes: this is not a"):
        read(tmp_path, "n:INT64")


def test_a_saved_hugging_face_dataset(tmp_path):
    for name in ("data-00000-of-00001.arrow", "cache-0123456789abcdef.arrow"):
        ipc_stream(pa.table({"n": [1, 2]}), tmp_path / name)
    for name in ("dataset_info.json", "state.json"):
        write(tmp_path / name, "{}")
    assert read(tmp_path, "n:INT64").rows == [[1], [2]]


@needs_public
@pytest.mark.parametrize(
    ("name", "fields", "first_rows"),
    [
        ("alltypes_plain", "id:INT64 bool_col:BOOL timestamp_col:INT64", [[4, True, 1235865600000]]),
        ("alltypes_dictionary", "string_col bigint_col:INT64", [[b"0", 0], [b"1", 10]]),
        ("int32_decimal", "value:FLOAT", [[1], [2]]),
        ("int32_with_null_pages", "int32_field:INT64", [[-654807448], [-465559769], [-34563097], [398454479], [None]]),
        ("int96_from_spark", "a:INT64", [[1704141296123], [1704070800000], [253402225200000], [1735599600000], [None]]),
        ("list_columns", "int64_list:INT64:-1 utf8_list:STRING:-1",
         [[[1, 2, 3], [b"abc", b"efg", b"hij"]], [[None, 1], None]]),
        ("nested_maps.snappy", "a.key a.value.key:INT64:-1 a.value.value:BOOL:-1", [[b"a", [1, 2], [True, False]]]),
        ("null_list", "emptylist:INT64:-1", [[[]]]),
        ("old_list_structure", "a:INT64:4", [[[1, 2, 3, 4]]]),
        ("single_nan", "mycol:FLOAT", [[None]]),
    ],
)  # fmt: skip
def test_the_parquet_project_s_files(name, fields, first_rows):
    result = read(PUBLIC / "parquet" / f"{name}.parquet", fields)
    assert (result.rows[: len(first_rows)], result.bad) == (first_rows, {})


@needs_public
def test_delta_encoded_integers_match_their_csv():
    table = PUBLIC / "parquet" / "delta_binary_packed_expect.csv"
    header, *rows = csv.reader(table.read_text().splitlines())
    fields = " ".join(f"{name}:INT64" for name in header)
    expected = [list(map(int, row)) for row in rows]
    assert read(PUBLIC / "parquet" / "delta_binary_packed.parquet", fields).rows == read(table, fields).rows == expected


@pytest.mark.parametrize("nothing", [pa.nulls(2), pa.array([float("nan")] * 2)])
def test_a_column_with_no_value_in_one_file(save, tmp_path, nothing):
    save({"s": ["a"], "tags": [["b"]], "user": [{"id": 7}], "at": ["1970-01-01"]}, "0")
    save({"s": nothing, "tags": nothing, "user": pa.nulls(2), "at": nothing}, "1")
    assert read(tmp_path, "s tags:STRING:-1 user.id:INT64 at:TIME").rows == [[b"a", [b"b"], 7, 0], *[[None] * 4] * 2]


SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@pytest.mark.parametrize("length", [3, -1])
def test_spark_vectors(save, tmp_path, length):
    vectors = [(1, None, None, [1, 2, 3]), (0, 3, [0, 2], [4, 5]), None, (0, 3, [], []), (1, None, None, [6, 7, 8])]
    save({"v": pa.array(vectors, SPARK_VECTOR)}, "0")
    assert read(tmp_path, f"v:FLOAT:{length}").columns["v"] == [[1, 2, 3], [4, 0, 5], None, [0, 0, 0], [6, 7, 8]]
    assert read(tmp_path, "v.indices:INT64:-1").columns["v.indices"] == [None, [0, 2], None, [], None]


@pytest.mark.parametrize(("vector", "message"), [((0, 3, [3], [1]), "do not fit"), ((0, 2**30, [], []), "too large")])
def test_spark_vectors_that_cannot_be_made_dense(save, tmp_path, vector, message):
    save({"v": pa.array([vector], SPARK_VECTOR)}, "0")
    with pytest.raises(DataError, match=f"row 1 or later, column 'v': .*{message}"):
        read(tmp_path, "v:FLOAT:-1")


def test_names(save, tmp_path):
    save({"a": [1], "user": [{"id": 7}], "v": pa.nulls(1, SPARK_VECTOR)}, "0")
    (file,) = listed(tmp_path)
    assert open_source(Table.parse({"inputs": "x", "input_fields": []}), {}, [file]).names(file) == [
        "a",
        "user.id",
        "v",
    ]


def test_a_map_is_looked_up_by_keys_that_are_not_text(tmp_path):
    rates = pa.array([[(7, 1.5), (8, 2)], [(8, 3)], None], pa.map_(pa.int32(), pa.float64()))
    pq.write_table(pa.table({"n": [1, 2, 3], "rates": rates}), tmp_path / "a.parquet")
    fields = [{"input_name": "n"}, {"input_name": "rates.7", "input_type": "FLOAT", "default_val": 0}]
    assert read(tmp_path, fields).columns["rates.7"] == [1.5, None, None]
