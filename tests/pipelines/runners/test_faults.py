"""A job that is killed, interrupted or out of space, and then run again."""

import errno
import json
import os
import random
import shutil
import signal
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import recprep
from recprep.pipelines import storage
from recprep.pipelines.job.output_folder import OutputFolder
from recprep.pipelines.runners.job import Job
from recprep.pipelines.sources.extras import missing_extra
from recprep.pipelines.stages import transform
from recprep.pipelines.stages.fit import builtin
from tests.pipelines.runners.jobs import a_unit_for_each_file, clicks, files, results
from tests.pipelines.runners.processes import command, start, strike, wait_for

CODES = {"kill": -signal.SIGKILL, "Ctrl-C": 130, "full disk": 1}


def run(config, out, *before, flags=("--overwrite", "--workers", 2)):
    return command("run", config, "--output", out, *flags, before=[a_unit_for_each_file, *before])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    old_job, job = clicks(folder, seed=1), clicks(folder)
    for config, name in ((old_job, "old"), (job, "new")):
        ended = run(config, folder / name)
        assert ended.code == 0, ended.output
    return SimpleNamespace(job=job, old_folder=folder / "old", old=files(folder / "old"), new=files(folder / "new"))


def dataset_in(out, clean):
    """Which dataset a reader would find. Fails on a mixture."""
    found = {name: data for name, data in files(out).items() if not name.startswith("_recprep_work/")}
    if "manifest.json" not in found:
        return None
    if found == clean.old:
        return "old"
    assert results(found) == results(clean.new)
    assert all(found[name] == clean.new[name] for name in found if name.startswith("rejects/"))
    return "new"


@pytest.mark.parametrize(("seed", "faults"), enumerate([["kill"], ["kill"], ["Ctrl-C", "full disk", "kill"]]))
def test_a_job_struck_again_and_again_ends_with_the_bytes_of_a_clean_run(tmp_path, clean, seed, faults):
    out, dice = shutil.copytree(clean.old_folder, tmp_path / "out"), random.Random(seed)
    struck = point = 0
    while dataset_in(out, clean) != "new" or (out / "_recprep_work").exists():
        point += dice.randrange(1, 12)
        fault = faults[struck % len(faults)]
        ended = run(clean.job, out, partial(strike, out, point, fault))
        assert ended.code in (0, CODES[fault]) and "Traceback" not in ended.output, ended.output
        assert ended.code != 1 or ("No space left on device" in ended.output and dataset_in(out, clean) == "old")
        struck += bool(ended.code)
        assert struck < 60, "the reruns make no headway"
    assert struck >= 6
    assert results(files(out)) == results(clean.new)


def _log_units(log, then=None):
    """Notes each unit that is really transformed, and calls `then` before the third."""
    original = transform._transform

    def logged(job, unit):
        if then and unit.name == "0000002":
            then()
        with open(log, "a") as lines:
            print(unit.name, file=lines)
        return original(job, unit)

    transform._transform = logged


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _lack_a_package():
    raise missing_extra("delta", ImportError())


@pytest.mark.parametrize("change", [None, "config", "input"])
def test_a_rerun_reuses_finished_work_only_for_the_same_job(tmp_path, clean, change):
    job, out, log = clicks(tmp_path), tmp_path / "out", tmp_path / "log"
    fault, code = (_die, -signal.SIGKILL) if change else (_lack_a_package, 1)
    assert run(job, out, partial(_log_units, log, fault), flags=["--workers", 1]).code == code
    assert len(log.read_text().split()) == 2
    log.unlink()
    if change == "config":
        job.write_text(job.read_text().replace("seed: 0", "seed: 5"))
    if change == "input":
        (tmp_path / "logs" / "0.csv").write_text("id,x,word,label\n1,0,w,1")
    if not change:
        before = files(out)
        refused = run(clicks(tmp_path / "other", 1), out, flags=["--runner", "PortableRunner", "--shared_filesystem"])
        assert refused.code == 1 and "--job_endpoint" in refused.output and files(out) == before
        next(out.glob("_recprep_work/*/finished/transform/1")).write_bytes(b"")  # As after a power cut.
    assert run(job, out, partial(_log_units, log), flags=()).code == 0
    assert len(log.read_text().split()) == (4 if change else 3)
    assert change or results(files(out)) == results(clean.new)
    assert files(out).keys() == {*recprep.manifest(out).paths, "manifest.json"}


def _damage_runs():
    read = storage.read_range
    storage.read_range = lambda path, *span: read(path, *span)[:: -1 if "/runs/" in path else 1]


def _die_before_the_commit():
    OutputFolder.commit = lambda *_: _die()


def test_damaged_work_is_dropped_and_a_job_killed_with_all_its_files_written_still_verifies(tmp_path, clean):
    work = tmp_path / "_recprep_work"
    ended = run(clean.job, tmp_path, _damage_runs)
    assert ended.code == 1 and "changed or cut short" in ended.output and not work.exists(), ended.output
    assert run(clean.job, tmp_path, _die_before_the_commit).code == -signal.SIGKILL
    assert run(clean.job, tmp_path).code == 0
    verified = command("verify", tmp_path)
    assert verified.code == 0, verified.output


def _repeat_every_task():
    """As a runner does that loses a bundle's result, or starts a spare copy: record and all, it is done twice."""

    once = Job.once

    def twice(job, name, task, *arguments):
        if not name.endswith(".all"):
            once(job, name, task, *arguments)
            job.wait_for_records()
            os.remove(job.path("finished", name))
        once(job, name, task, *arguments)

    Job.once = twice


def test_repeated_tasks_leave_each_row_once(tmp_path, clean):
    ended = run(clean.job, tmp_path, _repeat_every_task, flags=["--workers", 1])
    assert ended.code == 0, ended.output
    assert results(files(tmp_path)) == results(clean.new)


def _pause(folder):
    (folder / "paused").touch()
    wait_for((folder / "go").exists)


def test_a_second_job_is_kept_out(tmp_path, clean):
    out, pause = tmp_path / "out", partial(_log_units, tmp_path / "log", partial(_pause, tmp_path))
    first = start("run", clean.job, "--output", out, before=[a_unit_for_each_file, pause])
    try:
        wait_for((tmp_path / "paused").exists, first.process.is_alive)
        second = run(clean.job.with_name("job-1.yaml"), out)
    finally:
        (tmp_path / "go").touch()
        assert first.wait().code == 0
    assert second.code == 1 and "Another job is writing" in second.output
    assert results(files(out)) == results(clean.new)


def _fail_to_start():
    def compile_steps(*_):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    builtin._compile = compile_steps


@pytest.mark.parametrize("when", ["starting", "working"])
def test_a_worker_that_dies_fails_the_job(tmp_path, clean, when):
    death = _fail_to_start if when == "starting" else partial(_log_units, tmp_path / "log", partial(sys.exit, 0))
    ended = run(clean.job, tmp_path / "out", death)
    assert ended.code == 1 and "Traceback" not in ended.output
    assert ("Cannot allocate memory" if when == "starting" else "SystemExit: 0") in ended.output
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_the_clean_run_accounts_for_every_row(clean):
    rows = json.loads(clean.new["manifest.json"])["rows"]
    assert (rows["read"], rows["rejected"], rows["written"] + rows["sampled_out"]) == (1204, 4, 1200)
    assert results(clean.old) != results(clean.new)
