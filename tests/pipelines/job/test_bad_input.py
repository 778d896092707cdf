import gzip
import json
import struct

import google_crc32c
import pytest
import tensorflow as tf

import recprep
from tests.support import example, fields, read_all, run, write_records

RECORDS = [example(id=number, x=[1.0, 2.0], label=number % 2) for number in range(100, 110)]
STEP = len(RECORDS[0]) + 16
LENIENT = {"ignore_data_errors": True, "max_rejected_fraction": 0.5}


def config(inputs, **more):
    declared = fields(id="INT64", x=("FLOAT", 2), label="INT64")
    return {
        "inputs": str(inputs),
        "input_fields": declared,
        "tasks": {"label": {}},
        "output": {"shuffle": False},
    } | more


@pytest.fixture
def sound(tmp_path):
    return write_records(tmp_path / "sound", RECORDS).read_bytes()


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def header(size):
    crc = google_crc32c.value(length := struct.pack("<Q", size))
    return length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def ids(folder):
    return read_all(folder)[0]["id"][:, 0].tolist()


def rejects(folder):
    return [
        json.loads(line) for path in sorted((folder / "rejects").iterdir()) for line in path.read_text().splitlines()
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: flipped(data, 3 * STEP + 20), f"offset {3 * STEP}: the record fails its checksum"),
        (lambda data: flipped(data, 3 * STEP + 1), f"offset {3 * STEP}: a record's length fails its checksum"),
        (lambda data: data[:-5], f"offset {9 * STEP}: the file is cut short"),
        (lambda data: gzip.compress(data)[:-5], "the file is cut short"),
        (lambda data: gzip.compress(data)[:-8], "the file is cut short"),
        (lambda data: flipped(packed := gzip.compress(data), len(packed) - 6), "the compressed data is damaged"),
        (
            lambda data: data + header(1 << 60),
            "claims 1,152,921,504,606,846,976 bytes, which is more than",
        ),
    ],
)
def test_damage_fails_the_job(tmp_path, sound, damage, message):
    (tmp_path / "bad.tfrecord").write_bytes(damage(sound))
    with pytest.raises(recprep.DataError, match=f"bad.tfrecord, .*{message}"):
        run(config(tmp_path / "bad.tfrecord"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_files_are_read_by_content_and_markers_are_skipped(tmp_path, sound):
    folder = tmp_path / "spark"
    write_records(folder / "part-3", RECORDS[9:], "ZLIB")
    (folder / "part-0").write_bytes(gzip.compress(sound[: 2 * STEP]) + gzip.compress(sound[2 * STEP : 5 * STEP]))
    (folder / "part-1.gz").write_bytes(sound[5 * STEP : 9 * STEP])
    (folder / "part-2").write_bytes(b"")
    (folder / "part-4.gz").write_bytes(gzip.compress(b""))
    (folder / "_SUCCESS").write_text("{}")
    (folder / ".part-0.crc").write_text("crc")
    run(config(folder), tmp_path / "out")
    assert ids(tmp_path / "out") == list(range(100, 110))


@pytest.mark.parametrize("name", ["markers", "nothing/*.gz"])
def test_no_data(tmp_path, name):
    (tmp_path / "markers").mkdir()
    (tmp_path / "markers" / "_SUCCESS").write_text("x")
    with pytest.raises(recprep.DataError, match="No data at") as error:
        run(config(tmp_path / name), tmp_path / "out")
    assert str(tmp_path / name) in str(error.value)


BAD_ROWS = {
    "wrong length": (example(id=1, x=[1.0], label=0), "feature 'x': found 1 values, not 2"),
    "wrong kind": (example(id=1, x=[1, 2], label=0), "feature 'x': found int64_list, not float_list"),
    "absent label": (example(id=1, x=[1.0, 2.0]), "feature 'label': the label is absent"),
    "malformed record": (b"\xff\xff", "not a tf.train.Example"),
    "does not fit in float16": (
        example(id=1, x=[1.0, 70000.0], label=1),
        "feature 'x': 70000.0 does not fit in float16",
    ),
}
DOWNCAST = {"downcast": {"features": {"x": "float16"}}}


@pytest.mark.parametrize("reason", BAD_ROWS)
def test_a_bad_row_fails_the_job_even_if_it_would_be_sampled_out(tmp_path, reason):
    record, message = BAD_ROWS[reason]
    path = write_records(tmp_path / "data", [*RECORDS[:2], record, *RECORDS[2:]])
    steps = DOWNCAST | {"downsample_negatives": {"keep_rate": 1e-9}}
    with pytest.raises(recprep.DataError, match=f"data, offset {2 * STEP}.*{message}"):
        run(config(path, preprocess=steps), tmp_path / "out")


def test_only_the_bad_rows_are_rejected(tmp_path):
    bad = [record for record, _ in BAD_ROWS.values()]
    path = write_records(tmp_path / "data", [*RECORDS[:2], *bad, *RECORDS[2:]])
    manifest = run(config(path, preprocess=DOWNCAST, **LENIENT), tmp_path / "out")
    assert ids(tmp_path / "out") == list(range(100, 110))
    assert manifest.rows.model_dump(exclude_defaults=True) == {
        "read": 15,
        "written": 10,
        "sampled_out": 0,
        "filtered": 0,
        "rejected": 5,
    }
    assert manifest.rejected_by_reason == dict.fromkeys(BAD_ROWS, 1)
    found = rejects(tmp_path / "out")
    assert [each["reason"] for each in found] == list(BAD_ROWS)
    assert all(each.keys() == {"file", "offset", "reason", "feature", "detail"} for each in found)
    assert (found[0]["file"], found[0]["offset"]) == (str(path), 2 * STEP)
    with pytest.raises(recprep.DataError, match="4 of 15 rows are bad.*max_rejected_fraction"):
        run(config(path, ignore_data_errors=True), tmp_path / "strict")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_unread_rest_of_a_file_counts_against_the_budget(tmp_path, sound, pack):
    (path := tmp_path / "data").write_bytes(pack(flipped(sound, 6 * STEP + 1)))
    manifest = run(config(path, **LENIENT), tmp_path / "out")
    assert ids(tmp_path / "out") == list(range(100, 106))
    assert [(rest.path, rest.estimated_rows) for rest in manifest.unread] == [(str(path), 4)]
    assert rejects(tmp_path / "out")[0]["reason"] == "unread rest"
    with pytest.raises(recprep.DataError, match="4 of 10 rows are bad"):
        run(config(path, ignore_data_errors=True, max_rejected_fraction=0.3), tmp_path / "strict")


def test_absent_features_are_counted_and_one_that_no_row_has_must_be_optional(tmp_path):
    path = write_records(
        tmp_path / "data", [RECORDS[0], example(id=1, label=0), example(x=tf.train.Feature(), label=0)]
    )
    assert run(config(path), tmp_path / "out").absent == {"id": 1, "x": 2}
    assert read_all(tmp_path / "out")[0]["x"].tolist() == [[1, 2], [0, 0], [0, 0]]
    job = config(path)
    job["input_fields"].append({"input_name": "city"})
    with pytest.raises(recprep.DataError, match="No row has 'city'"):
        run(job, tmp_path / "unseen")
    job["input_fields"][-1] |= {"default_val": "none", "optional": True}
    run(job, tmp_path / "unseen")
    assert read_all(tmp_path / "unseen")[0]["city"].tolist() == [[b"none"]] * 3


@pytest.mark.parametrize(
    ("served", "engaged", "message"),
    [
        (1_700_000_000, None, "'served': 1700000000 is not a time in milliseconds"),
        (1_700_000_000_000, 1_700_000_000_000_000, "'at': 1700000000000000 is not a time in milliseconds"),
        (None, None, "no served time: 1"),
    ],
)
def test_bad_times(tmp_path, served, engaged, message):
    path = write_records(tmp_path / "data", [example(id=1, label=1, served=served, at=engaged)])
    times = {"served_timestamp_field": "served", "impressed_timestamp_field": "seen"}
    steps = {"rectify_labels": times | {"label_to_engaged_timestamp_field": {"label": "at"}}}
    declared = fields(**dict.fromkeys(["id", "label", "served", "seen", "at"], "INT64"))
    with pytest.raises(recprep.DataError, match=message):
        run(config(path, input_fields=declared, preprocess=steps, **LENIENT), tmp_path / "out")
