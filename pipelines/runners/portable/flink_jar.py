"""Mends Beam's client of Flink's REST API, which submits a job as one jar. It uses Beam's private API."""

import shutil
from typing import Any

import requests
from apache_beam.runners.portability.flink_uber_jar_job_server import FlinkBeamJob, FlinkUberJarJobServer

from recprep.pipelines.runners.failures import LaunchRefused, root_cause


def mend_jar_server(server: Any) -> None:
    """Refuses an address at which no Flink answers. Any other kind of job server stays as it is."""
    if not isinstance(server, FlinkUberJarJobServer):
        return
    shutil.rmtree(server._temp_dir)  # Beam neither uses nor removes it.
    try:
        server.flink_version()
    except (requests.RequestException, KeyError) as error:
        raise LaunchRefused(
            f"--flink_master: no Flink answers at {server._master_url} ({root_cause(error)}). Give the address of "
            "the JobManager's REST API, whose port is 8081 by default"
        ) from None

    def create_beam_job(*job: Any) -> FlinkBeamJob:
        return _Job(server._master_url, server.executable_jar(), *job, artifact_port=server._artifact_port)

    server.create_beam_job = create_beam_job


class _Job(FlinkBeamJob):
    def cancel(self) -> None:
        """Beam posts to a path that Flink does not have."""
        self.request(requests.patch, f"v1/jobs/{self._flink_job_id}?mode=cancel", expected_status=202)
        self.delete_jar()

    def get(self, path: str, **options: Any) -> Any:
        """Beam looks for a job's errors under a key that Flink 2 no longer has."""
        answer = super().get(path, **options)
        if path.endswith("/exceptions"):
            newest_first = answer["exceptionHistory"]["entries"]
            answer["all-exceptions"] = [each | {"exception": each["stacktrace"]} for each in reversed(newest_first)]
        return answer
