"""Writes a generated case as files, runs it, and reads back what it wrote."""

import copy
import csv
import gzip
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import recprep
from tests.generated.cases import START
from tests.generated.reference import as_list

ARROW = {"STRING": pa.string(), "INT64": pa.int64(), "TIME": pa.int64(), "BOOL": pa.bool_()}
LISTS = {"STRING": "bytes_list", "INT64": "int64_list"}


def section_of(config, name):
    return config if name == "rows" else config["tables"][name]


def second_of(config, name, row):
    """Since `START`; None in a table without times."""
    section = section_of(config, name)
    if "time" not in section:
        return None
    unit = next(each.get("unit") for each in section["input_fields"] if each["input_name"] == section["time"])
    return row[section["time"]] // (1 if unit == "s" else 1000) - START


def between(case, start, stop):
    def is_within(second):
        return second is None or start <= second < stop

    return {
        name: [row for row in rows if is_within(second_of(case.config, name, row))] for name, rows in case.logs.items()
    }


def days_of(case):
    return [between(case, 0, case.cut), between(case, case.cut, 10**6)] if case.cut else [case.logs]


def write_log(path, rows, declared, stored):
    names = [stored.get(each["input_name"], each["input_name"]) for each in declared]
    cells = [[row[each["input_name"]] for each in declared] for row in rows]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in cells))
    elif path.suffix == ".csv":
        texts = [["" if cell is None else "|".join(map(str, as_list(cell))) for cell in row] for row in cells]
        with path.open("w", newline="") as stream:
            csv.writer(stream).writerows([names, *texts])
    else:
        kinds = [ARROW.get(each["input_type"], pa.float64()) for each in declared]
        kinds = [kind if each["input_dim"] == 1 else pa.list_(kind) for kind, each in zip(kinds, declared, strict=True)]
        columns = [pa.array([row[at] for row in cells], kind) for at, kind in enumerate(kinds)]
        pq.write_table(pa.table(columns, names), path)


def write(case, logs, folder):
    """The case's config, for these logs as files in `folder`."""
    folder.mkdir(parents=True)
    config = copy.deepcopy(case.config)
    for name, rows in logs.items():
        section, path = section_of(config, name), folder / f"{name}.{case.formats[name]}"
        write_log(path, rows, section["input_fields"], case.renamed if name == "rows" else {})
        section["inputs"] = str(path)
    for task in (config["tasks"][name] for name in case.as_expressions):
        task["expression"] = f"{task.pop('from')} >= {task.pop('at_least')}"
    if case.renamed:
        config["seg_dense_schema"] = seg_dense(config.pop("input_fields"), case.renamed, folder / "schema.json")
    return config


def seg_dense(declared, stored, path):
    by_name = {each["input_name"]: each for each in declared}
    schema = [
        {
            "feature_name": stored[name],
            "dtype": LISTS.get(each["input_type"], "float_list"),
            "length": each["input_dim"],
        }
        for name, each in by_name.items()
    ]
    path.write_text(json.dumps({"schema": schema}))
    defaults = {name: each["default_val"] for name, each in by_name.items() if "default_val" in each}
    return {"schema_path": str(path), "renamed_features": stored, "default_values": defaults, "optional": list(stored)}


def run(case, days, folder, fit=None):
    """The folder of each day's dataset."""
    outputs = []
    for number, logs in enumerate(days):
        config, output = write(case, logs, folder / f"logs{number}"), folder / f"out{number}"
        earlier = {"continue_from": outputs[-1]} if outputs else {"transform_from": fit}
        recprep.run(config, output, progress=False, workers=1, **earlier)
        outputs.append(output)
    return outputs


def as_rows(values):
    if hasattr(values, "lengths"):
        return [each.tolist() for each in np.split(values.values, np.cumsum(values.lengths)[:-1])]
    return values.reshape(len(values), -1).tolist()


def read(folder, id_name="id"):
    """By each row's last id, its split and its columns."""
    found, passes = {}, bool(recprep.manifest(folder).schema.passthrough)
    for split in (name for name, each in recprep.manifest(folder).splits.items() if each.rows):
        ((features, labels, weights),) = recprep.arrays(
            folder, split, batch_size=10_000, shuffle=False, passthrough=passes
        )
        assert (np.diff(features.pop("group", [0])) >= 0).all()
        weights = {f"weight/{task}": values for task, values in weights.items()}
        columns = {name: as_rows(values) for name, values in (features | labels | weights).items()}
        for row in zip(*columns.values(), strict=True):
            named = dict(zip(columns, row, strict=True))
            assert named[id_name][-1] not in found
            found[named[id_name][-1]] = split, named
    return found


def serve(case, folder, requests):
    """The features that the signature `tensors` gives for rows as they were logged."""
    manifest, signature = recprep.manifest(folder), tf.saved_model.load(folder / "serving").signatures["tensors"]
    names, specs, given = (
        {stored: name for name, stored in case.renamed.items()},
        signature.structured_input_signature[1],
        {},
    )
    for stored, argument in manifest.serving_inputs.items():
        dtype = specs[argument].dtype
        marker = recprep.MISSING["bytes" if dtype == tf.string else dtype.name]

        def sent(value, dtype=dtype, marker=marker):
            return marker if value is None else value if dtype == tf.string else dtype.as_numpy_dtype(value)

        rows = [list(map(sent, as_list(request[names.get(stored, stored)]))) for request in requests]
        if f"{argument}_lengths" in specs:
            given[f"{argument}_lengths"] = tf.constant([len(row) for row in rows], tf.int64)
            rows = [value for row in rows for value in row]
        given[argument] = tf.constant(rows, dtype)
    outputs, features = signature(**given), {}
    for name, spec in manifest.schema.features.items():
        values = outputs[name].numpy()
        rows = np.split(values, np.cumsum(outputs[f"{name}_lengths"])[:-1]) if spec.ragged else values
        features[name] = [np.ravel(row).tolist() for row in rows]
    return [dict(zip(features, row, strict=True)) for row in zip(*features.values(), strict=True)]


def transform(case, folder, requests):
    """The features that the transformer gives for rows as they were logged. Its `rank` must agree with it."""
    transformer = recprep.transformer(folder)
    names = {stored: name for name, stored in case.renamed.items()}
    columns = {stored: [request[names.get(stored, stored)] for request in requests] for stored in transformer.fields}
    features = {name: as_rows(values) for name, values in transformer(columns).items()}
    shared = transformer.fields[1::2]
    own = {name: values for name, values in columns.items() if name not in shared}
    ranked = transformer.rank({name: columns[name][0] for name in shared}, own)
    repeated = transformer(own | {name: columns[name][:1] * len(requests) for name in shared})
    np.testing.assert_equal(ranked, repeated)
    return [dict(zip(features, row, strict=True)) for row in zip(*features.values(), strict=True)]


def files_with(folder, value):
    """The files of a dataset that hold a text or a number, in any usual form."""
    forms = [str(value).encode()]
    forms += [struct.pack(code, value) for code in ("<q", ">q", "<d")] if isinstance(value, int) else []
    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        data = path.read_bytes()
        data = gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
        found += [str(path.relative_to(folder))] if any(form in data for form in forms) else []
    return found
