"""What is refused before any runner is called, and what a job costs the driver at scale."""

import gc
import logging
import socket
import tracemalloc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import apache_beam as beam
import pyarrow
import pytest
from apache_beam.utils.shared import Shared

import recprep
from recprep.pipelines import storage
from recprep.pipelines.job import graph
from recprep.pipelines.job.output_folder import OutputFolder
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.job.wiring import OpenJob
from recprep.pipelines.runners import user_modules, versions
from recprep.pipelines.runners.choose import choose_runner
from recprep.pipelines.runners.job import Job
from recprep.pipelines.runners.local import LocalRunner
from recprep.pipelines.runners.payload import WorkerPayload
from recprep.pipelines.sources.base import InputFile
from recprep.pipelines.stages.read import units
from recprep.transforms.core.functions import UserFunction
from tests.pipelines.runners.jobs import clicks, recap
from tests.support import read_all, run

DATAFLOW = ["--runner", "DataflowRunner", "--project", "p", "--region", "r", "--temp_location", "gs://bucket/tmp"]
DASK = ["--runner", "DaskRunner", "--dask_client_address", "tcp://localhost:8786"]
FLINK = ["--runner", "FlinkRunner", "--flink_master", "localhost:8081"]


def check(spec, flags, output="gs://bucket/out", inputs="gs://bucket/in", workers=None):
    choose_runner(flags, workers, print).check(spec.plan, [inputs], output, spec.fits)


@pytest.mark.parametrize(
    ("flags", "places", "message"),
    [
        ([*DATAFLOW, "--max_num_worker=9"], {}, "--max_num_worker: .*Did you mean '--max_num_workers'"),
        (["--overwite"], {}, "Did you mean '--overwrite'"),
        (["--continue_from", "monday"], {}, "Did you mean '--continue-from'"),
        (["second.yaml"], {}, "second.yaml: neither"),
        ([*DATAFLOW, "--num_workers", "many"], {}, "--num_workers: invalid int value"),
        (["--runner", "DataflowRuner"], {}, "Did you mean 'DataflowRunner'"),
        (DATAFLOW[:-2], {}, "--temp_location"),
        ([*DATAFLOW, "--template_location", "gs://bucket/t"], {}, "batch job"),
        (DATAFLOW, {"workers": 8}, "--max_num_workers"),
        ([*DATAFLOW, "--shared_filesystem"], {"output": "/data/out"}, "--output: /data/out .*gs://"),
        (DATAFLOW, {"inputs": "/data/in"}, "inputs: /data/in is on this machine"),
        (["--runner", "DaskRunner"], {}, "--dask_client_address: give"),
        ([*DASK, "--dask_client_adress", "x"], {}, "Did you mean '--dask_client_address'"),
        (DASK[2:], {}, "--dask_client_address: .*need --runner DaskRunner"),
        (DASK, {"inputs": "/data/in"}, "--shared_filesystem"),
        (FLINK, {"output": "/data/out"}, "--shared_filesystem"),
        ([*FLINK, "--artifacts_dir", "/data/code"], {}, "--artifacts_dir: .*in /data/code, which is on this machine"),
        (["--runner", "SparkRunner", "--spark_master_url", "spark://localhost:7077"], {}, "--artifacts_dir: .*a URL"),
    ],
)
def test_refusals(tmp_path, flags, places, message):
    with pytest.raises(recprep.ConfigError, match=message):
        check(JobSpec.of(clicks(tmp_path)), flags, **places)


def test_a_port_that_accepts_and_never_answers_is_no_dask_scheduler():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        runner = choose_runner([*DASK[:3], address, "--dask_connection_timeout", "1"], None, print)
        with pytest.raises(recprep.ConfigError, match=f"no Dask scheduler answers at {address}"):
            runner.check_cluster(SimpleNamespace(source=True))


@pytest.mark.parametrize(
    ("module", "flags", "refused"),
    [("pytest", [], True), ("pytest", ["--requirements_file", "r.txt"], False), ("tensorflow_transform", [], False)],
)
def test_a_package_that_workers_lack_is_refused(tmp_path, module, flags, refused):
    (tmp_path / "f.py").write_text(f"import json, {module}\ndef label(values): return values")
    spec = JobSpec.of(clicks(tmp_path, tasks={"label": {"label_fn": "f.py:label"}}))
    try:
        check(spec, [*DATAFLOW, *flags])
    except recprep.ConfigError as error:
        assert refused and f"imports {module}, which the workers do not have" in str(error)
    else:
        assert not refused


def test_only_imported_modules_travel_and_tensorflow_is_kept_from_the_real_service(tmp_path, monkeypatch):
    job = recap(tmp_path, preprocessing_fn=True)
    monkeypatch.syspath_prepend(tmp_path / "code")
    spec = JobSpec.of(job)
    carried = {
        function.key: [name for name, _ in user_modules.imports_of(function).sources]
        for function in user_modules.functions_in(spec.plan)
    }
    shared = ["house/__init__.py", "house/base.py", "house/scales.py"]
    assert carried == {
        "tasks.is_share.label_fn": shared,
        "preprocess.preprocessing_fn": sorted([*shared, "house/functions.py"]),
    }
    assert user_modules.imports_of(UserFunction("key", "tf.math:log1p")) == ((), set())
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:1")
    with pytest.raises(recprep.ConfigError, match="ignores STORAGE_EMULATOR_HOST"):
        check(spec, FLINK)


def test_planning_100_000_files(tmp_path):
    spec, sizes = JobSpec.of(clicks(tmp_path, input_type="csv")).with_files(None), []
    source = OpenJob.new(spec).job.source
    for count in (2000, 100_000):  # Both have two rounds of merging.
        keys = (f"2024/03/{n % 30:02}/part-{n:06}.csv" for n in range(count))
        found = [InputFile(f"gs://bucket/logs/{key}", 100 << 20, 1.7e9, key) for key in keys]
        opened = OpenJob(replace(spec, files=found), Job(spec.plan, source, count * (100 << 20), True, {}))
        tracemalloc.start()
        opened.begin(OutputFolder(str(tmp_path / "out")), overwrite=False)
        graph.build(pipeline := beam.Pipeline(LocalRunner()), opened, str(tmp_path / "out"), overwrite=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes.append(pipeline.to_runner_api().ByteSize())
    assert peak < 5 << 20
    assert sizes[1] < 1.02 * sizes[0]
    assert len(list(units.listed_groups(opened.job))) == 100_000


@pytest.mark.parametrize("wanted", [1, 4, 32, 40])
def test_each_of_dasks_partitions_gets_one_lane(wanted):
    import dask.bag

    from recprep.pipelines.runners.dask import lane_keys

    keys = lane_keys(wanted)
    groups = dask.bag.from_sequence(keys, partition_size=1).groupby(int, shuffle="tasks")
    assert len(keys) >= wanted
    assert groups.map_partitions(lambda part: [len(part)]).compute(scheduler="sync") == [1] * len(keys)


def test_a_worker_with_another_version_is_refused_by_its_first_task(tmp_path, monkeypatch):
    payload = WorkerPayload(Shared()).written(str(tmp_path / "payload"), None, same_versions=True)
    monkeypatch.setattr(pyarrow, "__version__", "1.0")  # As when it was upgraded under a running worker.
    with pytest.raises(recprep.RecprepError, match=f"The worker {socket.gethostname()} has pyarrow 1.0"):
        payload.read()
    monkeypatch.setattr(versions, "LOADED_SOURCE", "older")
    with pytest.raises(recprep.RecprepError, match="has recprep .*older loaded.*restart"):
        payload.read()


def test_a_finished_job_leaves_no_object_or_logging_handler(tmp_path, monkeypatch):
    made, shared = [], Job.shared

    def noted(job, name, make):
        found = shared(job, name, make)
        made.extend([weakref.ref(found)] if name in ("rows", "plan", "features") else [])
        return found

    monkeypatch.setattr(Job, "shared", noted)
    monkeypatch.setattr(logging.root, "handlers", [])
    run(clicks(tmp_path), tmp_path / "out", workers=3)
    assert not logging.root.handlers
    gc.collect()
    assert made and not any(each() for each in made)


@pytest.mark.parametrize("fault", ["bad row", "expectation", "permission"])
def test_an_error_comes_without_a_traceback_in_the_log(tmp_path, monkeypatch, caplog, capfd, fault):
    def refuse(*_):
        raise PermissionError(13, "Permission denied", "shard")

    changes = {"bad row": {"ignore_data_errors": False}, "expectation": {"expect": {"rows": {"min": 10**6}}}}
    if fault == "permission":
        monkeypatch.setattr(storage, "make_durable", refuse)
    loggers = [logging.root, logging.getLogger("apache_beam"), logging.getLogger("apache_beam.runners.common")]
    before = [(each.level, list(each.handlers), list(each.filters)) for each in loggers]
    with pytest.raises(recprep.RecprepError) as error:
        run(clicks(tmp_path, **changes.get(fault, {})), tmp_path / "out", workers=2)
    assert "Traceback" not in caplog.text + capfd.readouterr().err and "while running" not in str(error.value)
    assert [(each.level, each.handlers, each.filters) for each in loggers] == before


DEPENDENT_ANALYZERS = """
import tensorflow_transform as tft

def features(inputs):
    bucket = tft.bucketize(tft.scale_to_z_score(inputs["x"]), 4)
    ids = tft.compute_and_apply_vocabulary
    return {"bucket": ids(bucket), "word": ids(inputs["word"], top_k=5)}
"""


def test_the_local_runner_does_not_stall_on_dependent_analyzers(tmp_path):
    """Beam's own does, which is the reason for `beam_internals`."""
    (tmp_path / "f.py").write_text(DEPENDENT_ANALYZERS)
    run(clicks(tmp_path, preprocess={"preprocessing_fn": "f.py:features"}), tmp_path / "out")
    assert set(read_all(tmp_path / "out", "train")[0]["bucket"].ravel()) == {0, 1, 2, 3}
