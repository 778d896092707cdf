"""Uses of Beam's private API, for which setup.py pins its minor version."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker.statesampler import StateSampler

_SAMPLING_MS = 5


class LocalRunner(FnApiRunner):
    def run_stages(self, *arguments: Any) -> Any:
        """Each bundle ends by waiting for the thread that times it, which by default sleeps for up to 200 ms."""
        start = StateSampler.__init__
        usual, start.__defaults__ = start.__defaults__, (_SAMPLING_MS,)
        try:
            return super().run_stages(*arguments)
        finally:
            start.__defaults__ = usual

    def _schedule_ready_bundles(self, context: Any) -> None:
        """Beam's watermarks can stall behind a Flatten, which tensorflow-transform's analyzers use.

        In a batch job the first waiting stage, in their topological order, has all its input, so it is started.
        """
        super()._schedule_ready_bundles(context)
        ready, pending = context.queues.ready_inputs, context.queues.watermark_pending_inputs
        if len(ready) or not len(pending):
            return
        waiting = [pending.deque() for _ in range(len(pending))]
        first = min((stage for (stage, _), _ in waiting), key=list(context.stages).index)
        for (stage, watermark), data in waiting:
            if stage == first:
                ready.enque((stage, data))
            else:
                pending.enque(((stage, watermark), data))


def watch_job_service(
    runner: Any,
    stack: contextlib.ExitStack,
    check_flags: Callable[[list[str] | None], None],
    mend_server: Callable[[Any], None],
    outlives_ctrl_c: bool,
) -> None:
    """Only a job service knows its runner's own flags. One that Beam starts for us is stopped with `stack`."""
    start_server, connect = runner.default_job_server, runner.create_job_service

    def default_job_server(options: Any) -> Any:
        stack.callback((server := start_server(options)).stop)
        mend_server(server)
        return _ServerIgnoringCtrlC(server) if outlives_ctrl_c else server

    def create_job_service(options: Any) -> Any:
        handle, request = connect(options), beam_job_api_pb2.DescribePipelineOptionsRequest()
        described = handle.job_service.DescribePipelineOptions(request, handle.timeout).options
        # The service that packs a job into a jar passes on any flag, and knows none.
        check_flags(None if handle._retain_unknown_options else [option.name for option in described])
        return handle

    runner.default_job_server, runner.create_job_service = default_job_server, create_job_service


def keep_errors_from_the_log(result: Any) -> None:
    """Beam logs a failed portable job's tracebacks before it raises them. Here they are only kept for that."""

    def others(messages: Iterator[Any]) -> Iterator[Any]:
        for message in messages:
            if message.message_response.importance == beam_job_api_pb2.JobMessage.JOB_MESSAGE_ERROR:
                result._messages.append(message)
            else:
                yield message

    result._message_stream = others(result._message_stream)


class _ServerIgnoringCtrlC:
    """A job server through which the job can still be cancelled.

    A terminal sends the signal to the server's process too, and Beam's own handler would stop the server first.
    """

    def __init__(self, server: Any) -> None:
        self._server = server

    def start(self) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return self._server.start()
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # A new process inherits this.
        try:
            return self._server.start()
        finally:
            signal.signal(signal.SIGINT, handler)
