"""Generated configs against the reference, and the properties that every config must have.

`RECPREP_SEEDS=1000:3000 pytest tests/generated -n 2` runs other seeds than the fixed ones.
"""

import copy
import os
import random

import numpy as np
import pytest

import recprep
from recprep.pipelines.dataset.meanings import changes
from recprep.pipelines.job.spec import JobSpec
from recprep.tools.check import check_heads
from tests.generated import reference, running
from tests.generated.cases import MARKED, POOLS, SPAN, generate
from tests.generated.changes import mutated, renamed, with_other_outcome
from tests.large_jobs import as_a_large_job

QUICK, LONG = range(6), range(6, 40)
SEEDS = [*QUICK, *(pytest.param(seed, marks=pytest.mark.long) for seed in LONG)]
if chosen := os.environ.get("RECPREP_SEEDS"):
    SEEDS = list(range(*map(int, chosen.split(":"))))


def same_values(left, right):
    if any(isinstance(value, float) for value in left):
        return len(left) == len(right) and np.allclose(left, right, rtol=2e-6, atol=2e-6)
    return left == right


def assert_same_columns(found, wanted, what):
    assert found.keys() == wanted.keys(), what
    differing = {name: (found[name], wanted[name]) for name in wanted if not same_values(found[name], wanted[name])}
    assert not differing, what


def check(config):
    """As `recprep check` does."""
    spec = JobSpec.of(config).with_files(None)
    for table, files in {None: spec.files, **spec.tables}.items():
        check_heads(spec.plan, files, table)
    return spec


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_config(seed, tmp_path, record_property, monkeypatch):
    if seed % 2:  # These few rows then travel as codes, as many would.
        monkeypatch.setattr("recprep.pipelines.sources.columns.repeats.FEWEST_NUMBERS", 0)
        monkeypatch.setattr("recprep.pipelines.sources.parquet._FEWEST_CODED_ROWS", 0)
        monkeypatch.setattr("recprep.pipelines.sources.parquet._BYTES_A_CODE", 1000)
    if seed % 5 == 4:
        as_a_large_job(1500, monkeypatch.setattr)
    case, chance = generate(seed), random.Random(seed)
    days = running.days_of(case)
    config = running.write(case, case.logs, tmp_path / "checked")
    if case.is_leaky:
        with pytest.raises(recprep.ConfigError, match="away"):
            check(config)
        return record_property("result", "leak refused")
    try:
        wanted, fit = reference.runs(case, days)
    except reference.Fails:
        with pytest.raises(recprep.DataError):
            check(config)
            running.run(case, days, tmp_path)
        return record_property("result", "failed as the manual says")
    spec = check(config)
    outputs = running.run(case, days, tmp_path)
    for output, rows in zip(outputs, wanted, strict=True):
        assert_as_the_reference(output, rows)
        assert_hides_marked_values(output, wanted)
    assert_serves_raw_requests(case, outputs[-1], wanted[-1])
    assert_equal_definitions_give_equal_values(case, spec, wanted, fit, chance, tmp_path / "mutated")
    # Each of these takes another run, so a seed gets one.
    if any(
        key in str(config) for key in ("'unique'", "'pending'", "'k_core'", "'groups'")
    ):  # A later row may then take an earlier one's place.
        assert_names_do_not_matter(case, outputs, tmp_path / "renamed")
    elif seed % 3 == 1 and not case.cut and "sessions" not in config and "leave_last" not in config.get("splits", {}):
        assert_needs_no_future(case, outputs[0], tmp_path / "past")
    elif seed % 3 == 2 and not case.cut and case.outcome:
        assert_features_ignore_the_outcome(case, outputs[0], chance, tmp_path / "outcome")
    elif seed % 3 == 0:
        assert_names_do_not_matter(case, outputs, tmp_path / "renamed")
    return record_property("result", "written")


def assert_as_the_reference(output, wanted):
    found = running.read(output)
    assert {row: split for row, (split, _) in found.items()} == {row: each.split for row, each in wanted.items()}
    for row, (_, columns) in found.items():
        assert_same_columns(columns, wanted[row].columns, f"row {row}")


def assert_hides_marked_values(output, wanted):
    """A marked value may be where the shards or a vocabulary show it, and in the state, which holds raw rows."""
    shown = {value for day in wanted for row in day.values() for values in row.columns.values() for value in values}
    for value in MARKED:
        if not shown & {value, str(value).encode(), np.float32(value) if isinstance(value, int) else value}:
            files = [name for name in running.files_with(output, value) if not name.startswith("state/")]
            pool = next(pool for pool in POOLS.values() if value in pool)
            if shown & {str(other).encode() for other in pool} and recprep.manifest(output).rows.pending:
                continue  # The report's sample has pending rows too.
            # A condition's value is in the manifest if a vocabulary lists the values of its field.
            listings = files
            if files == ["manifest.json"]:
                listings = [name for other in pool if other in MARKED for name in running.files_with(output, other)]
            is_listed = any(name.startswith("transform/fit/") and name.endswith(".arrow") for name in listings)
            assert not files or (is_listed and "vocabulary" in str(recprep.manifest(output).config)), value


def assert_serves_raw_requests(case, output, wanted):
    requests = [each.request for each in wanted.values()]
    for serve in (running.serve, running.transform) if wanted else ():
        for row, served in zip(wanted.values(), serve(case, output, requests), strict=True):
            assert_same_columns(served, {name: row.columns[name] for name in served}, row.request)


def assert_equal_definitions_give_equal_values(case, spec, wanted, fit, chance, folder):
    for number in range(4):
        other = mutated(case, chance)
        try:
            theirs = JobSpec.of(running.write(other, other.logs, folder / str(number))).record.definitions
            rows, _ = reference.runs(other, running.days_of(other), copy.deepcopy(fit))
        except (recprep.ConfigError, reference.Fails):
            continue
        ours, _ = reference.runs(case, running.days_of(case), fit)
        changed = {change.name for change in changes(spec.record.definitions, theirs, lambda old, new: None)}
        # Which rows are bad or belong to a session decides what the others see, as a filter does.
        if ours[-1].keys() == rows[-1].keys() and not case.config.keys() & {"ignore_data_errors", "pending"}:
            for row, written in ours[-1].items():
                names = (theirs.features.keys() | theirs.labels.keys()) & written.columns.keys() - changed
                found, same = ({name: each.columns[name] for name in names} for each in (rows[-1][row], written))
                assert_same_columns(found, same, other.config)


def assert_needs_no_future(case, output, folder):
    try:
        (past,) = running.run(case, [running.between(case, 0, SPAN * 2 // 3)], folder, fit=output)
    except recprep.DataError as error:
        assert "none of the" in str(error) or "No row" in str(error)
        return
    whole = running.read(output)
    for row, written in running.read(past).items():
        assert written == whole[row]


def assert_features_ignore_the_outcome(case, output, chance, folder):
    before = running.read(output)
    row = chance.choice(sorted(before))
    other = with_other_outcome(case, row, chance)
    try:
        (changed,) = running.run(other, [other.logs], folder, fit=output)
    except recprep.DataError:  # The new value may be one that is ignored, or the only one that met a condition.
        return
    _, after = running.read(changed).get(row, (None, None))
    if after and after["id"] == before[row][1]["id"]:
        features = recprep.manifest(output).schema.features
        assert {name: after[name] for name in features} == {name: before[row][1][name] for name in features}


def assert_names_do_not_matter(case, outputs, folder):
    other, new = renamed(case)
    for ours, theirs in zip(outputs, running.run(other, running.days_of(other), folder), strict=True):
        wanted = {
            row: (
                split,
                {"/".join([*name.split("/")[:-1], new(name.split("/")[-1])]): v for name, v in columns.items()},
            )
            for row, (split, columns) in running.read(ours).items()
        }
        assert running.read(theirs, new("id")) == wanted
