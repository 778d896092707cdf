"""A Dask scheduler and two workers on three hosts, with buckets on a fourth. Workers fail when they are told to."""

import contextlib
import itertools
import os
import signal
import subprocess
import threading
import time
from functools import partial

from recprep.pipelines.job import locks
from recprep.pipelines.job.output_folder import OutputFolder
from recprep.pipelines.runners import own_process
from recprep.pipelines.runners.attempt import Attempt
from recprep.pipelines.runners.job import Job
from recprep.pipelines.storage import objects
from tests.large_jobs import as_a_large_job, sizes_of_a_large_job
from tests.pipelines.runners.hosts import listens, server
from tests.pipelines.runners.processes import Started, wait_for

REAL_TIMES = bool(os.environ.get("REAL_TIMES"))
"""Set it to wait out the real lease and time-outs, where the tests take a tenth."""
SCALE = 1 if REAL_TIMES else 0.1
PORT = 8786
UNIT_BYTES = 4000
"""For the workers, after the order "large job"."""


def scale_times():
    locks.RENEW_SECONDS *= SCALE
    locks.EXPIRY_SECONDS *= SCALE
    objects.LONGEST_PAUSE_SECONDS *= SCALE


@contextlib.contextmanager
def buckets(host, folder, environment):
    """Makes `gs://data` and `s3://data`."""
    import boto3

    at, quiet = host.address, {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    (folder / "gcs" / "data").mkdir(parents=True)
    environment.setenv("STORAGE_EMULATOR_HOST", f"http://{at}:4443")
    environment.setenv("AWS_ENDPOINT_URL", f"http://{at}:8333")
    gcs = f"fake-gcs-server -scheme http -backend memory -data {folder}/gcs -external-url http://{at}:4443"
    s3 = f"weed server -s3 -ip {at} -dir {folder} -master.telemetry=false -master.volumeSizeLimitMB 64 -volume.max 50"
    with (
        server(at, 4443, *host.inside, *gcs.split(), **quiet),
        server(at, 8333, *host.inside, *s3.split(), cwd=folder, **quiet),
    ):
        boto3.Session().client("s3").create_bucket(Bucket="data")
        yield


class Cluster(contextlib.ExitStack):
    def __init__(self, hosts, hidden, orders):
        super().__init__()
        self.scheduler, *self.hosts = hosts
        self.address, self.orders, self._hidden = f"tcp://{self.scheduler.address}:{PORT}", orders, hidden
        self._workers, self._names = {}, itertools.count()

    def start(self):
        self._scheduler = self._on(self.scheduler, "scheduler", "--no-dashboard", "--host", self.scheduler.address)
        wait_for(lambda: listens(self.scheduler.address, PORT), self._scheduler.process.is_alive)

    def _on(self, host, *command, before=()):
        started = Started(_dask, *command, before=[partial(host.enter, self._hidden), *before])
        self.callback(started.end)
        return started

    def add_worker(self, host, *before):
        flags = "--no-nanny", "--no-dashboard", "--nthreads", "1", "--preload", own_process.__name__
        name, obey = f"worker-{next(self._names)}", partial(_obey, self.orders, self.hosts.index(host))
        return self._on(host, "worker", self.address, "--name", name, *flags, before=[scale_times, obey, *before])

    def revive(self):
        """Starts a worker on each host that lacks one, as a nanny would."""
        for host in self.hosts:
            if host not in self._workers or not self._workers[host].process.is_alive():
                self._workers[host] = self.add_worker(host)

    def kill(self, host):
        self._workers.pop(host).end()

    def workers(self):
        import distributed

        with distributed.Client(self.address, set_as_default=False) as client:
            return len(client.nthreads())

    def order(self, action, task):
        (self.orders / f"{action} {task.replace('/', '+')}").touch()

    def stalled(self, driver):
        """Waits for a worker to stall, and returns its host."""
        wait_for(lambda: list(self.orders.glob("stalled *")), driver.process.is_alive)
        return self.hosts[int(next(self.orders.glob("stalled *")).name.split()[1])]

    def go_on(self):
        for order in self.orders.glob("stalled *"):
            order.unlink()

    def log(self, event):
        """The host and the task, for each time that one `began`, `died` or `ended`."""
        lines = (self.orders / "log").read_text().splitlines()
        return [tuple(line.split()[1:]) for line in lines if line.startswith(event)]


def _dask(command, *flags):
    import dask
    from distributed.cli import dask_scheduler, dask_worker

    if not REAL_TIMES:
        dask.config.set({"distributed.comm.timeouts.tcp": "13s"})  # About the least that it takes.
    try:
        {"scheduler": dask_scheduler, "worker": dask_worker}[command].main(flags)
    finally:
        threading.Event().wait()  # Dask would end a worker that it has given up on, and its stale task with it.


def _obey(orders, host):
    def note(event, name):
        with open(orders / "log", "a") as log:
            log.write(f"{event} {host} {name}\n")

    def took(action, name, new_name):
        with contextlib.suppress(FileNotFoundError):
            return (orders / f"{action} {name.replace('/', '+')}").rename(orders / new_name)

    def obeying(name, call, *arguments):
        note("began", name)
        try:
            stall = took("stall", name, f"stalled {host}")
            while stall and stall.exists():
                time.sleep(0.05)
            result = call(*arguments)
            if took("die", name, "dead"):  # Its files are written, and its record is not.
                note("died", name)
                os.kill(os.getpid(), signal.SIGKILL)
            return result
        finally:
            note("ended", name)

    def sized(attempt, last=False):
        if (orders / "large job").exists():
            as_a_large_job(UNIT_BYTES)
        else:
            for module, name, value in usual_sizes:
                setattr(module, name, value)
        return task(attempt, last)

    usual_sizes = [(module, name, getattr(module, name)) for module, name, _ in sizes_of_a_large_job(UNIT_BYTES)]
    once, move, task = Job.once, OutputFolder._move, Attempt.task
    Attempt.task = sized
    Job.once = lambda job, name, task, *arguments: once(job, name, partial(obeying, name, task), *arguments)
    OutputFolder._move = lambda folder, paths: obeying(f"commit:{paths[0]}", move, folder, paths)
