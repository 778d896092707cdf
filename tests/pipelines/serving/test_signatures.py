import json

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import recprep
from recprep.transforms.core.stack import Stack
from tests import support
from tests.pipelines.report import logs
from tests.pipelines.serving.conftest import columns
from tests.pipelines.serving.server import Server

ROWS = pa.table(columns()).drop_columns("label").to_pylist()
CONTEXT = ("user.id", "city", "history")


def request(rows, names=tuple(ROWS[0]), padded=False):
    """A signature's arguments, as JSON would hold them."""
    given = {}
    for name in names:
        values = [recprep.MISSING["int64"] if row[name] is None else row[name] for row in rows]
        if name in ("history", "tags"):
            given[f"{name}_lengths"], blank = list(map(len, values)), "" if name == "history" else 0
            values = [[*each, *[blank] * (4 - len(each))] for each in values] if padded else sum(values, [])  # noqa: RUF017
        elif name != "price":
            values = [[each] for each in values]
        given[name.replace(".", "_")] = values
    return given


def ranking(context, candidates):
    return request(candidates) | request([context], CONTEXT)


@pytest.fixture(scope="module")
def graph(shop):
    return tf.saved_model.load(str(shop / "serving"))


@pytest.fixture(scope="module")
def server(shop):
    return Server(shop / "serving")


def call(graph, signature, given):
    specs = graph.signatures[signature].structured_input_signature[1]
    return graph.signatures[signature](**{name: tf.constant(each, specs[name].dtype) for name, each in given.items()})


def test_each_side_gives_the_stored_features_that_need_it_alone(shop, graph):
    stored = support.read_all(shop)[0]
    support.assert_serves(call(graph, "tensors", request(ROWS)), stored)
    once = {name: stored[name] for name in (*CONTEXT, "recent", "real")}
    support.assert_serves(call(graph, "context", request(ROWS, CONTEXT)), once)
    each = {name: stored[name] for name in ("item", "brand", "tags", "price")}
    support.assert_serves(call(graph, "candidates", request(ROWS, each)), each)


@pytest.mark.parametrize(("user", "count"), [(3, 7), (0, 1), (9, 5), (3, 0)])
def test_rank_is_tensors_with_the_context_repeated(graph, user, count):
    candidates = ROWS[20 : 20 + count]
    repeated = request([row | {name: ROWS[user][name] for name in CONTEXT} for row in candidates])
    empty = {"user_id": np.empty((0, 1)), "price": np.empty((0, 2))} if not count else {}
    empty |= dict.fromkeys(("city", "item", "brand") if empty else (), np.empty((0, 1), object))
    expected = call(graph, "tensors", repeated | empty)
    found = call(graph, "rank", request(candidates) | empty | request([ROWS[user]], CONTEXT))
    assert found.keys() == expected.keys() and "pair" in found
    for name in found:
        support.assert_same_bits(found[name].numpy(), expected[name].numpy())


def test_the_rest_api_can_carry_rows_with_lists_and_half_floats(shop, server):
    given = request(ROWS, padded=True)
    instances = [{name: values[row] for name, values in given.items()} for row in range(len(ROWS))]
    # As JavaScript or Go print the marker, once it has been a double.
    text = json.dumps({"signature_name": "tensors_json", "instances": instances})
    found = server.rest(text.replace(str(recprep.MISSING["int64"]), "-7777777777777778000"))
    for name, stored in support.read_all(shop)[0].items():
        if isinstance(stored, tf.RaggedTensor):
            rows = zip(found[name], found[f"{name}_lengths"], strict=True)
            assert [values[:length] for values, length in rows] == stored.to_list()
        else:
            assert found[name] == stored.astype(float).tolist()
    inputs = request(ROWS[:3], padded=True) | request(ROWS[:1], CONTEXT, padded=True)
    assert server.rest(json.dumps({"signature_name": "rank_json", "inputs": inputs}))["price"] == found["price"][:3]


@pytest.mark.parametrize(
    ("signature", "changes", "words"),
    [
        ("tensors", {"item": [["a"]]}, r"`item` must have the shape \(3, 1\), but has \(1, 1\).*`user_id` sets"),
        ("tensors", {"item": ["a", "b", "c"]}, r"`item` must have the shape \(3, 1\), but has \(3\)"),
        ("tensors", {"user_id": 7}, r"`user_id` must have the shape \(1, 1\), but has \(\)"),
        ("tensors", {"price": [[1.0]] * 3}, r"`price` must have the shape \(3, 2\), but has \(3, 1\)"),
        ("tensors", {"tags": [1]}, r"`tags` must have the shape \(3\), but has \(1\).*`tags_lengths` counts"),
        ("tensors", {"tags_lengths": [3]}, r"`tags_lengths` must have the shape \(3\), but has \(1\)"),
        ("tensors", {"tags_lengths": [-1, 1, 2]}, "`tags_lengths` must not be negative"),
        ("tensors_json", {"tags_lengths": [5, 1, 2]}, r"`tags` must have the shape \(3, 5\), but has \(3, 4\)"),
        ("rank", {}, r"`user_id` must have the shape \(1, 1\), but has \(3, 1\).*a context field has one row"),
    ],
)
def test_a_malformed_request_names_the_field_and_both_shapes(graph, server, signature, changes, words):
    given = request(ROWS[:3], padded=signature.endswith("json")) | changes
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        server.rest(json.dumps({"signature_name": signature, "inputs": given}))
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        call(graph, signature, given)


def test_a_malformed_field_among_hundreds_is_named(tmp_path):
    names = [f"x{number}" for number in range(300)]
    recprep.run(support.table_config(tmp_path / "in", dict.fromkeys(names, (0.5, 2.0))), tmp_path / "out")
    graph, given = tf.saved_model.load(str(tmp_path / "out/serving")), {name: [[1.0]] for name in names}
    assert call(graph, "tensors", given)["x299"] == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`x277` must have the shape \(1, 1\), but has \(1, 2\)"):
        call(graph, "tensors", given | {"x277": [[1.0, 2.0]]})


def test_verify_covers_every_signature(shop, capsys):
    code, out, _ = logs.command(capsys, "verify", shop)
    assert code == 0 and "ok      serving parity: all 9 signatures" in out


def test_a_run_whose_rank_is_wrong_is_not_committed(tmp_path, monkeypatch):
    right = Stack.rows
    monkeypatch.setattr(Stack, "rows", lambda *given: right(*given)._replace(values=right(*given).values + 1))
    config = support.table_config(tmp_path / "in", {"user": [1, 2], "item": [3, 4]}, serving={"context": "user"})
    with pytest.raises(recprep.DataError, match="Serving parity: 'rank' gives another 'user'"):
        support.run(config, tmp_path / "out")


def test_the_outputs_of_a_users_function_have_a_side(tmp_path):
    (tmp_path / "steps.py").write_text(
        "def f(x):\n    return {'u': x['user'] + 1, 'i': x['item'] * 2, 'both': x['user'] * x['item']}\n"
    )
    config = support.table_config(tmp_path / "in", {"user": [1, 2], "item": [3, 4]}, serving={"context": "user"})
    support.run(config | {"preprocess": {"preprocessing_fn": f"{tmp_path}/steps.py:f"}}, tmp_path / "out")
    graph = tf.saved_model.load(str(tmp_path / "out/serving"))
    found = call(graph, "rank", {"user": [[5]], "item": [[1], [2]]})
    assert {name: np.ravel(each).tolist() for name, each in found.items()} == {
        "u": [6, 6],
        "i": [2, 4],
        "both": [5, 10],
    }
    assert list(call(graph, "context", {"user": [[5]]})) == ["u"]


@pytest.mark.parametrize(("context", "words"), [("usr", "Did you mean 'user'"), (["user", "item"], "every field")])
def test_a_wrong_context_is_refused(tmp_path, context, words):
    config = support.table_config(tmp_path / "in", {"user": [1], "item": [3]}, serving={"context": context})
    with pytest.raises(recprep.ConfigError, match=f"serving.context: .*{words}"):
        support.run(config, tmp_path / "out")


def test_a_fraction_of_a_second_excuses_only_the_features_that_it_touches(tmp_path):
    (tmp_path / "log.csv").write_text("at,x\n" + "".join(f"{1_700_000_000 + n / 4},{n * n}\n" for n in range(40)))
    fields = [{"input_name": "at", "input_type": "TIME", "unit": "s"}, {"input_name": "x", "input_type": "FLOAT"}]
    config = {"inputs": str(tmp_path / "log.csv"), "input_fields": fields}
    assert support.run(config, tmp_path / "fine").rows.written == 40
    (tmp_path / "steps.py").write_text(
        "import tensorflow as tf\ndef f(x):\n    return {'at': x['at'], 'x': x['x'] - tf.reduce_mean(x['x'])}\n"
    )
    with pytest.raises(recprep.DataError, match="Serving parity: .* another 'x'"):
        support.run(config | {"preprocess": {"preprocessing_fn": f"{tmp_path}/steps.py:f"}}, tmp_path / "out")


def test_null_values_that_are_no_bool_or_time_are_missing_in_a_request_too(tmp_path):
    (path := tmp_path / "log.csv").write_text("paid,seen\n-1,99999999999999\n1,1700000000\n")
    declared = support.fields(paid="BOOL", seen="TIME")
    declared[1]["unit"] = "s"
    config = {"inputs": str(path), "input_fields": declared, "null_values": [-1, 99999999999999]}
    support.run(config | {"output": {"shuffle": False}}, out := tmp_path / "out")
    given = {"paid": [[-1], [1]], "seen": [[99999999999999], [1700000000]]}
    support.assert_serves(call(tf.saved_model.load(str(out / "serving")), "tensors", given), support.read_all(out)[0])


def test_a_sessions_lists_have_the_nulls_and_the_ignored_value_of_its_rows(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "user,time,item\n" + "".join(f"1,{1_700_000_000_000 + n},{item}\n" for n, item in enumerate([5, -1, 0]))
    )
    declared = support.fields(user="INT64", time="TIME", item="INT64")
    declared[2] |= {"ignore_val": 0, "default_val": 7}
    config = {"inputs": str(path), "input_fields": declared, "null_values": [-1], "time": "time"}
    config |= {"sessions": {"by": "user", "gap": "1h"}, "preprocess": {"drop_features": ["user", "time"]}}
    support.run(config, out := tmp_path / "out")
    [(stored, _, _)] = recprep.arrays(out)
    served = call(tf.saved_model.load(str(out / "serving")), "tensors", {"item": [5, -1, 0], "item_lengths": [3]})
    assert stored["item"].values.tolist() == np.asarray(served["item"]).tolist() == [5, 7, 7]
