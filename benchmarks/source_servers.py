"""How the `sources` suite serves rows from each kind of server, and the bare client call that reads them.

The servers are the tests' own, on loopback. They run in other processes, so their CPU time is not counted, but they
share the cores.
"""

import contextlib
import io
import json
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import pyarrow as pa

from benchmarks.source_formats import DISTINCT_RECORDS, FORMATS, parse_json
from tests.pipelines.sources import alibaba_servers, servers

Served = Iterator[tuple[str, Callable[[], object]]]
"""The rows' URL, and the bare call."""

_SQL_TYPES = {pa.int64(): "bigint", pa.float32(): "float", pa.string(): "string"}


def _columns(table: pa.Table) -> dict[str, str]:
    return {column.name: _SQL_TYPES[column.type] for column in table.schema}


@contextlib.contextmanager
def _kafka(table: pa.Table, folder: Path) -> Served:
    from confluent_kafka import Consumer, Producer, TopicPartition

    def consume() -> None:
        consumer, left = Consumer(settings | {"group.id": "peer", "fetch.queue.backoff.ms": 10}), len(table)
        consumer.assign([TopicPartition("log", 0, 0)])
        while left:
            values = [message.value() for message in consumer.consume(min(left, 10_000))]
            parse_json(io.BytesIO(b"\n".join(values)), table.schema)
            left -= len(values)
        consumer.close()

    with servers.kafka_broker(folder) as broker:
        settings = {"bootstrap.servers": f"127.0.0.1:{broker.port}", "log_level": 0}
        producer, messages = Producer(settings), [json.dumps(row) for row in table[:DISTINCT_RECORDS].to_pylist()]
        for _ in range(len(table) // DISTINCT_RECORDS):
            for message in messages:
                producer.produce("log", message)
            producer.flush()
        yield f"kafka://127.0.0.1:{broker.port}/log", consume


@contextlib.contextmanager
def _hive(table: pa.Table, folder: Path) -> Served:
    from pymetastore.hive_metastore.ttypes import GetTableRequest

    save, _, parse = FORMATS["parquet"]
    (folder / "rows").mkdir()
    save(table, folder / "rows/data")
    with servers.hive_metastore(folder) as server:
        metastore = servers.Metastore(server.port, _columns(table))

        def read() -> None:
            location = metastore.client.get_table_req(GetTableRequest("default", "log")).table.sd.location
            parse(Path(location.removeprefix("file:"), "data"), table.schema)

        yield metastore.create("log", "parquet", folder / "rows"), read


@contextlib.contextmanager
def _odps(table: pa.Table, _: Path) -> Served:
    import odps
    from odps.tunnel import TableTunnel

    def read() -> None:
        entry = odps.ODPS(alibaba_servers.KEY, "secret", "p", address, logview_host="-", overwrite_global=False)
        session = TableTunnel(entry, endpoint=address).create_download_session("t", partition_spec="dt=1")
        with session.open_arrow_reader(0, session.count, columns=table.column_names) as reader:
            reader.read()

    with _in_a_process(alibaba_servers.MaxCompute(_columns(table), {"1": table}, 4096, 1 << 16)) as address:
        yield "odps://p/tables/t", read


@contextlib.contextmanager
def _datahub(table: pa.Table, _: Path) -> Served:
    import datahub

    def read() -> None:
        hub = datahub.DataHub(alibaba_servers.KEY, "secret", address, user_agent="peer")  # Or it asks a public address.
        schema = hub.get_topic("p", "t").record_schema
        cursor = hub.get_cursor("p", "t", "0", datahub.models.CursorType.OLDEST).cursor
        while (page := hub.get_tuple_records("p", "t", "0", schema, cursor, 1000)).records:
            pa.record_batch(list(zip(*(record.values for record in page.records), strict=True)), table.schema)
            cursor = page.next_cursor

    texts = [column.cast(pa.string()).to_pylist() for column in table[:DISTINCT_RECORDS].columns]
    records = list(zip(*texts, strict=True)) * (len(table) // DISTINCT_RECORDS)
    with _in_a_process(alibaba_servers.DataHub(_columns(table), [records], 0, awkward=False)) as address:
        yield "datahub://p/t", read


@contextlib.contextmanager
def _in_a_process(service: Any) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    addresses = context.SimpleQueue()
    (server := context.Process(target=_serve, args=(service, addresses), daemon=True)).start()
    settings = dict.fromkeys(("ODPS_ENDPOINT", "ODPS_TUNNEL_ENDPOINT", "DATAHUB_ENDPOINT"), address := addresses.get())
    settings |= {"ALIBABA_CLOUD_ACCESS_KEY_ID": alibaba_servers.KEY, "ALIBABA_CLOUD_ACCESS_KEY_SECRET": "secret"}
    try:
        with mock.patch.dict(os.environ, settings, no_proxy="127.0.0.1"):
            yield address
    finally:
        server.terminate()


def _serve(service: Any, addresses: Any) -> None:
    with alibaba_servers.serving(service) as address:
        addresses.put(address)
        threading.Event().wait()


class Server(NamedTuple):
    serve: Callable[[pa.Table, Path], contextlib.AbstractContextManager[Any]]
    call: str
    share: int = 1
    """A slow client gets only one in so many of the rows."""
    needs_java: bool = False


SERVERS = {
    "kafka": Server(_kafka, "Consumer.consume, read_json", needs_java=True),
    "hive": Server(_hive, "get_table_req, ParquetFile.read", needs_java=True),
    "odps": Server(_odps, "the tunnel's open_arrow_reader"),
    "datahub": Server(_datahub, "get_tuple_records, to Arrow", share=10),
}
