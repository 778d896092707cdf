"""`torch_dataset`, the examples for other trainers, and the install without TensorFlow."""

import importlib.metadata
import itertools
import json
import pathlib
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from packaging.requirements import Requirement

import recprep
from examples import clicks
from tests.pipelines.reader.datasets import BITS, EVERY_KIND, LAYOUTS, flat, ids, numbered, random_rows, write

pytestmark = pytest.mark.trainers
ROOT = pathlib.Path(__file__).parents[3]


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.mark.parametrize("through_tensorflow", [False, True])
def test_pytorch_gets_the_same_bits(tmp_path, torch, through_tensorflow):
    rows, expected = random_rows(EVERY_KIND, 9)
    arguments = {"source": write(tmp_path, EVERY_KIND, rows, [9]), "shuffle": False, "pin_memory": True}
    if through_tensorflow:
        arguments = {"source": recprep.load(tmp_path, shuffle=False)}
    loader = torch.utils.data.DataLoader(recprep.torch_dataset(**arguments), batch_size=None)
    [(features, labels, weights)] = loader
    assert len(loader) == 1
    assert (labels["click"].tolist(), weights["click"].shape) == (expected["click"], (9,))
    for name, feature in EVERY_KIND.features.items():
        values = features[name].values if feature.ragged else features[name]
        if feature.ragged:
            assert features[name].lengths.tolist() == list(map(len, expected[name]))
        if feature.dtype != "bytes":
            assert values.dtype == getattr(torch, feature.dtype)
            values = values.view(torch.uint8).numpy().view(BITS[feature.dtype])
        assert list(values.ravel()) == [value for row in expected[name] for value in row]


@pytest.mark.parametrize("cache", [False, True])
def test_a_batch_may_be_changed_in_place(tmp_path, layout, cache):
    rows, expected = random_rows(EVERY_KIND, 9)
    dataset = recprep.arrays(write(tmp_path, EVERY_KIND, rows, [9], layout), shuffle=False, cache=cache)
    for _ in range(2):
        [(features, _, _)] = dataset
        assert features["int64/list"].values.tolist() == flat(expected["int64/list"])
        assert features["uint8/21"].tolist() == expected["uint8/21"]
        for column in features.values():
            getattr(column, "values", column)[...] = 0


def test_a_tf_dataset_cannot_move_to_a_worker(tmp_path):
    with pytest.raises(recprep.ConfigError, match="num_workers: .*Give torch_dataset the folder"):
        pickle.dumps(recprep.torch_dataset(recprep.mix({numbered(tmp_path, [5]): 1})))


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("spawn", True)])
def test_workers_change_no_batch_and_follow_the_epoch(tmp_path, torch, context, persistent):
    batches = ids(recprep.arrays(numbered(tmp_path, [40, 40], layout="columnar"), batch_size=10, epochs=4))
    dataset = recprep.torch_dataset(tmp_path, batch_size=10)
    loader = torch.utils.data.DataLoader(
        dataset, None, num_workers=2, multiprocessing_context=context, persistent_workers=persistent
    )
    assert ids(loader) + ids(loader) == batches[:16]
    dataset.set_epoch(3)
    assert ids(itertools.islice(loader, 2)) == batches[24:26]
    with pytest.raises(recprep.ConfigError, match="reads ahead"):
        dataset.state_dict()
    (resumed := recprep.torch_dataset(tmp_path, batch_size=10)).load_state_dict(dataset.state_dict(batches=2))
    assert ids(resumed) == batches[26:]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("saved", "first_epoch"), [("within", 0), ("at the last", 0), ("at the last", 1), ("after", 1)]
)
def test_a_stateful_loader_resumes_on_one_of_several_ranks(tmp_path, workers, saved, first_epoch):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def open_loader():
        dataset = recprep.torch_dataset(tmp_path, batch_size=10, rank=1, world_size=2)
        return StatefulDataLoader(dataset, batch_size=None, num_workers=workers)

    numbered(tmp_path, [20, 20], layout="columnar")
    (loader := open_loader()).dataset.set_epoch(0)
    found = ids(itertools.islice(loader, {"within": 2, "at the last": 4, "after": None}[saved]))
    (resumed := open_loader()).load_state_dict(loader.state_dict())
    for epoch in range(first_epoch, 3):
        resumed.dataset.set_epoch(epoch)
        found += ids(resumed)
    assert found == ids(recprep.arrays(tmp_path, batch_size=10, epochs=3, rank=1, world_size=2))


RANK = """
import json, sys, torch, recprep
from torch import distributed
folder, rank = sys.argv[1], int(sys.argv[2])
distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
dataset, steps = recprep.torch_dataset(folder, batch_size=8, rank=rank, world_size=2), []
if rank:
    next(iter(dataset))
for epoch in range(2):
    dataset.set_epoch(epoch)
    for features, _, weights in dataset:
        own = features["id"].where(weights["click"] > 0, -1)
        distributed.all_gather(parts := [torch.empty_like(own) for _ in range(2)], own)
        steps.append([id for id in torch.cat(parts).tolist() if id >= 0])
distributed.destroy_process_group()
print(json.dumps([steps, sorted({"tensorflow", "apache_beam"} & sys.modules.keys())]))
"""


def test_two_real_ranks_see_the_batches_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    numbered(tmp_path, [9, 4, 12, 10], layout="columnar")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, str(n)], stdout=subprocess.PIPE) for n in range(2)]
    try:
        found = [json.loads(rank.communicate(timeout=200)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert found == [[[flat([batch]) for batch in ids(recprep.arrays(tmp_path, batch_size=8, epochs=2))], []]] * 2


def call(*words):
    """Triton, which TorchRec and PyTorch's optimizers load, crashes a process that has loaded TensorFlow."""
    done = subprocess.run(words, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def test_torchrec_gets_each_rows_own_ids(tmp_path):
    rows, expected = random_rows(EVERY_KIND, 9)
    script = """
import json, sys, pytest, recprep
[(features, _, _)] = recprep.torch_dataset(sys.argv[1], shuffle=False)
jagged = recprep.keyed_jagged_tensor(features, sys.argv[2:])
print(json.dumps({key: [row.tolist() for row in jagged[key].to_dense()] for key in jagged.keys()}))
with pytest.raises(recprep.ConfigError, match="'bytes/list' is object, not ids"):
    recprep.keyed_jagged_tensor(features, ["bytes/list"])
"""
    keys = ["int64/list", "int64/scalar", "int64/3"]
    printed = call(sys.executable, "-c", script, write(tmp_path, EVERY_KIND, rows, [9]), *keys)
    assert json.loads(printed.splitlines()[-1]) == {key: expected[key] for key in keys}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return clicks.prepare(tmp_path_factory.mktemp("clicks") / "out")


@pytest.mark.parametrize(("example", "share"), [("dlrm", 0.87), ("jax_ranker", 0.9), ("xgboost_ranker", 0.9)])
def test_an_example_beats_the_mean_rate(prepared, example, share):
    [(_, labels, weights)] = recprep.arrays(prepared, "test", 10**5)
    rate = np.average(labels["clicked"][:, 0], weights=weights["clicked"])
    entropy = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert float(call(sys.executable, ROOT / f"examples/{example}.py", prepared).split()[-1]) < share * entropy


def test_the_trainers_install_reads_and_serves_in_a_fresh_environment(tmp_path, prepared, monkeypatch, torch):
    monkeypatch.chdir(tmp_path)
    for name in "api", "pipelines", "transforms", "schemas", "trainer":
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    call(sys.executable, "-m", "venv", "--without-pip", "fresh")
    python = str(tmp_path / "fresh/bin/python")
    call(sys.executable, "-m", "uv", "pip", "install", "-p", python, "-c", ROOT / "requirements.lock", "source/trainer")
    shutil.rmtree(tmp_path / "source")
    rows = random_rows(EVERY_KIND, 9)[0]
    folders = [write(tmp_path / each, EVERY_KIND, rows, [9], each, "snappy") for each in LAYOUTS]
    script = """
import importlib.util, sys, recprep
assert not any(map(importlib.util.find_spec, ["tensorflow", "apache_beam"]))
[(_, labels, _)] = recprep.arrays(sys.argv[2:])
print(recprep.__version__, len(recprep.vocabulary(sys.argv[1], "genre")), len(labels["click"]))
"""
    assert call(python, "-c", script, prepared, *folders).split() == [recprep.__version__, "8", "27"]

    # PyTorch is gigabytes, so it is linked in with what it requires, and not installed again.
    (site,) = (tmp_path / "fresh").glob("lib/*/site-packages")
    for name in required_by("torch"):
        for top in {file.parts[0] for file in importlib.metadata.files(name)} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(pathlib.Path(torch.__file__).parents[1] / top)
    call(python, ROOT / "examples/torch_ranker.py", "train", prepared, "ranker.pt")
    printed = call(python, ROOT / "examples/torch_ranker.py", "serve", prepared, "ranker.pt")
    assert "The best of 500 items" in printed and printed.endswith("offline ones: 0\n")
    assert call(python, "-c", script, prepared, *folders)  # There is still no TensorFlow.


def required_by(name):
    """A distribution and those that it needs, as far as they are installed."""
    try:
        requirements = map(Requirement, importlib.metadata.requires(name) or ())
    except importlib.metadata.PackageNotFoundError:
        return set()
    needed = (each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""}))
    return {name}.union(*map(required_by, needed))


def test_export_sends_a_pytorch_model_to_the_transformer(tmp_path, prepared, torch):
    with pytest.raises(recprep.ConfigError, match=r"PyTorch model .* `recprep.transformer\(DIR\)`"):
        recprep.export(torch.nn.Linear(1, 1), prepared, tmp_path / "models")
