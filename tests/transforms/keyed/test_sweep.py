"""The keyed arithmetic against plain loops, whole and cut into blocks."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recprep.transforms.core.step import ORDER
from recprep.transforms.keyed.ageing import Ageing, with_room
from recprep.transforms.keyed.blocks import stored_sides, sweep_blocks
from recprep.transforms.keyed.grouped import RepeatedKey, group
from recprep.transforms.keyed.index import KeyIndex
from recprep.transforms.keyed.measures import OWN, Measure, Reach, by_side, with_terms
from recprep.transforms.keyed.records import HASH, KEY, POSITION, pack_key, with_order
from recprep.transforms.keyed.session_cuts import cut_sessions
from recprep.transforms.keyed.sessions import CLOSES, LIST, OPEN, Sessionize
from recprep.transforms.keyed.sorting import stable_order
from recprep.transforms.keyed.sweep import sweep

TYPES = {KEY: pa.int64(), POSITION: pa.int64(), "x": pa.float32(), "n": pa.int64(), "ok": pa.bool_()}
FLOATS = st.sampled_from([None, math.nan, math.inf, -0.0, 2.0**100, -(2.0**100)]) | st.floats(-8, 8, width=32)
ROW = st.fixed_dictionaries(
    {KEY: st.integers(0, 2), "t": st.integers(0, 9), "x": FLOATS, "n": st.none() | st.integers(-3, 3)}
    | {"ok": st.booleans()}
)
LOG = st.lists(ROW, max_size=30).map(
    lambda rows: sorted((row | {POSITION: at} for at, row in enumerate(rows)), key=lambda row: row["t"])
)


@st.composite
def measures(draw):
    found = [Measure("any", OWN, "any", Reach(None, 99)), Measure("rank", OWN, "rank", length=3)]
    for number in range(6):
        side, stop = draw(st.sampled_from([OWN, "other"])), draw(st.integers(-3, 3))
        reach = Reach(draw(st.none() | st.integers(-6, 0)), stop, until_next=side != OWN and draw(st.booleans()))
        reach = Reach(reach.start, 0, ties=True) if side == OWN and draw(st.booleans()) else reach
        op = draw(st.sampled_from(["count", "sum", "mean", "min", "max", "last", "seconds_since", "seconds_until"]))
        of = None if "seconds" in op else draw(st.sampled_from(["x", "n", *[None] * (op == "count")]))
        length = draw(st.none() | st.integers(1, 3)) if op == "last" else None
        prior = draw(st.sampled_from([(0, 0), (0.5, 2)]))
        found.append(Measure(str(number), side, op, reach, of, draw(st.sampled_from([None, "ok"])), length, prior))
    return found


def records(rows):
    batch = pa.record_batch({name: pa.array([row.get(name) for row in rows], kind) for name, kind in TYPES.items()})
    return with_order(batch, np.array([row["t"] for row in rows], np.int64))


def blocks(rows, size):
    return [records(rows[start : start + size]) for start in range(0, len(rows) or 1, size)]


def in_blocks(measures, sides, store=lambda block: lambda: block):
    return sweep_blocks(measures, stored_sides(measures, sides, store))


def collected(answers):
    rows = [row for each in answers for batch in each.batches(200) for row in batch.to_pylist()]
    assert len({row[POSITION] for row in rows}) == len(rows)
    return {row.pop(POSITION): row for row in rows}


def expected(measure, row, own, events):
    place = lambda each: (each["t"], each[POSITION])  # noqa: E731
    later = [each["t"] for each in own if each[KEY] == row[KEY] and place(each) > place(row)]
    if measure.op == "rank":
        return len(later) if len(later) < measure.length else None
    reach, t = measure.reach, row["t"]
    seen = [
        each
        for each in events
        if each[KEY] == row[KEY]
        and (reach.start is None or each["t"] >= t + reach.start)
        and (place(each) < place(row) if reach.ties else each["t"] < t + reach.stop)
        and not (reach.until_next and any(each["t"] >= time > t for time in later))
        and (not measure.where or each["ok"])
    ]
    if measure.op == "any":
        return bool(seen)
    if "seconds" in measure.op:
        passed = seen and (t - seen[-1]["t"] if measure.op == "seconds_since" else seen[0]["t"] - t)
        return float(np.float32(passed / 1000)) if seen else None
    values = [each[measure.of] if measure.of else 1 for each in seen]
    if measure.op == "last":
        return values[-measure.length :] if measure.length else values[-1] if values else None
    values = [value for value in values if value is not None and math.isfinite(value)]
    total, (mean, worth) = float(sum(map(Fraction, values))), measure.prior
    if measure.op == "mean":
        return float(np.float32((total + mean * worth) / (len(values) + worth))) if values or worth else None
    if measure.op in ("min", "max"):
        return {"min": min, "max": max}[measure.op](values) + 0 if values else None
    return len(values) if measure.op == "count" else float(np.float32(total))


@settings(max_examples=100)
@given(measures(), LOG, LOG, st.integers(1, 8))
def test_measures_equal_plain_loops_however_the_records_are_cut(measures, own, other, size):
    logs = {OWN: own, "other": other}
    wanted = {row[POSITION]: {m.name: expected(m, row, own, logs[m.side]) for m in measures} for row in own}
    whole = sweep(measures, {side: with_terms(records(rows), measures) for side, rows in logs.items()})
    cut = in_blocks(measures, {side: blocks(rows, size) for side, rows in logs.items()})
    for answers in ([whole], cut):
        assert repr(sorted(collected(answers).items())) == repr(sorted(wanted.items()))


@settings(max_examples=60)
@given(measures(), LOG, LOG, st.sets(st.integers(1, 9), max_size=3), st.integers(1, 8))
def test_any_cut_into_runs_gives_the_same_answers(measures, own, other, cuts, size):
    """Only what looks back counts here, since rows that look ahead are pending."""
    measures = [
        replace(each, reach=replace(each.reach, stop=min(each.reach.stop, 0), until_next=False))
        for each in measures
        if each.op != "rank"
    ] + [Measure("always", OWN, "any", Reach(0, 1))]
    logs, kept, found = {OWN: own, "other": other}, {OWN: [], "other": []}, {}
    for start, stop in pairwise([0, *sorted(cuts), 10]):
        sides = {}
        for side, rows in logs.items():
            asked, new = by_side(measures)[side], records([row for row in rows if start <= row["t"] < stop])
            sides[side] = whole = pa.concat_batches([*kept[side], with_room(new, asked)])
            whole = whole.sort_by(ORDER)
            kept[side] = list(Ageing(asked, stop)(whole[at : at + size] for at in range(0, len(whole), size)))
        found |= collected([sweep(measures, {s: with_terms(sides[s], by_side(measures)[s]) for s in sides})])
    wanted = {row[POSITION]: {m.name: expected(m, row, own, logs[m.side]) for m in measures} for row in own}
    assert repr(sorted(found.items())) == repr(sorted(wanted.items()))


def test_a_key_with_many_blocks_opens_only_a_few_at_once():
    rows, opened = [{KEY: 0, "t": at, POSITION: at} for at in range(400)], []

    def store(block):
        return lambda: opened.append(len(block)) or block

    sides = {OWN: [records(rows[::50])], "other": blocks(rows, 10)}
    asked = [Measure("seen", "other", "any", Reach(None, 1)), Measure("count", "other", "count", Reach(-205, 5))]
    counts = []
    for answers in in_blocks(asked, sides, store):
        assert len(opened) <= 7
        opened.clear()
        counts += [row["count"] for row in collected([answers]).values()]
    assert counts == [5, 55, 105, 155, 205, 210, 210, 210]


def test_a_row_is_answered_from_few_records_however_many_blocks_its_key_has():
    rows = [{KEY: 0, "t": at, POSITION: at} for at in range(512)]
    asked = [Measure("count", OWN, "count", Reach(-101, 0))]
    stored = stored_sides(asked, {OWN: blocks(rows, 2)}, lambda block: lambda: block)[OWN]
    assert len(stored.seen_at(300)) <= 2 * 3 * 9  # Two edges, each with a digest of three records a level.


@given(LOG, st.integers(0, 3), st.integers(1, 3), st.integers(3, 5), st.integers(1, 30))
def test_sessions_equal_a_plain_loop(rows, gap, shortest, longest, size):
    sessions = []
    for row in sorted(rows, key=lambda row: row[KEY]):
        last = sessions[-1][-1] if sessions else {KEY: None}
        if last[KEY] != row[KEY] or row["t"] - last["t"] > gap or len(sessions[-1]) == longest:
            sessions.append([])
        sessions[-1].append(row)
    wanted = {
        row[POSITION]: {
            CLOSES: row is each[-1],
            OPEN: False,
            LIST + "n": [one["n"] for one in each] * (row is each[-1]),
        }
        for each in sessions
        for row in each
        if len(each) >= shortest
    }
    assert collected(cut_sessions(Sessionize(gap, shortest, longest, ["n"]), blocks(rows, size))) == wanted


def test_a_session_stays_open_while_a_late_row_could_join_it():
    rows = [{KEY: 0, "t": at, POSITION: at} for at in (0, 4, 8)]
    found = collected(cut_sessions(Sessionize(1, 1, 5, []), blocks(rows, 2), 5))
    assert {at: row[OPEN] for at, row in found.items()} == {0: False, 4: True, 8: True}


def test_keys_with_one_hash_stay_apart():
    def texts(*keys):
        batch = pa.record_batch({KEY: pa.array(keys, pa.large_binary()), HASH: np.zeros(len(keys), np.int64)})
        return with_order(batch, None)

    left, right = group(texts("a", "b", "a"), texts("c", "b"))
    assert (left.order.tolist(), left.codes.tolist(), right.codes.tolist()) == ([0, 2, 1], [0, 0, 1], [1, 2])
    index = KeyIndex(texts("a", "b", "c").drop_columns(ORDER))
    found = index.find(texts("c", "d", "a"))
    assert found.tolist() == [2, -1, 0]


def test_a_key_of_several_fields_keeps_their_borders():
    texts = [pa.array(values, pa.large_binary()) for values in (["ab", "a", "ab"], ["c", "bc", "c"])]
    first, second, third = pack_key([*texts, pa.array([1, 1, 1])]).to_pylist()
    assert first == third != second


def test_a_repeated_key_is_found_across_blocks():
    table = [{KEY: key, "t": 0, POSITION: at} for at, key in enumerate([1, 2, 3, 1])]
    sides = {OWN: [records([])], "table": blocks(table, 2)}
    with pytest.raises(RepeatedKey) as caught:
        list(in_blocks([Measure("found", "table", "any")], sides))
    assert caught.value.args == ("table", 0, 3)


@given(st.integers(0, 2**32), st.integers(0, 3000) | st.just(70_000), st.lists(st.integers(0, 63), max_size=12))
def test_the_stable_order_is_numpys(seed, count, bits):
    random = np.random.default_rng(seed)
    few, many = (random.integers(-(2**63), 2**63, size) for size in (5, count))
    for keys in (many, random.choice(few, count) ^ many & np.bitwise_or.reduce([0, *(1 << np.array(bits, int))])):
        assert stable_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()
