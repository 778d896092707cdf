"""The manual against the product."""

import json
import os
import pathlib
import re
import runpy
import shutil
import subprocess
import sys

import h5py
import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import yaml

import recprep
from recprep.tools import demo_data
from recprep.transforms.core.on_arrow import evaluate
from tests.support import fields, read_all, run, table_config

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_config_reference_is_what_the_models_give():
    generator = runpy.run_path(str(ROOT / "docs" / "make_config_reference.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run docs/make_config_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`+[^`]*`+", "", page.read_text())
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def config(page, number=0):
    return yaml.safe_load(blocks(f"docs/{page}.md", "yaml")[number])


def execute(page, names, numbers=slice(None)):
    for block in blocks(page, "python")[numbers]:
        exec(block, names)
    return names


def paste(commands, shown):
    """Runs commands, which must print what is shown. There `...` is any lines, and decimals may be a little off."""
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-ec", commands], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    decimal = r"\d+\.\d+"
    parts = [f"({decimal})".join(map(re.escape, re.split(decimal, part))) for part in shown.split("...\n")]
    assert (match := re.fullmatch(r"(?:.*\n)*?".join(parts), result.stdout)), result.stdout
    expected = pytest.approx([*map(float, re.findall(decimal, shown))], abs=0.02, rel=0.03)
    assert [*map(float, match.groups())] == expected, result.stdout


def write_lines(path, rows):
    (path := pathlib.Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_example_has_a_test_below_or_in_the_pages_own_file():
    counts = {page.stem: (len(blocks(page, "python")), len(blocks(page, "yaml"))) for page in PAGES}
    own = {path.stem.split("_")[1] for path in (ROOT / "tests" / "docs").glob("test_*.py")}
    assert {page: found for page, found in counts.items() if any(found) and page not in own} == {
        "README": (1, 1),
        "architecture": (1, 0),
        "config": (0, 1),
        "features": (1, 4),
        "format": (1, 0),
        "inputs": (0, 2),
        "reading": (3, 0),
        "report": (1, 1),
        "sampling": (1, 1),
        "steps": (0, 1),
    }


def test_the_architectures_new_operation(here):
    power = execute("docs/architecture.md", {})["Power"]
    assert evaluate(power(power.Options(exponent=0.5)), [[9.0], [-1.0]]) == [[3.0], [None]]


def test_the_readme(here):
    for name, language in (("clicks.csv", "csv"), ("job.yaml", "yaml")):
        (here / name).write_text(*blocks("README.md", language))
    paste(blocks("README.md", "sh")[1], *blocks("README.md", "text"))
    assert execute("README.md", {})["features"].keys() == {"item", "price"}


def test_steps_format_and_report(here):
    demo_data.write(str(here))
    manifest = run(config("steps") | config("report"), "recap")
    assert manifest.rows.read == demo_data.ROWS and not (here / "recap" / "verify" / "rows.arrow").exists()
    records = next(iter(tf.data.TFRecordDataset(f"recap/{manifest.splits['train'].shards[0].path}", "GZIP").batch(2)))
    assert execute("docs/format.md", {"tf": tf, "records": records})["continuous"].shape == [2, 200]

    write_lines("likes.jsonl", [{"x": 1, "like": n % 2} for n in range(9)])
    tasks = {"like": {"neg_downsampling_rate": 0.1}}
    run({"inputs": "likes.jsonl", "input_fields": fields(x="INT64", like="INT64"), "tasks": tasks}, "likes")
    names = {"recprep": recprep, "DIR": "likes", "scores": tf.ones(2) / 2, "model": dict, "features": {"like": 0.5}}
    results = [eval(line, names) for line in blocks("docs/report.md", "python")[0].splitlines()]
    np.testing.assert_allclose([results[0], results[1][0], results[2]["like"]], [0.01, 1 / 11, 1 / 11], rtol=1e-3)


def test_features_and_serving(here):
    rows = [{"clicked": n % 2, "price": n, "user": f"u{n}", "item": f"i{n % 7}", "history": ["i1"]} for n in range(99)]
    write_lines("clicks.jsonl", rows)
    (here / "features.py").write_text(blocks("docs/features.md", "python")[0])
    job = config("features")
    job["preprocess"]["preprocessing_fn"] = "features.py:preprocess"
    run(job, "out")
    assert execute("docs/serving.md", {"recprep": recprep}, slice(2, 4))["features"]["no_price"].numpy().tolist() == [
        [False],
        [True],
    ]

    (here / "labels.py").write_text("def engaged(labels): return labels['watch_seconds'] > 1")
    (here / "views.csv").write_text(
        "country,price,weight,watch_seconds,rating\nUS,1,2,9,1|2|3|4|5\nUS,0,2,9,1|2|3|4|5\nDE,1,2,9,1|2|3|4|5"
    )
    declared = fields(country="STRING", price="FLOAT", weight="FLOAT", watch_seconds="FLOAT", rating="STRING")
    run({"inputs": "views.csv", "input_fields": declared} | config("features", 2) | config("features", 3), "views")
    _, labels, weights = read_all("views")
    assert labels["rating"].tolist() == [[1, 2, 3, 4, 5]] and labels["engaged"].all() and weights["engaged"] == [2]
    np.testing.assert_allclose(labels["watch_seconds"], [[np.log(10)]], rtol=1e-6)


def test_expressions(here):
    columns = {"watched": [9], "duration": [10], "price": [5], "item": ["a"], "history": [["a"]], "request": [7]}
    run(table_config(here / "in", columns) | config("features", 1), "out")
    features, labels, _ = read_all("out")
    assert features["seen"].all() and labels["finished"].all() and "request" not in features


def test_inputs_and_choosing_files(here):
    row = {"label": 1, **{f"I{n}": n for n in range(1, 14)}, "tags": ["a", "none"], "user": {"embedding": [1] * 64}}
    for day in range(24, 32):
        write_lines(f"logs/dt=2024-01-{day}/rows.jsonl", [row])
    run(config("config") | config("values"), "days")
    assert read_all("days")[0]["tags"].to_list() == [[b"a"]] * 7

    (here / "rows.rtp").write_text("1;u3;i7;red\x020.5\x02a\x03b\n")
    run(config("inputs") | {"inputs": "rows.rtp"}, "rtp")
    assert read_all("rtp")[0]["tags"].to_list() == [[b"a", b"b"]]

    (here / "tokens").mkdir()
    with h5py.File("tokens/corpus.h5", "w") as file:
        file["data"] = np.arange(2 * 2048 + 1, dtype=np.int32)
    assert run(config("inputs", 1), "text").rows.written == 2


def test_reading(here):
    write_lines("rows.jsonl", [{"x": n / 50, "click": n % 2} for n in range(50)])
    job = {"inputs": "rows.jsonl", "input_fields": fields(x="FLOAT", click="INT64"), "tasks": {"click": {}}}
    run(job | {"splits": {"fractions": {"train": 0.5, "valid": 0.5}}}, "out")
    for name in ("home", "search"):
        shutil.copytree("out", name)
    x = keras.Input([1], name="x")
    model = keras.Model({"x": x}, {"click": keras.layers.Dense(1)(x)})
    model.compile("sgd", {"click": "mse"})
    names = {"model": model, "rank": 1, "world_size": 2, "strategy": tf.distribute.get_strategy()}
    execute("docs/reading.md", names, slice(3))
    assert len(model.history.history["val_loss"]) == 3


def test_sampling(here):
    clicks = pa.table({"user": [1, 2], "item": ["a", "b"], "genre": ["x", "y"]})
    (here / "clicks").mkdir()
    pq.write_table(clicks, "clicks/0.parquet")
    pq.write_table(clicks, "train_clicks.parquet")
    pq.write_table(pa.table({"item": [*"abc"], "genre": [*"xyx"], "weight": [1.0] * 3}), "items.parquet")
    run(config("sampling"), "out")
    towers = dict.fromkeys(["user_tower", "item_tower"], lambda ids, *_: tf.cast(ids, tf.float32))
    assert execute("docs/sampling.md", {"recprep": recprep, "tf": tf} | towers)["others"].shape == [2, 1024]
