"""Filters that act before the rows are read: on partitions, and on the state of the run before."""

import json

import deltalake
import pyarrow as pa
import pytest

from recprep.schemas.errors import ConfigError
from tests.pipelines.stages.join.logs import START, job
from tests.support import fields, read_all, run


def test_partitions_are_pruned_by_the_field_that_a_new_name_stands_for(tmp_path):
    rows = pa.table({"a": [1, 2, 3], "c": [1, 1, 2]})
    deltalake.write_deltalake(tmp_path / "table", rows, partition_by=["a"])
    schema = [{"feature_name": name, "dtype": "int64_list", "length": 1} for name in rows.column_names]
    (path := tmp_path / "schema.json").write_text(json.dumps({"schema": schema}))
    config = {
        "inputs": str(tmp_path / "table"),
        "seg_dense_schema": {"schema_path": str(path), "renamed_features": {"b": "a", "a": "c"}},
        "preprocess": {"filter": [{"field": "a", "op": "==", "value": 1}, {"field": "b", "op": "<", "value": 3}]},
    }
    assert run(config, tmp_path / "out").rows.read == 2
    assert sorted(read_all(tmp_path / "out")[0]["b"].ravel()) == [1, 2]


def test_a_filter_on_a_field_that_the_pending_rows_lack_is_refused(tmp_path):
    log = fields(time="TIME", user="INT64", item="INT64")
    config = {
        "input_fields": log,
        "time": "time",
        "keep_state": True,
        "wait_for_late": "0s",
        "tables": {"clicks": {"input_fields": log, "time": "time"}},
        "tasks": {"clicked": {"events": {"table": "clicks", "by": "item", "within": "10s"}}},
        "preprocess": {"drop_features": ["user"]},
    }

    def rows(*seconds):
        return [{"time": START + 1000 * second, "user": 17, "item": second} for second in seconds]

    assert job(tmp_path / "0", config, {"rows": rows(0, 15), "clicks": rows(0, 20)}).rows.pending == 1
    config["preprocess"]["filter"] = {"field": "user", "op": "!=", "value": 17}
    with pytest.raises(ConfigError, match="pending rows of .* lack 'user'"):
        job(tmp_path, config, {"rows": rows(30), "clicks": rows(30, 60)}, continue_from=tmp_path / "0/out")
