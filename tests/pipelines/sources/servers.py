"""Real Java servers on loopback, from Maven's jars."""

import contextlib
import socket
import subprocess
import time

from pymetastore.hive_metastore import ThriftHiveMetastore as hive
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket

SERDES = {
    "text": "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    "parquet": "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    "orc": "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
    "avro": "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
    "regex": "org.apache.hadoop.hive.serde2.RegexSerDe",
}
_POM = """<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>test</artifactId>
<version>1</version><dependencies>{}</dependencies></project>"""
_DEPENDENCY = """<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>
<exclusions><exclusion><groupId>jdk.tools</groupId><artifactId>*</artifactId></exclusion></exclusions></dependency>"""


def jars(folder, *artifacts):
    """The class path of the artifacts."""
    (folder / "pom.xml").write_text(_POM.format("".join(_DEPENDENCY.format(*each.split(":")) for each in artifacts)))
    subprocess.run(["mvn", "-q", "-B", "dependency:build-classpath", "-Dmdep.outputFile=jars"], cwd=folder, check=True)
    return (folder / "jars").read_text()


def java(folder, *artifacts):
    """The start of a command that runs a class of the artifacts."""
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"]
    return ["java", *options, "-cp", f"{folder}:{jars(folder, *artifacts)}"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Server:
    def __init__(self, command, folder, port):
        self.command, self.folder, self.port = command, folder, port

    def __enter__(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 240
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError((self.folder / "log").read_text()[-3000:])

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()


def self_signed(folder):
    """A key store for 127.0.0.1 with the password `secret`, and its certificate as PEM."""
    store, certificate = folder / "keys.p12", folder / "certificate.pem"
    keytool = ["keytool", "-keystore", store, "-storepass", "secret", "-alias", "broker"]
    key = ["-keyalg", "EC", "-dname", "CN=broker", "-ext", "SAN=ip:127.0.0.1"]
    subprocess.run([*keytool, "-genkeypair", *key], check=True)
    subprocess.run([*keytool, "-exportcert", "-rfc", "-file", certificate], check=True)
    return store, certificate


def kafka_broker(folder):
    """Its `login_port` wants the user `me` with the password `right`, and its `tls_port` shows its `certificate`."""
    port, controller, login_port, tls_port = (free_port() for _ in range(4))
    store, certificate = self_signed(folder)
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_me="right";'
    listeners = {"PLAINTEXT": port, "CONTROLLER": controller, "SASL_PLAINTEXT": login_port, "SSL": tls_port}
    protocols = {name: name for name in listeners} | {"CONTROLLER": "PLAINTEXT"}
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in listeners.items()),
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
        "ssl.keystore.location": store,
        "ssl.keystore.password": "secret",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
        "log.message.timestamp.after.max.ms": 2**62,
        "controller.listener.names": "CONTROLLER",
        "log.dirs": folder / "data",
        "log.retention.ms": -1,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.min.isr": 1,
    }
    (config := folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    command = java(folder, "org.apache.kafka:kafka_2.13:4.4.0")
    subprocess.run([*command, "kafka.tools.StorageTool", "format", "-t", "A" * 21 + "w", "-c", config], check=True)
    server = Server([*command, "kafka.Kafka", config], folder, port)
    server.login_port, server.tls_port, server.certificate = login_port, tls_port, certificate
    return server


def hive_metastore(folder):
    port = free_port()
    settings = {
        "metastore.thrift.bind.host": "127.0.0.1",
        "metastore.thrift.port": port,
        "metastore.warehouse.dir": f"file:{folder}/warehouse",
        "metastore.schema.verification": "false",
        "datanucleus.schema.autoCreateAll": "true",
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:test;create=true",
        "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
        "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
        "metastore.housekeeping.threads.on": "false",
        "metastore.metadata.transformer.class": " ",
    }
    properties = (f"<property><name>{key}</name><value>{value}</value></property>" for key, value in settings.items())
    (folder / "metastore-site.xml").write_text(f"<configuration>{''.join(properties)}</configuration>")
    hadoop = (f"org.apache.hadoop:hadoop-{part}:3.3.5" for part in ("client-api", "client-runtime", "hdfs"))
    # This is the last version that answers the Hive 2 client in Spark 3.5.
    command = java(folder, *hadoop, "org.apache.hive:hive-standalone-metastore-server:4.0.0")
    return Server([*command, "org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", str(port)], folder, port)


class Metastore:
    def __init__(self, port, columns):
        connection, self.port, self.columns = TSocket("127.0.0.1", port), port, columns
        connection.open()
        self.client = hive.Client(TBinaryProtocol(connection))

    def create(self, name, kind, folder, partitions=None, options=None, **parameters):
        def stored(location):
            return hive.StorageDescriptor(
                cols=[hive.FieldSchema(*each) for each in self.columns.items()],
                location=f"file:{location}",
                inputFormat="org.apache.hadoop.mapred.TextInputFormat",
                serdeInfo=hive.SerDeInfo(serializationLib=SERDES[kind], parameters=options or {}),
                parameters={},
            )

        keys = [hive.FieldSchema("dt", "string")] if partitions else []
        about = {"tableName": name, "dbName": "default", "parameters": {"EXTERNAL": "TRUE"} | parameters}
        self.client.create_table(hive.Table(sd=stored(folder), partitionKeys=keys, tableType="EXTERNAL_TABLE", **about))
        for value, location in (partitions or {}).items():
            self.client.add_partition(hive.Partition([value], sd=stored(location), **about))
        return f"hive://127.0.0.1:{self.port}/default/{name}"
