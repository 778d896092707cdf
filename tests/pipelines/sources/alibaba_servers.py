"""MaxCompute and DataHub on loopback, answering as the vendor's SDKs expect. Neither real service is involved."""

import contextlib
import http.server
import json
import threading
import time
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

import google_crc32c
import pyarrow as pa

KEY = "key-id-1234"


@contextlib.contextmanager
def serving(answer, tls=None):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if KEY in self.headers.get("Authorization", ""):
                status, content = answer(
                    url.path, dict(parse_qsl(url.query, keep_blank_values=True)), body, self.headers
                )
            else:
                message = f"Unknown key in {self.headers.get('Authorization')}"
                status, content = (
                    403,
                    {"Code": "Unauthorized", "Message": message, "ErrorCode": "Unauthorized", "ErrorMessage": message},
                )
            kind = "json" if isinstance(content, dict) else "xml"
            content = json.dumps(content) if isinstance(content, dict) else content
            content = content.encode() if isinstance(content, str) else content
            self.send_response(status)
            self.send_header("Content-Type", f"application/{kind}")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class MaxCompute:
    """The table `p.t`, partitioned by `dt`. It has no partitions if their only name is None."""

    def __init__(self, types, partitions, batch_rows=7, chunk_bytes=500):
        self.batch_rows, self.chunk_bytes = batch_rows, chunk_bytes
        columns = [{"name": name, "type": kind} for name, kind in types.items()]
        keys = [] if None in partitions else [{"name": "dt", "type": "string"}]
        self.schema, self.modified, self.opened = {"columns": columns, "partitionKeys": keys}, 1_706_702_400, []
        self.partitions, self.sessions, self.asked, self.short = partitions, [], set(), 0

    def __call__(self, path, query, body, headers):
        if path == "/projects/p/tunnel":
            return 200, headers["Host"]
        if path != "/projects/p/tables/t":
            return (
                404,
                "<Error><Code>NoSuchObject</Code>"
                "<Message>Table not found</Message><RequestId>1</RequestId><HostId/></Error>",
            )
        if "partitions" in query:  # One a page.
            names, page = list(self.partitions), int(query.get("marker", 0))
            names = [query["partition"].partition("=")[2].strip("'")] if "partition" in query else names
            marker = page + 1 if page + 1 < len(names) else ""
            size = f"<PartitionSize>{200 * len(self.partitions[names[page]])}</PartitionSize>"
            about = f"<LastModifiedTime>{self.modified}</LastModifiedTime>{size}"
            partition = f'<Partition><Column Name="dt" Value="{names[page]}"/>{about}</Partition>'
            return 200, f"<Partitions><Marker>{marker}</Marker>{partition}</Partitions>"
        if "downloads" in query:
            self.opened.append(time.monotonic())
            self.sessions.append(self.partitions[query.get("partition", "").partition("=")[2] or None])
        elif "downloadid" not in query:
            about = {"lastModifiedTime": self.modified, "size": 200 * sum(map(len, self.partitions.values()))}
            schema = escape(json.dumps(self.schema | about))
            return 200, f'<Table><Name>t</Name><Schema format="Json">{schema}</Schema></Table>'
        number = int(query.get("downloadid", len(self.sessions) - 1))
        table = self.sessions[number]
        if "data" not in query:
            return 200, {
                "DownloadID": str(number),
                "Status": "normal",
                "RecordCount": len(table),
                "Schema": self.schema,
            }
        start, count = map(int, query["rowrange"].strip("()").split(","))
        self.asked |= set(columns := query["columns"].split(","))
        rows = table.select([name for name in table.column_names if name in columns]).slice(start, count - self.short)
        data = b"".join(batch.serialize() for batch in rows.to_batches(self.batch_rows))
        return 200, _in_checked_chunks(data, self.chunk_bytes)


def _in_checked_chunks(data, size):
    whole = len(data) // size * size
    chunks = [
        data[at : at + size] + google_crc32c.value(data[at : at + size]).to_bytes(4) for at in range(0, whole, size)
    ]
    return b"".join([size.to_bytes(4), *chunks, data[whole:], google_crc32c.value(data).to_bytes(4)])


class DataHub:
    """The topic `p/t`. Record `n` of a shard came `n` seconds after `start`.

    An `awkward` one throttles, and gives short and empty pages.
    """

    def __init__(self, types, shards, start, awkward=True):
        self.awkward = awkward
        self.schema = json.dumps({"fields": [{"name": name, "type": kind} for name, kind in types.items()]})
        self.shards, self.start, self.oldest, self.reads = shards, start, 0, 0

    def __call__(self, path, query, body, headers):
        if path == "/projects/p/topics/t":
            return 200, {"RecordType": "TUPLE", "RecordSchema": self.schema, "CreateTime": self.start}
        if path == "/projects/p/topics/t/shards":
            shards = [{"ShardId": str(number), "State": "ACTIVE"} for number in range(len(self.shards))]
            return 200, {"Shards": shards, "Protocol": "http1.1", "Interval": 500}
        if not path.startswith("/projects/p/topics/t/shards/"):
            return 404, {"ErrorCode": "NoSuchTopic", "ErrorMessage": "The topic does not exist"}
        if "lz4" in headers.get("Content-Encoding", ""):
            body = pa.decompress(body, int(headers["x-datahub-content-raw-size"]), "lz4_raw", asbytes=True)
        records, request = self.shards[int(path.rpartition("/")[2])], json.loads(body)
        if request["Action"] == "cursor":
            by_time = -((self.start - request.get("SystemTime", 0)) // 1000)
            places = {"OLDEST": self.oldest, "LATEST": len(records) - 1, "SYSTEM_TIME": by_time}
            at = places.get(request["Type"], request.get("Sequence")) if records else -1
            if records and not self.oldest <= at < len(records):
                return 400, {"ErrorCode": "SeekOutOfRange", "ErrorMessage": "Seek out of range"}
            return 200, {"Cursor": f"at{at}", "RecordTime": self.start + 1000 * at, "Sequence": at}
        self.reads += self.awkward
        if self.reads % 5 == 2:
            return 429, {"ErrorCode": "LimitExceeded", "ErrorMessage": "Slow down"}
        most = 9 if self.awkward else 1000
        first, count = int(request["Cursor"][2:]), 0 if self.reads % 5 == 3 else min(request["Limit"], most)
        page = [{"Data": records[at], "Sequence": at, "SystemTime": 0} for at in range(len(records))[first:][:count]]
        return 200, {
            "NextCursor": f"at{first + len(page)}",
            "RecordCount": len(page),
            "StartSeq": first,
            "Records": page,
        }
