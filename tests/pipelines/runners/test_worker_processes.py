"""Local workers as processes, which a large job on many cores gets by itself."""

import errno
import os
import pathlib
import signal

import fastavro
import pytest
import yaml

from recprep.pipelines.runners import local as local_runner
from recprep.pipelines.runners import machine
from recprep.terminal.progress import ProgressDisplay
from tests.pipelines.runners.jobs import a_unit_for_each_file, clicks, files, results
from tests.pipelines.runners.processes import command, start, wait_for

PROCESSES = ["--workers", 2, "--direct_running_mode", "multi_processing"]
LABEL = """
import os, pathlib, signal, sys, time

def label(values):
    if "loky" in " ".join(sys.orig_argv):
        (pathlib.Path({folder!r}) / f"{{os.getpid()}}.worker").touch()
        {then}
    return values
"""


def job_that_notes_its_workers(folder, then="pass", **more):
    (folder / "label.py").write_text(LABEL.format(folder=str(folder), then=then))
    return clicks(folder, tasks={"label": {"label_fn": "label.py:label"}}, **more)


def workers(folder):
    return [int(path.stem) for path in folder.glob("*.worker")]


def any_running(folder):
    stats = [pathlib.Path(f"/proc/{worker}/stat") for worker in workers(folder)]
    return any(stat.exists() and ") Z " not in stat.read_text() for stat in stats)


def a_small_job_counts_as_large():
    local_runner._MOST_THREADS = local_runner._LEAST_BYTES = local_runner._PROCESS_BYTES = 1


def test_many_workers_on_a_large_job_are_processes_and_write_the_same_bytes(tmp_path):
    job, before = job_that_notes_its_workers(tmp_path), [a_unit_for_each_file]
    assert command("run", job, "--output", tmp_path / "threads", "--workers", 8, before=before).code == 0
    assert not workers(tmp_path)
    before.append(a_small_job_counts_as_large)
    ended = command("run", job, "--output", tmp_path / "processes", "--workers", 2, before=before)
    assert ended.code == 0 and "transform: 1,204 rows" in ended.output, ended.output
    assert len(workers(tmp_path)) == 2 and not any_running(tmp_path)
    assert results(files(tmp_path / "processes")) == results(files(tmp_path / "threads"))


def test_a_users_own_module_keeps_threads_unless_processes_are_asked_for_and_finds_its_data(tmp_path):
    job, before = job_that_notes_its_workers(tmp_path), [a_small_job_counts_as_large]
    (tmp_path / "label.py").write_text("import rules\n" + (tmp_path / "label.py").read_text())
    (tmp_path / "rules.py").write_text("import pathlib\nLEAST = pathlib.Path(__file__).with_name('least').read_text()")
    (tmp_path / "least").write_text("1")
    assert command("run", job, "--output", tmp_path / "threads", "--workers", 2, before=before).code == 0
    assert not workers(tmp_path)
    ended = command("run", job, "--output", tmp_path / "processes", *PROCESSES)
    assert ended.code == 0 and workers(tmp_path), ended.output


def a_little_avro_counts_as_much():
    local_runner._LEAST_SERIAL_BYTES = local_runner._PROCESS_BYTES = 1


def test_even_two_workers_are_processes_for_a_client_that_holds_the_gil(tmp_path):
    job, before = job_that_notes_its_workers(tmp_path), [a_little_avro_counts_as_much]
    assert command("run", job, "--output", tmp_path / "text", "--workers", 2, before=before).code == 0
    assert not workers(tmp_path)
    with open(tmp_path / "log.avro", "wb") as stream:
        columns = [{"name": name, "type": "long"} for name in ("label", "item")]
        fastavro.writer(stream, {"type": "record", "name": "Row", "fields": columns}, [{"label": 1, "item": 2}] * 50)
    fields = [{"input_name": name, "input_type": "INT64"} for name in ("label", "item")]
    config = {"inputs": "log.avro", "input_fields": fields, "tasks": {"label": {"label_fn": "label.py:label"}}}
    (job := tmp_path / "avro.yaml").write_text(yaml.safe_dump(config))
    ended = command("run", job, "--output", tmp_path / "avro", "--workers", 2, before=before)
    assert ended.code == 0 and "written 50" in ended.output and workers(tmp_path), ended.output


@pytest.mark.parametrize(
    ("then", "more", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", {}, "A worker process died (SIGKILL(-9))"),
        ("pass", {"ignore_data_errors": False}, "0.csv, line 302"),
    ],
)
def test_a_failure_in_a_process_ends_the_job_with_its_cause(tmp_path, then, more, message):
    ended = command("run", job_that_notes_its_workers(tmp_path, then, **more), "--output", tmp_path / "out", *PROCESSES)
    assert ended.code == 1 and message in ended.output and "Traceback" not in ended.output, ended.output
    assert not (tmp_path / "out" / "manifest.json").exists() and not any_running(tmp_path)


def test_workers_do_not_outlive_a_killed_driver(tmp_path):
    driver = start(
        "run", job_that_notes_its_workers(tmp_path, "time.sleep(1)"), "--output", tmp_path / "out", *PROCESSES
    )
    wait_for(lambda: workers(tmp_path), driver.process.is_alive)
    os.kill(driver.process.pid, signal.SIGKILL)
    assert driver.wait().code == -signal.SIGKILL
    wait_for(lambda: not any_running(tmp_path))


def break_the_display():
    def advance(*_):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    ProgressDisplay.advance = advance


def test_a_closed_terminal_is_not_taken_for_a_dead_worker(tmp_path):
    job = job_that_notes_its_workers(tmp_path)
    ended = command("run", job, "--output", tmp_path / "out", *PROCESSES, before=[break_the_display])
    assert ended.code == 1 and "Broken pipe" in ended.output and not any_running(tmp_path)


def test_a_container_limits_cores_and_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    whole = machine.cores(), machine.memory()
    for cpu, memory, expected in [("max 100000", "max", whole), ("50000 100000", "4096", (1, 4096))]:
        (tmp_path / "cpu.max").write_text(cpu)
        (tmp_path / "memory.max").write_text(memory)
        assert (machine.cores(), machine.memory()) == expected
