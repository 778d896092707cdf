"""The operations that event logs need, in one job, against `datetime`."""

import math
import zoneinfo
from datetime import datetime

import numpy as np
import pytest
import tensorflow as tf

from recprep.schemas.errors import ConfigError, DataError
from tests.support import assert_serves, example, fields, read_all, run, write_records

ZONES = ["UTC", "Europe/Paris", "America/St_Johns", "Australia/Lord_Howe"]
PARTS = {"hour": lambda t: t.hour, "weekday": datetime.weekday, "day": lambda t: t.day, "month": lambda t: t.month}
# Around a change to summer time, a leap day's end, and at random until 2099.
TIMES = [1_711_846_799, 1_711_846_800, 1_709_251_199, 1_709_251_200]
TIMES += np.random.default_rng(0).integers(6 * 10**8, 4 * 10**9, 200).tolist()
CHAINS = {
    f"{part}_{number}": {"from": "time", "operations": [{"calendar": {"part": part, "timezone": zone}}]}
    for number, zone in enumerate(ZONES)
    for part in (PARTS if number < 2 else ["hour"])
} | {
    "ages": {"from": "seen_at", "operations": [{"elapsed": {"until": "time"}}, {"fill": -1}]},
    "no_price": {"from": "price", "operations": ["is_missing"]},
    "price": [{"fill": math.nan}],
    "seen": [{"vocabulary": {"of": "item"}}],
    "by_id": {"from": "seen_ids", "operations": ["z_score"]},
    "seen_ids": {"from": "seen", "operations": [{"vocabulary": {"of": "item"}}]},
    "item": [{"vocabulary": {"oov_buckets": 2}}],
}


def config(folder, chains, unit="s"):
    declared = fields(price="FLOAT", item="STRING", seen=("STRING", -1))
    declared += [
        each | {"unit": unit} if unit else each | {"input_type": "INT64"}
        for each in fields(time="TIME", seen_at=("TIME", -1))
    ]
    records = [
        example(
            time=time,
            seen_at=[TIMES[0]] * (n % 3),
            price=[None, 1.5][n % 2],
            item="aab"[n % 3],
            seen=["b", "b", "a", "c"],
        )
        for n, time in enumerate([*TIMES, None])
    ]
    path = write_records(folder / "rows.tfrecord", records)
    preprocess = {"features": chains, "drop_features": ["item"]}
    return records, {
        "inputs": str(path),
        "input_fields": declared,
        "preprocess": preprocess,
        "output": {"shuffle": False},
    }


def test_values_and_serving(tmp_path):
    records, job = config(tmp_path, CHAINS)
    manifest = run(job, tmp_path / "out")
    features, _, _ = read_all(tmp_path / "out")
    for name in filter(lambda name: name.split("_")[0] in PARTS, CHAINS):
        part, zone = name.split("_")[0], zoneinfo.ZoneInfo(ZONES[int(name[-1])])
        assert features[name][:, 0].tolist() == [*(PARTS[part](datetime.fromtimestamp(t, zone)) for t in TIMES), 0]
    ages = [[float(np.float32(time - TIMES[0]))] * (n % 3) for n, time in enumerate(TIMES)]
    assert features["ages"].to_list()[:-1] == ages
    assert (
        features["no_price"][:2, 0].tolist() == [True, False]
        and repr(features["price"][:2, 0].tolist()) == "[nan, 1.5]"
    )
    # The lists' own tokens are not counted, and the vocabulary is fitted although `item` is dropped.
    assert features["seen"].to_list()[0][:3] == [5, 5, 4] and features["seen"].to_list()[0][3] in (2, 3)
    assert manifest.schema.features["seen"].cardinality == 6 and abs(features["by_id"].values.numpy().mean()) < 1e-6
    serve = tf.saved_model.load(str(tmp_path / "out" / "serving")).signatures["serving_default"]
    assert_serves(serve(examples=tf.constant(records)), features)


@pytest.mark.parametrize(
    ("chains", "error", "message"),
    [
        ({"seen": [{"vocabulary": {"of": "item"}}]}, ConfigError, "'item' is no other feature with a vocabulary"),
        ({"item": ["vocabulary"], "time": [{"vocabulary": {"of": "item"}}]}, ConfigError, "bytes, but these are int64"),
        ({"seen": [{"vocabulary": {"of": "item", "top_k": 3}}]}, ConfigError, "give top_k in the chain of 'item'"),
        ({"time": [{"elapsed": {"until": "seen_at"}}]}, ConfigError, "must be one int64 value a row"),
        ({"time": [{"calendar": {"part": "hour"}}]}, DataError, "'time': 1711846799 is not a time in milliseconds"),
    ],
)
def test_mistakes(tmp_path, chains, error, message):
    with pytest.raises(error, match=message):
        run(config(tmp_path, chains, unit=None)[1], tmp_path / "out")
