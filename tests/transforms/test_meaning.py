"""Small jobs in which features meet: each value keeps its meaning, no label leaks, and nothing hidden is written."""

import hashlib
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import yaml

import recprep
from recprep.pipelines.dataset.meanings import changes
from recprep.pipelines.job.spec import JobSpec
from recprep.terminal.text import accounting
from tests.generated.running import files_with
from tests.pipelines.report import logs
from tests.support import read_all, run

USER, TIME = "{input_name: user}", "{input_name: time, input_type: TIME}"
TIMED = f"time: time\ninput_fields: [{USER}, {TIME}, "


def config_of(folder, text, **files):
    """`log.csv` is the input, and `@` in the text stands for the folder."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / (name.replace("_", ".") if "_" in name else f"{name}.csv")).write_text(content)
    config = yaml.safe_load(text.replace("@", str(folder)))
    return {"inputs": str(folder / "log.csv"), "output": {"shuffle": False}} | config


def job(folder, text, options=None, **files):
    """Each feature and label as lists."""
    run(config_of(folder, text, **files), folder / "out", **(options or {}))
    features, labels, _ = read_all(folder / "out")
    return {
        name: values.to_list()
        if isinstance(values, tf.RaggedTensor)
        else values.reshape(len(values), -1)[:, -1].tolist()
        for name, values in (features | labels).items()
    }


def refused(folder, text, match, **files):
    with pytest.raises(recprep.ConfigError, match=match):
        JobSpec.of(config_of(folder, text, **files))


def test_two_texts_share_a_chain_although_one_has_a_default(tmp_path):
    text = f"""
    input_fields: [{USER}, {{input_name: item, default_val: unknown}}]
    preprocess: {{features: {{user: [vocabulary], item: [vocabulary]}}}}
    """
    assert job(tmp_path, text, log="user,item\nann,\nbob,pan\n") == {"user": [3, 4], "item": [4, 3]}


RATINGS = "user,time,item,rating\nann,2024-01-01,a,5\nann,2024-01-02,b,2\nann,2024-01-03,c,4\n"
RATED = TIMED + "{input_name: item}, {input_name: rating, input_type: FLOAT}]\ntasks: {rating: {at_least: 4}}\n"


def test_a_condition_sees_the_field_and_not_the_label_of_its_name(tmp_path):
    liked = "{op: last, of: item, length: 5, where: {field: rating, op: '>=', value: 4}}"
    found = job(tmp_path, RATED + f"joins: [{{by: user, delay: 0s, aggregates: {{liked: {liked}}}}}]", log=RATINGS)
    assert (found["liked"], found["rating"]) == ([[], [b"a"], [b"a"]], [1, 0, 1])


@pytest.mark.parametrize("taken", ["fields: {before: rating}", "aggregates: {mean: {op: mean, of: rating}}"])
def test_a_join_cannot_take_a_name_whose_field_and_label_differ(tmp_path, taken):
    refused(tmp_path, RATED + f"joins: [{{by: user, delay: 0s, {taken}}}]", "both a field and a task.* `tasks.rating`")


def test_thresholds_see_the_precision_of_the_logs_through_joins(tmp_path):
    spend = "{input_name: spend, input_type: DOUBLE}"
    text = f"""
    time: time
    input_fields: [{USER}, {TIME}, {spend}]
    tables: {{buys: {{inputs: "@/buys.csv", time: time, input_fields: [{USER}, {TIME}, {spend}]}}}}
    joins: [{{table: buys, by: user, fields: {{last: spend}}, aggregates: {{total: {{op: sum, of: spend}}}}}}]
    tasks:
      own: {{from: spend, at_least: 1000000}}
      later: {{events: {{table: buys, by: user, within: 1d, of: spend}}, at_least: 1000000}}
    preprocess: {{filter: [{{field: last, op: "<", value: 1000000}}, {{field: total, op: "<", value: 1000000}}]}}
    """
    log = "user,time,spend\nann,2024-01-02,999999.99\nbob,2024-01-02,5\ncy,2024-01-02,1000000\n"
    buys = "user,time,spend\nann,2024-01-01,999999.99\nbob,2024-01-01,1000000\ncy,2024-01-01,1\n"
    buys += "ann,2024-01-02,999999.99\ncy,2024-01-02,1000000\nx,2024-01-03,0\n"
    found = job(tmp_path, text, log=log, buys=buys)
    assert (found["user"], found["own"], found["later"]) == ([b"ann", b"cy"], [0, 1], [0, 1])


def test_a_request_brings_joined_values_as_they_were_logged(tmp_path):
    text = f"""{TIMED}{{input_name: genre, null_values: ["?"], default_val: other}}]
joins: [{{by: user, aggregates: {{history: {{op: last, of: genre, length: 3}}, latest: {{op: last, of: genre}}}}}}]
preprocess: {{drop_features: [time, user, genre]}}"""
    found = job(tmp_path, text, log="user,time,genre\nann,2024-01-01,?\nann,2024-01-02,jazz\n")
    assert found == {"history": [[], [b"other"]], "latest": [b"", b"other"]}
    gone = recprep.MISSING["bytes"]
    served = tf.saved_model.load(tmp_path / "out/serving").signatures["tensors"](
        history=tf.constant([b"?", gone]),
        history_lengths=tf.constant([0, 2], tf.int64),
        latest=tf.constant([[gone], [b"?"]]),
    )
    assert (served["history"].numpy().tolist(), served["latest"].numpy().tolist()) == (
        [b"other"] * 2,
        [[b""], [b"other"]],
    )


NUMBER = "input_type: INT64"
SALES = f"""
input_fields: [{{input_name: id, {NUMBER}}}, {{input_name: other, {NUMBER}}}]
tasks: {{bought: {{}}}}
tables:
  t: {{inputs: x, input_fields: [{{input_name: id, {NUMBER}}}, {{input_name: bought, {NUMBER}}}]}}
  u: {{inputs: x, input_fields: [{{input_name: key, {NUMBER}}}],
      joins: [{{table: t, by: {{key: id}}, fields: bought}}]}}
joins:
  - {{table: t, by: id, fields: bought}}
"""


@pytest.mark.parametrize("join", ["{table: t, by: id", "{table: u, by: {id: key}"])
def test_a_second_copy_of_a_joined_label_is_refused(tmp_path, join):
    refused(tmp_path, SALES + f"  - {join}, fields: {{copy: bought}}}}", "'bought' gives the outcome away.*'copy'")


def test_the_same_field_of_another_key_is_no_leak(tmp_path):
    text = SALES + "  - {table: t, by: {other: id}, fields: {copy: bought}}"
    assert "copy" in JobSpec.of(config_of(tmp_path, text)).plan.schema.features


def test_every_field_of_a_label_is_out_unless_it_is_known(tmp_path):
    text = f"""
    input_fields: [{USER}, {{input_name: start, input_type: TIME}}, {{input_name: stop, input_type: TIME}}]
    tasks: {{seconds: {{feature: watched, known: KNOWN}}}}
    preprocess: {{features: {{watched: {{from: start, operations: [{{elapsed: {{until: stop}}}}]}}}},
                 drop_features: DROP}}
    """

    def variant(known, dropped):
        return text.replace("KNOWN", known).replace("DROP", dropped)

    refused(tmp_path, variant("[]", "[]"), "'start', 'stop' would give the label away")
    refused(tmp_path, variant("[]", "[stop]"), "'start' would give the label away.* `known`")
    refused(tmp_path, variant("[start]", "[]"), "'stop' would give the label away")
    refused(tmp_path, variant("[start, stop]", "[]"), "nothing to predict")
    refused(tmp_path, variant("[user]", "[]"), "not made of 'user'")
    assert list(JobSpec.of(config_of(tmp_path, variant("[start]", "[stop]"))).plan.schema.features) == ["user", "start"]


@pytest.mark.parametrize("join", ["{table: items, by: item, fields: {hint: shop}}", "{by: user, fields: {hint: item}}"])
def test_a_session_does_not_hide_what_is_joined_by_its_label(tmp_path, join):
    text = f"""{TIMED}{{input_name: item}}]
tables: {{items: {{inputs: x, input_fields: [{{input_name: item}}, {{input_name: shop}}]}}}}
joins: [{join}]
sessions: {{by: user, gap: 1h}}
tasks: {{last: {{feature: item}}}}
preprocess: {{features: {{item: [vocabulary, {{sequence: {{length: 1}}}}]}}}}"""
    refused(tmp_path, text, "tasks.last: 'hint' would give the label away")


@pytest.mark.parametrize(
    ("history", "leaks"), [("items", True), ("items * 2", True), ("items[:, :2]", True), ("items[:, :-1]", False)]
)
def test_a_function_may_divide_a_list_but_not_share_it(tmp_path, history, leaks):
    text = f"""
    input_fields: [{{input_name: items, {NUMBER}, input_dim: -1}}]
    tasks: {{next: {{feature: target}}}}
    preprocess: {{preprocessing_fn: "@/fn.py:fn"}}
    """
    function = "def fn(inputs):\n    items = inputs['items']\n"
    function += f"    return {{'history': {history}, 'target': items[:, -1:].to_tensor(shape=[None, 1])}}"
    files = {"log": "row,items\n0,1|2|3\n1,4|5\n2,7|7|7\n", "fn_py": function}
    if leaks:
        with pytest.raises(recprep.ConfigError, match="tasks.next: 'history' would give the label away"):
            job(tmp_path, text, **files)
    else:
        assert job(tmp_path, text, **files) == {"history": [[1, 2], [4], [7, 7]], "next": [3, 5, 7]}


@pytest.mark.parametrize("chain", ["[log1p]", "[{bucketize: {boundaries: [3]}}]"])
def test_a_row_that_lacks_its_feature_label_is_bad(tmp_path, chain):
    text = f"""
    input_fields: [{USER}, {{input_name: rating, input_type: FLOAT}}]
    tasks: {{score: {{feature: rating}}}}
    preprocess: {{features: {{rating: {chain}}}}}
    """
    with pytest.raises(recprep.DataError, match="line 3, feature 'score': the label is absent"):
        job(tmp_path, text, log="user,rating\nann,5\nbob,\ncy,1\n")


CLICKS = f"""{TIMED}{{input_name: request}}]
tables: {{clicks: {{inputs: "@/clicks.csv", time: time, input_fields: [{TIME}, {{input_name: request}}]}}}}
tasks: {{clicked: {{events: {{table: clicks, by: request, within: 1h}}}}}}
"""


def test_a_row_without_its_labels_key_is_unlabelled_and_no_negative(tmp_path):
    text = CLICKS + "joins: [{by: user, aggregates: {rate: {op: mean, of: clicked}, views: {op: count}}}]"
    log = "user,time,request\nann,2024-01-01,a\nann,2024-01-02,\nann,2024-01-03,c\n"
    found = job(tmp_path, text, log=log, clicks="time,request\n2024-01-01,a\n2024-01-03T01:00,z\n")
    assert (found["clicked"], found["rate"], found["views"]) == ([1, 0], [0, 1], [0, 2])
    assert accounting(recprep.manifest(tmp_path / "out")).endswith("rejected 0 + unlabelled 1")


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ("tasks: {bought: {from: kind, in: [Buy]}}", "tasks.bought.in"),
        ("joins: [{by: user, aggregates: {n: {op: count, where: {field: kind, value: Buy}}}}]", "joins.0.aggregates.n"),
    ],
)
def test_a_condition_that_nothing_meets_fails_the_job(tmp_path, more, key):
    with pytest.raises(recprep.DataError, match=f"{key}.*: none of the 2 rows meets this"):
        job(
            tmp_path,
            TIMED + "{input_name: kind}]\n" + more,
            log="user,time,kind\na,2024-01-01,buy\na,2024-01-02,view\n",
        )


def test_a_large_id_is_not_stacked_as_a_float_and_unknown_labels_are_in_the_summary(tmp_path):
    text = f"""
    input_fields: [{USER}, {{input_name: item, {NUMBER}}}, {{input_name: x, input_type: FLOAT}}, {{input_name: shop}}]
    tasks: {{item: {{}}, x: {{}}, next: {{feature: shop}}}}
    preprocess: {{features: {{shop: [{{vocabulary: {{min_count: 2}}}}]}}}}
    """
    job(tmp_path, text, log="user,item,x,shop\na,16777217,1,s\nb,1,1,s\nc,1,1,s\nd,1,1,rare\n")
    assert "vocabulary of next: 1 tokens, about 25.0% of the labels out of" in accounting(
        recprep.manifest(tmp_path / "out")
    )
    with pytest.raises(recprep.ConfigError, match="keeps only 3 of a batch's values of 'item' exact"):
        next(iter(recprep.arrays(tmp_path / "out", stack_tasks=True)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="keeps only 3"):
        next(iter(recprep.load(tmp_path / "out", stack_tasks=True)))


def test_only_what_the_shards_show_is_written(tmp_path):
    text = f"""
    input_fields: [{USER}, {{input_name: income, {NUMBER}}}, {{input_name: queries, input_dim: -1}},
                   {{input_name: x, input_type: FLOAT}}]
    tables:
      t:
        inputs: "@/t.csv"
        input_fields: [{USER}, {{input_name: phone}}, {{input_name: city}}]
        filter: [{{field: phone, op: in, value: [PHONEA, PHONEB]}}, {{field: city, value: rome}}]
    joins: [{{table: t, by: user, fields: city}}]
    preprocess:
      filter: {{field: income, op: "<=", value: 987654}}
      features:
        has_income: {{from: income, operations: [{{clip: {{min: 0, max: 1}}}}, z_score]}}
        last_query: {{from: queries, operations: [{{sequence: {{length: 1}}}}]}}
        x: [z_score]
      drop_features: [income, queries]
    """
    log = "user,income,queries,x\nann,987654,SECRETA|SECRETB|shoes,1\nbob,0,hats,3\n"
    job(tmp_path, text, log=log, t="user,phone,city\nann,PHONEA,rome\n")
    assert not [value for value in (987654, "SECRET", "PHONE") if files_with(tmp_path / "out", value)]
    assert recprep.manifest(tmp_path / "out").config["tables"]["t"]["filter"][1]["value"] == ["rome"]
    assert logs.report(tmp_path / "out")["features"]["has_income"]["read"]["max"] == 1
    assert json.loads((tmp_path / "out/transform/fit/pass-1.json").read_text())["x:0"].keys() == {
        "count",
        "mean",
        "deviation",
    }


def test_an_erased_user_is_gone_from_all_that_the_run_writes(tmp_path):
    names = {"raw.user": "bytes_list", "item": "bytes_list", "time": "int64_list"}
    schema = json.dumps(
        {"schema": [{"feature_name": name, "dtype": kind, "length": 1} for name, kind in names.items()]}
    )
    text = """
    seg_dense_schema: {schema_path: "@/schema.json", features: [item, time], renamed_features: {user: raw.user}}
    time: time
    keep_state: true
    wait_for_late: 0s
    joins: [{by: user, aggregates: {views: {op: count}}}, {by: item, fields: {viewer: user}}]
    negative_sampler: {input_path: "@/items.csv", pos_edge_input_path: "@/edges.csv", item_id_field: item,
                       user_id_field: user, attr_fields: item, num_sample: 1, distribution: uniform}
    preprocess:
      features: {user: [{vocabulary: {shared: users}}], viewer: [{vocabulary: {shared: users}}], item: [vocabulary]}
    """
    files = {"schema_json": schema, "items": "item\nmug\npan\n", "edges": "raw.user,item\nGONE,pan\nann,mug\n"}
    log = "raw.user,item,time\nGONE,pan,1700000000000\nGONE,mug,1700000001000\nann,mug,1700000002000\n"
    job(tmp_path / "0", text, log=log, **files)
    erasing = text + "  filter: {field: user, op: '!=', value: GONE}"
    log = "raw.user,item,time\nbob,mug,1700000003000\n"
    job(tmp_path, erasing, {"continue_from": tmp_path / "0/out"}, log=log, **files)

    out = tmp_path / "out"
    assert files_with(tmp_path / "0/out", "GONE") and not files_with(out, "GONE")
    assert recprep.vocabulary(out, "user").select(["token", "id"]).to_pylist() == [
        {"token": "ann", "id": 4},
        {"token": "bob", "id": 5},
    ]
    assert json.loads((out / "sampler/index.json").read_text())["users"]["shard"]["rows"] == 1
    (deleted,) = (out / "state/current/joins.0-by-user").glob("_deleted-*")
    assert deleted.read_text().split() == [hashlib.sha256(b"GONE").hexdigest()]
    (emptied,) = (out / "state/current/joins.1-by-item").glob("_deleted-*")
    assert emptied.read_text().split() == [hashlib.sha256(b"pan").hexdigest()]


DAY = f"""{TIMED}{{input_name: item}}, {{input_name: rating, input_type: FLOAT}},
  {{input_name: age, {NUMBER}, default_val: 0}}]
tasks: {{liked: {{from: rating, at_least: 4}}}}
joins: [{{by: user, window: 2d, aggregates: {{views: {{op: count}}}}}}]
splits: {{key: user, fractions: {{train: 0.99, valid: 0.01}}}}
preprocess: {{features: {{h: {{from: user, operations: [{{hash: {{buckets: 1000}}}}]}}}}}}"""
LOG = "user,time,item,rating,age\nann,2024-01-0{0},mug,3,\nann,2024-01-0{0}T01:00,pan,5,9\n"


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    job(folder := tmp_path_factory.mktemp("monday"), DAY, log=LOG.format(1))
    return folder / "out"


@pytest.mark.parametrize(
    ("old", "new", "name", "words"),
    [
        ("from: user", "from: item", "h", r"read \(field item\)"),
        ("at_least: 4", "at_least: 2", "liked", r"at_least \(threshold 2.0\)"),
        ("default_val: 0", "default_val: -1", "age", "default_val"),
        ("window: 2d", "window: 3d", "views", r"join \(op count, window 3d\)"),
        ("train: 0.99, valid: 0.01", "train: 0.98, valid: 0.02", "splits", "fractions"),
        ("key: user", "key: item", "splits", r"read \(field item\)"),
        ("key: user, ", "", "splits", "no split by a key"),
    ],
)
def test_a_change_of_meaning_is_refused_everywhere(monday, tmp_path, capsys, old, new, name, words):
    config = config_of(tmp_path, DAY.replace(old, new), log=LOG.format(2))
    with pytest.raises(recprep.ConfigError, match=f"{name}'?: the config has .*{words}"):
        JobSpec.of(config, continue_from=monday)
    run(config, tuesday := tmp_path / "out")
    with pytest.raises(recprep.DatasetError, match=f"disagree on '{name}'.*{words}"):
        recprep.arrays([monday, tuesday])
    with pytest.raises(recprep.ConfigError, match=f"disagree on '{name}'.*{words}"):
        recprep.arrays({monday: 1, tuesday: 1})
    code, out, _ = logs.command(capsys, "diff", monday, tuesday)
    assert code == 4 and f"schema  {name}: " in out


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_an_empty_key_matches_nothing_in_any_format(tmp_path, suffix):
    rows = [{"user": user, "time": f"2024-01-0{day + 1}"} for day, user in enumerate(["", "", "ann", "ann"])]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
    text = f"""{TIMED}]\ninputs: "@/log.{suffix}"\njoins: [{{by: user, aggregates: {{views: {{op: count}}}}}}]"""
    assert job(tmp_path, text, log_jsonl="\n".join(map(json.dumps, rows)))["views"] == [0, 0, 0, 1]


def test_a_graph_that_calls_back_into_python_is_not_exported(monday, tmp_path):
    function = "import numpy as np, tensorflow as tf\ndef fn(inputs):\n"
    function += "    return {'y': tf.reshape(tf.numpy_function(np.sqrt, [inputs['x']], tf.float32), [-1, 1])}"
    text = "input_fields: [{input_name: x, input_type: FLOAT}]\npreprocess: {preprocessing_fn: '@/fn.py:fn'}"
    refused(tmp_path, text, "preprocessing_fn: it calls back into Python through the op PyFunc", fn_py=function)

    def model(features):
        return tf.reshape(tf.numpy_function(np.negative, [features["age"]], tf.int64), [-1, 1])

    with pytest.raises(recprep.ConfigError, match="model: it calls back into Python"):
        recprep.export(model, monday, tmp_path / "model")
    assert not list((tmp_path / "model").glob("[0-9]*"))


def test_a_calendar_is_in_its_fields_zone(tmp_path):
    text = """
    input_fields: [{input_name: time, input_type: TIME, timezone: Asia/Tokyo}]
    preprocess: {features: {time: [{calendar: {part: hour}}]}}
    """
    assert job(tmp_path, text, log="time\n2024-01-01T08:00\n") == {"time": [8]}


def changed(folder, old, new):
    before, after = (JobSpec.of(config_of(folder, text)).record.definitions for text in (old, new))
    return [difference.between("it", "the new") for _, difference in changes(before, after, lambda old, new: None)]


CLICKED = f"""{TIMED}]
tables: {{clicks: {{inputs: c, time: time, filter: [FILTER], input_fields: [{USER}, {TIME}, {{input_name: kind}},
                  {{input_name: day}}, {{input_name: price, input_type: FLOAT}}]}}}}
tasks: {{clicked: {{events: {{table: clicks, by: user, within: 1h, where: [WHERE]}}}}}}"""
BUY, CART, DEAR = "{field: kind, value: buy}", "{field: kind, value: cart}", "{field: price, op: '>', value: 4}"


@pytest.mark.parametrize(
    ("key", "old", "new", "words"),
    [
        ("FILTER", BUY, CART, "filter on kind in"),
        ("FILTER", "", BUY, "no filter on kind in"),
        ("FILTER", "{field: day, value: '2024-01-01'}", "{field: day, value: '2024-01-02'}", None),
        ("FILTER", "", "{field: user, op: '!=', value: ann}, {field: kind, op: present}", None),
        ("WHERE", "", BUY, r"condition \(op in, .*\) on kind"),
        ("WHERE", DEAR, DEAR.replace("4", "5"), "on price"),
        ("WHERE", DEAR, DEAR.replace("4", "4.0"), None),
        ("WHERE", f"{BUY}, {DEAR}", f"{DEAR}, {BUY}", None),
    ],
)
def test_what_chooses_a_labels_events_is_part_of_its_definition(tmp_path, key, old, new, words):
    texts = (re.sub("FILTER|WHERE", "", CLICKED.replace(key, each)) for each in (old, new))
    found = changed(tmp_path, *texts)
    assert re.search(words, found[0]) if words else not found


def test_so_is_the_default_of_a_field_that_a_filter_chooses_events_by(tmp_path):
    old = CLICKED.replace("FILTER", BUY).replace("WHERE", "")
    assert "default" in changed(tmp_path, old, old.replace("input_name: kind", "input_name: kind, default_val: buy"))[0]


def test_definitions_hold_no_value_that_the_stored_config_hides(tmp_path, monkeypatch):
    monkeypatch.setenv("SEED", "918273645")
    text = f"""
    seed: ${{SEED}}
    input_fields: [{USER}, {{input_name: income, input_type: FLOAT, ignore_val: 987654}}]
    splits: {{key: user, fractions: {{train: 0.9, test: 0.1}}}}
    preprocess: {{features: {{income: [{{bucketize: {{boundaries: [5]}}}}]}}}}
    """
    written = JobSpec.of(config_of(tmp_path, text)).record.definitions.model_dump_json()
    assert "918273645" not in written and "987654" not in written
    assert not changed(tmp_path, text, text.replace("${SEED}", "918273645"))
    assert changed(tmp_path, text, text.replace("${SEED}", "7"))


@pytest.mark.parametrize("chain", ["[vocabulary]", "[{hash: {buckets: 50}}, vocabulary]"])
def test_a_missing_id_is_no_label_and_a_count_of_one_is(tmp_path, chain):
    text = f"""
    input_fields: [{USER}, {{input_name: item}}, {{input_name: n, {NUMBER}}}]
    tasks: {{count: {{feature: n}}, next: {{feature: item}}}}
    preprocess: {{features: {{item: {chain}}}}}
    ignore_data_errors: true
    max_rejected_fraction: 1
    """
    assert job(tmp_path, text, log="user,item,n\nann,,5\nbob,pan,1\n")["user"] == [b"bob"]


PURCHASES = f"{{inputs: t, input_fields: [{USER}, {{input_name: shop}}, {{input_name: bought, {NUMBER}}}]}}"


@pytest.mark.parametrize("copy", ["table: t, by: [user, shop]", "table: again, by: user"])
def test_a_label_cannot_be_copied_by_a_longer_key_or_another_name_of_its_table(tmp_path, copy):
    text = f"""
    input_fields: [{USER}, {{input_name: shop}}]
    tables: {{t: {PURCHASES}, again: {PURCHASES}}}
    joins: [{{table: t, by: user, fields: bought}}, {{{copy}, fields: {{copy: bought}}}}]
    tasks: {{bought: {{}}}}
    """
    refused(tmp_path, text, "'bought' gives the outcome away.* Remove 'copy'")


def test_the_seconds_since_an_event_are_made_of_both_times(tmp_path):
    text = f"""{TIMED}]
joins: [{{by: user, aggregates: {{before: {{op: last, of: time}}, since: {{op: seconds_since}}}}}}]
tasks: {{wait: {{feature: gap}}}}
preprocess:
  features: {{gap: {{from: before, operations: [{{elapsed: {{until: time}}}}]}}}}
  drop_features: [time, before]"""
    refused(tmp_path, text, "'since' would give the label away")


@pytest.mark.parametrize(
    ("task", "aggregate", "needs_delay"),
    [
        ("{feature: stop}", "{op: last, of: stop}", True),
        ("{feature: stars}", "{op: mean, of: stars}", True),
        ("{feature: stars}", "{op: last, of: stars, length: 5}", False),
    ],
)
def test_a_quantity_that_is_predicted_is_known_only_after_a_delay(tmp_path, task, aggregate, needs_delay):
    text = f"""{TIMED}{{input_name: stop, input_type: TIME}}, {{input_name: stars, {NUMBER}}}]
joins: [{{by: user, aggregates: {{past: {aggregate}}}}}]
tasks: {{target: {task}}}"""
    if needs_delay:
        refused(tmp_path, text, "joins.0: .* is known only some time after its row")
        text = text.replace("by: user", "by: user, delay: 1h")
    assert "past" in JobSpec.of(config_of(tmp_path, text)).plan.features.columns


def test_joins_that_build_on_each_other_compile(tmp_path):
    joins = [{"table": "t", "by": {f"k{n}": "id"}, "fields": {f"k{n + 1}": "parent"}} for n in range(24)]
    text = f"""
    input_fields: [{{input_name: k0}}, {{input_name: y, {NUMBER}}}]
    tasks: {{y: {{}}}}
    tables: {{t: {{inputs: x, input_fields: [{{input_name: id}}, {{input_name: parent}}]}}}}
    """
    assert "k24" in JobSpec.of(config_of(tmp_path, text) | {"joins": joins}).plan.features.columns


def test_a_stored_table_holds_no_raw_value_that_is_only_crossed(tmp_path):
    text = f"""
    input_fields: [{USER}, {{input_name: item}}]
    tables: {{items: {{inputs: "@/items.csv", input_fields: [{{input_name: item}},
              {{input_name: owner, default_val: nobody}}, {{input_name: tax, {NUMBER}}}]}}}}
    joins: [{{table: items, by: item, fields: [owner, tax]}}]
    serving: {{tables: items}}
    preprocess:
      features: {{user: [{{cross: {{with: [owner, tax], buckets: 99}}}}]}}
      drop_features: [owner, tax]
    """
    items = "item,owner,tax\nmug,SECRETOWNER,987654321\npan,,\n"
    assert job(tmp_path, text, log="user,item\nann,mug\nann,pan\nann,cup\n", items=items)["user"][1:] == [1, 1]
    assert not files_with(tmp_path / "out", "SECRETOWNER") and not files_with(tmp_path / "out", 987654321)
