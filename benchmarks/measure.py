"""The wall time and peak memory of a whole process."""

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# A child's peak memory starts at its parent's, so a bare interpreter stands between the harness and the command.
_LAUNCHER = """
import glob, os, sys, threading, time

def resident(process):
    try:
        lists = (open(path).read() for path in glob.glob(f"/proc/{process}/task/*/children"))
        children = " ".join(lists).split()
        return int(open(f"/proc/{process}/statm").read().split()[1]) * page_kb + sum(map(resident, children))
    except OSError:
        return 0

def watch():
    while True:
        peaks.append(resident(child))
        time.sleep(0.1)

peaks, page_kb, start = [], os.sysconf("SC_PAGE_SIZE") // 1024, time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
threading.Thread(target=watch, daemon=True).start()
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, max([usage.ru_maxrss, *peaks]))
sys.exit(os.waitstatus_to_exitcode(status))
"""
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class BenchmarkError(Exception):
    """A contender failed, or did not do the work that it was given."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    """The peak resident memory of the process with its children. Outside Linux, that of the largest of them."""


def run(command: Sequence[str | Path], *, fails_with: str | None = None) -> Usage:
    """Runs a command from the repository's root. It must succeed, or else fail and print `fails_with`."""
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _LAUNCHER, *words],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        errors="replace",
    )
    as_expected = done.returncode == 0 if fails_with is None else done.returncode != 0 and fails_with in done.stderr
    if not as_expected:
        wanted = "" if fails_with is None else f", but should fail with {fails_with!r}"
        raise BenchmarkError(f"`{shlex.join(words)}` exited with {done.returncode}{wanted}:\n{done.stderr[-3000:]}")
    seconds, peak = done.stdout.split()
    return Usage(float(seconds), int(peak) * _RSS_UNIT)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{model[1] if model else platform.machine()}, {CORES} cores, {memory / 2**30:.0f} GiB; "
        f"{platform.system()}, Python {platform.python_version()}"
    )
