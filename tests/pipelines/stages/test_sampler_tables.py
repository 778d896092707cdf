"""Mistakes in the config and in the tables."""

import gzip
import pathlib
import random
import re
import subprocess
import sys

import numpy as np
import pytest
import yaml

import recprep
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.stages.sampler import stage
from recprep.pipelines.stages.sampler.edges import PairMark, Pairs, distinct_pairs, user_lists
from recprep.pipelines.stages.shuffle import regroup
from recprep.schemas.sampler import HARD, INDEX, POSITIVES
from tests import support
from tests.pipelines.reader.negatives import shop
from tests.pipelines.report.logs import command


def refused(config, folder, capsys, message):
    """`check` and `run` both fail with the message."""
    (folder / "job.yaml").write_text(yaml.safe_dump(config))
    status, _, printed = command(capsys, "check", folder / "job.yaml")
    assert status == 1 and re.search(message, printed), printed
    with pytest.raises(recprep.DataError, match=message):
        support.run(config, folder / "out")


def written_tables(config, folder):
    support.run(config, folder)
    return (folder / INDEX).read_text()


def with_line(config, key, number, line):
    path = pathlib.Path(config["negative_sampler"][key])
    lines = path.read_text().splitlines()
    lines[number - 1] = line
    return shop.write_lines(path, lines)


@pytest.mark.parametrize(
    ("key", "line", "message"),
    [
        ("input_path", "1\t1\t1:g:1:", "item 1 is listed twice, first at .*line 3"),
        ("input_path", "900\t-2\t900:g:1:", "weight is -2"),
        ("input_path", "900\tNaN\t900:g:1:", "weight is (nan|missing)"),
        ("input_path", "900\tinf\t900:g:1:", "weight is inf"),
        ("input_path", "900\t\t900:g:1:", "weight is missing"),
        ("input_path", "\t1\t900:g:1:", "id is missing"),
        ("input_path", "900\t1\t900:g:1", "found 3 attributes split by ':', not 4"),
        ("input_path", "900\t1\t900:a:b:1:", "found 5 attributes"),
        ("input_path", "900\t1\t900:g:cheap:", "'price'.*cheap"),
        ("input_path", "900\t1\t901:g:1:", "another id than the first column"),
        ("input_path", "900\t1", "found 2 cells"),
        ("user_input_path", "0\t1", "user 0 is listed twice"),
        ("pos_edge_input_path", "1\t900\t1", "item 900 is not in the item table"),
        ("hard_neg_edge_input_path", "1\t-1\t1", "item -1 is not in the item table"),
        ("hard_neg_edge_input_path", "77\t1\t1", "user 77 is not in the user table"),
        ("hard_neg_edge_input_path", "1\t1\t-0.5", "weight is -0.5"),
    ],
)
def test_a_bad_line_is_named(tmp_path, capsys, key, line, message):
    config = shop.full_config(tmp_path)
    path = with_line(config, key, 9, line)
    refused(config, tmp_path, capsys, f"{path}, line 9.*{message}")


def test_a_bad_table_fails_the_job_even_where_bad_rows_are_ignored(tmp_path):
    config = shop.full_config(tmp_path, ignore_data_errors=True)
    path = with_line(config, "pos_edge_input_path", 4, "1\t900\t1")
    with pytest.raises(recprep.DataError, match=f"^{path}, line 4: the item 900"):
        support.run(config, tmp_path / "out")
    assert not list((tmp_path / "out").rglob("*.*"))


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        (["id:int64\tattrs:string\tweight:float", "1\t1\t1"], {}, "needs one like"),
        (["id:int64\tweight:float\tattrs:string"], {}, "holds? ?(.s.)? no rows"),
        (["item,weight", "1,0", "2,0"], {}, "every weight is 0"),
        (["item,wieght", "1,1"], {}, "no column 'weight'"),
        (["item,weight", "1,1", "2,0"], {"replacement": False, "num_sample": 2}, "only 1 item"),
        ([], {}, "negative_sampler.input_path: No data"),
    ],
)
def test_a_table_that_cannot_serve(tmp_path, capsys, lines, settings, message):
    sampler = {"input_path": shop.write_lines(tmp_path / "items", lines), "attr_fields": ["item"]}
    refused(shop.config(tmp_path, sampler | settings), tmp_path, capsys, message)


def test_too_many_items_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "MAX_ITEMS", 3)
    with pytest.raises(recprep.DataError, match="there are 200 items, and the limit is 3"):
        support.run(shop.full_config(tmp_path), tmp_path / "out")


def test_a_path_is_counted_as_a_table_is(tmp_path):
    config = shop.full_config(tmp_path, ignore_data_errors=True)
    with_line(config, "pos_edge_input_path", 2, "1\tseven\t1")
    counted = support.run(config, tmp_path / "out").tables
    assert counted["negative_sampler.input_path"].read == shop.ITEMS
    assert counted["negative_sampler.pos_edge_input_path"].rejected == 1


def test_the_tables_do_not_depend_on_the_number_of_tasks(tmp_path, monkeypatch):
    config = shop.full_config(tmp_path, splits={"fractions": {"train": 0.7, "test": 0.3}})
    expected = written_tables(config, tmp_path / "few")
    monkeypatch.setattr(stage, "_PART_BYTES", 2000)
    monkeypatch.setattr(regroup, "_SMALL_JOB_BYTES", 1000)
    assert written_tables(config, tmp_path / "many") == expected


@pytest.mark.parametrize("batch_rows", [1, 7, 1000])
def test_pairs_are_reduced_alike_wherever_a_users_records_are_cut(batch_rows):
    draw, trained = random.Random(1), PairMark.TRAINED_ON
    marks = [
        PairMark.HELD_OUT,
        trained,
        trained | PairMark.LIKED,
        PairMark.POSITIVE_EDGE,
        PairMark.HARD_EDGE,
        PairMark.HARD_EDGE,
    ]
    rows = [(draw.randrange(-2, 3), draw.randrange(-20, 20), draw.choice(marks), draw.randrange(3)) for _ in range(400)]
    rows = [(*row[:3], row[3] if row[2] == PairMark.HARD_EDGE else -1, place) for place, row in enumerate(rows)]
    columns = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    pairs = Pairs(*map(np.array, columns, (np.int64, np.int64, np.uint8, np.float32, np.int64))).records(True)
    batches = [pairs[at : at + batch_rows] for at in range(0, len(pairs), batch_rows)]
    lists = (user_lists(each, dict.fromkeys([POSITIVES, HARD])) for each in distinct_pairs(batches, {}))
    found = [list(row.values()) for each in lists for row in each.to_pylist()]

    def having(user, mark):
        return {row[1] for row in rows if row[0] == user and row[2] & mark}

    for user, positives, hard in found:
        held_out = having(user, PairMark.HELD_OUT)
        assert positives == sorted(having(user, PairMark.POSITIVE_EDGE) - (held_out - having(user, PairMark.LIKED)))
        allowed = having(user, PairMark.HARD_EDGE) - (held_out - having(user, trained)) - {*positives}
        ranked = sorted((row for row in rows if row[0] == user and row[1] in allowed), key=lambda row: -row[3])
        assert hard == list(dict.fromkeys(row[1] for row in ranked))
    assert [user for user, _, _ in found] == [-2, -1, 0, 1, 2]


def test_the_tables_do_not_depend_on_how_the_files_are_written(tmp_path):
    config = shop.config(tmp_path, {"input_path": shop.easyrec_tables(tmp_path)["input_path"]})
    expected, sampler = written_tables(config, tmp_path / "one"), config["negative_sampler"]
    header, *lines = pathlib.Path(sampler["input_path"]).read_text().splitlines()
    (tmp_path / "part-0").write_bytes("\r\n".join(["\ufeff" + header, *lines[:70], ""]).encode())
    (tmp_path / "part-1").write_bytes(gzip.compress("\n".join([header, *lines[70:]]).encode()))
    sampler["input_path"] = str(tmp_path / "part-*")
    assert written_tables(config, tmp_path / "two") == expected
    cells = [line.replace(":", "\t").split("\t") for line in lines]
    sampler["input_path"] = shop.write_lines(tmp_path / "plain", [";".join(row[:2] + row[3:]) for row in cells])
    sampler["table_format"] = {"with_header": False}
    assert written_tables(config, tmp_path / "headless") == expected


def two_items(folder, lines, items=(1, 2), item=None, price=None, sampler=None, **more):
    """A job whose batch has a row for each of two items, and both as negatives."""
    settings = {"item_id_field": "item", "attr_fields": ["price"], "num_sample": 2, "replacement": False}
    settings |= {"input_path": shop.write_lines(folder / "items.csv", ["item;price;weight", *lines])} | (sampler or {})
    config = support.table_config(folder / "in", {"item": items, "price": [1, 2]}, negative_sampler=settings, **more)
    config["input_fields"][0] |= item or {}
    config["input_fields"][1] |= price or {"input_type": "FLOAT"}
    return config


@pytest.mark.parametrize(
    ("lines", "table_format", "more"),
    [
        (["1;1.500;1.000", "2;;3.000,0"], {"decimal": ","}, {}),
        (["1;1500.000;1", "2;;3"], {"decimal": "."}, {"decimal": ","}),
        (["1;1.500;1", "2;;3"], {}, {"decimal": ","}),
        (["1;1500;1", "2;-999.0;3"], {"null_values": [-999]}, {}),
    ],
)
def test_values_are_read_as_the_table_writes_them(tmp_path, lines, table_format, more):
    sampler = {"table_format": table_format, "replacement": True, "num_sample": 64}
    support.run(two_items(tmp_path, lines, sampler=sampler, **more), tmp_path / "out")
    features = support.read_all(tmp_path / "out")[0]
    assert set(features["negatives/price"].flat) == {0, 1500}
    assert np.exp(features["log_q"]) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    "item", [{"ignore_val": 1}, {"ignore_val": 1, "default_val": 9}, {"input_type": "TIME", "unit": "s"}]
)
def test_a_row_masks_its_own_item_however_the_id_is_read(tmp_path, item):
    support.run(two_items(tmp_path, ["1;1;1", "2;2;1"], item=item), tmp_path / "out")
    features = support.read_all(tmp_path / "out")[0]
    assert features["negatives/mask"].tolist() == (features["price"] != features["negatives/price"].T).tolist()


def test_an_attribute_that_is_the_weight_must_be_a_number(tmp_path, capsys):
    config = two_items(tmp_path, ["1;1;1"], price={"input_type": "STRING"}, sampler={"weight_field": "price"})
    refused(config, tmp_path, capsys, "'price'.* both the `weight_field` and an attribute")


@pytest.mark.parametrize(
    ("lines", "chances"),
    [
        (["item;price", "1;1", "2;3"], [0.25, 0.75]),
        (["id:int64\tweight:float\tattrs:string", "1\t4\t1", "2\t1\t3"], [0.8, 0.2]),
    ],
)
def test_an_attribute_is_the_weight_only_where_columns_have_names(tmp_path, lines, chances):
    sampler = {"weight_field": "price", "replacement": True, "num_sample": 64}
    config = two_items(tmp_path, [], sampler=sampler)
    shop.write_lines(tmp_path / "items.csv", lines)
    support.run(config, tmp_path / "out")
    features = support.read_all(tmp_path / "out")[0]
    assert set(features["negatives/price"].flat) == {1, 3} and np.exp(features["log_q"]) == pytest.approx(chances)


def test_a_changed_table_is_another_job(tmp_path):
    def digest():
        return JobSpec.of(config).with_files(None).files_read_digest

    config = shop.full_config(tmp_path)
    before = digest()
    assert digest() == before
    with_line(config, "pos_edge_input_path", 2, "1\t1\t1.00")
    assert digest() != before


@pytest.mark.parametrize(
    ("sampler", "more", "message"),
    [
        ({"item_id_field": "itme"}, {}, "item_id_field: 'itme'.*'item'"),
        ({"item_id_field": "price"}, {}, "item_id_field: 'price' is float32"),
        ({"item_id_field": "tags"}, {}, "one value a row"),
        ({"attr_fields": ["item", "label"]}, {}, "attr_fields: 'label' gives the outcome away"),
        ({"attr_fields": ["genre"]}, {"preprocess": {"drop_features": ["genre"]}}, "no feature is computed from"),
        ({}, {"preprocess": {"features": {"log_q": {"from": "price", "operations": ["log1p"]}}}}, "name 'log_q'"),
        ({"pos_edge_input_path": "edges"}, {}, "needs `user_id_field`"),
        ({"user_id_field": "user", "user_input_path": "users"}, {}, "users matter only with"),
        ({"num_hard_sample": 2}, {}, "go together"),
        ({"distribution": "uniform", "exponent": 0.75}, {}, "`exponent` applies to weights"),
        ({"num_sample": 0}, {}, "num_sample"),
    ],
)
def test_a_config_mistake_is_found_before_any_table_is_read(tmp_path, sampler, more, message):
    with pytest.raises(recprep.ConfigError, match=f"^negative_sampler.*{message}"):
        JobSpec.of(shop.config(tmp_path, {"input_path": "absent"} | sampler, **more))


def test_the_plan_needs_no_tensorflow(tmp_path):
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(shop.full_config(tmp_path)))
    script = (
        "import sys; from recprep.pipelines.job.spec import JobSpec;"
        f"print(*JobSpec.of({str(path)!r}).with_files(None).plan.sampler.lines(), 'tensorflow' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed.startswith("16 a batch in train and 5 elsewhere, by weight") and printed.endswith("False\n")
