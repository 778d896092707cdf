import contextlib
import logging
import os
import pickle
import ssl
import subprocess
import time

import pyarrow as pa
import pytest

import recprep
from recprep.pipelines.job.spec import JobSpec
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.files.listing import list_files, versions
from recprep.pipelines.sources.remote import odps_client
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.inputs import Table
from recprep.tools.check import check_heads
from recprep.tools.init import draft_config
from tests.pipelines.sources.alibaba_servers import KEY, DataHub, MaxCompute, serving
from tests.pipelines.sources.reading import declare, joined, read, write
from tests.pipelines.sources.servers import free_port

NOON = 1_706_702_400_000
TABLE, TOPIC = "odps://p/tables/t", "datahub://p/t"
FIELDS = "at:TIME y:INT64 city"


def expected(numbers):
    return [[NOON + n, n % 5 % 2, f"c{n % 3}".encode() if n % 4 else None] for n in numbers]


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "hunter2")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("recprep.pipelines.sources.remote.datahub.PATIENCE", 1)
    with contextlib.ExitStack() as stack:

        def serve(service, tls=None):
            address = stack.enter_context(serving(service, tls))
            monkeypatch.setenv("ODPS_ENDPOINT", address)
            monkeypatch.setenv("ODPS_TUNNEL_ENDPOINT", address)
            monkeypatch.setenv("DATAHUB_ENDPOINT", address)
            return service

        yield serve


def day(numbers):
    at, y, city = zip(*expected(numbers), strict=True)
    packed = [f"{n / 2}\x02a|{n}" if n != 3 else "cut" for n in numbers]
    return pa.table(
        {"y": y, "city": pa.array(city, pa.string()), "at": pa.array(at, pa.timestamp("ms")), "packed": packed}
    )


@pytest.fixture
def table(serve):
    types = {"y": "bigint", "city": "string", "at": "datetime", "packed": "string"}
    return serve(MaxCompute(types, {"20240130": day(range(40)), "20240131": day(range(40, 60))}))


@pytest.fixture
def topic(serve):
    records = [[f"{at * 1000}", f"{y}", city and city.decode(), "1.50"] for at, y, city in expected(range(60))]
    types = {"at": "TIMESTAMP", "y": "BIGINT", "city": "STRING", "price": "DECIMAL"}
    return serve(DataHub(types, [records[:40], [], records[40:]], NOON))


def test_a_table_by_partition_slice_and_column(table, monkeypatch):
    monkeypatch.setattr("odps.lib.tzlocal.get_localzone", lambda: "Asia/Shanghai")
    whole, cut = read(None, FIELDS, inputs=TABLE), read(None, FIELDS, inputs=TABLE, cut=3000)
    assert (whole.rows, table.asked) == (expected(range(60)), {"at", "y", "city"})
    assert (cut, cut.pieces) == (whole, 5)
    assert read(None, "dt", inputs=f"{TABLE}/dt=20240131").rows == [[b"20240131"]] * 20
    assert read(None, FIELDS, inputs=TABLE, partitions={"dt": 20240130}).rows == expected(range(40))
    zoned = [{"input_name": "at", "input_type": "TIME", "timezone": "Asia/Shanghai"}]  # It is for times without a zone.
    assert read(None, zoned, inputs=TABLE).columns["at"] == whole.columns["at"]
    table.short = 1
    with pytest.raises(DataError, match="ended at row 39 of 40"):
        read(None, FIELDS, inputs=TABLE)


def test_a_table_is_fixed_when_its_job_starts(table):
    config = Table.parse({"inputs": TABLE, "input_fields": declare("y")})
    files = list_files(config).files
    source = pickle.loads(pickle.dumps(open_source(config, {}, files)))
    table.partitions["20240130"] = day(range(3))
    assert sum(map(len, source.read(list(map(Piece, files))))) == 60
    with pytest.raises(DataError, match="dt=20240130 was written to while the job started"):
        pickle.dumps(open_source(config, {}, files))


def test_a_table_without_partitions(serve):
    serve(MaxCompute({"y": "bigint", "city": "string", "at": "datetime"}, {None: day(range(9))}))
    assert read(None, FIELDS, inputs=TABLE).rows == expected(range(9))


def test_a_job_resumes_until_its_table_is_written_to(table, tmp_path):
    job = {"inputs": TABLE, "input_fields": declare("y:INT64 city"), "tasks": {"y": {}}}
    job |= {"preprocess": {"features": {"city": ["vocabulary"]}}, "expect": {"rows": {"min": 100}}}
    with pytest.raises(recprep.Unexpected):
        recprep.run(job, tmp_path, workers=1)
    assert len(table.sessions) == 2
    table.asked.clear()
    assert recprep.run(job, tmp_path, accept=True, workers=1).rows.written == 60
    assert not table.asked
    table.modified += 1
    with pytest.raises(recprep.DatasetError, match="--overwrite"):
        recprep.run(job, tmp_path, accept=True, workers=1)


def test_sessions_stay_within_the_quota(table, monkeypatch):
    monkeypatch.setattr(odps_client, "QUOTA_SESSIONS", 3)
    monkeypatch.setattr(odps_client, "QUOTA_SECONDS", 0.5)
    odps_client._opened.clear()
    table.partitions = {str(number): day([number]) for number in range(7)} | {"8": day([8]).slice(1)}
    assert len(list_files(Table.parse({"inputs": TABLE, "input_fields": []})).files) == 7
    assert len(table.sessions) == 1  # That of the empty partition.
    assert read(None, FIELDS, inputs=TABLE).rows == expected(range(7))
    assert all(later - first >= 0.5 for first, later in zip(table.opened, table.opened[3:], strict=False))


@pytest.mark.parametrize("progress", [True, False])
def test_a_job_says_that_it_waits_for_the_quota(table, tmp_path, monkeypatch, capsys, progress):
    for name, value in {"QUOTA_SESSIONS": 1, "QUOTA_SECONDS": 2, "_NOTICED_SECONDS": 0}.items():
        monkeypatch.setattr(odps_client, name, value)
    odps_client._opened.clear()
    job = {"inputs": TABLE, "input_fields": declare("y:INT64 city"), "tasks": {"y": {}}}
    assert recprep.run(job, tmp_path, workers=1, progress=progress).rows.written == 60
    assert (f"{TABLE}: waiting" in capsys.readouterr().err) == progress


def test_the_rtp_form(table):
    result = read(
        None, "y:INT64 price:FLOAT tags:STRING:-1", inputs=TABLE, input_type="OdpsRTPInput", selected_cols="y,packed"
    )
    assert result.rows == [[n % 5 % 2, n / 2, [b"a", b"%d" % n]] for n in range(60) if n != 3]
    assert result.reasons == {3: "wrong number of cells"}


def test_a_topic_through_throttling_and_empty_pages(topic):
    whole, cut = read(None, FIELDS, inputs=TOPIC), read(None, FIELDS, inputs=TOPIC, cut=3000)
    assert (whole.rows, cut) == (expected(range(60)), whole)
    stream = {"from": "2024-01-31T12:00:18", "until": "2024-01-31T12:00:22"}
    assert read(None, FIELDS, inputs=TOPIC, stream=stream).rows == expected([18, 19, 20, 21, 58, 59])
    assert read(None, "price:FLOAT", inputs=TOPIC).rows == [[1.5]] * 60


def test_one_topic_goes_on_from_each_of_its_ends_as_the_input_and_as_a_table(topic, tmp_path):
    log = {"inputs": TOPIC, "input_fields": declare(FIELDS), "time": "at"}
    job = log | {"tables": {"all": log}, "keep_state": True, "tasks": {"y": {}}}
    job["joins"] = [{"table": "all", "by": "city", "aggregates": {"seen": {"op": "count"}}}]
    first = recprep.run(job | {"stream": {"until": {0: 30, 1: 0, 2: 20}}}, tmp_path / "first", workers=1)
    second = recprep.run(job, tmp_path / "second", continue_from=tmp_path / "first", workers=1)
    assert (first.rows.read, second.rows.read) == (50, 10)
    assert second.input_versions[f"tables.all: {TOPIC}/0"].endswith(" 40:40")


def test_a_table_and_a_topic_are_joined(serve, table, tmp_path, monkeypatch):
    table.partitions = {"1": day([1, 2])}
    address = os.environ["ODPS_ENDPOINT"]
    serve(DataHub({"y": "BIGINT", "word": "STRING"}, [[["0", "no"], ["1", "yes"]]], NOON))
    for name in ("ODPS_ENDPOINT", "ODPS_TUNNEL_ENDPOINT"):
        monkeypatch.setenv(name, address)
    tables = [
        {"inputs": url, "input_fields": declare(f"y:INT64 {name}")} for url, name in [(TABLE, "city"), (TOPIC, "word")]
    ]
    assert joined(tmp_path, "y", [1, 0], *tables, on_dask=True) == {"city": [b"c1", b"c2"], "word": [b"yes", b"no"]}


def test_a_topic_is_not_continued_once_it_has_expired_or_was_made_again(topic):
    config = Table.parse({"inputs": TOPIC, "input_fields": declare("y")})
    first = versions(list_files(config).files)
    topic.shards[2] += topic.shards[0][:5]
    topic.oldest = 21
    with pytest.raises(DataError, match="t/2: retention has deleted"):
        list_files(config, after=first)
    topic.start += 1
    with pytest.raises(DataError, match="deleted and made again"):
        list_files(config, after=first)


def test_datahubs_certificate_is_checked(serve, topic, tmp_path, monkeypatch):
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=test -addext"
    subprocess.run(["openssl", *request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    serve(topic, tls)
    with pytest.raises(DataError, match="certificate verify failed"):
        read(None, "y", inputs=TOPIC)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "certificate"))
    assert len(read(None, "y", inputs=TOPIC).rows) == 60


@pytest.mark.parametrize(("service", "url"), [("table", TABLE), ("topic", TOPIC)])
def test_init_check_and_a_job_leave_no_credentials(request, tmp_path, service, url):
    request.getfixturevalue(service)
    config = write(tmp_path / "job.yaml", draft_config(url, ["y"]).text())
    spec = JobSpec.of(config).with_files(None)
    assert (
        check_heads(spec.plan, spec.files).rows == recprep.run(config, tmp_path / "out", workers=1).rows.written == 60
    )
    everything = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b"hunter2" in everything, KEY.encode() in everything) == (False, False)


@pytest.mark.parametrize(("service", "url"), [("table", TABLE), ("topic", TOPIC)])
def test_failures(request, monkeypatch, caplog, service, url):
    request.getfixturevalue(service)
    with pytest.raises(DataError, match="no column 'cty'. Did you mean 'city'"):
        read(None, "y cty", inputs=url)
    with pytest.raises(DataError, match="not (found|exist)"):
        read(None, "y", inputs=url + "x")
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", "another-id")
    with pytest.raises(DataError, match="Unknown key") as error:
        read(None, "y", inputs=url)
    assert "another-id" not in str(error.value) + caplog.text
    logging.getLogger("datahub.rest").error("the host's own")
    assert "the host's own" in caplog.text
    for name in ("ODPS_ENDPOINT", "DATAHUB_ENDPOINT"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    start = time.monotonic()
    with pytest.raises(DataError, match="cannot be read .*refused"):
        read(None, "y", inputs=url)
    assert time.monotonic() - start < 30
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET")
    with pytest.raises(ConfigError, match="set ALIBABA_CLOUD_ACCESS_KEY_SECRET"):
        read(None, "y", inputs=url)


def test_a_decimal_has_its_own_digits_whatever_else_is_in_its_page(serve):
    prices = ["7", "1.25", None, "0.00000001"]
    serve(DataHub({"price": "DECIMAL"}, [[[price] for price in prices]], NOON, awkward=False))
    assert read(None, "price", inputs=TOPIC).columns["price"] == [price and price.encode() for price in prices]
