"""The command line in a process of its own, forked from one that has imported the libraries but not run them."""

import ctypes
import errno
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["tensorflow", "pytest", "recprep.job", "recprep.pipelines.job.driver", "recprep.pipelines.runners.portable.launch"]
)
_HANG_SECONDS = 300
_NEW_MOUNT_NAMESPACE = 0x20000


class Ended(NamedTuple):
    code: int
    output: str


class Started:
    def __init__(self, function, *args, before=()):
        """`before` are functions that the new process calls first."""
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = _CONTEXT.Process(target=_main, args=(self._log.name, dict(os.environ), before, function, args))
        self.process.start()

    def printed(self):
        return Path(self._log.name).read_text()

    def end(self):
        self.process.kill()
        return self.wait()

    def wait(self):
        if self._log.closed:
            return None
        with self._log:
            try:
                self.process.join(_HANG_SECONDS)
                assert self.process.exitcode is not None, f"it hangs after printing: {self._log.read()}"
            finally:
                self.process.kill()
            return Ended(self.process.exitcode, self.printed())


def _main(log, environment, before, function, args):
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for step in before:
        step()
    function(*args)


def _command(*args):
    from recprep import cli

    sys.argv = ["recprep", *map(str, args)]
    cli.main()


def start(*args, before=()):
    return Started(_command, *args, before=before)


def command(*args, before=()):
    return start(*args, before=before).wait()


def wait_for(condition, alive=lambda: True):
    for _ in range(_HANG_SECONDS * 20):
        if condition():
            return
        assert alive(), "the process ended first"
        time.sleep(0.05)
    raise TimeoutError


def own_disk(folder, size):
    """Mounts an empty disk that no other process sees."""
    assert ctypes.CDLL(None).unshare(_NEW_MOUNT_NAMESPACE) == 0
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)


def strike(folder, point, fault):
    """Brings about `fault` just before change number `point` to the files below `folder`, counted from 0."""
    changes = itertools.count()

    def hook(event, args):
        writes = event == "open" and args[1] and "w" in args[1]
        if not (writes or event in ("os.rename", "os.remove", "os.rmdir")):
            return
        # `rmtree` names files relative to an open folder.
        inside = event != "open" and args[-1] != -1
        path = os.path.join(os.readlink(f"/proc/self/fd/{args[-1]}"), args[0]) if inside else str(args[0])
        if not path.startswith(str(folder)) or not (writes or os.path.lexists(path)):
            return
        if event == "os.rmdir" and os.listdir(path):  # It will fail, and change nothing.
            return
        number = next(changes)
        if fault == "full disk":
            if number >= point and writes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        elif number == point:
            os.kill(os.getpid(), {"kill": signal.SIGKILL, "Ctrl-C": signal.SIGINT}[fault])

    sys.addaudithook(hook)
