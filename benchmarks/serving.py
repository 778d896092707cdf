"""The latency of the SavedModel and the transformer against tensorflow-transform's export, and that of `rank`."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import recprep
from benchmarks import contenders, measure, workloads
from benchmarks.peers.narrow_fields import COLUMNS, NUMBERS, TOKENS

_FITTED_ROWS = 200_000
_BATCH_SIZES = (1, 1000)
_ROUNDS, _CALLS_A_ROUND = 50, 10
_CANDIDATES, _HISTORY, _ITEMS = 500, 100, 50_000
_ARROW = pa.schema(dict.fromkeys(NUMBERS, pa.float32()) | dict.fromkeys(TOKENS, pa.string()))

Request = dict[str, tf.Tensor]
Calls = dict[str, Callable[[], Any]]


def main(scale: float, workdir: Path) -> None:
    config = workloads.narrow(workdir, max(*_BATCH_SIZES, round(_FITTED_ROWS * scale)))
    exports = {
        "recprep": contenders.recprep_command,
        "tft": functools.partial(contenders.peer_command, "narrow_export"),
    }
    models = {}
    for name in filter(contenders.wanted, exports):
        with contenders.scratch(config) as output:
            measure.run(exports[name](config, output))
            models[name] = tf.saved_model.load(str(output / "serving"))
            if name == "recprep":
                transform = recprep.transformer(output)
    lines = next(config.parent.glob("inputs/*")).read_bytes().splitlines()
    print(f"{'ms a call':<34}{'p50':>8}{'p99':>8}  {'against':<10}{'p50':>8}{'p99':>8}{'ratio':>8}  goal")
    for size in _BATCH_SIZES:
        for signature, request in _requests([lines[row % len(lines)] for row in range(size)]).items():
            functions = {name: model.signatures[signature] for name, model in models.items()}
            for name, function in functions.items():
                answer = function(**request)
                for feature in NUMBERS + TOKENS:
                    contenders.check_rows(f"{name}'s {feature}", len(answer[feature]), size)
            for words, bind, goal in (("", functools.partial, "2×"), (", graph only", _bound, "")):
                calls = {name: bind(function, **request) for name, function in functions.items()}
                _compare(f"{signature}, {size:,}{words}", calls, scale, goal)
    for size, goal in zip(_BATCH_SIZES, ("5×", "2×"), strict=True) if "recprep" in models else ():
        lists = _lists([lines[row % len(lines)] for row in range(size)])
        for form, request in (("lists", lists), ("Arrow", pa.record_batch(lists, _ARROW))):
            calls: Calls = {"recprep": functools.partial(transform, request)}
            if "tft" in models:
                signature = models["tft"].signatures["tensors"]
                calls["tft"] = functools.partial(_from_columns, signature, request)
                calls["tensors"] = functools.partial(signature, **_tensors(request))
            _compare(f"transformer, {size:,}, {form}", calls, scale, goal)
    for title, calls in _ranking(scale).items():
        _compare(f"{title}, {_CANDIDATES}", calls, scale, "3×" if title == "rank" else "")


def _lists(lines: list[bytes]) -> dict[str, list[Any]]:
    columns = dict(zip(COLUMNS, zip(*(line.decode().split("\t") for line in lines), strict=True), strict=True))
    numbers = {name: [float(cell) if cell else None for cell in columns[name]] for name in NUMBERS}
    return numbers | {name: [cell or None for cell in columns[name]] for name in TOKENS}


def _tensors(request: Any) -> Request:
    """What a client of tensorflow-transform's export must make of the transformer's request, by way of NumPy."""
    if isinstance(request, dict):
        arrays = {name: np.array(request[name], np.float32) for name in NUMBERS}
        arrays |= {name: np.array([each or "" for each in request[name]], object) for name in TOKENS}
    else:
        arrays = {name: request[name].to_numpy(zero_copy_only=False) for name in NUMBERS}
        arrays |= {name: request[name].fill_null("").to_numpy(zero_copy_only=False) for name in TOKENS}
    return {name: tf.constant(values[:, None]) for name, values in arrays.items()}


def _from_columns(signature: Callable[..., Request], request: Any) -> Request:
    return signature(**_tensors(request))


def _bound(function: Callable[..., Request], **request: tf.Tensor) -> Callable[[], Request]:
    """The call without Python's matching of each argument, which a server does not do."""
    held = {name: tf.Variable(tensor) for name, tensor in request.items()}
    return tf.function(lambda: function(**{name: each.value() for name, each in held.items()})).get_concrete_function()


def _ranking(scale: float) -> dict[str, Calls]:
    """One user with a history, and candidates, for `rank` and with the user repeated for `tensors`."""
    random, rows = np.random.default_rng(0), max(_CANDIDATES, round(20_000 * scale))
    items = np.char.add("item-", (random.zipf(1.2, (rows, _HISTORY + 1)) % _ITEMS).astype(str))
    users, prices = np.char.add("user-", np.arange(rows).astype(str)), random.random(rows, np.float32)
    shared = {"vocabulary": {"shared": "items"}}
    with tempfile.TemporaryDirectory() as folder:
        log = {"user": users, "history": items[:, 1:].tolist(), "item": items[:, 0], "price": prices}
        pq.write_table(pa.table(log), f"{folder}/log.parquet")
        fields = [{"input_name": "user"}, {"input_name": "history", "input_dim": -1}, {"input_name": "item"}]
        chains = {
            "user": ["vocabulary"],
            "history": [shared, {"sequence": {"length": _HISTORY}}],
            "item": [shared],
            "price": ["log1p", "z_score"],
        }
        config = {
            "inputs": f"{folder}/log.parquet",
            "input_fields": [*fields, {"input_name": "price", "input_type": "FLOAT"}],
            "preprocess": {"features": chains},
            "serving": {"context": ["user", "history"]},
        }
        recprep.run(config, f"{folder}/out", progress=False)
        model, transform = tf.saved_model.load(f"{folder}/out/serving"), recprep.transformer(f"{folder}/out")

    def call(signature: str, copies: int) -> Callable[[], Request]:
        return functools.partial(
            lambda **request: model.signatures[signature](**request),
            user=tf.constant([[users[0]]] * copies),
            history=tf.constant(np.tile(items[0, 1:], copies)),
            history_lengths=tf.constant([_HISTORY] * copies, tf.int64),
            item=tf.constant(items[:_CANDIDATES, :1]),
            price=tf.constant(prices[:_CANDIDATES, None]),
        )

    calls = {"rank": call("rank", 1), "tensors": call("tensors", _CANDIDATES)}
    tf.nest.map_structure(np.testing.assert_array_equal, *(each() for each in calls.values()))
    user = {"user": str(users[0]), "history": items[0, 1:].tolist()}
    candidates = {"item": items[:_CANDIDATES, 0].tolist(), "price": prices[:_CANDIDATES].tolist()}
    ranked = functools.partial(transform.rank, user, candidates)
    tf.nest.map_structure(np.testing.assert_array_equal, ranked(), calls["rank"]())
    return {"rank": calls, "transformer's rank": {"recprep": ranked, "rank": calls["rank"]}}


def _requests(lines: list[bytes]) -> dict[str, Request]:
    """Each signature's arguments for some lines of the log."""
    rows = [dict(zip(COLUMNS, line.split(b"\t"), strict=True)) for line in lines]
    tensors = {name: tf.constant([[float(row[name] or np.nan)] for row in rows]) for name in NUMBERS}
    tensors |= {name: tf.constant([[row[name]] for row in rows]) for name in TOKENS}
    return {"serving_default": {"examples": tf.constant([_example(row) for row in rows])}, "tensors": tensors}


def _example(row: dict[str, bytes]) -> bytes:
    example = tf.train.Example()
    for name in filter(row.get, NUMBERS):
        example.features.feature[name].float_list.value.append(float(row[name]))
    for name in filter(row.get, TOKENS):
        example.features.feature[name].bytes_list.value.append(row[name])
    return example.SerializeToString()


def _compare(title: str, calls: Calls, scale: float, goal: str) -> None:
    """The contenders take turns, so that a busy moment of the machine falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + max(1, round(_ROUNDS * min(scale, 1)))):  # The first round warms up.
        for name, call in calls.items():
            for _ in range(_CALLS_A_ROUND):
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    (_, ours), *others = (
        (name, np.percentile(each[_CALLS_A_ROUND:], [50, 99]) * 1e3) for name, each in seconds.items()
    )
    line = f"{title:<34}{ours[0]:>8.3f}{ours[1]:>8.3f}"
    for name, (p50, p99) in others:
        line += f"  {name:<10}{p50:>8.3f}{p99:>8.3f}{p50 / ours[0]:>7.2f}×  {goal}"
    print(line, flush=True)
