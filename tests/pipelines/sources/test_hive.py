import shutil
from contextlib import nullcontext

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pymetastore.hive_metastore import ThriftHiveMetastore as hive

import recprep
from recprep.schemas.errors import ConfigError, DataError
from recprep.tools.init import draft_config
from tests.pipelines.sources.reading import declare, joined, read, write
from tests.pipelines.sources.servers import SERDES, Metastore, free_port
from tests.pipelines.sources.test_delta_iceberg import Iceberg

COLUMNS = {"userid": "bigint", "city": "string", "tags": "array<int>"}
FIELDS = "tags:INT64:-1 userid:INT64 city dt"


@pytest.fixture(scope="module")
def metastore(metastore_port):
    return Metastore(metastore_port, COLUMNS)


def save(kind, folder, user):
    folder.mkdir(parents=True)
    table, path = pa.table({"userId": [user, user + 1], "city": ["a,b", None], "tags": [[1, 2], None]}), folder / "0"
    if kind == "text":
        write(path, f"{user}\ta,b\t1;2\n{user + 1}\tNULL\tNULL\n")
    elif kind == "parquet":
        pq.write_table(table, path)
    elif kind == "orc":
        orc.write_table(table.rename_columns(["_col0", "_col1", "_col2"]), path)
    else:
        types = {"userId": "long", "city": ["null", "string"], "tags": ["null", {"type": "array", "items": "int"}]}
        schema = {"type": "record", "name": "r", "fields": [{"name": k, "type": v} for k, v in types.items()]}
        with open(path, "wb") as stream:
            fastavro.writer(stream, schema, table.to_pylist())
    return folder


@pytest.mark.servers
@pytest.mark.parametrize("kind", ["text", "parquet", "orc", "avro"])
def test_the_metastore_gives_format_columns_and_partitions(metastore, tmp_path, kind, monkeypatch):
    monkeypatch.setattr("recprep.pipelines.sources.catalogs.hive._PAGE", 2)
    folders = {"2024-01-01": "t/dt=2024-01-01", "2024-01-02": "dt=elsewhere", "a/b": "t/x"}
    partitions = {dt: save(kind, tmp_path / name, 10 * n) for n, (dt, name) in enumerate(folders.items())}
    save(kind, tmp_path / "t" / "dt=unregistered", 99)
    options = {"field.delim": "\t", "collection.delim": ";", "serialization.null.format": "NULL"}
    url = metastore.create(kind, kind, tmp_path / "t", partitions, options)
    expected = [
        row
        for n, dt in enumerate(map(str.encode, folders))
        for row in ([[1, 2], 10 * n, b"a,b", dt], [None, 10 * n + 1, None, dt])
    ]
    assert read(None, FIELDS, inputs=url).rows == expected
    assert read(None, FIELDS, inputs=url, partitions={"dt": "a/b"}).rows == expected[4:]
    window = {"data_root": url, "end_date": "2024-01-02", "days": 1, "path_format": "dt=%Y-%m-%d"}
    assert read(None, FIELDS, inputs=None, explicit_date_inputs=window).rows == expected[2:4]
    with pytest.raises(DataError, match="no column 'cty'. Did you mean 'city'"):
        read(None, "userid cty", inputs=url)
    shutil.rmtree(partitions["a/b"])
    with pytest.raises(DataError, match="no data for dt=a/b"):
        read(None, FIELDS, inputs=url, partitions={"dt": ["a/b", "2024-01-01"]})


@pytest.mark.servers
def test_init_and_a_job(metastore, tmp_path):
    write(tmp_path / "t" / "0", "".join(f"{n % 5 % 2}\x01c{n % 3}\x011\x02{n % 7}\n" for n in range(60)))
    url = metastore.create("job", "text", tmp_path / "t")
    config = write(tmp_path / "job.yaml", draft_config(url, ["userid"]).text())
    manifest = recprep.run(config, tmp_path / "out", workers=1)
    assert (manifest.rows.written, manifest.schema.features["tags"].ragged) == (60, True)


@pytest.mark.servers
def test_a_text_table_is_joined_and_its_older_files_lack_an_added_column(metastore, tmp_path):
    write(tmp_path / "t" / "0", "1\x01Oslo\n")
    write(tmp_path / "t" / "1", "2\x01Rome\x017\n")
    url = metastore.create("grown", "text", tmp_path / "t")
    assert read(None, "city tags:INT64:-1", inputs=url).rows == [[b"Oslo", None], [b"Rome", [7]]]
    table = {"inputs": url, "input_fields": declare("userid:INT64 city")}
    assert joined(tmp_path, "userid", [2, 1], table, on_dask=True) == {"city": [b"Rome", b"Oslo"]}


@pytest.mark.servers
def test_a_registered_iceberg_table_is_read_at_its_snapshot(metastore, tmp_path):
    lake = Iceberg(tmp_path)
    lake.delete("n < 4")
    url = metastore.create("lake", "parquet", lake.path, metadata_location=lake.table.metadata_location)
    assert sorted(read(None, "n:INT64", inputs=url).columns["n"]) == [4, 5]


@pytest.mark.servers
def test_what_is_refused(metastore, tmp_path):
    folder = save("text", tmp_path / "t", 1)
    urls = {
        "not of RegexSerDe": metastore.create("regex", "regex", folder),
        "escape.delim": metastore.create("escaped", "text", folder, options={"escape.delim": "\\"}),
        "share a folder": metastore.create("twice", "text", folder, {"1": folder, "2": folder}),
        "table not found": f"hive://127.0.0.1:{metastore.port}/default/absent",
    }
    for message, url in urls.items():
        with pytest.raises(DataError, match=message):
            read(None, "userid", inputs=url)
    about = {"transactional": "true", "EXTERNAL": "FALSE"}
    table = metastore.client.get_table_req(hive.GetTableRequest("default", "escaped")).table
    table.tableName, table.tableType, table.id, table.parameters = "acid", "MANAGED_TABLE", None, about
    table.sd.inputFormat, table.sd.outputFormat = (
        f"org.apache.hadoop.hive.ql.io.orc.Orc{way}putFormat" for way in ("In", "Out")
    )
    table.sd.location, table.parameters["transactional_properties"] = None, "insert_only"
    metastore.client.create_table(table)
    with pytest.raises(DataError, match="is transactional"):
        read(None, "userid", inputs=f"hive://127.0.0.1:{metastore.port}/default/acid")


def test_an_unreachable_metastore():
    with pytest.raises(DataError, match="hive://127.0.0.1:.*Could not connect"):
        read(None, "userid", inputs=f"hive://127.0.0.1:{free_port()}/db/t")
    with pytest.raises(ConfigError, match="hive://HOST:PORT/DATABASE/TABLE"):
        read(None, "userid", inputs="hive://127.0.0.1/t")


def described(monkeypatch, kind, folder, columns, properties=None):
    """The address of a table without partitions, for which no metastore is asked."""
    serde = hive.SerDeInfo(serializationLib=SERDES[kind], parameters={})
    columns = [hive.FieldSchema(*each) for each in columns.items()]
    stored = hive.StorageDescriptor(columns, str(folder), "TextInputFormat", serdeInfo=serde)
    table = hive.Table(sd=stored, partitionKeys=[], parameters=properties or {}, tableType="EXTERNAL_TABLE")
    monkeypatch.setattr("recprep.pipelines.sources.catalogs.hive._connected", lambda _: nullcontext((None, table)))
    return "hive://127.0.0.1/default/t"


@pytest.mark.parametrize(("kind", "writer"), [("parquet", pq), ("orc", orc)])
def test_a_member_is_found_in_any_case(tmp_path, monkeypatch, kind, writer):
    for n, name in enumerate(["itemId", "ITEMID", "itemid"]):
        writer.write_table(pa.table({"seen": [{name: n}]}), tmp_path / str(n))
    url = described(monkeypatch, kind, tmp_path, {"seen": "struct<itemid:bigint>"})
    assert read(None, "seen.itemid:INT64", inputs=url).rows == [[0], [1], [2]]


def test_an_optional_member_of_a_struct_in_text_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "0", "1\x012\x023\n")
    url = described(monkeypatch, "text", tmp_path, {"n": "int", "user": "struct<age:int,size:int>"})
    with pytest.raises(DataError, match="text tables with struct<"):
        read(None, [*declare("n"), {"input_name": "user.age", "optional": True}], inputs=url)


def test_the_advice_for_a_table_on_hdfs_works(tmp_path, monkeypatch):
    write(tmp_path / "warehouse/t/0", "1\n")
    url = described(monkeypatch, "text", "hdfs://namenode:8020/warehouse/t", {"n": "int"})
    with pytest.raises(DataError, match="RECPREP_MOUNTS='hdfs://namenode:8020=/its/mount/point'"):
        read(None, "n:INT64", inputs=url)
    monkeypatch.setenv("RECPREP_MOUNTS", f"hdfs://namenode:8020/ware=/elsewhere,hdfs://namenode:8020={tmp_path}")
    assert read(None, "n:INT64", inputs=url).rows == [[1]]


def test_text_in_the_tables_own_encoding_or_with_a_delimiter_beyond_ascii(tmp_path, monkeypatch):
    columns = {"city": "string", "tags": "array<int>"}
    for content, properties in {
        "Zürich".encode() + b"\xfe1\xfd2\n": {"field.delim": "-2", "collection.delim": "ý"},
        "Zürich\x011\x022\n".encode("latin-1"): {"serialization.encoding": "ISO-8859-1"},
    }.items():
        write(tmp_path / "0", content)
        url = described(monkeypatch, "text", tmp_path, columns, properties)
        assert read(None, "city tags:INT64:-1", inputs=url).rows == [["Zürich".encode(), [1, 2]]]


@pytest.mark.parametrize(
    ("kind", "writer", "key"),
    [("parquet", pq, "parquet.column.index.access"), ("orc", orc, "orc.force.positional.evolution")],
)
def test_columns_by_position(tmp_path, monkeypatch, kind, writer, key):
    writer.write_table(pa.table({"b": [1], "a": [2], "c": [3]}), tmp_path / "0")
    url = described(monkeypatch, kind, tmp_path, {"a": "bigint", "b": "bigint"}, {key: "true"})
    assert read(None, "a:INT64 b:INT64", inputs=url).rows == [[1, 2]]
