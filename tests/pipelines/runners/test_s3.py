"""A store whose ETags, as under SSE-KMS, say nothing of an object's content. SeaweedFS's are digests."""

import errno
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import locate
from recprep.pipelines.sources.catalogs.locations import local
from recprep.schemas.inputs import Table
from tests.pipelines.runners.emulator import serving

DATA = bytes(range(256)) * 8000


class Encrypted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        kept = {name: value for name, value in self.headers.items() if name.startswith("x-amz-meta-")}
        self.server.about = kept | {"ETag": f'"{uuid.uuid4().hex}"', "Last-Modified": self.date_time_string()}
        self.server.data = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, 0)

    def do_HEAD(self):
        self.answer(200, len(self.server.data))

    def do_GET(self):
        if self.headers["If-Match"] != self.server.about["ETag"]:
            return self.answer(412, 0)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.answer(206, last + 1 - first)
        return self.wfile.write(self.server.data[first : last + 1])

    def answer(self, status, length):
        self.send_response(status)
        for header in (self.server.about | {"Content-Length": length}).items():
            self.send_header(*header)
        self.end_headers()


def test_a_reader_goes_on_if_the_same_bytes_are_written_again_but_not_if_others_are(no_cloud):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Encrypted)) as server:
        no_cloud.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        storage.write(path := "s3://data/run", DATA)
        with storage.open_read(path) as stream, storage.open_read(path) as other:
            head = stream.read(10)
            storage.write(path, DATA)
            assert head + stream.read() == DATA
            storage.write(path, DATA[::-1])
            with pytest.raises(OSError, match="replaced while it was read") as error:
                other.read()
            assert error.value.errno == errno.ESTALE


@pytest.mark.parametrize("scheme", ["s3a", "s3n"])
def test_hadoops_schemes_mean_s3_in_every_path(scheme, monkeypatch):
    url = f"{scheme}://data/logs"
    assert Table.parse({"inputs": f"{url}/*.csv", "input_fields": []}).inputs == ["s3://data/logs/*.csv"]
    assert locate(url) == local(url) == "s3://data/logs"
    monkeypatch.setenv("RECPREP_MOUNTS", f"{scheme}://data=/mnt/data,dbfs:={scheme}://root")
    assert [local(url), local("dbfs:/logs")] == ["/mnt/data/logs", "s3://root/logs"]
