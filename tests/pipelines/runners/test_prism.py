"""Jobs on Prism, with Beam's own pool of worker processes, which have none of the user's files."""

import os
import pathlib
import shutil
import signal
import sys
from functools import partial

import apache_beam as beam
import grpc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from apache_beam.runners.portability.portable_runner import PortableMetrics

import recprep
from recprep import pipelines
from recprep.pipelines import storage
from tests.pipelines.runners.hosts import server
from tests.pipelines.runners.jobs import a_unit_for_each_file, clicks, events, files, on_path, recap, results
from tests.pipelines.runners.processes import Started, command, own_disk, start, wait_for
from tests.support import fields

pytestmark = pytest.mark.isolated

HERE = pathlib.Path(__file__).parent
SERVICE, POOL = 8099, 50000
WORKERS = ["--environment_type", "EXTERNAL", "--environment_config", f"localhost:{POOL}"]
PORTABLE = ["--runner", "PortableRunner", "--job_endpoint", f"localhost:{SERVICE}"]
CLUSTER = [*PORTABLE, *WORKERS]
SHARED = [*CLUSTER, "--shared_filesystem"]


@pytest.fixture(scope="module")
def orders(tmp_path_factory, emulator):
    """Starts the cluster, and gives the folder through which a test makes a worker fail."""
    folder = tmp_path_factory.mktemp("cluster")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    own = {"ORDERS": str(folder), "TMPDIR": str(folder), "PATH": path, "PYTHONPATH": str(HERE / "worker_site")}
    pool = sys.executable, "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port", POOL
    with (
        server("127.0.0.1", SERVICE, "prism", "--job_port", SERVICE, "--serve_http=false"),
        server("127.0.0.1", POOL, *pool, cwd=folder, env=os.environ | own),
    ):
        yield folder


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    job = clicks(folder := tmp_path_factory.mktemp("local"))
    assert run(job, folder / "out").code == 0
    return job, results(files(folder / "out"))


def run(job, out, *flags, before=()):
    return command("run", job, "--output", out, *flags, before=[a_unit_for_each_file, *before])


def latest_job():
    """Its state and its counters."""
    with grpc.insecure_channel(f"localhost:{SERVICE}") as channel:
        service = beam_job_api_pb2_grpc.JobServiceStub(channel)
        job = max(service.GetJobs(beam_job_api_pb2.GetJobsRequest()).job_info, key=lambda info: info.job_id)
        found = PortableMetrics(service.GetJobMetrics(beam_job_api_pb2.GetJobMetricsRequest(job_id=job.job_id)))
    counters = {each.key.metric.name: each.committed for each in found.query()["counters"]}
    return beam_job_api_pb2.JobState.Enum.Name(job.state), counters


def test_every_kind_of_step_gives_the_direct_runners_shards(tmp_path, orders):
    job, code = recap(tmp_path, preprocessing_fn=True), [partial(on_path, tmp_path / "code")]
    for out, flags in (("local", []), ("remote", SHARED)):
        ended = run(job, tmp_path / out, *flags, before=code)
        assert ended.code == 0, ended.output
    assert results(files(tmp_path / "remote")) == results(files(tmp_path / "local"))
    manifest = recprep.manifest(tmp_path / "remote")
    assert "scaled" in manifest.schema.features and manifest.rows.sampled_out and manifest.rows.written
    counters = latest_job()[1]
    assert (counters["transform rows"], counters["write train rows"]) == (manifest.rows.read, manifest.rows.written)


def test_joins_and_their_state(tmp_path, orders):
    job = events(tmp_path)
    for out, flags in (("local", []), ("remote", SHARED)):
        ended = run(job, tmp_path / out, *flags)
        assert ended.code == 0, ended.output
    assert results(files(tmp_path / "remote")) == results(files(tmp_path / "local"))


def test_from_cloud_storage_to_cloud_storage(local, orders, bucket):
    job, expected = local
    storage.copy_tree(str(job.parent / "logs"), f"{bucket}/logs")
    storage.write(f"{bucket}/job.yaml", job.read_bytes())
    ended = run(f"{bucket}/job.yaml", f"{bucket}/out", *CLUSTER)
    assert ended.code == 0, ended.output
    assert results(files(f"{bucket}/out")) == expected


def _run_from_a_pcollection(folder):
    rows = [{"id": n, "word": f"w{n % 9}"} for n in range(500)]
    steps = {"features": {"word": ["vocabulary"]}}
    job = {"input_fields": fields(id="INT64", word="STRING"), "key_fields": ["id"], "preprocess": steps}
    recprep.run(job, folder / "local", rows=beam.Create(rows))
    # These workers are threads of the driver, so local paths need no flag.
    options = PipelineOptions([*PORTABLE, "--environment_type", "LOOPBACK"])
    recprep.run(job, folder / "remote", rows=beam.Pipeline(options=options) | beam.Create(rows))


def test_rows_from_the_users_own_pipeline(tmp_path, orders):
    ended = Started(_run_from_a_pcollection, tmp_path).wait()
    assert ended.code == 0 and "Started the job on" in ended.output, ended.output
    assert results(files(tmp_path / "remote")) == results(files(tmp_path / "local"))


def test_a_killed_worker_loses_and_doubles_no_row(tmp_path, local, orders):
    (orders / "die").touch()
    ended = run(local[0], tmp_path, *SHARED)
    assert ended.code == 0 and "starts again" in ended.output and (orders / "died").exists(), ended.output
    assert results(files(tmp_path)) == local[1]


def _own_pipeline(job, out):
    a_unit_for_each_file()
    with beam.Pipeline(options=PipelineOptions(CLUSTER)) as pipeline:
        rows = pipeline | pipelines.ReadRows(job) | beam.Map(lambda batch: batch)
        fit = rows | pipelines.Fit(job)
        _ = rows | pipelines.Transform(job, fit) | pipelines.WriteDataset(job, out, fit)


def test_remote_workers_learn_the_folder_that_a_users_pipeline_names_last(tmp_path, local, orders):
    ended = Started(_own_pipeline, local[0], tmp_path).wait()
    assert ended.code == 0, ended.output
    assert results(files(tmp_path))["splits"] == local[1]["splits"] and not (tmp_path / "_recprep_work").exists()


def stalled_job(job, out, orders, flags=SHARED, before=()):
    (orders / "stall").touch()
    driver = start("run", job, "--output", out, *flags, before=[a_unit_for_each_file, *before])
    wait_for((orders / "stalled").exists, driver.process.is_alive)
    return driver


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGINT])
def test_workers_that_outlive_their_driver_leave_nothing_behind(tmp_path, local, orders, fault):
    os.kill((first := stalled_job(local[0], tmp_path, orders)).process.pid, fault)
    assert first.wait().code == (130 if fault == signal.SIGINT else -fault)
    assert latest_job()[0].startswith("CANCEL" if fault == signal.SIGINT else "RUNNING")
    assert run(local[0], tmp_path).code == 0
    (orders / "stalled").unlink()
    wait_for(lambda: latest_job()[0] != "RUNNING" and not (tmp_path / "_recprep_work").exists())
    assert results(files(tmp_path)) == local[1]


def test_a_job_commits_without_its_driver_and_the_same_command_then_succeeds(tmp_path, local, orders):
    stalled_job(local[0], tmp_path, orders).end()
    (orders / "stalled").unlink()
    wait_for(lambda: latest_job()[0] != "RUNNING")
    assert command("verify", tmp_path).code == 0
    ended = run(local[0], tmp_path, *SHARED)
    assert ended.code == 0 and "Started" not in ended.output, ended.output
    assert results(files(tmp_path)) == local[1]


JOB_SERVER = """#!/bin/sh
# In place of `java -jar JAR --flink-master M --artifacts-dir A --job-port PORT`.
exec prism --job_port "$8" --serve_http=false >{log} 2>&1
"""


def test_ctrl_c_cancels_a_job_through_the_server_that_the_flink_runner_started(tmp_path, local, orders):
    (java := tmp_path / "java").write_text(JOB_SERVER.format(log=tmp_path / "log"))
    java.chmod(0o755)
    flags = ["--runner", "FlinkRunner", "--flink_master", "localhost:8081", "--flink_job_server_jar", java]
    flags += ["--job_server_java_launcher", java, "--artifacts_dir", tmp_path, *WORKERS, "--shared_filesystem"]
    driver = stalled_job(local[0], tmp_path / "out", orders, flags, [os.setsid])
    os.killpg(driver.process.pid, signal.SIGINT)  # As a terminal does.
    ended = driver.wait()
    (orders / "stalled").unlink()
    assert ended.code == 130 and "Cancelled the job" in ended.output, ended.output


def test_a_bad_row_on_a_worker_is_reported_as_it_is_locally(tmp_path, orders):
    ended = run(clicks(tmp_path, ignore_data_errors=False), tmp_path / "out", *SHARED)
    assert ended.code == 1 and "starts again" not in ended.output and "Traceback" not in ended.output
    assert ".csv, line 302, feature 'id'" in ended.output


def test_a_path_that_workers_do_not_share_is_named(tmp_path, local, orders):
    ended = run(local[0], tmp_path / "out", *SHARED, before=[partial(own_disk, tmp_path, "64m")])
    assert ended.code == 1 and "share no file system" in ended.output and "Traceback" not in ended.output
    assert "starts again" not in ended.output


def test_a_workers_missing_permission_fails_the_job_once_and_keeps_its_work(tmp_path, local, orders):
    (orders / "refuse").touch()
    ended = run(local[0], tmp_path, *SHARED)
    (orders / "refuse").unlink()
    assert ended.code == 1 and "Permission denied" in ended.output and "starts again" not in ended.output, ended.output
    assert list(tmp_path.glob("_recprep_work/*/finished/cuts.all"))


def _fill_the_disk_and_free_it(job, out, copy):
    storage.copy_tree(str(job.parent / "out"), str(out))
    old, room = files(out), shutil.disk_usage(out).free
    for spare in (0, 20_000, 80_000):
        (out.parent / "ballast").write_bytes(bytes(shutil.disk_usage(out).free - spare))
        with pytest.raises(recprep.RecprepError, match="No space left on device"):
            recprep.run(job, out, overwrite=True)
        assert files(out).items() >= old.items()
        (out.parent / "ballast").unlink()
    recprep.run(job, out, overwrite=True)
    assert shutil.disk_usage(out).free > room - 20_000
    storage.copy_tree(str(out), str(copy))


def test_a_disk_that_really_fills(tmp_path, local):
    (disk := tmp_path / "disk").mkdir()
    before = [a_unit_for_each_file, partial(own_disk, disk, "8m")]
    ended = Started(_fill_the_disk_and_free_it, local[0], disk / "out", tmp_path / "copy", before=before).wait()
    assert ended.code == 0, ended.output
    assert results(files(tmp_path / "copy")) == local[1]


def test_a_flag_that_the_job_service_does_not_know_is_refused(tmp_path, local, orders):
    ended = run(local[0], tmp_path / "out", *SHARED, "--sdk_worker_paralelism", 1)
    assert ended.code == 1 and "Did you mean '--sdk_worker_parallelism'?" in ended.output, ended.output
    assert not (tmp_path / "out").exists()
