"""Jobs on Dask across hosts that share no disk. Every fault ends in the bytes of a clean local run."""

import errno
import importlib
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from functools import partial
from types import SimpleNamespace

import deltalake
import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pyarrow import orc
from pyiceberg.catalog.sql import SqlCatalog

from recprep.pipelines import storage
from recprep.pipelines.runners import versions
from tests.docs.test_recipes import RECIPES
from tests.large_jobs import as_a_large_job
from tests.pipelines.runners.dask_cluster import SCALE, UNIT_BYTES, Cluster, buckets, scale_times
from tests.pipelines.runners.hosts import network
from tests.pipelines.runners.jobs import a_unit_for_each_file, clicks, events, files, on_path, recap, results
from tests.pipelines.runners.processes import command, start, wait_for
from tests.pipelines.sources.reading import declare, write
from tests.support import ROOT

on_both_stores = pytest.mark.parametrize("place", ["gs", "s3"], indirect=True)
on_s3 = pytest.mark.parametrize("place", ["s3"], indirect=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory, no_cloud):
    with network(4) as (store, *hosts), tempfile.TemporaryDirectory() as orders:
        cluster = Cluster(hosts, tmp_path_factory.getbasetemp(), pathlib.Path(orders))
        with buckets(store, tmp_path_factory.mktemp("store"), no_cloud), cluster:
            cluster.start()
            yield SimpleNamespace(store=store, cluster=cluster)


@pytest.fixture
def cluster(site):
    for order in site.cluster.orders.iterdir():
        order.unlink()
    site.cluster.revive()
    wait_for(lambda: site.cluster.workers() == 2)
    return site.cluster


@pytest.fixture
def place(request, site):
    return f"{getattr(request, 'param', 'gs')}://data/{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    job = clicks(folder := tmp_path_factory.mktemp("clean"))
    return SimpleNamespace(job=job, results=locally(job, folder / "out"))


def locally(job, out, *flags, before=()):
    succeeds(command("run", job, "--output", out, *flags, before=[a_unit_for_each_file, *before]))
    return results(files(out))


def upload(job, place):
    """Puts the data in the bucket. The config and the functions stay on the driver's disk."""
    storage.copy_tree(str(job.parent / "logs"), f"{place}/logs")
    config = yaml.safe_load(job.read_text()) | {"inputs": f"{place}/logs"}
    (remote := job.with_name(f"{uuid.uuid4().hex}.yaml")).write_text(yaml.safe_dump(config, sort_keys=False))
    return remote


def on_dask(cluster, config, place, *flags, before=()):
    dask = ["--runner", "DaskRunner", "--dask_client_address", cluster.address, *flags]
    return start("run", config, "--output", f"{place}/out", *dask, before=[a_unit_for_each_file, scale_times, *before])


def succeeds(ended):
    assert ended.code == 0 and "Traceback" not in ended.output, ended.output
    return ended.output


def refused(ended, message):
    assert ended.code == 1 and message in ended.output and "Traceback" not in ended.output, ended.output


def repeated(cluster):
    """The tasks that were begun more than once."""
    return {name for name, count in Counter(name for _, name in cluster.log("began")).items() if count > 1}


@on_both_stores
def test_both_workers_share_a_job_and_the_terminal_shows_it(cluster, place, clean):
    printed = succeeds(on_dask(cluster, upload(clean.job, place), place).wait())
    assert results(files(f"{place}/out")) == clean.results
    assert "2 Dask worker(s)" in printed and "transform: 1,204 rows" in printed
    assert {host for host, name in cluster.log("began") if "/" in name} == {"0", "1"} and not repeated(cluster)
    succeeds(command("verify", f"{place}/out"))


def test_users_functions_travel_and_a_worker_forgets_their_last_version(tmp_path, cluster, place):
    job, code = recap(tmp_path, preprocessing_fn=False), [partial(on_path, tmp_path / "code")]
    config, found = upload(job, place), []
    for factor in ("2.0", "0.25"):
        (tmp_path / "code" / "house" / "base.py").write_text(f"TWO = {factor}")
        succeeds(on_dask(cluster, config, place, "--overwrite", before=code).wait())
        found.append(locally(job, tmp_path / factor, before=code))
        assert results(files(f"{place}/out")) == found[-1]
    assert found[0] != found[1]


def test_a_preprocessing_fn_is_refused_with_a_way_out_that_works(tmp_path, cluster, place):
    job, code = recap(tmp_path, preprocessing_fn=True), [partial(on_path, tmp_path / "code")]
    refused(on_dask(cluster, config := upload(job, place), place, before=code).wait(), "--transform-from")
    assert not files(f"{place}/out")
    expected = locally(job, tmp_path / "local", before=code)
    succeeds(on_dask(cluster, config, place, "--transform-from", tmp_path / "local", before=code).wait())
    assert results(files(f"{place}/out"))["splits"] == expected["splits"]


def test_the_columnar_layout_and_a_sampler(tmp_path, cluster, place):
    def job(root):
        storage.write(f"{root}/words.csv", "\n".join(["word,weight", *(f"w{n},{n}" for n in range(1, 50))]).encode())
        sampler = {"input_path": f"{root}/words.csv", "item_id_field": "word", "attr_fields": ["word"], "num_sample": 4}
        output = {"layout": "columnar", "cluster_by": "word", "num_shards": 2}
        return clicks(tmp_path, output=output, negative_sampler=sampler)

    expected = locally(job(tmp_path), tmp_path / "out")
    succeeds(on_dask(cluster, upload(job(place), place), place).wait())
    assert results(files(f"{place}/out")) == expected and any(name.startswith("sampler/") for name in expected)


@on_s3
def test_a_delta_table_joined_to_iceberg_avro_and_orc(tmp_path, cluster, place, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")  # deltalake's own setting.
    numbers, names = range(30), ("iceberg", "avro", "orc")
    data = {name: pa.table({"n": numbers, name: [n * factor for n in numbers]}) for factor, name in enumerate(names, 2)}
    log = pa.table({"n": numbers, "y": [n % 2 for n in numbers], "dt": [f"{n % 3}" for n in numbers]})
    deltalake.write_deltalake(tmp_path / "data" / "log", log, partition_by=["dt"])
    orc.write_table(data["orc"], tmp_path / "data" / "orc")
    with open(tmp_path / "data" / "avro", "wb") as stream:
        columns = [{"name": name, "type": "long"} for name in ("n", "avro")]
        fastavro.writer(stream, {"type": "record", "name": "r", "fields": columns}, data["avro"].to_pylist(), "snappy")
    storage.copy_tree(str(tmp_path / "data"), place)
    store = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_DEFAULT_REGION"]}
    catalog = SqlCatalog("test", uri="sqlite://", warehouse=place, **store)
    catalog.create_namespace("db")
    catalog.create_table("db.t", data["iceberg"].schema, f"{place}/iceberg").append(data["iceberg"])
    job = {"inputs": f"{place}/log", "input_fields": declare("n:INT64 y:INT64 dt"), "tasks": {"y": {}}}
    job["tables"] = {k: {"inputs": f"{place}/{k}", "input_fields": declare(f"n:INT64 {k}:INT64")} for k in names}
    job["joins"] = [{"table": name, "by": "n", "fields": [name]} for name in names]
    job["output"] = {"layout": "parquet"}
    succeeds(on_dask(cluster, write(tmp_path / "job.yaml", yaml.safe_dump(job)), place).wait())
    shards = (pa.BufferReader(shard) for name, shard in files(f"{place}/out").items() if "/part-" in name)
    found = pa.concat_tables(map(pq.read_table, shards)).sort_by("n").select(["dt", *names]).to_pydict()
    expected = {name: data[name][name].to_pylist() for name in names} | {"dt": [b"%d" % (n % 3) for n in numbers]}
    assert {name: np.ravel(values).tolist() for name, values in found.items()} == expected


def test_joins_from_one_day_to_the_next(tmp_path, cluster, place):
    for day in (0, 1):
        job, there = events(tmp_path / f"{day}", day), f"{place}/{day}"
        local, remote = (["--continue-from", f"{root}/0/out"] * day for root in (tmp_path, place))
        storage.copy_tree(str(job.parent), there)
        expected = locally(job, job.parent / "out", *local)
        job.write_text(job.read_text().replace(str(tmp_path), place))
        succeeds(on_dask(cluster, job, there, *remote).wait())
        assert results(files(f"{there}/out")) == expected
    assert expected["rows"]["resumed"]
    refused(on_dask(cluster, job, place, *local).wait(), "0/out is on this machine")


def as_locally_but_large(cluster, place, folder, config, fatal, flags=()):
    """Runs a config of the files in `folder` here and on Dask, where the `fatal` tasks kill a worker."""
    storage.copy_tree(str(folder / "in"), f"{place}/{folder.name}/in")
    text, large = yaml.safe_dump(config, sort_keys=False), [partial(as_a_large_job, UNIT_BYTES)]
    local, remote = ([*flags, f"{root}/first/out"] if flags else [] for root in (folder.parent, place))
    expected = locally(write(folder / "local.yaml", text), folder / "out", *local, before=large)
    cluster.order("large", "job")
    for task in fatal:
        cluster.order("die", task)
    job = write(folder / "remote.yaml", text.replace(str(folder.parent), place))
    driver = on_dask(cluster, job, f"{place}/{folder.name}", *remote, before=large)
    wait_for(lambda: cluster.revive() or not driver.process.is_alive())
    succeeds(driver.wait())
    assert results(files(f"{place}/{folder.name}/out")) == expected
    assert {name for _, name in cluster.log("died")} >= set(fatal)
    return expected


def recipe(name, folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    (folder / "in").mkdir(parents=True)
    importlib.import_module("views").write(folder / "in", requests=60)
    return yaml.safe_load(re.sub(r"(\w+\.csv)", rf"{folder}/in/\1", RECIPES[name].replace("${ROWS}", "views.csv")))


def test_groups_expressions_and_joins_by_a_list_in_a_large_job(tmp_path, cluster, place, monkeypatch):
    config = recipe("DIN", tmp_path / "first", monkeypatch)
    config["input_fields"] = [*config["input_fields"], {"input_name": "request"}]
    config["preprocess"] |= {"passthrough": ["request"], "k_core": {"item": 2}}
    config |= {"groups": {"by": "request", "size": 4}, "serving": {"tables": ["items"]}}
    fatal = ["transform/from-1.all", "transform-round-1.all", "commit:report.html"]
    assert as_locally_but_large(cluster, place, tmp_path / "first", config, fatal)["rows"]["written"]


@on_s3
def test_a_sampler_of_the_rows_in_a_large_job(tmp_path, cluster, place, monkeypatch):
    config = recipe("Two-tower", tmp_path / "first", monkeypatch)
    assert "sampler/index.json" in as_locally_but_large(cluster, place, tmp_path / "first", config, ["pass-1.all"])


def test_a_state_is_kept_scored_from_and_rebuilt_in_a_large_job(tmp_path, cluster, place, monkeypatch):
    for name, fatal, flags in (
        ("first", ["transform/from-1/2"], []),
        ("second", [], ["--score-from"]),
        ("third", ["pass-1.all"], ["--rebuild", "--continue-from"]),
    ):
        config = recipe("Batch scoring", tmp_path / name, monkeypatch)
        config["joins"][0] |= {"refresh": "1d"}
        config["preprocess"]["features"]["item"] = [{"vocabulary": {"capacity": 50, "expire": 3}}]
        config["preprocess"]["passthrough"] = ["user"]
        config |= {"unique": {"by": ["user", "item", "time"]}, "max_lateness": "30d", "expect": {"rows": {"min": 9}}}
        assert as_locally_but_large(cluster, place, tmp_path / name, config, fatal, flags)["rows"]["written"]


def test_a_bad_row_is_reported_as_it_is_locally(tmp_path, cluster, place):
    config = upload(clicks(tmp_path, ignore_data_errors=False), place)
    refused(on_dask(cluster, config, place).wait(), ".csv, line 302, feature 'id'")


def _another_version():
    installed = versions.installed
    versions.installed = lambda: installed() | {"recprep": "0.0.1"}


def test_a_worker_with_another_version_is_refused_by_name(cluster, place, clean):
    odd = cluster.add_worker(cluster.hosts[0], _another_version)
    try:
        wait_for(lambda: cluster.workers() == 3)
        ended = on_dask(cluster, upload(clean.job, place), place).wait()
    finally:
        odd.end()
    refused(ended, "has recprep 0.0.1")
    assert f"(tcp://{cluster.hosts[0].address}:" in ended.output and not files(f"{place}/out")


def test_a_scheduler_that_does_not_answer_is_named(cluster, place, clean):
    flags = "--dask_client_address", f"tcp://{cluster.scheduler.address}:1", "--dask_connection_timeout", 1
    refused(on_dask(cluster, upload(clean.job, place), place, *flags).wait(), "no Dask scheduler answers")


def test_a_worker_killed_in_each_stage(cluster, place, clean):
    fatal = {"cuts.all", "pass-1-summaries/2", "pass-1/1", "transform/3", "transform.all", "shards/2"}
    for task in (*fatal, "commit:report.html"):
        cluster.order("die", task)
    driver = on_dask(cluster, upload(clean.job, place), place)
    wait_for(lambda: cluster.revive() or not driver.process.is_alive())
    succeeds(driver.wait())
    assert results(files(f"{place}/out")) == clean.results
    assert {name for _, name in cluster.log("died")} == {*fatal, "commit:report.html"}
    assert {name for name in repeated(cluster) if not name.startswith("commit:")} == fatal


def test_a_job_that_has_lost_every_worker_says_so_and_goes_on(cluster, place, clean):
    cluster.order("stall", "transform/2")
    cluster.stalled(driver := on_dask(cluster, upload(clean.job, place), place, before=[_nudge_often]))
    for host in cluster.hosts:
        cluster.kill(host)
    wait_for(lambda: "no workers left" in driver.printed())
    cluster.revive()
    assert succeeds(driver.wait()).count("no workers left") == 1
    assert results(files(f"{place}/out")) == clean.results


def _nudge_often():
    importlib.import_module("recprep.pipelines.runners.dask")._NUDGE_SECONDS = 0.2


@pytest.mark.parametrize(("place", "task"), [("gs", "transform/2"), ("s3", "commit:report.html")], indirect=["place"])
def test_a_worker_that_is_cut_off_comes_back_with_its_stale_task(cluster, place, clean, task):
    cluster.order("stall", task)
    host = cluster.stalled(driver := on_dask(cluster, upload(clean.job, place), place))
    try:
        with host.cut_off():
            back = time.monotonic() + 60 * SCALE
            cluster.go_on()
            succeeds(driver.wait())
            time.sleep(max(back - time.monotonic(), 0))
            assert len([name for _, name in cluster.log("ended") if name == task]) == 1
        wait_for(lambda: len(cluster.log("ended")) == len(cluster.log("began")))
        wait_for(lambda: not any(storage.walk(f"{place}/out/_recprep_work")))
    finally:
        cluster.kill(host)
    assert results(files(f"{place}/out")) == clean.results
    succeeds(command("verify", f"{place}/out"))


@pytest.mark.parametrize(("place", "task"), [("s3", "transform/3"), ("gs", "commit:manifest.json")], indirect=["place"])
def test_the_driver_is_killed_and_the_command_repeated(cluster, place, clean, task):
    cluster.order("stall", task)
    cluster.stalled(first := on_dask(cluster, config := upload(clean.job, place), place))
    os.kill(first.process.pid, signal.SIGKILL)
    assert first.wait().code == -signal.SIGKILL
    cluster.go_on()
    if task.startswith("commit"):
        wait_for(lambda: storage.stat(f"{place}/out/manifest.json"))
    succeeds(on_dask(cluster, config, place).wait())
    assert results(files(f"{place}/out")) == clean.results and not repeated(cluster)
    succeeds(on_dask(cluster, config, place).wait())
    assert not repeated(cluster), "the job is committed already"


@on_both_stores
def test_the_store_is_down_for_as_long_as_the_lease_lasts(site, cluster, place, clean):
    cluster.order("stall", "transform/2")
    cluster.stalled(driver := on_dask(cluster, upload(clean.job, place), place))
    with site.store.cut_off():
        cluster.go_on()
        time.sleep(90 * SCALE)
    succeeds(driver.wait())
    assert results(files(f"{place}/out")) == clean.results and not repeated(cluster)


@on_s3
def test_a_second_job_on_the_folder_is_refused(tmp_path, cluster, place, clean):
    cluster.order("stall", "transform/2")
    cluster.stalled(first := on_dask(cluster, upload(clean.job, place), place))
    second = on_dask(cluster, upload(clicks(tmp_path, seed=1), f"{place}/other"), place).wait()
    cluster.go_on()
    refused(second, "Another job (process")
    succeeds(first.wait())
    assert results(files(f"{place}/out")) == clean.results


@on_both_stores
def test_a_reader_goes_on_with_the_same_bytes_and_never_with_others(place):
    data = os.urandom(1 << 20)
    storage.write(path := f"{place}/a b/ü#1?.bin", data)
    with storage.open_read(path) as same, storage.open_read(path) as other:
        assert same.read(10) == other.read(10) == data[:10]
        storage.write(path, data)
        assert same.read() == data[10:]
        storage.write(path, data[::-1])
        with pytest.raises(OSError, match="replaced while it was read") as caught:
            other.read()
    assert caught.value.errno == errno.ESTALE
    assert list(storage.walk(place, lambda _: True)) == [storage.stat(path)]


@on_both_stores
@pytest.mark.parametrize("descend", [None, lambda _: True], ids=["at once", "by folder"])
def test_a_large_folder_is_listed_from_several_places(place, descend, monkeypatch):
    names = [f"part-{n:03}" for n in range(300)] + [f"dt={n:03}/{name}" for n in range(60) for name in ("a b", "é+&")]
    names += ["dt=007.csv", "dt=007-1/a", "dt=0070", "part-1/deep/er", "z%41"]
    paths = sorted(f"{place}/{name}" for name in names)
    storage.each(lambda path: storage.write(path, b"x"), [*paths, f"{place}-beside"])
    store, starts = type(storage._system(place)), set()
    list_page = store._list

    def list_few(self, folder, delimiter, page):
        starts.update([page.start] if page.start and not page.limit else [])
        return list_page(self, folder, delimiter, page._replace(limit=page.limit or 4))

    monkeypatch.setattr(store, "_list", list_few)
    assert sorted(storage.walk(place, descend)) == storage.each(storage.stat, paths)
    assert len(starts) > 4


@on_s3  # fake-gcs-server ignores this precondition.
def test_a_late_deletion_spares_a_newer_file(place):
    storage.write(path := f"{place}/manifest.json", b"old")
    storage.delete(path, lambda _: storage.write(path, b"new") or True)
    assert storage.read(path) == b"new"
    storage.delete(path, lambda _: True)
    assert not files(place)


@on_both_stores
def test_a_dataset_is_read_from_a_bucket_without_beam(place, clean):
    storage.copy_tree(str(clean.job.parent / "out"), place)
    rows = f"sum(len(batch[1]['label']) for batch in recprep.arrays({place!r}, split='valid', batch_size=1))"
    code = f"import sys, recprep; print({rows}, 'apache_beam' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=120)
    assert printed.stdout.split() == [str(clean.results["splits"]["valid"]["rows"]), "False"]
