import json
import random
import re
from datetime import UTC, datetime

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from recprep.pipelines.job.config_file import load_config
from recprep.pipelines.sources.files.listing import list_inputs
from recprep.schemas.errors import ConfigError, DataError
from recprep.transforms.features.operations import parse_link
from tests.api.tools.init.plans import chains, good_and_bad_rows, types
from tests.pipelines.sources.examples import example, framed
from tests.pipelines.sources.reading import PUBLIC, needs_public, write


def impressions(count=300):
    draw = random.Random(0)
    for row in range(count):
        clicked = int(draw.random() < 0.2)
        yield {
            "clicked": clicked,
            "user_id": draw.randrange(40),
            "request": f"r{row}",
            "zip": f"{draw.randrange(9):05}",
            "age": draw.randrange(18, 80),
            "views": int(draw.paretovariate(0.8)),
            "mobile": draw.random() < 0.5,
            "tags": "|".join(draw.sample("abcde", draw.randrange(1, 4))),
            "served": f"2024-01-{row % 28 + 1:02}T05:00:00Z",
            "dwell": round(clicked * (1 + draw.random() * 50), 2),
            "basket": f"b{row}" if clicked else "",
            "unused": "",
        }


def test_types_operations_and_leaks_of_a_csv(tmp_path, printed):
    rows = list(impressions())
    lines = [rows[0], *(map(str, row.values()) for row in rows)]
    text, plan = printed(write(tmp_path / "log.txt", "Export\n" + "\n".join(map(";".join, lines))))
    assert list(plan.config.tasks) == ["clicked"]
    assert good_and_bad_rows(plan) == [300, 0]
    assert {name: dtype for name, (dtype, _) in types(plan).items() if dtype != "bytes"} == {
        **dict.fromkeys(["clicked", "user_id", "served"], "int64"),
        **dict.fromkeys(["age", "views", "dwell"], "float32"),
        "mobile": "bool",
    }
    assert types(plan)["tags"] == ("bytes", -1)
    assert chains(plan) == {
        "served_weekday": ["calendar", "vocabulary"],
        **{name: ["vocabulary"] for name in ("user_id", "zip", "tags")},
        "age": ["z_score"],
        "views": ["log1p", "z_score"],
    }
    assert plan.config.preprocess.drop_features == ["request", "served", "dwell", "basket", "unused"]
    assert [line.split()[2] for line in text.splitlines() if "WARNING" in line] == ["dwell"]
    assert "- dwell  # a likely leak of clicked" in text and printed.warnings.startswith("WARNING: dwell is dropped")


def test_a_file_without_a_header(tmp_path, printed):
    text, plan = printed(
        write(tmp_path / "day_0", "".join(f'{n % 2}\t{n}\t\t"a{n % 3}\tb\tc\n' for n in range(9))), "--label", "column1"
    )
    assert (plan.config.input.with_header, plan.config.input.quoting, list(plan.config.tasks)) == (
        False,
        False,
        ["column1"],
    )
    assert "column[4-6]" in text
    assert good_and_bad_rows(plan) == [9, 0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"y": 1, "u": {"n": "a"}, "l": [1.5]}\n{"y": 0, "l": []}', {"u.n": ("bytes", 1), "l": ("float32", -1)}),
        ("y\x031\x02t\x03a\ny\x030", {"t": ("bytes", 1)}),
        ("1;u;a\x020.5\n0;v;b\x02", {"column2": ("bytes", 1), "column3": ("float32", 1)}),
        ("y, t\n1, a\n0, b", {"t": ("bytes", 1)}),
        (
            framed([example({"y": 1, "n": 3, "l": [b"a", b"b"]}), example({"y": 0})]),
            {"n": ("int64", 1), "l": ("bytes", -1)},
        ),
    ],
    ids=["jsonl", "rtp_v2", "rtp", "spaces", "tfrecord"],
)
def test_other_formats(tmp_path, printed, content, expected, request):
    path, flags = write(tmp_path / "data", content), []
    if (name := request.node.callspec.id).startswith("rtp"):
        with pytest.raises(DataError, match=f"`input_type: {name}`.*--input-type"):
            printed(path)
        flags = ["--input-type", name, "--label", "column1" if name == "rtp" else "y"]
    _, plan = printed(path, *flags)
    (label,) = plan.config.tasks
    assert types(plan) == {label: ("int64", 1), **expected}
    assert good_and_bad_rows(plan) == [2, 0]


def test_partitioned_parquet_with_two_labels(tmp_path, printed):
    table = pa.table({"a": [True, False] * 60, "b": [0.5] * 120, "v": [[0.5, 1]] * 120, "city": ["x", "y", "z"] * 40})
    pq.write_to_dataset(table, tmp_path / "data", partition_cols=["city"])
    _, plan = printed(tmp_path / "data", "--label", "a", "--label", "b")
    assert types(plan) == {"a": ("bool", 1), "b": ("float32", 1), "v": ("float32", 2), "city": ("bytes", 1)}
    assert (list(plan.config.tasks), good_and_bad_rows(plan)) == (["a", "b"], [120, 0])


@pytest.mark.parametrize(("shape", "rows", "features", "length"), [((6, 5, 8), 6, 5, 8), ((5000,), 2, 3, 2048)])
def test_token_files(tmp_path, printed, shape, rows, features, length):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.ones(shape, np.int32)
    _, plan = printed(tmp_path / "a.h5")
    assert [feature.length for feature in plan.schema.features.values()] == [length] * features
    assert good_and_bad_rows(plan) == [rows, 0]


def test_bad_rows_in_the_sample_are_named_and_not_allowed_for(tmp_path, printed):
    text, plan = printed(write(tmp_path / "a.csv", "y,a\n" + "1,2\n" * 48 + "1\n0,2\n"))
    assert "line 50" in printed.warnings and "Bad rows" in text and good_and_bad_rows(plan) == [49, 1]


def test_names_stay_text(tmp_path, printed):
    names = [
        "no",
        "007",
        "null",
        "a: b",
        "#c",
        "x\nseed: 7",
        "é\u2028\x85\x1b",
        "*a",
        "<<",
        "'\"",
        "features",
        "1e3",
        "x" * 200,
    ]
    unnameable = ["f[1-2]", "${HOME}", "f[2-1]"]
    rows = [{"y": n % 2, **dict.fromkeys(names + unnameable, "abc"[n % 3])} for n in range(40)]
    text, plan = printed(write(tmp_path / "a #b.jsonl", "\n".join(map(json.dumps, rows))))
    assert list(plan.schema.features) == list(yaml.safe_load(text)["preprocess"]["features"]) == names
    assert (plan.config.seed, "Left out" in text, good_and_bad_rows(plan)) == (0, True, [40, 0])


@pytest.mark.parametrize(
    ("content", "words", "error", "message"),
    [
        ("clicked,a\n1,2\n", ["--label", "clickd"], ConfigError, "Did you mean 'clicked'"),
        ("y,a\nbuy,2\n", ["--label", "y"], ConfigError, r"holds \['buy'\], but a label is a number"),
        ("y,z,a\n1,0,2\n", ["--label", "y,z"], ConfigError, "Repeat --label"),
        ("y,a\n", [], DataError, "No data"),
        ("", [], DataError, "No data"),
        ('[{"a": 1}]', [], DataError, "jq -c"),
        ('{"a": {"0": 1, "1": 2}, "y": {"0": 1, "1": 0}}', [], DataError, "one JSON document"),
        ('{\n  "rows": [\n    {"a": 1}\n  ]\n}', [], DataError, "one JSON document"),
        ("1 3:0.5 7:1\n0 2:1\n1 1:1 2:1 9:4e-2\n", [], DataError, "libsvm"),
        ("2 qid:1 1:0.5 2:1 # a\n0 qid:1 1:3 2:0 # b\n", [], DataError, "libsvm"),
        ("1 0:3:1 1:9:1\n0 0:4:1 1:8:1\n", [], DataError, "libffm"),
        ("y,a\n1,2\n", ["--as", "b=id"], ConfigError, "--as: there is no column 'b'"),
        ("1,2\n0,3\n", ["--columns", "y"], ConfigError, "have 2 unnamed columns"),
        ("y,a\n,2\n,3\n", [], ConfigError, "empty in every sampled row"),
        ("y,at\n1,2024-01-31\n", [], ConfigError, "No column is fit to be a feature: 'at' is a raw time"),
        ("PAR1 and no more", [], DataError, "cut short"),
        (bytes(range(256)), [], DataError, "not TFRecord"),
        ("data_config { a {" * 40, [], ConfigError, "limit of 32"),
        ("data_config { input_fields {", [], ConfigError, "not protobuf text: line 1"),
        ("data_config { input_type: DummyInput }", [], ConfigError, "DummyInput.*reads no data"),
        ("train_input_path: 'a'\ndata_config { input_fields: 3 }", [], ConfigError, "input_fields must hold settings"),
    ],
)
def test_refusals(tmp_path, printed, content, words, error, message):
    with pytest.raises(error, match=message):
        printed(write(tmp_path / "data", content), *words)


EASYREC = r"""
train_input_path: "a.csv,b.csv"  eval_input_path: 'c.csv'
data_config {
  input_type: CSVInputEx  separator: '\001'  batch_size: 8  shuffle: false  ignore_error: true  shard: true
  label_fields: ["clk", "soft"]  label_dim: [1, 2]  label_sep: ["", ";"]  sample_weight: "w"
  input_fields { input_name: "clk" input_type: FLOAT user_define_fn: "lambda x: x" }
  input_fields { input_name: "soft" }
  input_fields { input_name: "w" input_type: DOUBLE default_val: "1" }
  input_fields: { input_name: "f[1-2]" default_val: "no\nseed: 7" }
  input_fields < input_name: "v" input_type: FLOAT input_shape: 3 >
  input_fields { input_name: "buy" input_type: INT32 }
}
feature_config {
  features { input_names: "f1" feature_type: TagFeature separator: "," hash_bucket_size: 10 }
  features { input_names: "f2" input_names: "f1" feature_type: ComboFeature }
  features { input_names: "v" feature_type: RawFeature min_val: -10 max_val: 1e+1 boundaries: [0.25, .5] }
}
model_config { dnn { units: [1, 2] } }
"""


@pytest.mark.parametrize(
    ("kind", "server", "expected"),
    [
        (
            "KafkaInput",
            """kafka_train_input { server: "h:1" topic: "t" offset_info: '{"0": 5}' config_global: "key=hunter2" }""",
            {"inputs": ["kafka://h:1/t"], "stream": {"start": {0: 5}}},
        ),
        (
            "DataHubInput",
            'datahub_train_input { akSecret: "hunter2" project: "p" topic: "t" offset_time: "20240131 05:00:00" }',
            {"inputs": ["datahub://p/t"], "stream": {"start": datetime(2024, 1, 31, 5, tzinfo=UTC)}},
        ),
        (
            "OdpsInputV2",
            'train_input_path: "odps://p/tables/t/dt=1,odps://p/tables/t/dt=2" eval_input_path: "odps://p/tables/e"',
            {"inputs": ["odps://p/tables/t"], "partitions": {"dt": ["1", "2"]}},
        ),
        (
            "HiveParquetInput",
            'hive_train_input { host: "h" port: 10000 database: "db" } train_input_path: "t/dt=20240131"',
            {"inputs": ["hive://h:9083/db/t"], "partitions": {"dt": ["20240131"]}},
        ),
    ],
)
def test_easyrec_inputs_on_servers(tmp_path, printed, kind, server, expected):
    fields = 'label_fields: "y" input_fields { input_name: "y" input_type: INT32 } input_fields { input_name: "a" }'
    text, plan = printed(write(tmp_path / "a.config", f"{server}\ndata_config {{ input_type: {kind} {fields} }}"))
    assert plan.config.input.model_dump(include=set(expected), exclude_none=True) == expected
    assert "hunter2" not in text


def test_an_easyrec_config(tmp_path, printed):
    text, plan = printed(write(tmp_path / "pipeline", EASYREC))
    config = plan.config
    assert config.splits.files == {"train": [f"{tmp_path}/a.csv", f"{tmp_path}/b.csv"], "eval": [f"{tmp_path}/c.csv"]}
    assert (config.input.separator, config.input.quoting, config.input.with_header) == ("\x01", False, False)
    assert (config.global_batch_size, config.output.shuffle, "ignore_error" in text) == (8, False, True)
    assert (plan.fields["soft"].length, plan.fields["soft"].separator, config.sample_weight) == (2, ";", "w")
    assert (plan.fields["f2"].default, plan.fields["f1"].separator) == (b"no\nseed: 7", ",")
    assert {name: feature.length for name, feature in plan.schema.features.items()} == {"f1": -1, "f2": 1, "v": 3}
    assert parse_link("", config.preprocess.features["v"].operations[0]).options.boundaries == [-5, 0]
    lost = text[text.index("Not carried over") : text.index("inputs:")]
    for setting in ("data_config.shard", "ComboFeature", "model_config", "user_define_fn lambda"):
        assert setting in lost
    assert printed(tmp_path / "pipeline", "--data", "/logs")[1].config.input.inputs == ["/logs"]


ITEMS = 'input_path: "a, b"'
USERS = 'item_input_path: "a,b" user_input_path: "users" user_id_field: "user"'
POSITIVE, HARD = 'pos_edge_input_path: "clicks"', 'hard_neg_edge_input_path: "skips" num_hard_sample: 3'


@pytest.mark.parametrize(
    ("name", "settings", "tables", "draws"),
    [
        ("negative_sampler", ITEMS, [], ("weighted", True, None)),
        ("negative_sampler_in_memory", ITEMS, [], ("uniform", False, None)),
        ("negative_sampler_v2", f"{USERS} {POSITIVE}", ["users", "clicks"], ("weighted", True, None)),
        ("hard_negative_sampler", f"{USERS} {HARD}", ["users", "skips"], ("weighted", True, 3)),
        ("hard_negative_sampler_v2", f"{USERS} {POSITIVE} {HARD}", ["users", "clicks", "skips"], ("weighted", True, 3)),
    ],
)
def test_each_easyrec_sampler(tmp_path, printed, name, settings, tables, draws):
    pipeline = f"""train_input_path: "rows" data_config {{
      input_fields {{ input_name: "user" }} input_fields {{ input_name: "item" }} input_fields {{ input_name: "kind" }}
      {name} {{ {settings} num_sample: 9 num_eval_sample: 0 attr_fields: ["item", "kind"] item_id_field: "item"
                attr_delimiter: ";" field_delimiter: "," }} }}"""
    text, plan = printed(write(tmp_path / "pipeline.config", pipeline))
    config = plan.sampler.config
    paths = [path for name in config.tables.values() for path in config.path_tables[name].input.inputs]
    assert paths == [f"{tmp_path}/{table}" for table in ("a", "b", *tables)]
    assert (config.distribution, config.replacement, config.num_hard_sample) == draws
    assert (plan.sampler.draws.num_eval_sample, config.attr_delimiter, config.layout) == (9, ";", "appended")
    assert config.exclude == "batch"
    assert plan.sampler.features == ["item", "kind"] and f"{name}.field_delimiter" in text


FEATURE_MAP = "item: {dtype: categorical, is_label: True, cardinality: 9}\non: {is_label: no}\nts: {dtype: timestamp}\n"


def test_a_feature_map(tmp_path, printed):
    text, plan = printed(write(tmp_path / "map.yaml", FEATURE_MAP), "--data", "/sessions")
    assert {name: each.dtype for name, each in plan.schema.features.items()} == {
        "item": "int64",
        "on": "float32",
        "item_mask": "bool",
    }
    assert (plan.config.input.time_windows.root, "Not carried over: cardinality" in text) == ("/sessions", True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("True", "False", "exactly one feature must have `is_label: true`; found none"),
        ("is_label: no", "is_label: yes", "found item, on"),
        ("categorical", "timestamp", "`dtype: timestamp`; found item, ts"),
        ("{is_label: no}", "3", "not a feature map"),
        ("{is_label: no}", "[" * 5000, "not YAML"),
    ],
    ids=["no label", "two labels", "two times", "no map", "deep"],
)
def test_a_feature_map_needs_one_label_and_one_timestamp(tmp_path, printed, old, new, message):
    with pytest.raises(ConfigError, match=message):
        printed(write(tmp_path / "map.yaml", FEATURE_MAP.replace(old, new)))


@needs_public
@pytest.mark.parametrize(
    "path", [*sorted(PUBLIC.glob("*/*.config")), PUBLIC / "sessions/feature_map.yaml"], ids=lambda path: path.name
)
def test_public_configs_convert(printed, path):
    text, plan = printed(path)
    assert plan.schema.features
    assert "Not carried over" in text


@needs_public
@pytest.mark.parametrize(
    "path", sorted([*PUBLIC.glob("*/*.parquet"), *PUBLIC.glob("criteo/criteo*")]), ids=lambda path: path.name
)
def test_public_data_reads_with_its_inferred_config(printed, path):
    rows = (
        pq.read_metadata(path).num_rows if path.suffix == ".parquet" else {".txt": 200, ".tfrecords": 160}[path.suffix]
    )
    try:
        assert good_and_bad_rows(printed(path, "--date-order", "mdy")[1]) == [rows, 0]
    except ConfigError as error:
        assert "No column is fit" in str(error) and pq.read_metadata(path).num_columns == 1


def test_a_config_of_our_own_is_not_converted(tmp_path, printed):
    with pytest.raises(ConfigError, match="takes as it is"):
        printed(write(tmp_path / "job.yaml", "inputs: a\ninput_fields: []"))


@pytest.mark.parametrize("folder", ["dt=2024-01-0{}", "2024/01/0{}", "2024010{}/23"])
def test_the_offered_window_and_splits_work(tmp_path, printed, folder):
    for day in (1, 2):
        (tmp_path / "logs" / folder.format(day)).mkdir(parents=True)
        write(tmp_path / "logs" / folder.format(day) / "a.csv", "y,a\n1,2\n0,3\n")
    text, plan = printed(tmp_path / "logs")
    offers = "\n".join(re.findall(r"  ((?:splits|explicit_date_inputs): .*)", text))
    config = load_config(yaml.safe_load(text) | {"inputs": None} | yaml.safe_load(offers)).config
    assert list_inputs(config.input, None, config.splits) == list_inputs(
        plan.config.input, None, plan.config.splits
    ) and config.splits.names == ["train", "valid"]
