import datetime
import json
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import DataScan
from pyiceberg.types import LongType

import recprep
from recprep.pipelines.job.wiring import OpenJob
from recprep.pipelines.sources import open_source
from recprep.pipelines.sources.base import Piece
from recprep.pipelines.sources.files.listing import list_inputs, versions
from recprep.pipelines.sources.files.pruning import pruned
from recprep.schemas.conditions import Condition
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.inputs import Table
from recprep.schemas.sampler import INDEX
from recprep.tools.init import draft_config
from tests.pipelines.sources.reading import declare, joined, read, write

CITIES = ["São/Paulo 1%", None]


def rows(first, count=6):
    numbers = range(first, first + count)
    return pa.table(
        {
            "n": numbers,
            "user": [{"age": n} for n in numbers],
            "dt": [datetime.date(2024, 1, 1 + n % 3) for n in numbers],
            "city": [CITIES[n % 2] for n in numbers],
        }
    )


class Delta:
    def __init__(self, folder):
        self.path = str(folder / "table")
        deltalake.write_deltalake(self.path, rows(0), partition_by=["dt", "city"])

    def snapshot(self):
        return deltalake.DeltaTable(self.path).version()

    def overwrite(self, data):
        deltalake.write_deltalake(self.path, data, mode="overwrite")

    def delete(self, condition):
        deltalake.DeltaTable(self.path).delete(condition)

    def append_wider(self, data):
        deltalake.write_deltalake(self.path, data, mode="append", schema_mode="merge")


class Iceberg:
    def __init__(self, folder):
        catalog = SqlCatalog("test", uri="sqlite://", warehouse=f"file://{folder}")
        catalog.create_namespace("db")
        self.path, self.table = str(folder / "db" / "t"), catalog.create_table("db.t", rows(0).schema)
        self.table.update_spec().add_identity("dt").add_identity("city").commit()
        self.table.append(rows(0))
        self.overwrite, self.delete = self.table.overwrite, self.table.delete

    def snapshot(self):
        return self.table.current_snapshot().snapshot_id

    def append_wider(self, data):
        self.table.update_schema().union_by_name(data.schema).commit()
        self.table.append(data)


@pytest.fixture(params=[Delta, Iceberg])
def table(request, tmp_path):
    return request.param(tmp_path)


def numbers(table, **options):
    inputs = None if "explicit_date_inputs" in options else table.path
    return sorted(read(None, "n:INT64", inputs=inputs, **options).columns["n"])


def test_one_snapshot_is_read_whatever_happens_after_the_listing(table):
    first, config = table.snapshot(), Table.parse({"inputs": table.path, "input_fields": declare("n:INT64")})
    files = list_inputs(config)
    table.overwrite(rows(10))
    table.delete("n = 12")
    source = open_source(config, {"n": config.declared_fields()[0]}, files)
    listed = [n for chunk in source.read(list(map(Piece, files))) for n in chunk.load(["n"])["n"].to_pylist()]
    assert sorted(listed) == numbers(table, snapshot=first) == [0, 1, 2, 3, 4, 5]
    assert list(versions(files).values()) == [str(first)]
    assert numbers(table) == [10, 11, 13, 14, 15]
    with pytest.raises(DataError, match="snapshot.* 99"):
        numbers(table, snapshot=99)
    os.remove(files[-1].path)
    with pytest.raises(DataError, match="snapshot: .* have been removed"):
        numbers(table, snapshot=first)


def test_it_reads_as_its_rows_in_parquet_do(table, tmp_path):
    wider = rows(6).append_column("added", pa.array([1.5] * 6))
    table.append_wider(wider)
    pq.write_table(pa.concat_tables([rows(0), wider], promote_options="default"), tmp_path / "a.parquet")
    for fields in ("n:INT64 user.age:INT64 dt:TIME city added:FLOAT", "dt", "added:FLOAT"):
        found = read(None, fields, inputs=table.path, cut=100).rows
        assert sorted(found, key=repr) == sorted(read(tmp_path / "a.parquet", fields).rows, key=repr)
    with pytest.raises(DataError, match="no column 'aded'. Did you mean 'added'"):
        read(None, [*declare("n"), {"input_name": "aded", "default_val": "0"}], inputs=table.path)


def test_partitions_and_date_windows_prune(table):
    assert numbers(table, partitions={"dt": ["2024-01-01", "2024-01-02"], "city": CITIES[0]}) == [0, 4]
    window = {"data_root": table.path, "end_date": "2024-01-04", "days": 3, "path_format": "dt=%Y-%m-%d"}
    assert numbers(table, explicit_date_inputs=window | {"num_missing_days_tol": 1}) == [1, 2, 4, 5]
    with pytest.raises(DataError, match="1 of the 3 days .* dt=2024-01-04"):
        numbers(table, explicit_date_inputs=window)
    with pytest.raises(DataError, match="partitions like dt=2024-01-03"):
        numbers(table, explicit_date_inputs=window | {"path_format": "dt=%Y%m%d"})
    with pytest.raises(DataError, match="has no dt=2024-02-01"):
        numbers(table, partitions={"dt": ["2024-01-01", "2024-02-01"]})
    with pytest.raises(ConfigError, match="by 'cty'. Did you mean 'city'"):
        numbers(table, partitions={"cty": "a"})


def test_a_filter_prunes_only_what_it_surely_drops(table):
    config = Table.parse({"inputs": table.path, "input_fields": declare("n:INT64 dt:TIME city")})
    files, fields = list_inputs(config), {field.name: field for field in config.declared_fields()}

    def left(*conditions):
        kept = pruned(files, fields, [Condition(field=name, op=op, value=value) for name, op, value in conditions])
        chunks = open_source(config, fields, kept).read(list(map(Piece, kept)))
        return sorted(n for chunk in chunks for n in chunk.load(["n"])["n"].to_pylist())

    assert left(("dt", ">=", "2024-01-02"), ("n", "==", "0")) == [1, 2, 4, 5]
    assert left(("dt", "in", ["2024-01-01"]), ("city", "!=", CITIES[0])) == [3]
    assert left(("city", "==", "Oslo")) == [1, 3, 5]  # A default may stand in for the missing city.
    fields["city"] = replace(fields["city"], dtype="int64")  # The job must get to report that it is no number.
    assert pruned(files, fields, [Condition(field="city", op="==", value="1")]) == files


@pytest.mark.parametrize(("zone", "left"), [("UTC", [1, 2, 2]), ("Asia/Tokyo", [3, 4, 3])])
def test_a_filter_on_a_time_prunes_icebergs_hidden_days(tmp_path, zone, left):
    catalog = SqlCatalog("test", uri="sqlite://", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    data = pa.table({"at": [datetime.datetime(2024, 1, day, 12) for day in (1, 2, 3, 4, 5)]})
    catalog.create_table("db.t", data.schema).update_spec().add_field("at", "day").commit()
    catalog.load_table("db.t").append(data)
    declared = [{"input_name": "at", "input_type": "TIME", "timezone": zone}]
    config = Table.parse({"inputs": str(tmp_path / "db/t"), "input_fields": declared})
    files, fields = list_inputs(config), {field.name: field for field in config.declared_fields()}
    conditions = [(">=", "2024-01-05"), (">", "2024-01-04T08:00"), ("<", "2024-01-03")]
    kept = [pruned(files, fields, [Condition(field="at", op=op, value=value)]) for op, value in conditions]
    assert list(map(len, kept)) == left
    ignored, default = map(fields["at"].parse, ("2024-01-01T12:00", "2024-02-01"))
    fields["at"] = replace(fields["at"], ignore=ignored, default=default)
    assert pruned(files, fields, [Condition(field="at", op=">=", value="2024-01-05")]) == files


def test_init_and_a_series_that_records_its_snapshot_and_reads_no_partition_twice(table, tmp_path):
    data = rows(0, 60).set_column(0, "n", pa.array([n % 5 % 2 for n in range(60)]))
    table.overwrite(data)
    drafted = draft_config(table.path, ["n"]).text()

    def run(name, days, **options):
        config = write(tmp_path / "job.yaml", f"{drafted}\npartitions: {{dt: [{days}]}}")
        return recprep.run(config, tmp_path / name, workers=1, **options)

    manifest = run("first", "2024-01-01, 2024-01-02")
    assert (manifest.rows.written, list(manifest.input_versions.values())) == (40, [str(table.snapshot())])
    assert "city" in manifest.schema.features
    table.overwrite(data[::-1])  # The same rows in other files, as after a compaction.
    with pytest.raises(DataError, match="dt=2024-01-02.* was read by an earlier run"):
        run("second", "2024-01-02, 2024-01-03", continue_from=tmp_path / "first")
    assert run("second", "2024-01-03", continue_from=tmp_path / "first").rows.written == 20


def test_tables_are_joined(tmp_path):
    delta = {"inputs": Delta(tmp_path).path, "input_fields": declare("n:INT64 dt")}
    iceberg = {"inputs": Iceberg(tmp_path).path, "input_fields": declare("n:INT64 user.age:INT64")}
    found = joined(tmp_path, "n", [4, 2], delta, iceberg)
    assert found == {"dt": [b"2024-01-02", b"2024-01-03"], "user.age": [4, 2]}


def test_a_samplers_table_is_read_at_the_snapshot_of_the_start(tmp_path, monkeypatch):
    deltalake.write_deltalake(items := str(tmp_path / "items"), pa.table({"n": range(4), "weight": [1.0] * 4}))
    job = {"inputs": write(tmp_path / "a.csv", "n,y\n1,1\n2,0\n"), "input_fields": declare("n:INT64 y:INT64")}
    job["negative_sampler"] = {"input_path": items, "item_id_field": "n", "attr_fields": ["n"], "num_sample": 1}
    begin = OpenJob.begin
    monkeypatch.setattr(OpenJob, "begin", lambda *args: (begin(*args), deltalake.DeltaTable(items).delete("n = 3")))
    manifest = recprep.run(job | {"tasks": {"y": {}}}, tmp_path / "out", workers=1)
    assert manifest.input_versions == {f"tables.negative_sampler.input_path: {items}": "0"}
    assert json.loads((tmp_path / "out" / INDEX).read_text())["items"]["shard"]["rows"] == 4


def test_unusual_partition_values(tmp_path):
    data = pa.table({"n": [0, 1, 2], "code": ["007", "7", "%37"], "raw": [b"a", b"b", b"b"]})
    deltalake.write_deltalake(by_code := str(tmp_path / "code"), data, partition_by=["code"])
    for n, code in enumerate(data["code"].to_pylist()):
        assert read(None, "n:INT64", inputs=by_code, partitions={"code": code}).rows == [[n]]
    deltalake.write_deltalake(tmp_path / "raw", data, partition_by=["raw"])
    with pytest.raises(DataError, match="partitioned by a binary column"):
        read(None, "raw", inputs=str(tmp_path / "raw"))
    lake = Iceberg(tmp_path).table.catalog.create_table("db.raw", data.schema)
    lake.update_spec().add_identity("raw").commit()
    lake.append(data)
    assert sorted(read(None, "raw", inputs=lake.metadata_location).columns["raw"]) == [b"a", b"b", b"b"]


def test_iceberg_columns_are_followed_by_id(tmp_path):
    lake = Iceberg(tmp_path)
    lake.table.update_schema().rename_column("n", "old").commit()
    lake.table.update_schema().add_column("n", LongType()).rename_column("city", "town").commit()
    found = read(None, "old:INT64 n:INT64 town", inputs=lake.table.metadata_location).rows
    assert sorted(found) == [[n, None, None if n % 2 else CITIES[0].encode()] for n in range(6)]
    lake.table.update_schema().rename_column("user.age", "years").commit()
    with pytest.raises(DataError, match="'user' has a member that was renamed"):
        read(None, "user.years", inputs=lake.path)


def test_the_advice_for_a_file_without_column_ids_works(tmp_path):
    lake = Iceberg(tmp_path).table.catalog.create_table("db.added", pa.schema({"n": pa.int64()}))
    pq.write_table(pa.table({"n": [7]}), tmp_path / "a.parquet")
    lake.add_files([str(tmp_path / "a.parquet")])
    lake.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with pytest.raises(DataError, match="has no column ids") as error:
        read(None, "n:INT64", inputs=lake.metadata_location)
    mapping = {"schema.name-mapping.default": str(error.value).partition("as in ")[2]}
    lake.transaction().set_properties(mapping).commit_transaction()
    assert read(None, "n:INT64", inputs=lake.metadata_location).rows == [[7]]


def test_a_file_that_is_not_as_the_table_lists_it_is_refused(table):
    path = next(Path(table.path).rglob("dt=*/*/*.parquet"))
    pq.write_table(rows(0, 50), path)
    with pytest.raises(DataError, match=r"lists this file with [\d,]+ bytes, and it has"):
        numbers(table, tolerant=True)
    path.unlink()
    with pytest.raises(DataError, match="and it is missing"):
        numbers(table, tolerant=True)


@pytest.mark.parametrize(("old", "new"), [(5, 1), (3, 1), (2, 2), (1, 4)])
@pytest.mark.parametrize("deletes", ["true", "false"])
def test_an_iceberg_table_that_was_dropped_and_made_again(tmp_path, old, new, deletes):
    catalog = SqlCatalog("test", uri="sqlite://", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    keeps = {"write.metadata.delete-after-commit.enabled": deletes, "write.metadata.previous-versions-max": "1"}
    for n, commits in enumerate((old, new)):
        lake = catalog.create_table("db.t", pa.schema({"n": pa.int64()}), properties=keeps)
        lake.append(pa.table({"n": [n]}))
        for commit in range(1, commits):
            lake.transaction().set_properties(commit=str(commit)).commit_transaction()
        catalog.rename_table("db.t", f"db.was{n}")
    assert read(None, "n:INT64", inputs=str(tmp_path / "db/t")).rows == [[1]]
    if deletes == "false":
        catalog.load_table("db.was0").append(pa.table({"n": [2]}))  # So the first is alive too.
        with pytest.raises(DataError, match="do not tell which metadata"):
            read(None, "n:INT64", inputs=str(tmp_path / "db/t"))


def test_deltalakes_own_partitions_by_time_are_utc(tmp_path):
    at = [datetime.datetime(1970, 1, 1, 0, 0, 0, each, datetime.UTC) for each in (0, 1001)]
    deltalake.write_deltalake(tmp_path, pa.table({"n": [0, 1], "at": at}), partition_by=["at"])
    fields = [each | {"timezone": "Asia/Tokyo"} for each in declare("at:TIME")]
    assert sorted(read(None, fields, inputs=str(tmp_path)).rows) == [[0], [1]]


def test_iceberg_delete_files_and_rival_metadata_are_refused(tmp_path, monkeypatch):
    lake = Iceberg(tmp_path)
    tasks = list(lake.table.scan().plan_files())
    tasks[0].delete_files = {tasks[1].file}  # pyiceberg writes none.
    monkeypatch.setattr(DataScan, "plan_files", lambda _: tasks)
    with pytest.raises(DataError, match="delete files"):
        numbers(lake)
    latest = lake.table.metadata_location.removeprefix("file://")
    shutil.copy(latest, latest.replace(".metadata.json", "b.metadata.json"))
    with pytest.raises(DataError, match="metadata_log_entries"):
        numbers(lake)


def test_delta_deletion_vectors_and_column_mapping_are_refused(tmp_path):
    lake, log = Delta(tmp_path), tmp_path / "table" / "_delta_log"
    actions = [json.loads(line) for line in (log / f"{0:020}.json").read_text().splitlines()]
    add, metadata = (next(each[kind] for each in actions if kind in each) for kind in ("add", "metaData"))
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    write(log / f"{1:020}.json", json.dumps({"protocol": protocol}))
    assert numbers(lake) == [0, 1, 2, 3, 4, 5]
    # A portable 64-bit Roaring bitmap of row 0, in Z85.
    vector = {"storageType": "i", "pathOrInlineDv": z85(ROW_0), "sizeInBytes": len(ROW_0), "cardinality": 1}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    write(
        log / f"{2:020}.json",
        f"{json.dumps({'remove': remove})}\n{json.dumps({'add': add | {'deletionVector': vector}})}",
    )
    with pytest.raises(DataError, match="deletion vectors"):
        numbers(lake)
    others = sorted({"2024-01-01", "2024-01-02", "2024-01-03"} - {add["partitionValues"]["dt"]})
    job = {"inputs": lake.path, "input_fields": declare("n:INT64 dt")}
    job["preprocess"] = {"filter": [{"field": "dt", "op": "in", "value": others}]}
    assert len(numbers(lake, partitions={"dt": others})) == 4
    assert recprep.run(job, tmp_path / "out", workers=1).rows.written == 4
    metadata["configuration"] = {"delta.columnMapping.mode": "name"}
    write(log / f"{2:020}.json", json.dumps({"metaData": metadata}))
    with pytest.raises(DataError, match="(?i)column mapping"):
        numbers(lake)


ROW_0 = bytes.fromhex("d1d33964 0100000000000000 00000000 3a300000 01000000 00000000 10000000 0000")


def z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = (int.from_bytes(data[at : at + 4].ljust(4, b"\0")) for at in range(0, len(data), 4))
    return "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def test_a_missing_client_gives_the_install_command(tmp_path, monkeypatch):
    lake = Delta(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ConfigError, match=r"pip install 'recprep\[delta\]'"):
        numbers(lake)
    with pytest.raises(ConfigError, match="snapshot: it goes only with"):
        read(None, "n", inputs=str(write(tmp_path / "a.csv", "n\n1")), snapshot=1)


def test_iceberg_members_whose_names_its_files_spell_otherwise(tmp_path):
    item, kind = {"my-age": 3, "1st": 4}, pa.struct({"my-age": pa.int64(), "1st": pa.int64()})
    columns = {"user": [{"a b": item, "c": 1}, None], "others": [[item], []]}
    data = pa.table(columns | {"named": pa.array([[("a", item)], []], pa.map_(pa.string(), kind))})
    lake = Iceberg(tmp_path).table.catalog.create_table("db.odd", data.schema)
    lake.append(data)
    fields = declare("others.1st:INT64:-1 named.value.my-age:INT64:-1")
    fields.append({"input_name": "user.a b.my-age", "input_type": "INT64"})
    assert read(None, fields, inputs=lake.metadata_location).rows == [[[4], [3], 3], [[], [], None]]


def test_a_delta_file_is_read_with_the_tables_case_and_zone(tmp_path):
    at = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
    deltalake.write_deltalake(tmp_path, pa.table({"at": [at], "user": [{"Age": 7, "seen": [at]}]}))
    stored = pa.table({"at": [at], "user": [{"age": 7, "seen": [at]}]})
    # Spark's default, which names no zone.
    pq.write_table(stored, *tmp_path.glob("*.parquet"), use_deprecated_int96_timestamps=True, store_schema=False)
    (log,), (file,) = tmp_path.glob("_delta_log/*.json"), tmp_path.glob("*.parquet")
    write(log, re.sub(r'"size":\d+', f'"size":{file.stat().st_size}', log.read_text()))
    fields = [each | {"timezone": "Asia/Tokyo"} for each in declare("at:TIME user.seen:TIME:-1")]
    assert read(None, fields, inputs=str(tmp_path)).rows == [[0, [0]]]
    assert read(None, "user.Age:INT64", inputs=str(tmp_path)).rows == [[7]]


def test_a_partition_field_that_iceberg_1_has_dropped_chooses_no_rows(tmp_path):
    catalog = Iceberg(tmp_path).table.catalog
    lake = catalog.create_table("db.old", rows(0).schema, properties={"format-version": "1"})
    lake.update_spec().add_identity("dt").commit()
    lake.append(rows(0))
    lake.update_spec().remove_field("dt").commit()
    lake.append(rows(6))
    assert len(read(None, "dt", inputs=lake.metadata_location).rows) == 12
    with pytest.raises(ConfigError, match="not all of .* is partitioned by 'dt'"):
        read(None, "n", inputs=lake.metadata_location, partitions={"dt": "2024-01-01"})


def test_a_dropped_iceberg_column_gives_its_partitions_to_no_other(tmp_path):
    days = [datetime.datetime(2024, 1, day) for day in (1, 9)]
    data = pa.table({"city": ["old"], "town": ["new"], "at": days[:1], "later": days[1:]})
    lake = Iceberg(tmp_path).table.catalog.create_table("db.reused", data.schema)
    lake.update_spec().add_field("city", "identity", "place").add_field("at", "day").commit()
    lake.append(data)
    lake.update_spec().remove_field("place").remove_field("at_day").commit()
    lake.update_schema().delete_column("city").delete_column("at").commit()
    lake.update_schema().rename_column("town", "city").rename_column("later", "at").commit()
    assert read(None, "city", inputs=lake.metadata_location).rows == [[b"new"]]
    (file,) = list_inputs(Table.parse({"inputs": lake.metadata_location, "input_fields": declare("at:TIME")}))
    assert file.spans == "{}"


def test_iceberg_lists_and_maps(tmp_path):
    rates = pa.array([[("ctr", 0.5)]], pa.map_(pa.string(), pa.float64()))
    data = pa.table({"ids": [[1, 2]], "rates": rates, "seen": [[{"item": 3}]]})
    lake = Iceberg(tmp_path).table.catalog.create_table("db.lists", data.schema)
    lake.append(data)
    lake.update_schema().rename_column("ids", "tags").commit()
    fields = "tags:INT64:-1 rates.ctr:FLOAT seen.item:INT64:-1"
    assert read(None, fields, inputs=lake.metadata_location).rows == [[[1, 2], 0.5, [3]]]
    lake.update_schema().rename_column("seen.element.item", "id").commit()
    with pytest.raises(DataError, match="a member that was renamed"):
        read(None, "seen.id:INT64:-1", inputs=lake.metadata_location)


def test_a_dropped_member_is_not_read_from_icebergs_older_files(tmp_path):
    iceberg = Iceberg(tmp_path)
    iceberg.table.update_schema().add_column(("user", "size"), LongType()).commit()
    iceberg.table.update_schema().delete_column("user.age").commit()
    with pytest.raises(DataError, match="'user' has a member that was renamed, replaced or dropped"):
        read(None, [{"input_name": "user.age", "input_type": "INT64", "optional": True}], inputs=iceberg.path)
    assert read(None, "user.size:INT64", inputs=iceberg.path).rows == [[None]] * 6
