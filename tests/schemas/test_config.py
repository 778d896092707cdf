"""Config files, and mistakes in them. None of the inputs here exists: a mistake is found before data is looked at."""

import json

import numpy as np
import pytest
import yaml

import recprep
from recprep.pipelines.job.config_file import load_config
from recprep.pipelines.job.spec import JobSpec
from tests.support import RECAP, fields, read_all, run

CASE = RECAP
BASE = {
    "inputs": "nowhere",
    "input_fields": fields(y="INT64", x=("FLOAT", 4), n="INT64", word="STRING", tags=("STRING", -1), t="INT64"),
    "tasks": {"y": {}},
}
RECTIFY = {
    "served_timestamp_field": "n",
    "impressed_timestamp_field": "t",
    "label_to_engaged_timestamp_field": {"y": "t"},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("ouptut: {}", "unknown key 'ouptut'. Did you mean 'output'"),
        ("drop_features: [n]", r"unknown key 'drop_features'. It belongs under preprocess\.$"),
        ("label_fn: a:b", "It belongs under tasks.NAME"),
        ("label: y", "Did you mean 'tasks'"),
        ("batch_size: 8", "Did you mean 'global_batch_size'"),
        ("output: {layout: rows}", "output.layout: Input should be 'example', 'columnar' or 'parquet'"),
        ("sampler: {name: x}", "sampler: .*downsample_negatives"),
        ("explicit_date_inputs: {data_root: a, end_date: 2024-01-01, days: 1}", "set exactly one of inputs"),
        ("evaluation_tasks: [z]", "evaluation_tasks: 'z' is not a task"),
        ("tasks: {yy: {}}", "tasks: 'yy' is not a declared field. Did you mean 'y'"),
        ("tasks: {y: {neg_downsampling_rate: 0}}", "tasks.y.neg_downsampling_rate: Input should be greater than 0"),
        ("tasks: {y: {label_fn: 'lambda x: x'}}", "tasks.y.label_fn: name a function as"),
        ("tasks: {y: {label_fn: 'absent.py:f'}}", "tasks.y.label_fn: cannot read"),
        ("key_fields: [x]", "key_fields: 'x' is float32"),
        ("splits: {fractions: {train: 0.5, valid: 0.4}}", "splits: fractions add up to 0.9"),
        ("splits: {fractions: {serving: 1}}", "'serving' cannot be the name"),
        ("splits: {time: n, until: {train: 5, valid: 4}}", "splits.until: the cut-offs must ascend"),
        ("splits: {time: n, until: {train: 01/02/2024}}", "splits.until.train: '01/02/2024' is not"),
        ("preprocess: {filter: {field: word, op: '<', value: a}}", "preprocess.filter.0: 'word' is bytes"),
        ("preprocess: {downsample_negatives: {}}", "set exactly one of batch_multiplier, keep_rate"),
        ("preprocess: {downsample_negatives: {keep_rate: 0.1, num_engagements: 2}}", "num_engagements: it is 2"),
        ("preprocess: {downsample_negatives: {keep_rate: 0.1, engagements_list: [n]}}", "engagements_list: 'n'"),
        ("preprocess: {mask_mantissa: {features: {n: 3}}}", "'n' is int64, but must be float32"),
        ("preprocess: {mask_mantissa: {features: {x: 24}}}", "mask_mantissa.features.x: .*23"),
        ("preprocess: {truncate_and_slice: {continuous_feature_truncation: 3}}", "'continuous' is not among"),
        ("preprocess: {truncate_and_slice: {features: {x: {truncation: 2, mask_path: m.npy}}}}", "selects column 2"),
        ("preprocess: {truncate_and_slice: {features: {x: {mask_path: absent.npy}}}}", "cannot read .*absent.npy"),
        ("preprocess: {downcast: {features: {word: uint8}}}", "'word' is bytes"),
        ("preprocess: {downcast: {features: {y: uint8}}}", "'y' gives the outcome away"),
        ("preprocess: {features: {late: {from: t, operations: log1p}}, rectify_labels: RECTIFY}", "gives the outcome"),
        ("preprocess: {features: {y: {from: n, operations: log1p}}}", "both a feature and a label"),
        ("preprocess: {features: {x: [zscore]}}", "Did you mean 'z_score'"),
        ("preprocess: {features: {wrod: [vocabulary]}}", "Did you mean 'word'"),
        ("preprocess: {features: {x: [vocabulary]}}", "features.x: vocabulary: the feature is float32"),
        ("preprocess: {features: {n: [{fill: many}]}}", "fill: 'many' is not a value of type int64"),
        ("preprocess: {features: {n: [{sequence: {length: 2}}]}}", "must be a variable-length list"),
        ("preprocess: {features: {a: {from: b, operations: log1p}, b: {from: a, operations: log1p}}}", "a circle"),
        ("preprocess: {features: {n: {vocabulary: {shared: v}}, word: {vocabulary: {shared: v}}}}", "one dtype"),
        (
            "preprocess: {extract_features: {extract_feature_table: [{name: e, source_tensor: x, index: 4}]}}",
            "no column 4",
        ),
        ("preprocess: {drop_features: [wrod]}", "drop_features: .*Did you mean 'word'"),
    ],
)
def test_a_mistake_is_reported_by_its_key(tmp_path, change, message):
    np.save(tmp_path / "m.npy", [1, 0, 1])
    rest = {key: value for key, value in BASE.items() if not change.startswith(key)}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(rest) + change.replace("RECTIFY", json.dumps(RECTIFY)))
    with pytest.raises(recprep.ConfigError, match=message):
        recprep.run(tmp_path / "job.yaml", tmp_path / "out")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\ninputs: a\nseed: 2", "line 3, column 1: the key 'seed' is set twice"),
        ("tasks:\n\ty: {}", r"line 2.*\\ty: "),
        ("seed:\xa01\ninputs: a", "Line 1 has a no-break space"),
        ("- a", "must hold keys and values"),
        ("", "job.yaml is empty"),
        ("a,b\n1,2\n", "If this is data, `recprep init`"),
        ("PAR1\0", "If this is data, `recprep init`"),
        ("splits: {time: ${FIELD}}", "a variable needs quotes"),
        ("seed: ${RECPREP_UNSET}", "seed: the environment variable 'RECPREP_UNSET' is not set"),
        ("seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("train_data: {}", "pick --section train_data"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        ("[" * 33 + "]" * 33, "may nest 32 deep"),
        pytest.param(BOMB, "aliases included", id="aliases"),
        ("a: &a [*a]", "aliases included"),
    ],
)
def test_a_file_that_cannot_be_a_config(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(recprep.ConfigError, match=message):
        load_config(tmp_path / "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_mean_what_their_key_says(tmp_path, encoding):
    text = """
inputs: a
input_fields: [{input_name: no, default_val: 007}, {input_name: 1, input_type: float, default_val: 1e-3}]
ignore_data_errors: Yes
max_rejected_fraction: 5e-2
"""
    (tmp_path / "job.yaml").write_text(text, encoding, newline="\r\n")
    config = load_config(tmp_path / "job.yaml").config
    assert [(field.name, field.default) for field in config.input.declared_fields()] == [("no", b"007"), ("1", 0.001)]
    assert (config.input.inputs, config.ignore_data_errors, config.max_rejected_fraction) == (
        [str(tmp_path / "a")],
        True,
        0.05,
    )


MODEL_CONFIG = """
training: {num_train_steps: 10}
model: {secret: "${RECPREP_UNSET}"}
train_data: &train
  inputs: "${RECPREP_CASE}/input.*.gz"
  global_batch_size: 8
  dataset_service_compression: AUTO
  data_service_dispatcher: "${RECPREP_SECRET}"
  repeat_files: false
  examples_shuffle_buffer_size: 1024
  seg_dense_schema:
    schema_path: "${RECPREP_CASE}/segdense.json"
    features: [is_fav, t.served]
    renamed_features: {continuous: raw.cont, copy: raw.cont, leak: is_fav}
  tasks: {is_fav: {}}
  evaluation_tasks: [is_fav]
  preprocess: &steps
    downsample_negatives: {batch_multiplier: 4, engagements_list: [], num_engagements: 1}
    truncate_and_slice: {continuous_feature_truncation: 3}
validation_data:
  day.1:
    <<: *train
    data_service_dispatcher: null
  fitted:
    <<: *train
    preprocess: {features: {continuous: [z_score]}}
"""


def test_sections_of_a_model_config(tmp_path, monkeypatch):
    monkeypatch.setenv("RECPREP_CASE", str(CASE))
    monkeypatch.setenv("RECPREP_SECRET", "hunter2")
    (config := tmp_path / "model.yaml").write_text(MODEL_CONFIG)
    train = run(config, tmp_path / "train", section="train_data")
    assert train.rows.sampled_out > 0 and train.evaluation_tasks == ["is_fav"]
    assert (train.config["inputs"], train.reader["global_batch_size"]) == ([f"{CASE}/input.*.gz"], 8)
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "train").rglob("*") if path.is_file())

    valid = run(config, tmp_path / "valid", section="validation_data.day.1")
    assert {name: split.rows for name, split in valid.splits.items()} == {"day.1": 64}
    features = read_all(tmp_path / "valid")[0]
    assert {name: values.shape[1] for name, values in features.items()} == {"t.served": 1, "continuous": 3, "copy": 24}

    for section, message in (("validation_data.fitted", "--transform-from"), ("validation_data.day", "mean 'day.1'")):
        with pytest.raises(recprep.ConfigError, match=message):
            JobSpec.of(config, section)


def test_a_dict_may_hold_the_dates_that_yaml_makes(tmp_path):
    text = f"""
explicit_date_inputs: {{data_root: {tmp_path}/logs, end_date: 2024-01-31, days: 1}}
input_fields:
  - {{input_name: day, input_type: STRING, default_val: 2024-01-01, null_values: [1970-01-01]}}
  - {{input_name: at, input_type: TIME}}
preprocess:
  filter:
    - {{field: day, op: in, value: [2024-01-01, 2024-01-30]}}
    - {{field: at, op: "<", value: 2024-01-31T06:00:00+01:00}}
"""
    (folder := tmp_path / "logs/2024/01/31").mkdir(parents=True)
    rows = ["2024-01-30,2024-01-31T04:59", "1970-01-01,2024-01-31", "2024-01-30,2024-01-31T05:00", "x,2024-01-31"]
    (folder / "part.csv").write_text("\n".join(["day,at", *rows]))
    (tmp_path / "job.yaml").write_text(text)
    from_dict = run(yaml.safe_load(text), tmp_path / "out")
    assert from_dict.rows.written == 2
    assert from_dict.config == json.loads(json.dumps(JobSpec.of(tmp_path / "job.yaml").record.config, default=str))
