"""A host with Prism, Beam's worker pool, and Flink's REST API as far as a job in one jar needs it.

Flink itself is not involved. Run it in a network namespace, in a process group that is killed as a whole.
"""

import email
import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_job_api_pb2_grpc, beam_runner_api_pb2
from google.protobuf import json_format, struct_pb2

from tests.pipelines.runners.hosts import listens
from tests.pipelines.runners.processes import wait_for

REST, SERVICE, POOL = 8081, 8099, 50000
_ENDS = {api.JobState.DONE: "FINISHED", api.JobState.FAILED: "FAILED", api.JobState.CANCELLED: "CANCELED"}


class Flink(ThreadingHTTPServer):
    def __init__(self, address, site):
        """As Beam's container would, it installs the job's wheel in `site`. It opens no path of the client's."""
        pool = sys.executable, "-m", "apache_beam.runners.worker.worker_pool_main", "--service_port", str(POOL)
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.Popen(pool, cwd=site.parent, env=environment)
        subprocess.Popen(["prism", "--job_port", str(SERVICE), "--serve_http=false"])
        wait_for(lambda: listens("127.0.0.1", SERVICE) and listens("127.0.0.1", POOL))
        self.prism = beam_job_api_pb2_grpc.JobServiceStub(grpc.insecure_channel(f"127.0.0.1:{SERVICE}"))
        self.site = site
        super().__init__((address, REST), _Handler)

    def run(self):
        def stored(name, message):
            return json_format.Parse(self.jar.read(f"BEAM-PIPELINE/pipeline/{name}.json"), message)

        pipeline = stored("pipeline", beam_runner_api_pb2.Pipeline())
        self.options, self.errors = stored("pipeline-options", struct_pb2.Struct()), []
        for environment in pipeline.components.environments.values():
            for artifact in environment.dependencies:
                path = beam_runner_api_pb2.ArtifactFilePayload.FromString(artifact.type_payload).path
                content = self.jar.read(path.removeprefix("classpath://"))
                if path.endswith(".whl"):
                    zipfile.ZipFile(io.BytesIO(content)).extractall(self.site)
            del environment.dependencies[:]
        prepared = self.prism.Prepare(api.PrepareJobRequest(pipeline=pipeline, pipeline_options=self.options))
        self.job = self.prism.Run(api.RunJobRequest(preparation_id=prepared.preparation_id)).job_id
        self.listener = threading.Thread(target=self._note_errors, daemon=True)
        self.listener.start()

    def _note_errors(self):
        for each in self.prism.GetMessageStream(api.JobMessagesRequest(job_id=self.job)):
            if each.message_response.importance == api.JobMessage.JOB_MESSAGE_ERROR:
                self.errors.insert(0, {"stacktrace": each.message_response.message_text, "timestamp": 0})

    def end(self):
        return _ENDS.get(self.prism.GetState(api.GetJobStateRequest(job_id=self.job)).state)

    def answer(self, method, path, headers, body):
        match method, *path.split("/")[2:]:
            case "GET", "config":
                return 200, {"flink-version": "2.0.0"}
            case "POST", "jars", "upload":
                form = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + body)
                self.jar = zipfile.ZipFile(io.BytesIO(form.get_payload(0).get_payload(decode=True)))
                return 200, {"filename": "/uploads/job.jar"}
            case "POST", "jars", "job.jar", "run":
                self.run()
                return 200, {"jobid": "1"}
            case "DELETE", "jars", "job.jar":
                return 200, {}
            case "GET", "jobs", "1", "execution-result":
                return 200, {"status": {"id": "COMPLETED" if self.end() else "IN_PROGRESS"}}
            case "GET", "jobs", "1":
                return 200, {"state": self.end()}
            case "GET", "jobs", "1", "config":
                return 200, json_format.MessageToDict(self.options)
            case "GET", "jobs", "1", "exceptions":
                self.listener.join(5)
                return 200, {"exceptionHistory": {"entries": self.errors}}
            case "PATCH", "jobs", "1?mode=cancel":
                self.prism.Cancel(api.CancelJobRequest(job_id=self.job))
                return 202, {}
        return 404, {"errors": ["Not found"]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content = self.server.answer(self.command, self.path, self.headers, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    Flink(sys.argv[1], Path(sys.argv[2])).serve_forever()
