import json
import re
import threading
import time

import pytest
import yaml
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import recprep
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.files.listing import list_files, versions
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.inputs import Table
from recprep.tools.init import draft_config
from tests.pipelines.sources.examples import example
from tests.pipelines.sources.reading import declare, joined, read, write
from tests.pipelines.sources.servers import free_port, kafka_broker

NOON, DAY = 1_706_702_400_000, 86_400


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with kafka_broker(tmp_path_factory.mktemp("kafka")) as server:
        yield server


class Topic:
    def __init__(self, broker, name, **config):
        self.settings, self.name = {"bootstrap.servers": f"127.0.0.1:{broker.port}", "log_level": 0}, name
        self.url, self.admin = f"kafka://127.0.0.1:{broker.port}/{name}", AdminClient(self.settings)
        self.admin.create_topics([NewTopic(name, 2, config=config)])[name].result(60)
        self.producer = Producer(self.settings | {"enable.idempotence": True})

    def send(self, values, partition=0, producer=None, first=0):
        producer = self.producer if producer is None else producer
        for number, value in enumerate(values, first):
            producer.produce(self.name, value, partition=partition, timestamp=NOON + 1000 * number)
        assert not producer.flush(60)

    def table(self, **options):
        return Table.parse({"inputs": self.url, "input_type": "csv", "input_fields": declare("n:INT64"), **options})

    def numbers(self, **options):
        return read(None, "n:INT64", inputs=self.url, input_type="csv", **options).columns["n"]


@pytest.fixture
def topic(broker, request):
    return Topic(broker, request.node.name.replace("[", "-").replace("]", ""))


def ranges(recorded):
    return [version.split()[-1] for version in recorded.values()]


FORMATS = {
    "csv": lambda n, s: f'{n},"{s}"\n',
    "jsonl": lambda n, s: json.dumps({"n": n, "s": s}, indent=1),
    "tfrecord": lambda n, s: example({"n": n, "s": s.encode()}),
}


@pytest.mark.servers
@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_whole_and_in_pieces(topic, kind):
    rows = [[2**62 + n, f"é,\n{n}"] for n in range(50)]
    topic.send([FORMATS[kind](*row) for row in rows[:30]])
    topic.send([None, b"\xff", *(FORMATS[kind](*row) for row in rows[30:])], 1)
    whole, cut = (read(None, "n:INT64 s", inputs=topic.url, input_type=kind, cut=cut) for cut in (None, 3000))
    assert whole.rows == [[n, s.encode()] for n, s in rows]
    assert (sorted(whole.bad), whole.ordinals) == ([30, 31], [*range(30), *range(22)])
    assert (cut, cut.pieces) == (whole, 4)


@pytest.mark.servers
def test_ranges_continuing_and_retention(topic, broker):
    topic.send(map(str, range(10)))
    assert topic.numbers(stream={"from": "2024-01-31T12:00:02", "until": "2024-01-31T13:00:05+01:00"}) == [2, 3, 4]
    assert topic.numbers(stream={"from": {0: 8, 1: 0}}) == [8, 9]
    first = versions(list_files(topic.table()).files)
    assert (list(first), ranges(first)) == ([f"{topic.url}/0", f"{topic.url}/1"], ["0:10", "0:0"])
    topic.send(["10", "11"], first=10)
    assert ranges(versions(list_files(topic.table(), after=first).files)) == ["10:12", "0:0"]
    files = list_files(topic.table()).files
    for done in topic.admin.delete_records([TopicPartition(topic.name, 0, 11)]).values():
        done.result(60)
    assert topic.numbers() == [11]
    for stream, after in [({"from": 0}, None), ({"from": "2024-01-31"}, None), (None, first)]:
        with pytest.raises(DataError, match="retention has deleted the messages before offset 11"):
            list_files(topic.table(stream=stream), after=after)
    with pytest.raises(DataError, match="deleted while the job ran"):
        list(open_source(topic.table(), {}, files).read([Piece(files[0])]))
    with pytest.raises(DataError, match="Unknown topic"):
        list_files(topic.table(inputs=topic.url + "x"))
    topic.admin.delete_topics([topic.name])[topic.name].result(60)
    Topic(broker, topic.name).send(map(str, range(20)))
    with pytest.raises(DataError, match="deleted and made again"):
        list_files(topic.table(), after=first)


def daily(topic, folder, day, **more):
    """The numbers that one day of a series gives. A day starts at noon."""
    stream = {"from": "2024-01-31T12:00", "until": f"2024-02-{day + 1:02}T12:00"}
    job = {"inputs": topic.url, "input_type": "csv", "input_fields": declare("n:INT64"), "stream": stream} | more
    earlier = max(folder.glob("day-*"), default=None)
    recprep.run(job, folder / f"day-{day:02}", continue_from=earlier, workers=1, progress=False)
    return sorted(n for features, _, _ in recprep.arrays(folder / f"day-{day:02}") for n in features["n"].ravel())


@pytest.mark.servers
def test_a_window_has_its_own_messages_whatever_their_order(topic, tmp_path):
    stamps = [-5, 20 * DAY, -4, 1, DAY + 1, 2, -9 * DAY, DAY + 2, 2 * DAY + 1, 3, 2 * DAY + 2]
    for second in stamps:
        topic.send([str(second)], first=second)
    window = {"from": "2024-02-01T12:00", "until": "2024-02-02T12:00"}
    assert topic.numbers(stream=window) == topic.numbers(stream=window, cut=400) == [DAY + 1, DAY + 2]
    assert daily(topic, tmp_path, 0) == [1, 2, 3]
    topic.send(["4"], first=4)
    assert daily(topic, tmp_path, 1) == [4, DAY + 1, DAY + 2]
    assert daily(topic, tmp_path, 20) == [2 * DAY + 1, 2 * DAY + 2, 20 * DAY]


@pytest.mark.servers
def test_the_advice_after_retention_works(topic, tmp_path):
    topic.send(map(str, range(5)))
    topic.send(["9"], 1, first=9)
    assert len(daily(topic, tmp_path, 0)) == 6
    topic.send(["5", "6"], first=DAY)
    for done in topic.admin.delete_records([TopicPartition(topic.name, 0, 6)]).values():
        done.result(60)
    with pytest.raises(DataError, match="add --rebuild and set `stream.from` to") as error:
        daily(topic, tmp_path, 1)
    stream = {"from": yaml.safe_load(str(error.value).rpartition(" to ")[2])}
    job = {"inputs": topic.url, "input_type": "csv", "input_fields": declare("n:INT64"), "stream": stream}
    assert recprep.run(job, tmp_path / "on", continue_from=tmp_path / "day-00", rebuild=True).rows.read == 1


@pytest.mark.servers
def test_a_wrong_password_is_named(topic, broker, tmp_path, monkeypatch):
    def log_in(password):
        settings = f"security.protocol=sasl_plaintext\nsasl.mechanism=PLAIN\nsasl.username=me\nsasl.password={password}"
        monkeypatch.setenv("KCAT_CONFIG", str(write(tmp_path / "kcat.conf", settings)))

    topic.send(["7"])
    topic.url = topic.url.replace(str(broker.port), str(broker.login_port))
    with monkeypatch.context() as patch, pytest.raises(DataError, match="closed by peer.* TLS and SASL"):
        patch.setattr("recprep.pipelines.sources.remote.kafka_client.PATIENCE", 1)
        topic.numbers()
    log_in("right")
    assert topic.numbers() == [7]
    files = list_files(topic.table()).files
    log_in("hunter2")
    for reading in topic.numbers, lambda: list(open_source(topic.table(), {}, files).read([Piece(files[0])])):
        with pytest.raises(DataError, match="refuses the login .*Invalid username or password") as error:
            reading()
        assert "hunter2" not in str(error.value)


@pytest.mark.servers
def test_the_advice_for_tls_works(topic, broker, tmp_path, monkeypatch):
    topic.send(["7"])
    topic.url = topic.url.replace(str(broker.port), str(broker.tls_port))
    with monkeypatch.context() as patch, pytest.raises(DataError, match="KCAT_CONFIG") as error:
        patch.setattr("recprep.pipelines.sources.remote.kafka_client.PATIENCE", 1)
        topic.numbers()
    settings = "\n".join(re.findall("`(.*?)`", str(error.value))).replace("CA.pem", str(broker.certificate))
    monkeypatch.setenv("KCAT_CONFIG", str(write(tmp_path / "kcat.conf", settings)))
    assert topic.numbers() == [7]


@pytest.mark.servers
def test_a_compacted_topic_is_joined_once_it_is_copied_as_advised(topic, broker, tmp_path):
    compacted = Topic(broker, "latest", **{"cleanup.policy": "compact,delete"})
    changes = [("1", "1,old"), ("2", "2,b"), ("3", "3,deleted"), ("1", "1,a"), ("3", None)]
    for key, value in changes:
        compacted.producer.produce(compacted.name, value, key)
    assert not compacted.producer.flush(60)
    with pytest.raises(DataError, match="is compacted.* each key's last message, unless it has no value"):
        compacted.numbers()
    topic.send(filter(None, dict(changes).values()))
    table = {"inputs": topic.url, "input_type": "csv", "input_fields": declare("n:INT64 s")}
    assert joined(tmp_path, "n", [2, 1], table, on_dask=True) == {"s": [b"b", b"a"]}


@pytest.mark.servers
@pytest.mark.parametrize("kind", FORMATS)
def test_init_and_daily_runs(topic, tmp_path, kind):
    values = [FORMATS[kind](n % 5 % 2, f"city {n % 3}") for n in range(90)]
    topic.send(values[:60])
    draft = draft_config(topic.url, ["n"], columns=["n", "s"] * (kind == "csv"))
    config = write(tmp_path / "job.yaml", draft.text())
    assert recprep.run(config, tmp_path / "first", workers=1).rows.written == 60
    topic.send(values[60:], 1)
    second = recprep.run(config, tmp_path / "second", continue_from=tmp_path / "first", workers=1)
    assert (second.rows.written, ranges(second.input_versions)) == (30, ["60:60", "0:30"])


@pytest.mark.servers
def test_only_committed_messages_are_read(topic):
    producer = Producer(topic.settings | {"transactional.id": "test"})
    producer.init_transactions(60)
    for values, end in [("12", "commit"), ("34", "abort"), ("5", "commit"), ("6", "abort"), ("7", None)]:
        producer.begin_transaction()
        topic.send(values, producer=producer, first=int(values[0]))
        if end:
            getattr(producer, f"{end}_transaction")(60)
    assert topic.numbers() == topic.numbers(cut=400) == [1, 2, 5]
    assert topic.numbers(stream={"from": "2024-01-31T12:00:02", "until": "2024-01-31T12:00:06"}) == [2, 5]
    producer.abort_transaction(60)


@pytest.mark.servers
def test_a_broker_that_restarts_loses_and_repeats_nothing(topic, broker, tmp_path, monkeypatch):
    monkeypatch.setattr("recprep.pipelines.sources.base.CHUNK_ROWS", 100)
    monkeypatch.setattr("recprep.pipelines.sources.remote.kafka_client.PATIENCE", 240)
    small = "# Fetch little ahead.\nqueued.min.messages=1\nmax.partition.fetch.bytes = 1000\n"
    monkeypatch.setenv("KCAT_CONFIG", str(write(tmp_path / "kcat.conf", small)))
    for first in range(0, 3000, 100):
        topic.send(map(str, range(first, first + 100)))
    files, field = list_files(topic.table()).files, topic.table().declared_fields()[0]
    numbers, restart = [], threading.Thread(target=broker.__enter__)
    for chunk in open_source(topic.table(), {"n": field}, files).read([Piece(files[0])]):
        if not numbers:
            broker.__exit__()
            restart.start()
        numbers += chunk.load(["n"])["n"].to_pylist()
    restart.join()
    assert numbers == list(range(3000))


def test_an_unreachable_broker_and_secrets(tmp_path, monkeypatch):
    monkeypatch.setattr("recprep.pipelines.sources.remote.kafka_client.PATIENCE", 0.3)
    url, start = f"kafka://127.0.0.1:{free_port()}/clicks", time.monotonic()
    with pytest.raises(DataError, match=f"{url}: Kafka cannot be read .*Connection refused"):
        read(None, "n", inputs=url)
    assert time.monotonic() - start < 20
    monkeypatch.setenv("KCAT_CONFIG", str(write(tmp_path / "kcat.conf", "security.protocol=hunter2")))
    for inputs in (url, url.replace("//", "//me:hunter2@")):
        with pytest.raises(ConfigError, match="KCAT_CONFIG") as error:
            read(None, "n", inputs=inputs)
        assert "hunter2" not in str(error.value)
    with pytest.raises(ConfigError, match="security.protocol"):
        read(None, "n", inputs=url)
