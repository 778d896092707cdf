"""Expressions against Python's own arithmetic, in the job, in the SavedModel and in the transformer."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import recprep
from recprep.pipelines.job.spec import JobSpec
from tests.generated.running import as_rows, files_with
from tests.support import read_all, run, table_config


def there(values):
    return [each for each in values if each is not None]


def dot(left, right):
    if len(left) != len(right) and left:
        return None
    return sum(a * b for a, b in zip(left, right, strict=False))


def above(value, bound):
    return None if value is None else value > bound


def any_of(*truths):
    return True if True in truths else None if None in truths else False


def all_of(*truths):
    return False if False in truths else None if None in truths else True


ORACLES = {
    "n + m * 2 - 1": lambda n, m: n + m * 2 - 1,
    "n // m": lambda n, m: n // m,
    "n % m": lambda n, m: n % m,
    "-n / m": lambda n, m: -n / m,
    "x // 0.5 + x % 2": lambda x: x // 0.5 + x % 2,
    "x ** 2 + 2 ** 3": lambda x: x**2 + 8,
    "log(x) + sqrt(abs(n)) - exp(x)": lambda x, n: math.log(x) + math.sqrt(abs(n)) - math.exp(x),
    "min(n, m, 1) * max(x, 0)": lambda n, m, x: min(n, m, 1) * max(x, 0),
    "big * big": lambda big: big * big if abs(big) < 2**31 else None,
    "big + 1": lambda big: big + 1,
    "x == 0.7": lambda x: x + 0 == 0.7,
    "-1 < n <= m": lambda n, m: -1 < n <= m,
    "n > 0 and not m or x > 1": lambda n, m, x: any_of(all_of(above(n, 0), m if m is None else not m), above(x, 1)),
    "n > 0 or m > 0": lambda n, m: any_of(above(n, 0), above(m, 0)),
    "count(ids > 1 and n > 0)": lambda ids, n: sum(bool(all_of(above(each, 1), above(n, 0))) for each in ids),
    "big % 10**3 + n**3": lambda big, n: big % 1000 + n**3,
    "time / 1000 - 1704103200": lambda time: time / 1000 - 1704103200,
    "time / 1000 > 1704103240": lambda time: time / 1000 > 1704103240,
    "time / 1000 % 1 + (x + 1e9 - 1e9)": lambda time, x: time / 1000 % 1 + x,
    "(time / 1000 if n else x) - sum(ids * 0 + time / 1000)": lambda time, n, x, ids: (
        (time / 1000 if n + 0 else x + 0) - (time or 0) / 1000 * len(there(ids))
    ),
    "x * 100 == 70": lambda x: x + 0 == 0.7,
    "n  # isn't all\n + m + (word == '#')  # no more": lambda n, m, word: n + m + (word + "" == "#"),
    "n if m > 0 else 0.5": lambda n, m: float(n) if m > 0 else 0.5,
    "word == 'b'": lambda word: word + "" == "b",
    "word not in ['a', 'é']": lambda word: word + "" not in ["a", "é"],
    "n in (1, -2)": lambda n: n + 0 in (1, -2),
    "word in words": lambda word, words: word + "" in words,
    "n in ids": lambda n, ids: n + 0 in ids,
    "2 in ids": lambda ids: 2 in ids,
    "len(words) + len(vector)": lambda words: len(words) + 2,
    "count(ids > 1)": lambda ids: sum(each > 1 for each in there(ids)),
    "count(words == word)": lambda words, word: there(words).count(word),
    "sum(ids)": lambda ids: sum(there(ids)),
    "mean(ids)": lambda ids: sum(there(ids)) / len(there(ids)),
    "dot(vector, vector * x)": lambda vector, x: sum(each * each * x for each in vector),
    "dot(ids, others)": lambda ids, others: dot(ids, others),
    "field('a b') * 2": lambda spaced: spaced * 2,
}


def logged():
    chance = random.Random(0)

    def column(values, rows=200):
        return [chance.choice([*values, None]) for _ in range(rows)]

    def lists(values):
        return [column(values, chance.randrange(4)) for _ in range(200)]

    return {
        "n": column([-7, -2, 0, 1, 2, 5]),
        "m": column([-3, 0, 1, 2]),
        "big": column([3, 2**53 + 1, -(2**40)]),
        "x": column([-1.25, 0.0, 0.7, 3.0]),
        "a b": column([4]),
        "word": column("abé"),
        "words": lists("abé"),
        "ids": lists([1, 2, 5]),
        "others": lists([3, 4]),
        "vector": [[chance.random(), 2.0] for _ in range(200)],
        "time": column([1704103237000, 1704103259000, 1704103241250]),
    }


def expected(oracle, row):
    try:
        return oracle(
            *(row[name.replace("spaced", "a b")] for name in oracle.__code__.co_varnames[: oracle.__code__.co_argcount])
        )
    except (TypeError, ValueError, ZeroDivisionError):
        return None


def job(folder, features=(), **config):
    columns = logged() | {"vector": pa.array(logged()["vector"], pa.list_(pa.float32(), 2))}
    return table_config(folder / "in", columns, preprocess={"features": dict(features)}) | config


def test_values_and_what_is_missing(tmp_path):
    features = {f"value{at}": {"expression": text} for at, text in enumerate(ORACLES)}
    features |= {f"lacks{at}": {"expression": text, "operations": ["is_missing"]} for at, text in enumerate(ORACLES)}
    run(job(tmp_path, features), tmp_path / "out")
    stored, columns = read_all(tmp_path / "out")[0], logged()
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    served = recprep.transformer(tmp_path / "out")(columns)
    for at, (text, oracle) in enumerate(ORACLES.items()):
        wanted, found = [expected(oracle, row) for row in rows], stored[f"value{at}"].ravel().tolist()
        assert stored[f"lacks{at}"].ravel().tolist() == [each is None for each in wanted], text
        assert {type(each) for each in found} <= {type(each) for each in wanted}, text
        close = [pytest.approx(each, rel=1e-5, abs=1e-6) if isinstance(each, float) else each or 0 for each in wanted]
        assert found == close and served[f"value{at}"].ravel().tolist() == found, text


def test_lists_and_texts_may_be_results(tmp_path):
    columns = {"ids": [[1, 2], []], "n": [10, 0], "word": ["a", "b"]}
    features = {"shifted": {"expression": "ids + n"}, "chosen": {"expression": "word if n else 'none'"}}
    run(table_config(tmp_path / "in", columns, preprocess={"features": features}), tmp_path / "out")
    ((found, _, _),) = recprep.arrays(tmp_path / "out", batch_size=9, shuffle=False)
    assert as_rows(found["shifted"]) == [[11, 12], []] and as_rows(found["chosen"]) == [[b"a"], [b"none"]]


def test_unknown_tokens_do_not_match_each_other(tmp_path):
    columns = {"item": ["a", "b"], "history": [["c"], ["b", "d"]]}
    rare = [{"vocabulary": {"min_count": 9, "shared": "items"}}]
    features = {"item": rare, "history": rare, "seen": {"expression": "item in history"}}
    run(table_config(tmp_path / "in", columns, preprocess={"features": features}), tmp_path / "out")
    assert read_all(tmp_path / "out")[0]["seen"].tolist() == [[False], [True]]


def views(folder, task, **preprocess):
    columns = {"watched": [9.0, 8.0, 30.0], "duration": [10, 10, 20], "request": ["r1", "r2", "r3"]}
    return table_config(folder / "in", columns, tasks={"finished": task}, preprocess=preprocess)


FINISHED = {"expression": "watched / duration >= 0.9", "known": ["duration"]}


def test_a_label_withholds_the_fields_that_are_not_known(tmp_path):
    run(views(tmp_path, FINISHED), tmp_path / "out")
    features, labels, _ = read_all(tmp_path / "out")
    assert list(features) == ["duration", "request"] and labels["finished"].tolist() == [[1], [0], [1]]
    with pytest.raises(recprep.ConfigError, match="'watched' gives the outcome away"):
        JobSpec.of(views(tmp_path, FINISHED, features={"share": {"expression": "watched / 2"}}))
    with pytest.raises(recprep.ConfigError, match="not made of 'request'"):
        JobSpec.of(views(tmp_path, FINISHED | {"known": ["request"]}))


@pytest.mark.parametrize("layout", ["example", "columnar", "parquet"])
def test_what_passes_through_is_no_feature_and_no_input(tmp_path, layout):
    config = views(tmp_path, FINISHED, passthrough=["request", "watched"])
    run(config | {"output": {"layout": layout, "shuffle": False}}, out := tmp_path / "out")
    assert list(read_all(out)[0]) == recprep.transformer(out).fields == ["duration"]
    assert list(tf.saved_model.load(out / "serving").signatures["tensors"].structured_input_signature[1]) == [
        "duration"
    ]
    for reader in (recprep.load, recprep.arrays):
        ((features, _, _),) = reader(out, batch_size=9, shuffle=False, passthrough=True)
        assert np.ravel(features["passthrough/request"]).tolist() == [b"r1", b"r2", b"r3"]
        assert np.ravel(features["passthrough/watched"]).tolist() == [9, 8, 30]


def test_what_passes_through_is_a_marker_where_it_is_missing(tmp_path):
    columns = {"n": [0, None], "x": [0.0, None], "word": ["a", None], "flag": [False, None]}
    preprocess = {"passthrough": list(columns)}
    run(table_config(tmp_path / "in", columns | {"row": [1, 2]}, preprocess=preprocess), tmp_path / "out")
    ((features, _, _),) = recprep.arrays(tmp_path / "out", shuffle=False, passthrough=True)
    for name, (dtype, value) in zip(
        columns, [("int64", 0), ("float32", 0), ("bytes", b"a"), ("int64", 0)], strict=True
    ):
        assert features[f"passthrough/{name}"].ravel().tolist() == [value, recprep.MISSING[dtype]]


def test_an_operand_that_is_used_twice_is_compiled_once(tmp_path):
    text = "n"
    for _ in range(30):
        text = f"0 < ({text}) < 2"
    features = {"y": {"expression": text}, "same": {"expression": text}}
    run(table_config(tmp_path / "in", {"n": [1, 2]}, preprocess={"features": features}), tmp_path / "out")
    assert read_all(tmp_path / "out")[0]["same"].tolist() == [[True], [False]]


def test_a_stored_table_holds_a_step_of_an_expression_unrounded(tmp_path):
    items = table_config(tmp_path / "items", {"item": [1], "listed": [1704103237000]})
    config = {
        "tables": {"items": {key: items[key] for key in ("inputs", "input_fields")}},
        "joins": [{"table": "items", "by": "item", "fields": ["listed"]}],
        "serving": {"tables": ["items"], "context": ["now"]},
        "preprocess": {"features": {"age": {"expression": "now / 1 - listed / 1000"}}},
    }
    run(table_config(tmp_path / "in", {"item": [1], "now": [1704103259]}, **config), tmp_path / "out")
    served = recprep.transformer(tmp_path / "out").rank({"now": 1704103259}, {"item": [1, 2]})
    assert served["age"].tolist() == [[22], [0]]


def test_an_erased_id_leaves_the_vocabulary_of_a_choice(tmp_path):
    def config(day, *conditions):
        columns = {"user": ["alice", "bob"], "device": ["d1", "d2"], "known": [day, 0]}
        features = {"who": {"expression": "user if known else device", "operations": ["vocabulary"]}}
        return table_config(
            tmp_path / f"in{day}", columns, preprocess={"features": features, "filter": list(conditions)}
        )

    run(config(1), tmp_path / "1")
    run(config(2, {"field": "user", "op": "!=", "value": "alice"}), tmp_path / "2", continue_from=tmp_path / "1")
    assert recprep.vocabulary(tmp_path / "2", "who")["token"].to_pylist() == ["d2"]


def test_a_series_refuses_another_formula_but_not_another_spelling(tmp_path):
    def config(day, text):
        return table_config(tmp_path / f"in{day}", {"n": [day]}, preprocess={"features": {"y": {"expression": text}}})

    run(config(1, "n * 2 + 1"), tmp_path / "1")
    run(config(2, "(n*2) + 1"), tmp_path / "2", continue_from=tmp_path / "1")
    with pytest.raises(recprep.ConfigError, match="preprocess.features.y"):
        run(config(3, "n * 3 + 1"), tmp_path / "3", continue_from=tmp_path / "2")


def test_a_text_that_a_dropped_field_is_compared_with_is_in_no_file(tmp_path):
    preprocess = {"features": {"vip": {"expression": "mail == 'ann@example.com'"}}, "drop_features": ["mail"]}
    run(table_config(tmp_path / "in", {"mail": ["ann@example.com", "b"]}, preprocess=preprocess), tmp_path / "out")
    assert read_all(tmp_path / "out")[0]["vip"].tolist() == [[True], [False]]
    assert not files_with(tmp_path / "out", "ann@example.com")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n +", "invalid syntax"),
        ("n + wrd", "'wrd'.*word"),
        ("n + word", r"'word' is a text\n *n \+ word\n *\^"),
        ("word == 1", "a text is compared with a number"),
        ("__import__('os').getcwd()", "cannot have this"),
        ("[each for each in ids]", "cannot have this"),
        ("sqr(x)", "no function 'sqr'.*sqrt"),
        ("sum(n)", "needs a list"),
        ("ids + vector", "do not have the same length"),
        ("n is None", "is_missing"),
        ("n == None", "is_missing"),
        ("n & m", "write `and`"),
        ("n in []", "the list is empty"),
        ("1 + 1", "uses no field"),
        ("n + 9 ** 9 ** 9", "has no value"),
        ("-" * 50 + "n", "nested more than 40"),
        ("(" * 900 + "n" + ")" * 900, "nested"),
        ("n" + " " * 2000 + "+ 1", "may have 2,000"),
    ],
)
def test_a_mistake_is_pointed_at(tmp_path, text, message):
    with pytest.raises(recprep.ConfigError, match=f"(?s)preprocess.features.y.*({message})"):
        JobSpec.of(job(tmp_path, {"y": {"expression": text}}))
