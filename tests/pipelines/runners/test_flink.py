"""The manual's Flink command, with Prism and its workers on another host that shares no disk with the command."""

import os
import signal
import sys
import tempfile
import zipfile
from functools import partial
from types import SimpleNamespace

import pytest
import requests

import recprep
from recprep.pipelines import storage
from tests.pipelines.runners.emulator import Emulator, serving
from tests.pipelines.runners.flink import POOL, REST, Flink
from tests.pipelines.runners.hosts import network, server
from tests.pipelines.runners.jobs import clicks, files, results
from tests.pipelines.runners.processes import Started, command, own_disk, start, wait_for

pytestmark = pytest.mark.isolated


@pytest.fixture(scope="module")
def flink(tmp_path_factory, no_cloud):
    site = tmp_path_factory.mktemp("flink") / "site"
    with network(1) as (host,), serving(Emulator("10.77.0.1")) as store:
        no_cloud.setenv("STORAGE_EMULATOR_HOST", f"http://10.77.0.1:{store.server_port}")
        with server(host.address, REST, *host.inside, sys.executable, "-m", Flink.__module__, host.address, site):
            yield SimpleNamespace(master=f"{host.address}:{REST}", site=site, store=store)


def ask(flink, path):
    return requests.get(f"http://{flink.master}/v1/{path}", timeout=60).json()


def on_its_own_disk(folder):
    """The config, the runner's jar and all temporary files are where no other process sees them."""
    config = (folder / "job-0.yaml").read_bytes()
    own_disk(folder, "64m")
    (folder / "job-0.yaml").write_bytes(config)
    zipfile.ZipFile(folder / "runner.jar", "w").close()
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)


def job(flink, folder, **more):
    """Its config, its output, Beam's flags, and what its process does first."""
    bucket, flink.store.fault = flink.store.new_bucket(), None
    config = clicks(folder, inputs=f"{bucket}/logs", **more)
    storage.copy_tree(str(folder / "logs"), f"{bucket}/logs")
    flags = ["--runner", "FlinkRunner", "--flink_master", flink.master, "--parallelism", "2"]
    flags += ["--environment_type", "EXTERNAL", "--environment_config", f"localhost:{POOL}"]
    flags += ["--flink_job_server_jar", str(folder / "runner.jar")]
    return config, f"{bucket}/out", flags, [partial(on_its_own_disk, folder)]


def test_the_wheel_and_flinks_own_flags_travel_in_the_jar(flink, tmp_path):
    config, out, flags, before = job(flink, tmp_path)
    ended = command("run", config, "--output", out, *flags, "--max_bundle_size", 7, before=before)
    assert ended.code == 0, ended.output
    assert ask(flink, "jobs/1/config")["beam:option:max_bundle_size:v1"] == "7"
    assert list(flink.site.glob("recprep/pipelines/stages/__pycache__/*")), "the workers ran other code"
    assert command("run", config, "--output", tmp_path / "local").code == 0
    assert results(files(out)) == results(files(tmp_path / "local"))


def test_a_misspelt_flag_and_a_wrong_address_are_refused(flink, tmp_path):
    config, out, flags, before = job(flink, tmp_path)
    for more, message in (["--overwite"], "'--overwrite'?"), (["--flink_master", "127.0.0.1:1"], "no Flink answers"):
        ended = command("run", config, "--output", out, *flags, "--flink_submit_uber_jar", *more, before=before)
        assert ended.code == 1 and message in ended.output and not files(out), ended.output


def _fail_from_python(config, out, flags):
    with pytest.raises(recprep.RecprepError, match="refused access"):
        recprep.run(config, out, beam_options=flags)


def test_a_workers_error_comes_once_and_alone(flink, tmp_path):
    *arguments, before = job(flink, tmp_path)
    flink.store.fault = lambda asked: asked.client_address[0] != "10.77.0.1" and asked.answer(403)
    ended = Started(_fail_from_python, *arguments, before=before).wait()
    assert ended.code == 0 and "Traceback" not in ended.output and "starts again" not in ended.output, ended.output


def test_ctrl_c_cancels_the_job(flink, tmp_path):
    config, out, flags, before = job(flink, tmp_path)
    waiting = []
    flink.store.fault = lambda asked: asked.client_address[0] != "10.77.0.1" and not waiting.append(asked.answer(503))
    driver = start("run", config, "--output", out, *flags, before=before)
    wait_for(lambda: waiting, driver.process.is_alive)
    os.kill(driver.process.pid, signal.SIGINT)
    ended = driver.wait()
    assert ended.code == 130 and "Cancelled the job" in ended.output, ended.output
    wait_for(lambda: ask(flink, "jobs/1")["state"] == "CANCELED")
