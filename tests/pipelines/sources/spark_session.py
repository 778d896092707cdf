"""Real Spark on loopback, with Delta, Iceberg and a Hive metastore, in a JVM that is not in UTC."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipelines.sources.servers import jars

ZONE = "America/Los_Angeles"
_VERSION = "3.5.6"
_ARTIFACTS = (
    f"org.apache.spark:spark-avro_2.12:{_VERSION}",
    "io.delta:delta-spark_2.12:3.3.2",
    "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.9.2",
)
_INSTALLED = Path(__file__).parents[3] / ".cache" / f"pyspark-{_VERSION}"
"""pyspark is 300 MB that only these tests need, so it stays out of the project's environment."""


@contextlib.contextmanager
def spark_session(folder, metastore_port):
    install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", _INSTALLED]
    subprocess.run([sys.executable, "-m", *install, f"pyspark=={_VERSION}"], check=True)
    java = f"-Duser.timezone={ZONE} -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": jars(folder, *_ARTIFACTS),
        "spark.driver.extraJavaOptions": java,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": folder / "scratch",
        "spark.hadoop.hive.metastore.uris": f"thrift://127.0.0.1:{metastore_port}",
        "spark.hadoop.hive.exec.scratchdir": folder / "hive",
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.sql.warehouse.dir": folder / "warehouse",
        # Hive's own writers and readers then serve its tables.
        "spark.sql.hive.convertMetastoreParquet": "false",
        "spark.sql.hive.convertMetastoreOrc": "false",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hive",
        "spark.sql.catalog.ice.cache-enabled": "false",
        "spark.hadoop.iceberg.engine.hive.lock-enabled": "false",
        # With so few rows, planning and compiling are all of the work.
        "spark.sql.shuffle.partitions": 1,
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(_INSTALLED)
        patch.setenv("SPARK_HOME", str(_INSTALLED / "pyspark"))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        from pyspark.sql import SparkSession

        builder = SparkSession.builder.master("local[1]").enableHiveSupport()
        spark = builder.config(map={key: str(value) for key, value in settings.items()}).getOrCreate()
        gateway = spark.sparkContext._gateway
        try:
            spark.sparkContext.setLogLevel("ERROR")
            yield spark
        finally:
            spark.stop()
            gateway.shutdown()
            gateway.proc.terminate()
            gateway.proc.wait()
