import gzip

import numpy as np
import pyarrow as pa
import pytest

from recprep.pipelines.sources import open_source
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.inputs import Table
from tests.pipelines.sources.examples import example, framed, sequence_example
from tests.pipelines.sources.reading import declare, listed, read, write

TAGS = {"input_name": "tags", "input_dim": -1, "separator": "\x03"}


def test_rtp(tmp_path):
    lines = [
        f'1;u3;i7;"red\x020.5\x02a\x03b\x02{2**53 + 1}',
        "0;u;i;\x02\x02\x02",
        "1;u;i;red\x021",
        "1;u",
        "1;u;i;a;b\x021\x02\x021",
    ]
    fields = [*declare("clk:INT32 colour price:DOUBLE"), TAGS, *declare("id:INT64")]
    result = read(write(tmp_path / "a", "\n".join(lines)), fields, selected_cols="0,3")
    assert result.rows == [[1, b'"red', 0.5, [b"a", b"b"], 2**53 + 1], [0, None, None, None, None]]
    assert result.reasons == dict.fromkeys([2, 3, 4], "wrong number of cells")
    assert "2 packed features" in result.bad[2].detail
    assert read(tmp_path, fields, selected_cols=[0, 3], only=["price"], cut=9).rows == [[0.5], [None]]


def test_rtp_columns_by_name_or_all(tmp_path):
    path = write(tmp_path / "a", "features#buy#clk\nx,y#0#1\n")
    options = {"input_type": "RTPInput", "rtp_separator": "#", "separator": ","}
    assert read(path, "clk buy a b", selected_cols="clk,buy,features", with_header=True, **options).rows == [
        [b"1", b"0", b"x", b"y"]
    ]
    assert read(path, "a b c", skip_rows=1, **options).rows == [[b"x,y", b"0", b"1"]]
    with pytest.raises(ConfigError, match="selected_cols: 'clk' is not an index"):
        read(path, "clk a", selected_cols="clk,features", **options)


def test_rtp_v2(tmp_path):
    lines = [
        "clk^C1^Btag^Ca^Bother^Cz^Btag^Cb^Bids^C1|2^Bids^C3",
        "tag^C^Bclk^C0^B",
        "clk^Btag^Ca",
        "clk^C1^Bclk^C0",
        "tag^Cc",
    ]
    path = write(tmp_path / "a", "\n".join(lines).replace("^B", "\x02").replace("^C", "\x03"))
    result = read(path, "clk:INT64 tag ids:INT64:-1", input_type="rtp_v2")
    assert result.rows == [[1, b"a,b", [1, 2, 3]], [0, None, None], [None, b"c", None]]
    assert result.reasons == {2: "malformed row", 3: "wrong length"}


def test_batched_records_have_no_phantom_rows(tmp_path):
    records = [
        sequence_example({"clk": [1, 0, 1], "v": [[0.5, 1.0], None, [2.0]]}, {"user": b"u"}),
        sequence_example({"clk": [1, 1], "v": [[1.0, 1.0]]}),
        example({"clk": 1}),
        b"\x12\x7f",
        sequence_example({"clk": [0]}),
    ]
    path = write(tmp_path / "a", gzip.compress(framed(records)))
    with pytest.raises(DataError, match="input_type: sequence_example.*input_type: batch_tfrecord"):
        read(path, "clk:INT64")
    result = read(path, "clk:INT64 v:FLOAT:2 user", input_type="batch_tfrecord")
    assert result.rows == [[1, [0.5, 1], b"u"], [0, None, b"u"], [0, None, None]]
    assert result.reasons == dict.fromkeys([2, 3, 4], "wrong length") | dict.fromkeys([5, 6], "malformed record")
    assert result.ordinals == list(range(8))


def test_a_sequence_example_as_one_row(tmp_path):
    records = [
        sequence_example({"items": [4, None, [5, 6]], "tags": [b"a"]}, {"user": b"u"}),
        b"\x12\x7f",
        example({"user": b"v"}),
        sequence_example({"items": [], "tags": [0.5]}),
        sequence_example({"items": [7]}, {"tags": [b"b", b"c"]}),
    ]
    path, fields = write(tmp_path / "a", framed(records)), "user items:INT64:-1 tags:STRING:-1"
    result = read(path, fields, input_type="sequence_example")
    assert result.rows == [[b"u", [4, None, 5, 6], [b"a"]], [b"v", None, None], [None, [7], [b"b", b"c"]]]
    assert result.reasons == {1: "malformed record", 3: "wrong kind"}
    assert read(path, fields, input_type="sequence_example", cut=1) == result


def test_batched_records_across_chunks_cuts_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr("recprep.pipelines.sources.base.CHUNK_ROWS", 16_384)
    records = [sequence_example({"n": range(start, start + 900)}) for start in range(0, 36_000, 900)]
    paths = [write(tmp_path / name, framed(records)) for name in "ab"]
    whole, cut = (read(paths, "n:INT64", input_type="batch_tfrecord", cut=cut) for cut in (None, 50_000))
    assert whole.columns["n"] == whole.ordinals == [*range(36_000)] * 2
    assert (cut, whole.chunks > 3, cut.pieces > 4) == (whole, True, True)


@pytest.fixture
def criteo(tmp_path):
    random, rows = np.random.default_rng(0), []
    for day, count in enumerate((7, 5)):
        arrays = {
            "label": random.integers(0, 2, (count, 1), np.int32),
            "dense": random.random((count, 13), np.float32),
            "category": random.integers(0, 2**32, (count, 26), np.uint32),
        }
        for kind, array in arrays.items():
            array.tofile(tmp_path / f"day{day}_{kind}.bin")
        rows += [[value for array in arrays.values() for value in array[row].tolist()] for row in range(count)]
    return rows


def test_criteo(tmp_path, criteo):
    assert read(tmp_path, input_type="CriteoInput").rows == read(tmp_path, input_type="criteo", cut=250).rows == criteo
    with pytest.raises(DataError, match="set `input_type: criteo`"):
        read(tmp_path, "c26:INT64 f1:FLOAT")
    result = read(tmp_path, "c26:INT64 f1:FLOAT", input_type="criteo")
    assert (result.rows, result.ordinals) == ([[row[-1], row[1]] for row in criteo], [*range(7), *range(5)])


def test_criteo_files_must_belong_together(tmp_path, criteo):
    write(tmp_path / "day1_dense.bin", bytes(52))
    with pytest.raises(DataError, match="day1_dense.bin: it has 52 bytes, but the 5 labels"):
        read(tmp_path, input_type="criteo")
    with pytest.raises(DataError, match="1 for label_path, 0 for dense_path"):
        read(tmp_path / "day0_label.bin", input_type="criteo")


def test_the_names_in_sequence_examples(tmp_path):
    files = listed(write(tmp_path / "a", framed([b"\xff", sequence_example({"b": [2**40]}, {"a": b"u"})])))
    source = open_source(Table.model_construct(input_type="sequence_example"), {}, files)
    assert source.schema(files[0]).types == [pa.large_list(pa.large_binary()), pa.large_list(pa.int64())]
    assert source.names(files[0]) == ["a", "b"]
