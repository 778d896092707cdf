"""What a batch holds, and the mistakes that `load` reports."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from recprep import ConfigError, arrays, dummy, load
from recprep.schemas.features import Feature, Schema
from tests.pipelines.reader.datasets import EVERY_KIND, LAYOUTS, as_lists, numbered, random_rows, write


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    return write(tmp_path_factory.mktemp("kinds"), EVERY_KIND, random_rows(EVERY_KIND, 5)[0], [5])


def operations(dataset):
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    return [node.op for function in graph.library.function for node in function.node_def]


@pytest.mark.parametrize("layout", ["example", "columnar"])
def test_only_the_chosen_features_are_decoded_with_stock_ops(tmp_path, layout):
    rows, expected = random_rows(EVERY_KIND, 5)
    names = ["int64/also one", "bytes/3", "float32/21"]
    dataset = load(write(tmp_path, EVERY_KIND, rows, [5], layout), features=names, shuffle=False)
    chosen = Schema(features={name: EVERY_KIND.features[name] for name in names}, labels=EVERY_KIND.labels)
    assert as_lists(dataset, chosen) == {name: expected[name] for name in chosen.columns}
    assert not [op for op in operations(dataset) if "PyFunc" in op or op == "ReduceJoin"]


def test_stacked_tasks_keep_their_order_and_reach_the_map_function(tmp_path, read):
    schema = Schema(features={}, labels={"z": Feature("uint8"), "a": Feature("bool")})
    rows, expected = random_rows(schema, 6)
    options = {"stack_tasks": True, "shuffle": False, "map_fn": lambda features, labels, weights: (weights, labels)}
    [(weights, labels)] = [map(np.asarray, batch) for batch in read(write(tmp_path, schema, rows, [6]), **options)]
    assert labels.dtype == np.float32
    np.testing.assert_array_equal(labels, np.hstack([expected["z"], expected["a"]]))
    np.testing.assert_array_equal(weights.view("u4"), np.hstack([expected["weight/z"], expected["weight/a"]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "tarin"}, "no split 'tarin'. Did you mean 'train'"),
        ({"features": ["int64/lst"]}, "no feature 'int64/lst'. Did you mean 'int64/list'"),
        ({"features": ["click"]}, "It is a label"),
        ({"num_sample": 3}, "Did you mean 'num_samples'"),
        ({"batch_size": 0}, "batch_size: .*greater than 0"),
        ({"batch_size": 10, "world_size": 4}, "10 rows do not divide among 4 ranks"),
        ({"world_size": 2}, "pass each process's own number"),
        ({"rank": 2, "world_size": 2}, "Ranks count from 0"),
        ({"world_size": 2, "input_context": tf.distribute.InputContext()}, "either this or rank"),
        ({"last_batch": "keep"}, "last_batch: .*'carry'"),
        ({"start": 2}, "start: 2 is past the end"),
        ({"epochs": None, "subset": "0-0.1"}, "would hang"),
        ({"last_batch": "drop"}, "last_batch: 'drop' would drop all . rows"),
        ({"subset": "0.5-0.2"}, "subset: '0.5-0.2'"),
        ({"subset": "0-0.5,0.4-1"}, "subset: '0.4-1'"),
        ({"subset": "0-0.1", "num_samples": 3}, "no rows to draw"),
        ({"cache_dir": "far://cache"}, "cache_dir: .* is a URL"),
        ({"row_id": "click"}, "already has a column"),
        ({"stack_tasks": True}, "the label 'watch' is float32"),
        ({"data_service_dispatcher": "grpc://localhost:1", "start": 1}, "start: .*neither resume"),
    ],
)
def test_a_mistake_is_reported_by_its_argument(every_kind, arguments, message):
    with pytest.raises(ConfigError, match=message):
        load(every_kind, **arguments)


def test_an_unset_variable_matters_only_if_its_key_is_used(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPATCHER", raising=False)
    numbered(tmp_path, [3], reader={"data_service_dispatcher": "${DISPATCHER}"})
    with pytest.raises(ConfigError, match="data_service_dispatcher: .*DISPATCHER"):
        load(tmp_path)
    assert len(load(tmp_path, data_service_dispatcher=None)) == len(arrays(tmp_path)) == 1


def test_the_data_service_is_refused_where_it_cannot_work(tmp_path, read):
    with pytest.raises(ConfigError, match="^data_service_dispatcher: "):
        read(numbered(tmp_path, [3], layout="parquet"), data_service_dispatcher="grpc://localhost:1")


def test_dummy_batches_have_the_spec_of_real_ones(every_kind):
    options = {"batch_size": 4, "rank": 0, "world_size": 2, "last_batch": "pad", "row_id": "row"}
    endless = dummy(every_kind, **options)
    assert endless.element_spec == load(every_kind, **options).element_spec
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    assert [weights["click"].numpy().tolist() for _, _, weights in endless.take(3)] == [[1, 1]] * 3
    assert not [op for op in operations(endless) if "Record" in op]


def test_dummy_batches_from_a_config_need_no_data(tmp_path):
    (tmp_path / "job.yaml").write_text("""
        inputs: nowhere/*.csv
        input_fields: [{input_name: click, input_type: INT64}, {input_name: x, input_type: FLOAT, input_dim: 3}]
        tasks: {click: {}}
        global_batch_size: 8
        preprocess: {downcast: {features: {x: bfloat16}}}
    """)
    features, labels, _ = next(iter(dummy(tmp_path / "job.yaml")))
    assert (features["x"].shape, features["x"].dtype, labels["click"].shape) == ([8, 3], tf.bfloat16, [8, 1])


def test_the_reader_imports_no_beam_arrow_or_numba(tmp_path):
    # TensorFlow brings in pandas, and with it Arrow, where they are installed, so their absence is enforced.
    script = """
import sys
sys.modules.update(dict.fromkeys(["apache_beam", "numba", "pyarrow", "tensorflow_transform"]))
import recprep
print(sum(len(features["id"]) for features, _, _ in recprep.mix(dict.fromkeys(sys.argv[1:], 1))), recprep.load.__name__)
"""
    folders = [numbered(tmp_path / layout, [3], layout=layout) for layout in LAYOUTS[:2]]
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert done.stdout == "6 load\n", done.stderr


def test_arrays_import_neither_tensorflow_nor_beam(tmp_path):
    script = """
import sys, recprep
for folder in sys.argv[1:]:
    rows = sum(len(features["id"]) for features, _, _ in recprep.arrays(folder))
    print(rows, *sorted({"apache_beam", "numba", "pyarrow", "tensorflow"} & sys.modules.keys()))
"""
    folders = [numbered(tmp_path / layout, [3], layout=layout) for layout in ("columnar", "parquet", "example")]
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["3", "3 pyarrow", "3 numba pyarrow"], done.stderr
