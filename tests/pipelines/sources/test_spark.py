"""recprep gives what Spark reads back. `RECPREP_KEEP_FILES=1` renews the archive of `test_spark_files.py`."""

import io
import json
import os
import re
import shutil
import tarfile

import fastavro
import pytest

from recprep.schemas.errors import DataError
from tests.pipelines.sources import awkward
from tests.pipelines.sources.awkward import PARTITIONS, as_recprep_reads, as_spark_reads
from tests.pipelines.sources.reading import read, write
from tests.pipelines.sources.spark_session import ZONE, spark_session
from tests.pipelines.sources.test_spark_files import ARCHIVE, ARCHIVED_FROM, check

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def spark(tmp_path_factory, metastore_port):
    folder = tmp_path_factory.mktemp("spark")
    with spark_session(folder, metastore_port) as session:
        session.sql(f"create database spark location '{folder}/tables'")
        session.sql("use spark")
        awkward.table(session).coalesce(1).localCheckpoint().createTempView("awkward")
        yield session


@pytest.fixture
def url(metastore_port):
    return lambda table: f"hive://127.0.0.1:{metastore_port}/spark/{table}"


def numbers(inputs, **options):
    return sorted(read(None, "n:INT64", inputs=str(inputs), **options).columns["n"])


def in_spark(rows):
    return sorted(row.n for row in rows.select("n").collect())


def refusal(inputs, match):
    with pytest.raises(DataError, match=match) as error:
        numbers(inputs)
    return str(error.value)


def test_files_and_lakes(spark, tmp_path):
    rows, cases = spark.table("awkward"), {}

    def save(name, kind, rows, by=(), ours=None, **options):
        rows.write.format(kind).partitionBy(*by).options(**options).save(str(tmp_path / name))
        reader = spark.read.format(kind).options(**options)
        back = (reader.schema(rows.schema) if kind in ("csv", "json") else reader).load(str(tmp_path / name))
        cases[name] = {"options": ours or {}, "rows": as_spark_reads(back)}

    for kind in ("parquet", "orc", "avro", "delta"):
        save(kind, kind, rows, PARTITIONS[:1] if kind == "avro" else PARTITIONS)
    save("json", "json", rows.drop("raw"))  # Bytes are Base64 there.
    save("csv", "csv", awkward.flat(rows), PARTITIONS, {"escape": "\\"}, header=True)
    for codec in ("none", "zlib", "zstd", "lz4"):
        rows.write.orc(str(tmp_path / f"orc_{codec}"), compression=codec)
        cases[f"orc_{codec}"] = cases["orc"]
    rows.write.orc(str(tmp_path / "orc_lzo"), compression="lzo")
    # Delta itself loses the repeated hour, and logs a fraction before 1970 in the older form.
    save("delta_by_instant", "delta", rows.select("n", "at").where("n not in (3, 4)"), ["at"])
    spark.conf.set("spark.databricks.delta.write.utcTimestampPartitionValues", "false")
    save("delta_by_wall_clock", "delta", rows.select("n", "at").where("n != 3"), ["at"], {"timezone": ZONE})
    spark.conf.unset("spark.databricks.delta.write.utcTimestampPartitionValues")

    by = ", ".join([*PARTITIONS, "at", "wall", "flag", "day"])
    spark.sql(f"create table ice.spark.lake partitioned by ({by}) location '{tmp_path}/iceberg' as table awkward")
    cases["iceberg"] = {"options": {}, "rows": as_spark_reads(spark.table("ice.spark.lake"))}

    keeps_two = "'write.metadata.delete-after-commit.enabled' = 'true', 'write.metadata.previous-versions-max' = '1'"
    for commits in ([1, 2, 3], [4]):
        spark.sql("drop table if exists ice.spark.again")
        spark.sql(
            f"create table ice.spark.again (n int) location '{tmp_path}/iceberg_again' tblproperties ({keeps_two})"
        )
        for n in commits:
            spark.sql(f"insert into ice.spark.again values ({n})")
    cases["iceberg_again"] = {"options": {}, "rows": as_spark_reads(spark.table("ice.spark.again"))}

    widening = "'delta.enableTypeWidening' = 'true'"
    spark.sql(
        f"create table widened (n short) using delta location '{tmp_path}/delta_widened' tblproperties ({widening})"
    )
    spark.sql("insert into widened values (1)")
    spark.sql("alter table widened alter column n type int")
    spark.sql("insert into widened values (100000)")
    cases["delta_widened"] = {"options": {}, "rows": as_spark_reads(spark.table("widened"))}

    cases["stream"] = {"options": {}, "rows": as_spark_reads(stream(spark, tmp_path / "stream"))}

    for name, case in cases.items():
        check(tmp_path / name, case)
    if os.environ.get("RECPREP_KEEP_FILES"):
        write(tmp_path / "cases.json", json.dumps(cases))
        relocate(tmp_path)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in (*cases, "orc_lzo", "cases.json"):
                archive.add(tmp_path / name, name, filter=lambda each: None if each.name.endswith(".crc") else each)


def relocate(folder):
    """Iceberg's metadata and a stream's log hold whole paths, which would tell where the archive was made."""

    def moved(value):
        if isinstance(value, dict):
            return {key: moved(member) for key, member in value.items()}
        return value.replace(str(folder), ARCHIVED_FROM) if isinstance(value, str) else value

    for path in (*folder.glob("*/metadata/*.json"), *folder.glob("*/_spark_metadata/[0-9]*")):
        path.write_text(moved(path.read_text()))
    for path in folder.glob("*/metadata/*.avro"):
        reader = fastavro.reader(io.BytesIO(path.read_bytes()))
        schema = json.loads(reader.metadata["avro.schema"])
        with path.open("wb") as stream:
            fastavro.writer(stream, schema, map(moved, reader), reader.codec, metadata=dict(reader.metadata))


def stream(spark, folder):
    """Three batches, the second of which compacts the log, and a file of a writer that was killed."""
    for n in range(3):
        write(folder.with_name("arriving") / f"{n}.json", json.dumps({"n": n, "city": "a b"}))
    spark.conf.set("spark.sql.streaming.fileSink.log.compactInterval", 2)
    reader = spark.readStream.schema("n int, city string").option("maxFilesPerTrigger", 1)
    rows = reader.json(str(folder.with_name("arriving")))
    writer = rows.writeStream.partitionBy("city").trigger(availableNow=True)
    writer.start(str(folder), checkpointLocation=str(folder.with_name("checkpoint"))).awaitTermination()
    committed = next(folder.glob("*/part-*"))
    shutil.copy(committed, committed.with_name("part-00000-killed.c000.snappy.parquet"))
    return spark.read.parquet(str(folder))


@pytest.mark.parametrize(
    ("name", "how", "left_out"),
    [
        ("hive_parquet", "stored as parquet", ["wall"]),
        ("hive_orc", "stored as orc", ["wall"]),
        ("spark_parquet", "using parquet", []),  # Hive has no timestamp_ntz, so only Spark's properties describe these.
        ("spark_orc", "using orc", []),
        ("spark_avro", "using avro", ["tiny"]),
    ],
)
def test_tables_of_the_metastore(spark, url, name, how, left_out):
    columns = ", ".join(each for each in spark.table("awkward").columns if each not in left_out)
    by = "" if name == "spark_orc" else f"partitioned by ({', '.join(PARTITIONS)})"
    spark.sql(f"create table {name} {how} {by} as select {columns} from awkward")
    check(url(name), {"options": {}, "rows": as_spark_reads(spark.table(name))})


@pytest.mark.parametrize(("name", "delimiter"), [("by_code", "-2"), ("by_character", "þ")])
def test_hive_text_with_a_delimiter_beyond_ascii(spark, url, name, delimiter):
    how = f"row format delimited fields terminated by '{delimiter}' collection items terminated by '-3'"
    spark.sql(f"create table {name} {how} as select n, big, flag, price, name, day, array(n, 7) tags from awkward")
    check(url(name), {"options": {}, "rows": as_spark_reads(spark.table(name))})


def test_hive_takes_parquet_columns_by_position(spark, url, tmp_path):
    spark.sql("select 1 big, 2 n, 3 more").write.parquet(folder := str(tmp_path / "t"))
    how = f"stored as parquet location '{folder}' tblproperties ('parquet.column.index.access' = 'true')"
    spark.sql(f"create external table by_position (n int, big int) {how}")
    expected = as_spark_reads(spark.table("by_position"))
    assert as_recprep_reads(url("by_position"), expected) == expected == {"n": [1], "big": [2]}


def test_the_advice_for_sparks_own_tables_works(spark, url):
    spark.sql("create table texts using json as select 1 n")
    folder = re.search(r"which is (\S+),", refusal(url("texts"), "Spark's json files"))[1]
    assert numbers(folder) == [1]
    spark.sql("create view seen as select n from texts")
    refusal(url("seen"), "is a view. Copy its rows")
    spark.conf.set("spark.sql.hive.manageFilesourcePartitions", "false")
    spark.sql("create table unlisted using parquet partitioned by (p) as select 1 n, 2 p")
    spark.conf.unset("spark.sql.hive.manageFilesourcePartitions")
    refusal(url("unlisted"), "MSCK REPAIR TABLE")
    spark.sql("msck repair table unlisted")
    assert numbers(url("unlisted")) == [1]


@pytest.mark.parametrize("stored", ["parquet", "orc"])
def test_the_advice_for_iceberg_works(spark, url, stored):
    name = f"deleted_{stored}"
    how = f"'write.delete.mode' = 'merge-on-read', 'write.format.default' = '{stored}'"
    spark.sql(f"create table ice.spark.{name} tblproperties ({how}) as select n from awkward")
    spark.sql(f"delete from ice.spark.{name} where n = 2")
    advice = refusal(url(name), "delete files" if stored == "parquet" else "ORC data files").partition("with: ")[2]
    for statement in advice.replace("CATALOG", "ice").replace("DATABASE.TABLE", f"spark.{name}").split(";"):
        spark.sql(statement)
    metadata = spark.sql(f"select file from ice.spark.{name}.metadata_log_entries").collect()[-1].file
    assert numbers(url(name)) == numbers(metadata) == in_spark(spark.table(f"ice.spark.{name}")) == [0, 1, *range(3, 8)]


def test_the_advice_for_deletion_vectors_works(spark, url, tmp_path):
    how = f"partitioned by (p) location '{tmp_path}' tblproperties ('delta.enableDeletionVectors' = 'true')"
    spark.sql(f"create table vectors using delta {how} as select n, n % 2 p from awkward")
    spark.sql("delete from vectors where n = 2")
    assert numbers(url("vectors"), partitions={"p": 1}) == [1, 3, 5, 7]
    spark.sql(refusal(tmp_path, "deletion vectors").partition("with: ")[2])
    assert numbers(tmp_path) == [0, 1, *range(3, 8)]


def test_the_advice_for_column_mapping_works(spark, url, tmp_path):
    """A Delta table without the mapping could not hold a name with a space."""
    how = "tblproperties ('delta.columnMapping.mode' = 'name')"
    spark.sql(f"create table mapped using delta {how} as select n, n `a b` from awkward")
    advice = refusal(url("mapped"), "column mapping").partition("In Spark: ")[2]
    spark.sql(advice.replace("FOLDER", str(tmp_path / "copy")))
    assert numbers(tmp_path / "copy") == list(range(8))


def test_the_advice_for_rival_iceberg_metadata_works(spark, url, tmp_path):
    spark.sql(f"create table ice.spark.raced location '{tmp_path}' as select n from awkward")
    (committed,) = tmp_path.glob("metadata/*.metadata.json")
    shutil.copy(committed, committed.with_name("00000-lost.metadata.json"))
    query = re.search("`(SELECT .*)`", refusal(tmp_path, "hive://HOST:PORT/DATABASE/TABLE"))[1]
    metadata = spark.sql(query.replace("CATALOG.DATABASE.TABLE", "ice.spark.raced")).collect()[-1].file
    assert numbers(url("raced")) == numbers(metadata) == list(range(8))


def test_the_advice_for_orc_with_lzo_works(spark, tmp_path):
    spark.table("awkward").select("n", "at").write.orc(lzo := str(tmp_path / "lzo"), compression="lzo")
    expected = as_spark_reads(spark.read.orc(lzo))
    with pytest.raises(DataError, match="another compression, such as zlib"):
        as_recprep_reads(lzo, expected)
    spark.read.orc(lzo).write.orc(str(tmp_path / "zlib"), compression="zlib")
    check(tmp_path / "zlib", {"options": {}, "rows": expected})
