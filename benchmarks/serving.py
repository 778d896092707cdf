"""The latency of the serving graph on the narrow features, against tensorflow-transform's export of the same."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks import contenders, measure, workloads
from benchmarks.peers.narrow_fields import COLUMNS, NUMBERS, TOKENS

_FITTED_ROWS = 200_000
_BATCH_SIZES = (1, 1000)
_ROUNDS, _CALLS_A_ROUND = 20, 10

Request = dict[str, tf.Tensor]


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
    lines = next(config.parent.glob("inputs/*")).read_bytes().splitlines()
    print(f"{'median ms a call':<18}{'batch':>6}{'recprep':>10}{'tft':>10}{'ratio':>8}  goal")
    for size in _BATCH_SIZES:
        for signature, request in _requests([lines[row % len(lines)] for row in range(size)]).items():
            calls = {name: functools.partial(model.signatures[signature], **request) for name, model in models.items()}
            for name, call in calls.items():
                answer = call()
                for feature in NUMBERS + TOKENS:
                    contenders.check_rows(f"{name}'s {feature}", len(answer[feature]), size)
            seconds = _median_seconds(calls)
            times = "".join(f"{seconds[name] * 1e3:>10.3f}" if name in seconds else " " * 10 for name in exports)
            ratio = f"{seconds['tft'] / seconds['recprep']:.2f}×" if len(seconds) == len(exports) else ""
            print(f"{signature:<18}{size:>6}{times}{ratio:>8}  above 1×", flush=True)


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


def _median_seconds(calls: dict[str, Callable[[], Request]]) -> dict[str, float]:
    """The contenders take turns, so that a busy moment of the machine falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            for _ in range(_CALLS_A_ROUND):
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}
