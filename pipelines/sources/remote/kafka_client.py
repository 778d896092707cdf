"""A connection to a Kafka cluster, whose failures name their cause."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from recprep.pipelines.sources.extras import client
from recprep.pipelines.sources.remote.ranges import PATIENCE
from recprep.schemas.errors import ConfigError, DataError

_CONSUMING = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "check.crcs": True,
    "fetch.queue.backoff.ms": 10,  # By default a full queue pauses fetching for a second.
    "fetch.wait.max.ms": 50,
}


class Connection:
    def __init__(self, url: str) -> None:
        """`url` names a topic, or one of its partitions."""
        self.kafka = client("confluent_kafka", "kafka")
        self._url, self._topic = url, url.split("/")[3]
        self._trouble, self._refusal = "", ""
        """What the client last reported beside its answers, which say only that they timed out."""
        own = _own_settings()
        self._settings = own | {"bootstrap.servers": url.split("/")[2], "error_cb": self._note, "logger": self}
        try:
            self.consumer = self.kafka.Consumer({"group.id": "recprep"} | self._settings | _CONSUMING)
        except self.kafka.KafkaException as error:
            cause = error.args[0].str()
            for value in sorted(filter(None, own.values()), key=len, reverse=True):
                cause = cause.replace(f'"{value}"', "...")  # Any of them may be a secret.
            raise ConfigError(f"KCAT_CONFIG: the Kafka client refuses a setting in that file: {cause}") from None

    def _note(self, error: Any) -> None:
        if error.code() == self.kafka.KafkaError._AUTHENTICATION:
            self._refusal = error.str()

    def log(self, _level: int, _pattern: str, facility: str, _client: str, message: str) -> None:
        """The client calls this as it would a logger's. Only its log tells why a broker hung up."""
        if facility == "FAIL":
            self._trouble = message.rpartition("]: ")[2]

    def failure(self, error: Any) -> DataError:
        self.consumer.poll(0)
        return DataError(
            f"{self._url}: Kafka cannot be read ({self._with_cause(error.str())}). Check the address. Settings for "
            "TLS and SASL go in a file that the environment variable KCAT_CONFIG names, one a line, such as "
            "`security.protocol=ssl` and `ssl.ca.location=CA.pem`"
        )

    def _with_cause(self, problem: str) -> str:
        return f"{problem}; {self._trouble}" if self._trouble else problem

    def _require_admitted(self) -> None:
        """The client would go on trying a wrong password."""
        if self._refusal:
            raise DataError(
                f"{self._url}: Kafka refuses the login ({self._refusal}). Correct the `sasl.` settings in the file "
                "that KCAT_CONFIG names"
            )

    def describe(self) -> Any:
        """Refuses a compacted topic: a job reads its range several times, and must find the same messages."""
        admins, kafka = client("confluent_kafka.admin", "kafka"), self.kafka
        admin, resource = admins.AdminClient(self._settings), admins.ConfigResource("topic", self._topic)

        def awaited(answer: Future[Any]) -> Future[Any]:
            while not answer.done():
                admin.poll(0.01)
                self._require_admitted()
            return answer

        topics = admin.describe_topics(kafka.TopicCollection([self._topic]), request_timeout=PATIENCE)
        found = awaited(topics[self._topic]).result()
        answer = awaited(admin.describe_configs([resource], request_timeout=PATIENCE)[resource])
        if (error := answer.exception()) and error.args[0].code() == kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return found  # The right to read a topic does not include that to see its settings.
        if (policy := answer.result().get("cleanup.policy")) and "compact" in policy.value:
            raise DataError(
                f"{self._url} is compacted, so messages may vanish while the job runs. "
                "Copy each key's last message, unless it has no value, to a file or to a topic with "
                "cleanup.policy=delete."
            )
        return found

    def ends(self, number: int) -> tuple[int, int]:
        """A partition's first offset, and the one after its last. That lies before any transaction that is open."""
        if not (found := self.consumer.get_watermark_offsets(self.kafka.TopicPartition(self._topic, number), PATIENCE)):
            raise self.failure(self.kafka.KafkaError(self.kafka.KafkaError._TIMED_OUT, f"partition {number} is silent"))
        return found

    def offset_at(self, number: int, milliseconds: int) -> int | None:
        """The first entry at or after a time. It may be an aborted message, or a transaction's marker."""
        asked = self.kafka.TopicPartition(self._topic, number, milliseconds)
        (first,) = self.consumer.offsets_for_times([asked], PATIENCE)
        if first.error:
            raise self.failure(first.error)
        return None if first.offset < 0 else first.offset

    def fetch(self, number: int, wanted: range, most: int = 1024) -> Iterator[list[Any]]:
        """A partition's committed messages, some at a time. Transactions leave gaps between their offsets."""
        errors, path = self.kafka.KafkaError, "/".join([*self._url.split("/")[:4], str(number)])
        self.consumer.assign([self.kafka.TopicPartition(self._topic, number, wanted.start)])
        position, heard = wanted.start, time.monotonic()
        while position < wanted.stop:
            before, found = position, []
            for message in self.consumer.consume(min(most, 1024, wanted.stop - position), 0.05):
                if (error := message.error()) is None:
                    if (position := message.offset() + 1) <= wanted.stop:
                        found.append(message)
                elif error.code() == errors._PARTITION_EOF:
                    position = max(position, message.offset())
                elif error.code() == errors._AUTO_OFFSET_RESET:
                    raise DataError(
                        f"{path}: offset {position} was deleted while the job ran. Raise the topic's retention, "
                        "and run the job again"
                    )
                elif not error.retriable():
                    raise self.failure(error)
            if position > before:
                yield found
                heard = time.monotonic()
                continue
            self._require_admitted()
            if time.monotonic() > heard + PATIENCE:
                silence = f"no message after offset {position} came for {PATIENCE} s"
                raise OSError(errno.ETIMEDOUT, self._with_cause(silence), path)


@contextlib.contextmanager
def connected(url: str) -> Iterator[Connection]:
    connection = Connection(url)
    try:
        yield connection
    except connection.kafka.KafkaException as error:
        raise connection.failure(error.args[0]) from None
    finally:
        connection.consumer.close()


def _own_settings() -> dict[str, str]:
    """Credentials are in the properties file that `KCAT_CONFIG` names."""
    if not (path := os.environ.get("KCAT_CONFIG")):
        return {}
    try:
        with open(path, encoding="utf-8", errors="replace") as lines:
            pairs = [line.partition("=") for line in lines if "=" in line and not line.lstrip().startswith("#")]
    except OSError as error:
        raise ConfigError(f"KCAT_CONFIG: {path} cannot be read on this machine: {error.strerror}") from None
    return {key.strip(): value.strip() for key, _, value in pairs}
