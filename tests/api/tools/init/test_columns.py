"""What init makes of each kind of column, however it was saved."""

import gzip
import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recprep
from recprep.pipelines.job.config_file import load_config
from recprep.schemas.errors import ConfigError, DataError
from recprep.transforms.features.operations import parse_link
from recprep.transforms.plan import compile_plan
from tests import support
from tests.api.tools.init.plans import chains, good_and_bad_rows, read, types
from tests.pipelines.sources.reading import write

ROWS = 4000


def popular(draw, things):
    weights = 1 / np.arange(1, len(things) + 1)
    return draw.choice(draw.permutation(things), ROWS, p=weights / weights.sum())


@pytest.mark.parametrize("seed", range(3))
def test_ids_are_told_from_quantities_without_their_names(table, seed):
    draw = np.random.default_rng(seed)
    ids = {
        "a": draw.integers(1, 500, ROWS),
        "b": draw.integers(7000, 7300, ROWS),
        "c": popular(draw, np.arange(1, 900)),
        "d": draw.choice(draw.integers(10_000, 99_999, 60), ROWS),
        "e": popular(draw, draw.integers(1, 10**12, 900)),
        "f": draw.choice([3, 14, 27], ROWS),
        "o": np.where(np.arange(ROWS) % 9, 0, np.arange(ROWS) % 999 * 10**15),
    }
    quantities = {
        "g": draw.poisson(3, ROWS),
        "h": draw.normal(40, 12, ROWS).astype(int),
        "i": draw.lognormal(7, 1, ROWS).astype(int),
        "j": draw.pareto(1, ROWS).astype(int),
        "k": draw.integers(18, 80, ROWS),
        "l": np.where(draw.random(ROWS) < 0.9, 0, draw.poisson(6, ROWS)),
        "m": draw.integers(-500, 500, ROWS),
    }
    found = {name: chain[-1] for name, chain in chains(table(**ids, **quantities)).items()}
    assert found == dict.fromkeys(["kind", *ids], "vocabulary") | dict.fromkeys(quantities, "z_score")


def test_a_name_or_a_flag_decides_where_values_cannot(table):
    numbers = np.random.default_rng(0).integers(1, 200, 600)
    plan = table(
        "--as", "a=number", "--as", "age=id", "--as", "b=drop", a=numbers, age=numbers, b=numbers, price=numbers
    )
    assert chains(plan) == {"kind": ["vocabulary"], "a": ["z_score"], "age": ["vocabulary"], "price": ["z_score"]}


def test_rare_values_share_an_id_only_in_a_large_vocabulary(table):
    rows = np.arange(42_000)
    features = table(item=rows // 2, user=rows // 10).config.preprocess.features
    assert [parse_link("", features[name].operations[0]).options.min_count for name in ("item", "user")] == [5, 1]


def shop():
    draw = np.random.default_rng(0)
    bought = draw.random(ROWS) < 0.3
    return pd.DataFrame(
        {
            "order": np.arange(ROWS) + 5000,
            "customer": np.where(np.arange(ROWS) == 7, np.nan, 900_000_000 + draw.integers(0, 496, ROWS)),
            "product": popular(draw, np.arange(300)),
            "postcode": draw.choice([10115, 20095, 80331, 50667], ROWS),
            "city": draw.choice(["Zürich", "Köln"], ROWS),
            "price": draw.integers(100, 900, ROWS) / 4,
            "rank": draw.random(ROWS),
            "Rank": draw.choice(["gold", "silver"], ROWS),
            "2023": draw.random(ROWS).round(2),
            "genres": draw.choice(["Drama|Crime", "Drama", "Comedy"], ROWS),
            "seen": pd.Timestamp("2023-12-01") + pd.to_timedelta(draw.integers(0, 40_000, ROWS), "min"),
            "email": [f"u{n}@example.com" for n in draw.integers(0, 300, ROWS)],
            "nothing": None,
            "paid": np.where(bought & (draw.random(ROWS) < 0.2), 9.5, 0),
            "bought": np.where(bought, "Y", "N"),
        }
    )


def save(frame, path, way):
    if way in ("utf-16", "cp1252"):
        text = frame.to_csv(sep=";", decimal=",", index=False, date_format="%d/%m/%Y %H:%M", lineterminator="\r\n")
        blank = ";" * (frame.shape[1] - 1) + "\r\n"
        write(path, f"Orders{blank}{blank}{text}{blank}".encode(way))
    elif way == "spark":
        write(path / "_SUCCESS", "")
        for number, part in enumerate((frame[:99], frame[99:])):
            part.to_parquet(write(path / f"dt=2024-01-0{number + 1}" / f"part-{number}.parquet", ""), index=False)
    elif way == "jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        getattr(frame, f"to_{way}")(path)
    return ["--encoding", way] if way in ("utf-16", "cp1252") else []


@pytest.mark.parametrize("way", ["csv", "parquet", "jsonl", "spark", "utf-16", "cp1252"])
def test_one_table_gives_one_config_however_it_was_saved(tmp_path, printed, way):
    frame = shop()
    _, plan = printed(tmp_path / "data", "--label", "bought", *save(frame, tmp_path / "data", way))
    assert chains(plan) == {
        "seen_hour": ["calendar", "vocabulary"],
        "seen_weekday": ["calendar", "vocabulary"],
        **{name: ["vocabulary"] for name in ("customer", "product", "postcode", "city", "Rank", "genres")},
        **{name: ["z_score"] for name in ("price", "rank", "2023")},
        "email": ["hash"],
    }
    assert set(plan.schema.features) == set(chains(plan)) and types(plan)["customer"] == ("int64", 1)
    assert len(set(read(plan, "customer")) - {None}) == frame["customer"].nunique()
    assert read(plan, "price") == frame["price"].tolist()
    assert read(plan, "seen") == frame["seen"].dt.as_unit("ms").astype(int).tolist()
    assert read(plan, "bought") == (frame["bought"] == "Y").tolist()
    assert set(read(plan, "city")) == {"Zürich".encode(), "Köln".encode()}
    assert [b"Drama", b"Crime"] in read(plan, "genres")


def test_text_in_another_encoding_asks_for_it(tmp_path, printed):
    path = write(tmp_path / "a.csv", ("y,city\n" + "1,Bern\n0,Bern\n" * 500 + "1,Zürich\n").encode("latin-1"))
    with pytest.raises(DataError, match="line 1002.*--encoding"):
        printed(path)
    assert read(printed(path, "--encoding", "latin-1")[1], "city")[-1] == "Zürich".encode()


def test_a_label_that_is_one_or_empty_keeps_its_negatives(tmp_path, printed):
    printed(write(tmp_path / "a.csv", "clicked,item,email\n" + "1,a,x@example.com\n,a,z@example.com\n,b,\n" * 4))
    support.run(str(tmp_path / "_job.yaml"), tmp_path / "out")
    assert sorted(support.read_all(tmp_path / "out")[1]["clicked"].ravel()) == [0] * 8 + [1] * 4
    assert not any(b"example.com" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


@pytest.mark.parametrize("label", [[1.0, np.nan], [True, None], ["yes", None]])
def test_empty_is_zero_in_any_type(tmp_path, printed, label):
    pd.DataFrame({"y": label, "a": "b"}).to_parquet(tmp_path / "a")
    assert printed(tmp_path / "a")[1].fields["y"].default == 0


def test_an_empty_label_beside_zeros_is_a_question(tmp_path, printed):
    path = write(tmp_path / "a.csv", "y,a\n1,p\n0,q\n,r\n")
    with pytest.raises(ConfigError, match=r"(?s)empty in 1 of 3.*--empty-label zero.*--empty-label skip"):
        printed(path)
    assert printed(path, "--empty-label", "zero")[1].fields["y"].default == 0
    printed(path, "--empty-label", "skip")
    support.run(str(tmp_path / "_job.yaml"), tmp_path / "out")
    assert len(next(iter(recprep.load(tmp_path / "out", batch_size=9)))[1]["y"]) == 2


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("2023-12-24 08:00", []),
        ("2023-12-24T09:00:00+01:00", []),
        ("24/12/2023 08:00", []),
        ("12/24/2023 8:00 AM", []),
        ("24.12.23 08:00:00", []),
        ("2023/12/24 08:00", []),
        ("24-Dec-2023 08:00", []),
        ("12 24, 2023 08:00", []),
        ("December 24, 2023, 8:00 AM", []),
        ("23122408", []),
        ("202312240800", []),
        ("1703404800", []),
        ("1703404800.0", []),
        ("1703404800000", []),
        ("1703404800000000000", []),
        ("23/12/24 08:00", ["--date-order", "ymd"]),
    ],
)
def test_times_are_read_and_are_no_features(table, text, flags):
    plan = table(*flags, created=[text, "", text])
    expected = datetime(2023, 12, 24, 8, tzinfo=UTC).timestamp() * 1000
    assert (read(plan, "created"), list(plan.schema.features)) == ([expected, None, expected], ["kind"])


def test_dates_that_cannot_be_read_are_no_tokens(table):
    plan = table(on=["24/12/2023", "12/25/2023", "26/12/2023", "12/27/2023"])
    assert plan.config.preprocess.drop_features == ["on"]


def test_dates_that_fit_two_orders_are_a_question(table):
    dates = ["01/02/2024", "03/04/2024"]
    with pytest.raises(ConfigError, match=r"(?s)'on'.*--date-order dmy +01 February 2024.*--date-order mdy +02 Jan"):
        table(on=dates)
    assert read(table("--date-order", "mdy", on=dates), "on")[0] == datetime(2024, 1, 2, tzinfo=UTC).timestamp() * 1000
    late = [f"{day}/{month}/{year}" for year in range(1950, 2020) for month in range(1, 13) for day in range(1, 13)]
    assert table(on=[*late, "3/3/2020", "13/3/2020"]).config.input.input_fields[-1].format == "%d/%m/%Y"


@pytest.mark.parametrize(
    ("texts", "sep", "flags", "numbers"),
    [
        (["3,75", "1.200,5", "4"], ";", [], [3.75, 1200.5, 4]),
        (["3,75", "0,125"], ",", [], [3.75, 0.125]),
        (["1.250", "3.5"], ";", [], [1.25, 3.5]),
        (["1.250", "3"], ";", ["--decimal", ","], [1250, 3]),
        (["1,250", "3"], "\t", ["--decimal", ","], [1.25, 3]),
        (["1,250", "3"], "\t", ["--decimal", "."], [1250, 3]),
        (["1,200.5", "3,500"], ",", [], [1200.5, 3500]),
        (["2.5", "?", "-", "NA"], ",", [], [2.5, None, None, None]),
    ],
)
def test_numbers_as_people_write_them(table, texts, sep, flags, numbers):
    assert read(table(*flags, sep=sep, price=texts), "price") == numbers


def test_only_a_stated_point_makes_thousands_of_a_comma(tmp_path):
    fields = support.fields(views="INT64")
    config = {"inputs": str(write(tmp_path / "a.tsv", "views\tb\n1,250\tc\n")), "input_fields": fields}
    plans = [compile_plan(load_config(config | stated).config, None) for stated in ({}, {"decimal": "."})]
    assert [good_and_bad_rows(plan) for plan in plans] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("texts", "flag"),
    [
        (["1.250", "3"], "--decimal"),
        (["1,250", "3"], "--decimal"),
        (["5%", "7%"], "--as price=drop"),
        (["$3.50", "$4"], "--as price=drop"),
        (["1.5"] * 30 + [">100"], "--as price=drop"),
    ],
)
def test_numbers_that_could_be_misread_are_a_question(table, texts, flag):
    with pytest.raises(ConfigError, match=flag):
        table(sep=";", price=texts)
    assert list(table("--as", "price=drop", sep=";", price=texts).schema.features) == ["kind"]


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        (["['a', 'b']", "[]", "['c']"], [b"a", b"b"]),
        (['["a", "b c"]', '["c"]'], [b"a", b"b c"]),
        (["[3, 14]", "[15]"], [3, 14]),
        (["[0.5 1.5]", "[2.  3.5]", "[1. 1.]"], [0.5, 1.5]),
        (["a|b"] + ["a"] * 30 + ["b", "b|a"], [b"a", b"b"]),
        (["a, b", "b, c", "a, c", "a", "c, a, b"], [b"a", b"b"]),
        (["3,14,15", "9"], [3, 14, 15]),
        (["3 14 15", "9 2"], [3, 14, 15]),
        (["N1 N2 N3", "N4"], [b"N1", b"N2", b"N3"]),
        (["0663713001 0541518023", "0541518023 0663713001"], [b"0663713001", b"0541518023"]),
        (["SW1A 1AA", "EC1A1BB"], b"SW1A 1AA"),
        (["Dark Blue", "Blue", "Light Blue"], b"Dark Blue"),
        (["Paris, France", "Lyon, France", "Rome"], b"Paris, France"),
        (["[deleted]", "[removed]"], b"[deleted]"),
    ],
)
def test_lists_in_text(table, texts, first):
    assert read(table(a=texts), "a")[0] == first


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("a", "u{}@example.com"),
        ("a", "+49 30 5550{:03}"),
        ("a", "+49305550{:03}"),
        ("a", "(212) 555-0{:03}"),
        ("a", "030 5550{:03}"),
        ("a", "192.168.100.{}"),
        ("phone", "2125550{:03}"),
        ("LastName", "n{}"),
    ],
)
def test_personal_columns_reach_no_vocabulary(table, name, pattern):
    assert chains(table(**{name: [pattern.format(100 + n % 7) for n in range(50)]}))[name] == ["hash"]
    assert list(table(**{name: [pattern.format(100 + n) for n in range(50)]}).schema.features) == ["kind"]


def test_what_first_appears_in_the_last_row_is_seen(tmp_path, printed, monkeypatch):
    monkeypatch.setattr("recprep.tools.init.sample._ROWS", 2000)
    monkeypatch.setattr("recprep.tools.init.discovery._LINES", 2000)
    rows = [{"y": n % 2, "price": n % 89 + 0.5, "shop": n % 7} for n in range(30_000)]
    rows.append({"y": 1, "price": "unknown", "shop": "web", "coupon": "x"})
    _, plan = printed(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))
    assert [types(plan)[name][0] for name in ("price", "shop", "coupon")] == ["float32", "bytes", "bytes"]
    assert good_and_bad_rows(plan) == [30_001, 0] and "missing: 'unknown'" in printed.warnings


def test_files_that_differ_a_little_are_one_table(tmp_path, printed):
    base = {"y": [0, 1], "user": [4, 5]}
    pd.DataFrame(base | {"city": None, "town": np.nan}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame(base | {"user": [4, None], "city": "a", "town": "b", "new": 0.5}).to_parquet(tmp_path / "2.parquet")
    _, plan = printed(tmp_path / "*.parquet")
    columns = [read(plan, name) for name in ("user", "city", "town", "new")]
    assert columns == [[4, 5, 4, None], *([None, None, value, value] for value in (b"a", b"b", 0.5))]


def test_unlike_tables_are_not_joined_end_to_end(tmp_path, printed):
    write(tmp_path / "ml" / "movies.csv", "movieId,title\n1,Up\n")
    write(tmp_path / "ml" / "ratings.csv", "userId,movieId,rating\n1,1,4\n")
    with pytest.raises(DataError, match="movies.csv and .*ratings.csv hold different tables"):
        printed(tmp_path / "ml")


@pytest.mark.parametrize("between", ["::", " ", "   ", "\t"])
def test_columns_without_a_header(tmp_path, printed, between):
    lines = (between.join(map(str, (n % 9 + 1, n % 31 + 1, n % 5 + 1, 978300000 + n))) + "\n" for n in range(99))
    _, plan = printed(write(tmp_path / "ratings.dat", "".join(lines)), "--columns", "user,movie,rating,when")
    assert (list(plan.config.tasks), list(plan.schema.features)) == (["rating"], ["user", "movie"])
    assert read(plan, "when")[0] == 978300000_000


def test_spark_vectors_are_float_vectors(tmp_path, printed):
    parts = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    dense, sparse = {"type": 1, "values": [1.0, 2.0, 3.0]}, {"type": 0, "size": 3, "indices": [1], "values": [4.0]}
    vectors = pa.array([dense, sparse] * 2, pa.struct(parts))
    pq.write_table(pa.table({"label": [0.0, 1.0] * 2, "features": vectors}), tmp_path / "a.parquet")
    _, plan = printed(tmp_path / "a.parquet")
    assert (types(plan)["features"], read(plan, "features")[:2]) == (("float32", 3), [[1, 2, 3], [0, 4, 0]])


def test_sequence_examples_ask_what_a_row_is(tmp_path, printed):
    record = support.tf.train.SequenceExample()
    record.context.feature["user"].int64_list.value.append(7)
    for item in (3, 4, 5):
        record.feature_lists.feature_list["item"].feature.add().int64_list.value.append(item)
    path = support.write_records(tmp_path / "a", [record.SerializeToString()] * 2)
    with pytest.raises(DataError, match="sequence_example.*batch_tfrecord.*--input-type"):
        printed(path)
    assert read(printed(path, "--input-type", "sequence_example")[1], "item") == [[3, 4, 5]] * 2
    assert read(printed(path, "--input-type", "batch_tfrecord")[1], "item") == [3, 4, 5] * 2


def test_ids_that_lost_digits_as_floats_are_dropped(tmp_path, table, printed):
    assert list(table(item=["1.23457E+17", "9.8E+17"]).schema.features) == ["kind"]
    ids = np.array([900_000_001.0, 900_000_002.0])
    pd.DataFrame({"y": [0, 1], "item": ids.astype("f4"), "item_ids": [ids, ids[:1]]}).to_parquet(tmp_path / "b")
    _, plan = printed(tmp_path / "b")
    assert (list(plan.schema.features), read(plan, "item_ids")[0]) == (["item_ids"], ids.tolist())


def test_files_for_testing_are_not_trained_on(tmp_path, printed):
    for name in ("ads_train-0.csv", "ads_train-1.csv", "dev/part-0.csv", "test.csv"):
        write(tmp_path / "ads" / name, f"y,a\n1,{name}\n-1,b\n")
    write(tmp_path / "ads" / "dev" / "part-1.csv.gz", gzip.compress(b""))
    printed(tmp_path / "ads")
    support.run(str(tmp_path / "_job.yaml"), tmp_path / "out")
    labels = [sorted(support.read_all(tmp_path / "out", split)[1]["y"].ravel()) for split in ("train", "valid", "test")]
    assert labels == [[0, 0, 1, 1], [0, 1], [0, 1]]


def test_files_without_the_label_are_not_read_as_negatives(tmp_path, printed):
    write(tmp_path / "ads" / "a.csv", "y,a,b\n1,2,3\n")
    write(tmp_path / "ads" / "b.csv", "a,b\n2,3\n")
    with pytest.raises(ConfigError, match="only some files have a column 'y'"):
        printed(tmp_path / "ads")


def test_columns_that_look_like_something_else(table):
    draw = np.random.default_rng(0)
    plan = table(
        phone=["447700900101", "447700900101.0", "447700900102", "447700900103"] * 100,
        age=["unknown", "31", "45", "28"] * 100,
        gender=["unknown", "f", "m", "f"] * 100,
        version=["1.1", "1.10", "1.2", "1.2"] * 100,
        post=draw.choice(draw.integers(17 * 10**17, 18 * 10**17, 30), 400),
        seen=["(3, 14)", "(7,)", "()", "(7,)"] * 100,
        peer=["10.1.2.3:443", "[2001:db8::1]:80"] * 2 + ["10.1.2.3:443"] * 396,
        ref=["https://a.example/?token=k"] * 400,
        passport=["123.0", "123", "124", "125"] * 100,
        tags=["WrappedArray(a)", "WrappedArray()"] * 200,
        fuel=["Shell", "Total"] * 200,
        y=draw.integers(0, 2, 400),
    )
    heads = {name: read(plan, name)[:2] for name in ("phone", "age", "gender", "version", "seen", "passport", "tags")}
    assert heads == {
        "phone": [447700900101] * 2,
        "age": [None, 31],
        "gender": [b"unknown", b"f"],
        "version": [b"1.1", b"1.10"],
        "seen": [[3, 14], [7]],
        "passport": [123, 123],
        "tags": [[b"a"], []],
    }
    assert [chains(plan)[name] for name in ("phone", "passport", "peer", "ref")] == [["hash"]] * 4
    assert chains(plan)["post"] == ["vocabulary"]


def test_copied_rows_are_no_leak(table):
    draw = np.random.default_rng(0)
    assert "x" in chains(table(x=np.tile(draw.random(200), 2), y=np.tile(draw.integers(0, 2, 200), 2)))


def test_a_late_escaped_quote_and_the_warnings(tmp_path, printed):
    path = write(tmp_path / "a.csv", "y,s,c,c\n" + "0,a,1,1\n1,a,1,1\n" * 150 + '1,"5\\" disk",1,1\n')
    assert read(printed(path)[1], "s")[-1] == b'5" disk'
    assert "Left out" in printed.warnings


def test_minus_one_beside_zero_and_one(table):
    assert read(table("--empty-label", "skip", y=[-1, 0, 1]), "y") == [None, 0, 1]
    assert read(table("--as", "y=number", y=[-1, 0, 1]), "y") == [-1, 0, 1]


def test_free_text_reaches_no_vocabulary_unless_it_is_asked_for(table):
    reviews = ["Great", "Oh, no"] * 30 + [f"It lasted {n} days and then it broke." for n in range(40)]
    assert table(a=reviews).config.preprocess.drop_features == ["a"]
    assert chains(table("--as", "a=id", a=reviews))["a"] == ["vocabulary"]
    assert read(table("--as", "a=list", a=reviews), "a")[-1][:2] == [b"It", b"lasted"]


def test_a_name_that_ends_in_number_means_ids(table):
    numbers = np.random.default_rng(0).poisson(40, 600)
    plan = table(ordernumber=numbers, order_number=numbers, number_of_views=numbers)
    assert [name for name, chain in chains(plan).items() if chain == ["z_score"]] == ["number_of_views"]
