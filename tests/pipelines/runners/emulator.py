"""The Cloud Storage emulator on loopback, with a log of its requests and faults on demand."""

import contextlib
import logging
import re
import threading
import uuid
from functools import partial
from http.server import HTTPServer
from urllib.parse import unquote

from gcp_storage_emulator.handlers.buckets import create_bucket
from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage

logging.getLogger("gcp_storage_emulator").setLevel(logging.ERROR)


@contextlib.contextmanager
def serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class Emulator(HTTPServer):
    request_queue_size = 128

    def __init__(self, address="127.0.0.1"):
        self.storage = Storage(use_memory_fs=True)
        self.requests = []
        self.fault = None
        """A function of the handler. If it returns true, it has answered the request."""
        super().__init__((address, 0), partial(_Handler, self.storage))

    def new_bucket(self):
        self.storage.wipe()  # The emulator slows with every object that it has held.
        create_bucket(name := f"b{uuid.uuid4().hex}", self.storage)
        return f"gs://{name}"

    def handle_error(self, request, address):
        """Tests kill clients in the middle of a request."""


class _Handler(RequestHandler):
    def parse_request(self):
        if not super().parse_request():
            return False
        self.server.requests.append((self.command, unquote(self.path), self.headers.get("Range")))
        return not (self.server.fault and self.server.fault(self))

    def do_DELETE(self):
        """The emulator ignores `ifGenerationMatch`."""
        if condition := re.search(r"/b/([^/]+)/o/([^?]+)\?.*ifGenerationMatch=(\d+)", self.path):
            found = self.server.storage.objects.get(condition[1], {}).get(unquote(condition[2]))
            if found and str(found["generation"]) != condition[3]:
                return self.answer(412)
        return super().do_DELETE()

    def answer(self, status, body=b"", length=None):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        self.wfile.write(body)
        return True
