import bz2
import csv
import gzip
import io
import lzma
import zlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recprep.pipelines.sources.text.row_ends import MAX_ROW_BYTES
from recprep.schemas.errors import ConfigError, DataError
from tests.pipelines.sources.reading import PUBLIC, declare, needs_public, read, write

CELL = st.text('ab,"\n\r\t é\x01', max_size=40)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(st.tuples(CELL, CELL, CELL).filter(lambda row: "".join(row).strip(" ")), max_size=12),
    separator=st.sampled_from(",\t\x01"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    cut=st.sampled_from([None, 1, 50]),
    ends_in_break=st.booleans(),
)
def test_reads_what_python_writes(tmp_path_factory, rows, separator, ending, quoting, cut, ends_in_break):
    lines = []
    for row in [("a", "b", "c"), *rows]:
        csv.writer(out := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(out.getvalue().removesuffix("\r\n"))
    text = ending.join(lines) + ending * ends_in_break
    result = read(write(tmp_path_factory.getbasetemp() / "python.csv", text), "c a", cut=cut, quoting=True)
    assert result.rows == [[c.encode() or None, a.encode() or None] for a, _, c in rows]
    assert result.ordinals == list(range(len(rows)))
    oracle = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    assert result.places == [oracle.line_num + 1 for _ in oracle][:-1]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(text=st.text('a1,,""\n\n\r ', max_size=60), cut=st.integers(1, 20))
def test_cuts_change_nothing_even_in_broken_files(tmp_path_factory, text, cut):
    path = write(tmp_path_factory.getbasetemp() / "broken.csv", "x,y\n" + text)
    assert read(path, "x y:INT64", cut=cut) == read(path, "x y:INT64")


def test_quoted_breaks_across_reads_chunks_and_cuts(tmp_path):
    path = write(tmp_path / "a.csv", "n,text\r\n" + "".join(f'{n},"{n},\r\n""x"""\r\n' for n in range(80_000)))
    whole, cut = read(path, "n:INT64 text"), read(path, "n:INT64 text", cut=100_000)
    assert whole.rows == [[n, b'%d,\r\n"x"' % n] for n in range(80_000)]
    assert whole.places == list(range(2, 160_002, 2))
    assert (cut, whole.chunks > 1, cut.pieces > 5) == (whole, True, True)


def test_quotes_at_every_place_in_a_long_row(tmp_path):
    cells = ['""', '"b"', '"b,"', '"b""c"', 'b"', '"b\nc"']
    lines = [f'{"a" * pad},{cell},"{"z" * (pad % 5)}z"\n' for pad in range(1, 135) for cell in cells]
    result = read(write(tmp_path / "a.csv", "".join(lines)), "a b c", with_header=False)
    assert result.rows == [[cell.encode() or None for cell in row] for row in csv.reader(io.StringIO("".join(lines)))]
    stray = ["a" * pad + ',"b"c,z\n' for pad in range(1, 135)]
    result = read(write(tmp_path / "b.csv", "".join(stray)), "a b c", with_header=False, separator=",")
    assert result.reasons == dict.fromkeys(range(134), "stray quote")


def test_empty_cells_are_missing(tmp_path):
    path = write(tmp_path / "a.csv", '9,,\n\n  \n,"",x\n')
    result = read(path, "y:INT64 a:FLOAT b", with_header=False)
    assert (result.rows, result.places) == ([[9, None, None], [None, None, b"x"]], [1, 4])


def test_a_bad_row_takes_no_other_with_it(tmp_path):
    path = write(tmp_path / "a.csv", 'y,s\n1,a\nx,b\n2\n3,"open\n4,5" disk\n5,c,d\n6,"e"\n7,"never closed\n8,f')
    result = read(path, "y:INT64 s")
    assert result.rows == [[1, b"a"], [4, b'5" disk'], [6, b"e"], [8, b"f"]]
    cells = "wrong number of cells"
    assert result.reasons == {1: "wrong kind", 2: cells, 3: "stray quote", 5: cells, 7: "stray quote"}
    assert result.bad[1].feature == "y"
    assert "'x'" in result.bad[1].detail
    assert result.places == list(range(2, 11))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('y::s\n1::"a\n', {"separator": "::", "quoting": False}),
        ('y::s\n"1"::"""a"\n', {"separator": "::"}),
        ('y§s\n1§"""a"\n', {"separator": "§"}),
        ('1,"a\n', {"input_type": "CSVInputEx"}),
        ('1\x01"a\n', {"input_type": "hive"}),
        ('1\x02"a\n', {"separator": r"\002", "with_header": False, "quoting": False}),
        ('1\t"""a"\n', {"with_header": False}),
        ('\ufeff y ;other;"s"\n 1 ;;"""a"\n', {}),
        ('Y, S\n1, """a"\n', {}),
        ('Report "1\n\ny|s\n1|"""a"\n', {"skip_rows": 1}),
        ('y\ts\n1\t"""a"\n'.encode("utf-16"), {"encoding": "utf-16", "input_type": "tsv"}),
    ],
)
def test_dialects(tmp_path, text, options):
    assert read(write(tmp_path / "data", text), "y:INT64 s", **options).rows == [[1, b'"a']]


def test_spaces_after_separators_are_padding_only_if_the_header_has_them(tmp_path):
    padded = write(tmp_path / "a.csv", 'y, s\n1,  a\n2,"b, c"\n3, "d\ne"\n4, \n')
    assert read(padded, "y:INT64 s").columns["s"] == [b"a", b"b, c", b"d\ne", None]
    assert read(write(tmp_path / "b.csv", "y,s\n1, a\n"), "y:INT64 s").columns["s"] == [b" a"]


def _arrow_codec(name):
    return lambda data: pa.compress(data, name, asbytes=True)


CODECS = [gzip.compress, zlib.compress, bz2.compress, lzma.compress, _arrow_codec("zstd"), _arrow_codec("lz4")]


@pytest.mark.parametrize("compress", CODECS)
def test_compression_is_told_by_content_and_a_cut_is_noticed(tmp_path, compress):
    data = compress(b"y\n1\n2\n") + compress(b"3\n4\n5\n")
    assert read(write(tmp_path / "a.csv", data), "y:INT64", cut=2).columns["y"] == [1, 2, 3, 4, 5]
    (unread,) = read(write(tmp_path / "a.csv", data[:-5]), "y:INT64", input_type="csv").unread
    assert unread.path.endswith("a.csv")


def test_a_plain_file_named_gz_and_empty_files(tmp_path):
    for name, content in {"0.gz": gzip.compress(b""), "1": "", "2.csv": "y\n", "3.gz": "y\n1\n"}.items():
        write(tmp_path / name, content)
    assert read(tmp_path, "y:INT64").rows == [[1]]


def test_each_file_has_its_own_header_and_small_files_share_a_chunk(tmp_path):
    write(tmp_path / "1.csv", "a,b\n1,x\n2,y")
    write(tmp_path / "2.csv", "extra,b,a\n0,z,3\n")
    write(tmp_path / "3.csv", "a\n4\n")
    result = read(tmp_path, [*declare("a:INT64"), {"input_name": "b", "default_val": "?"}])
    assert (result.rows, result.ordinals, result.chunks) == (
        [[1, b"x"], [2, b"y"], [3, b"z"], [4, None]],
        [0, 1, 0, 0],
        1,
    )
    with pytest.raises(DataError, match=r"3.csv: there is no column 'b'"):
        read(tmp_path, "a:INT64 b")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("label,Prise\n1,2\n", {}, "no column 'price'. Did you mean 'Prise'"),
        ("1,2\n3,4\n", {}, "with_header"),
        ("label,price\n1,2\n", {"with_header": False}, "with_header: true"),
        ("label,price,price\n1,2,3\n", {}, "two columns named 'price'"),
        ("label,price\n".encode("utf-16"), {}, "set `encoding`"),
        (b"PK\x03\x04....", {}, "save it as CSV"),
    ],
)
def test_a_file_that_does_not_fit(tmp_path, text, options, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.csv", text), "label price", **options)


def test_a_default_hides_no_typo_and_no_other_log(tmp_path):
    fields = [*declare("y"), {"input_name": "clicked", "default_val": "0"}]
    write(tmp_path / "1.csv", "y,price\n1,2\n")
    with pytest.raises(DataError, match="no column 'clicked', here or in any other file"):
        read(tmp_path, fields)
    assert read(tmp_path, [fields[0], {"input_name": "clicked", "optional": True}]).rows == [[b"1", None]]
    write(tmp_path / "2.csv", "y,clicked\n1,1\n")
    write(tmp_path / "3.csv", "y\n1\n")
    assert len(read(tmp_path, fields).rows) == 3
    write(tmp_path / "3.csv", "y,cliked\n1,1\n")
    with pytest.raises(DataError, match="3.csv: there is no column 'clicked'. Did you mean 'cliked'") as error:
        read(tmp_path, fields)
    assert "default_val" not in str(error.value)


def test_multi_value_cells(tmp_path):
    path = write(tmp_path / "a.csv", 'ids,pair,tags\n1|2|3,0.5|1,"a, b"\n,,z\n4||5,|2,c\n6,1,d\n7|x,1|2,e\n')
    result = read(
        path, [*declare("ids:INT64:-1 pair:FLOAT:2"), {"input_name": "tags", "input_dim": -1, "separator": ", "}]
    )
    assert result.rows == [[[1, 2, 3], [0.5, 1], [b"a", b"b"]], [None, None, [b"z"]], [[4, None, 5], [None, 2], [b"c"]]]
    assert result.reasons == {3: "wrong length", 4: "wrong kind"}


def test_a_hive_table_takes_columns_from_its_folders(tmp_path):
    write(tmp_path / "day=7" / "city=a%2Fb" / "000000_0", "1\x01\\N\x012\x02\\N\n")
    write(tmp_path / "day=8" / "city=__HIVE_DEFAULT_PARTITION__" / "000000_0", "0\x01NA\x01\\N\n")
    fields = [
        *declare("y:INT64 s"),
        {"input_name": "l", "input_dim": -1, "separator": "\x02"},
        *declare("day:INT64 city"),
    ]
    assert read(tmp_path, fields, input_type="HiveInput").rows == [
        [1, None, [b"2", None], 7, b"a/b"],
        [0, b"NA", None, 8, None],
    ]


def test_a_long_tail_of_zeros_is_damage(tmp_path):
    result = read(write(tmp_path / "a.csv", b"s\nabcdefgh\n" + bytes(MAX_ROW_BYTES + 5)), "s")
    assert result.rows == [[b"abcdefgh"]]
    assert result.unread[0].reason.startswith("line 3: the file is damaged, and holds only zeros")


def test_long_rows_and_runs_of_blank_lines_fit_the_buffer(tmp_path):
    row = b"x" * (MAX_ROW_BYTES - 9) + b",1\n"
    path = write(tmp_path / "a.csv", b"s,n\n" + row + (b" " * 999 + b"\n") * 40_000 + row + row)
    assert read(path, "s n:INT64", only="n").places == [2, 40_003, 40_004]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_type": "parket"}, "Did you mean 'parquet'"),
        ({"input_type": "OdpsRTPInputV2"}, "OdpsRTPInputV2.*proprietary"),
        ({"separator": "\n"}, "separator: .*line break"),
        ({"encoding": "zlib"}, "encoding: .*not a text encoding"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        read([], "a", **options)


@needs_public
def test_the_criteo_sample():
    path = PUBLIC / "criteo" / "criteo_sample.txt"
    expected = [
        [
            int(row[0]),
            *(float(np.float32(x)) if x else None for x in row[1:14]),
            *(x.encode() or None for x in row[14:]),
        ]
        for row in list(csv.reader(path.read_text().splitlines()))[1:]
    ]
    assert read(path, "label:INT64 I[1-13]:FLOAT C[1-26]").rows == expected


@pytest.mark.parametrize("text", ["items\n", "item 7", "item 7\nitem 8\n", "7,8\n"])
def test_a_row_is_not_taken_for_the_header(tmp_path, text):
    path = write(tmp_path / "a.csv", text)
    with pytest.raises(DataError, match="no column 'item'.*with_header"):
        read(path, "item")
    assert len(read(path, "item", with_header=False, separator="\t").rows) == len(text.splitlines())


def test_one_column_of_a_table_between_spaces_is_read(tmp_path):
    assert read(write(tmp_path / "a.txt", "user item rating\n1 7 5\n2 8 4\n"), "item:INT64").rows == [[7], [8]]


def test_a_lone_line_among_other_files_must_be_a_header(tmp_path):
    for name, text in {"1": "y,s\n1,a\n", "2": "s,y,more\n", "3": "Title\ny,s\n", "4": '""\n'}.items():
        write(tmp_path / name, text)
    assert read(tmp_path, "y:INT64 s").rows == [[1, b"a"]]
    write(tmp_path / "5", "0,s\n")
    with pytest.raises(DataError, match="5: there is no column 'y'"):
        read(tmp_path, "y:INT64 s")
