import os
import pty
import subprocess
import sys
import termios

import pytest

import recprep
from recprep import cli
from recprep.schemas.manifest import Manifest
from recprep.terminal import text
from tests.support import RECAP, example, write_records

JOB = str(RECAP / "job.yaml")
COMMAND = [sys.executable, "-m", "recprep"]


def test_check_prints_plan_and_schema(capsys):
    assert cli.execute(["check", JOB]) == 0
    printed = capsys.readouterr().out
    for line in (
        "rectify is_fav, is_reply to 3 h",
        "keep 11 of the first 16 columns of continuous",
        "bfloat16[batch, 11]",
        "  input.tfrecord.gz\nThe first 64 row(s) of 1 file(s):\n  all good\n",
    ):
        assert line in printed


def test_help_check_and_config_errors_load_no_heavy_library(tmp_path):
    (tmp_path / "bad.yaml").write_text("inputs: x\ninput_fields: [{input_name: a}]\ntasks: {b: {}}")
    script = f"""
import contextlib, sys
from recprep import cli
assert cli.execute(["run", {str(tmp_path / "bad.yaml")!r}, "--output", {str(tmp_path / "out")!r}]) == 1
with contextlib.suppress(SystemExit):
    cli.execute(["--help"])
assert not {{"tensorflow", "apache_beam", "numba"}} & sys.modules.keys()
assert cli.execute(["check", {JOB!r}]) == 0
assert not {{"tensorflow", "apache_beam"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_run_on_a_terminal_shows_a_bar_and_no_log_noise(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    arguments = [*COMMAND, "run", JOB, "--output", tmp_path]
    done = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=terminal, text=True, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode()
    assert f"{tmp_path}/report.html" in done.stdout
    assert "100%" in shown and "rows/s" in shown
    assert all(line.startswith(("transform", "write train")) for line in shown.splitlines() if line.strip())
    assert done.stdout.splitlines()[-1].strip() == "read 64 = written 64 + sampled out 0 + filtered 0 + rejected 0"


def test_bad_data_gives_one_line_and_no_dataset(tmp_path):
    write_records(tmp_path / "data", [example(x=[1, 2])])
    (tmp_path / "job.yaml").write_text("inputs: data\ninput_fields: [{input_name: x, input_type: INT64}]")
    done = subprocess.run(
        [*COMMAND, "run", "job.yaml", "--output", "out"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and not (tmp_path / "out").exists()
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"recprep: error: {tmp_path}/data, offset 0, feature 'x': found 2 values, not 1")


def test_keras_can_still_be_imported_after_a_quiet_run(tmp_path):
    script = f"import recprep; recprep.run({JOB!r}, {str(tmp_path)!r}); from tensorflow.keras import optimizers"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("words", "code", "expected"),
    [
        ([], 0, "recprep init clicks.csv"),
        (["help", "run"], 0, "--overwrite"),
        (["--version"], 0, f"recprep {recprep.__version__}"),
        (["init", "clicks.csv", "clicked"], 2, "[--label NAME]"),
    ],
)
def test_finding_the_way(capsys, words, code, expected):
    with pytest.raises(SystemExit) as stopped:
        cli.execute(words)
    assert stopped.value.code == code and expected in "".join(capsys.readouterr())


def test_a_file_is_refused_as_the_output(tmp_path, capsys):
    (tmp_path / "out").write_text("mine")
    assert cli.execute(["run", JOB, "-o", str(tmp_path / "out")]) == 1
    assert "is a file, but a dataset is a folder" in capsys.readouterr().err


def test_the_summary_names_what_needs_a_look():
    def use(new, full, unknown):
        return {"tokens": 9, "new": new, "full": full, "out_of_vocabulary": unknown}

    manifest = Manifest(
        written_by="recprep",
        config={},
        schema={"features": {}, "labels": {}},
        layout="example",
        compression="none",
        splits={},
        rows={"read": 5, "resumed": 2, "written": 6, "sampled_out": 0, "filtered": 0, "rejected": 0, "pending": 1},
        skipped_files=["logs/_b.csv"],
        joins={"joins.0": {"table": "users", "by": ["user"], "rows": 5, "matched": 2}},
        vocabularies={"calm": use(0, False, 0.01), "grown": use(2, False, 0), "tight": use(0, True, 0.01)},
    )
    assert text.accounting(manifest).splitlines() == [
        "  joins.0: 2 of 5 rows (40.0%) match by user",
        "  vocabulary of grown: 9 tokens, 2 new",
        "  vocabulary of tight: 9 tokens, full, about 1.0% out of vocabulary",
        "  skipped, since a name that starts with _ or . hides it: logs/_b.csv",
        "  read 5 + resumed 2 = written 6 + sampled out 0 + filtered 0 + rejected 0 + pending 1",
    ]
