"""What the manual says that a config makes of its logs, row by row. It shares no code with the product.

A row is a dict of `Cell`s, and None is a missing value. Floats are Python's until they are stored or enter a chain.
"""

import hashlib
import math
import operator
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import tensorflow as tf

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Fails(Exception):
    """The manual says that the job fails."""


class Cell(NamedTuple):
    value: Any
    """After the field's rules."""
    is_absent: bool
    """Whether nothing was logged, whatever the default."""
    raw: Any
    """As a request would have it."""
    stored: Any = None
    """For a sum or a mean, the float32 that features get: it is made of rounded values."""

    @classmethod
    def of(cls, value):
        return cls(value, value is None, value)


class Kind(NamedTuple):
    dtype: str
    length: int = 1
    default: Any = None
    unit: int = 1
    """Milliseconds in a unit."""
    zone: str | None = None


def float32(value):
    return float(np.float32(value))


def milliseconds(text):
    return int(text.removesuffix("s")) * 1000


def instant(text, zone):
    time = datetime.fromisoformat(text)
    return int(time.replace(tzinfo=time.tzinfo or ZoneInfo(zone or "UTC")).timestamp() * 1000)


def as_list(value):
    return value if isinstance(value, list) else [value]


def each_value(function, value):
    return [function(each) for each in value] if isinstance(value, list) else function(value)


# Hashes.


def mix(number):
    number %= 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        number = (number ^ number >> shift) * factor % 2**64
    number ^= number >> 31
    return number - 2**64 * (number >> 63)


@cache
def fingerprint(token):
    return int(tf.strings.to_hash_bucket_fast(token, 2**63 - 1)) if isinstance(token, str) else mix(int(token))


def combined(purpose, tokens):
    state = int.from_bytes(hashlib.blake2b(purpose.encode(), digest_size=8).digest(), "little")
    for token in tokens:
        state = mix(state ^ fingerprint(token))
    return state


def draw(seed, purpose, tokens):
    return combined(f"{seed}\0{purpose}", tokens) % 2**53 / 2**53


# Reading and conditions.

DTYPES = {"STRING": "bytes", "INT64": "int64", "TIME": "int64", "BOOL": "bool", "FLOAT": "float32", "DOUBLE": "float32"}


def kind_of(declared):
    unit = 1000 if declared.get("unit") == "s" else 1
    dtype, length = DTYPES[declared["input_type"]], declared["input_dim"]
    return Kind(dtype, length, declared.get("default_val"), unit, declared.get("timezone"))


def read(raw, declared, file_format):
    kind, ignored = kind_of(declared), declared.get("ignore_val")

    def one(value):
        if value is None or value in declared.get("null_values", ()) or (value == "" and file_format == "csv"):
            return None
        return value * kind.unit if kind.zone else float(value) if kind.dtype == "float32" else value

    def filled(value):
        if value is None or (value == ignored and kind.length > 0):
            return float(kind.default) if kind.dtype == "float32" and kind.default is not None else kind.default
        return value

    if kind.length == 1:
        value = one(raw)
        return Cell(filled(value), value is None or value == ignored, None if raw == "" and value is None else raw)
    if file_format == "csv" and raw is not None and len(raw) == 1 and one(raw[0]) is None:
        raw = None  # The whole cell is then a text that stands for a missing value.
    entries = raw if raw is not None else [None] * max(kind.length, 0)
    kept = [one(each) for each in entries if one(each) is None or one(each) != ignored or kind.length > 0]
    return Cell([filled(each) for each in kept], raw is None, entries)


def meets(cell, kind, condition):
    op, value = condition.get("op", "=="), cell.value
    if op in ("absent", "present"):
        return cell.is_absent == (op == "absent")
    wanted = as_list(condition["value"])
    wanted = [instant(each, kind.zone) for each in wanted] if kind.zone else wanted
    if op in ORDERINGS:
        return value is not None and ORDERINGS[op](value, wanted[0])
    return (value is not None and value in wanted) != (op in ("!=", "not in"))


def key_of(row, kinds, names):
    """An empty text is missing, in every format."""
    parts = (kinds[name].default if row[name].value == "" else row[name].value for name in names)
    return tuple(None if part == "" else part for part in parts)


def pairs(names):
    return names if isinstance(names, dict) else {name: name for name in as_list(names)}


# Joins.


class Log:
    """The input or a table, with what its joins add. `rows` are those that its own aggregates see."""

    def __init__(self, job, name):
        self.job, self.name = job, name
        self.section = job.config if name == "rows" else job.config["tables"][name]
        self.tasks = self.section.get("tasks", {})
        declared = {each["input_name"]: each for each in self.section["input_fields"]}
        self.kinds = {name: kind_of(each) for name, each in declared.items()}
        self.time = self.section.get("time")
        self.all = [
            {name: read(row[name], each, job.formats[self.name]) for name, each in declared.items()} | {"place": place}
            for place, row in enumerate(job.logs[name])
        ]
        self.give_labels_their_zeros()
        self.logged, self.all = self.all, self.without_repeats(self.all)
        self.filter = self.section["preprocess"]["filter"] if name == "rows" else self.section["filter"]
        self.rows = [
            row for row in self.all if self.passes(row, [each for each in self.filter if each["field"] in row])
        ]
        logged = [
            name for name, task in self.tasks.items() if "feature" not in task and task.get("from", name) in declared
        ]
        self.bad = [row for row in self.rows if any(self.label(row, name) is None for name in logged)]
        self.rows = [row for row in self.rows if not any(row is bad for bad in self.bad)]
        self.rows = self.core(self.rows, self.section.get("preprocess", {}).get("k_core", {}))
        self.matches = []
        for task, options in self.tasks.items():
            if "events" in options:
                self.add_label(task, options["events"])
        for join in self.section["joins"]:
            self.add_join(join)
            self.give_labels_their_zeros()
        self.require_matches()

    def without_repeats(self, rows):
        """A row that an earlier run took stays."""
        if not (unique := self.section.get("unique")):
            return rows
        sign, staying = -1 if unique.get("keep") == "last" else 1, {}

        def line(row):
            place = row[unique.get("order", self.time)].value
            return self.day(row), place is None, sign * (place or 0), *(sign * each for each in self.when(row))

        for row in sorted(rows, key=line):
            key = key_of(row, self.kinds, unique["by"])
            staying.setdefault(row["place"] if None in key else key, row)
        return sorted(staying.values(), key=lambda row: row["place"])

    def core(self, rows, least):
        def has_enough(row, name):
            key = key_of(row, self.kinds, [name])
            return key != (None,) and sum(key_of(each, self.kinds, [name]) == key for each in rows) >= least[name]

        kept = [row for row in rows if all(has_enough(row, name) for name in least)]
        return rows if len(kept) == len(rows) else self.core(kept, least)

    def day(self, row):
        """The number of the run that read it."""
        return sum(row["place"] >= count for count in self.job.read_before[self.name])

    def give_labels_their_zeros(self):
        """The logs of a `seg_dense_schema` leave out false labels."""
        for name, task in self.tasks.items() if self.job.is_seg_dense else ():
            source = task.get("from", name)
            if (
                source in self.kinds
                and not task.keys() & {"in", "feature", "events"}
                and self.kinds[source].default is None
            ):
                for row in (row for row in self.all if source in row and row[source].value is None):
                    row[source] = row[source]._replace(value=0)
                self.kinds[source] = self.kinds[source]._replace(default=0)

    def passes(self, row, conditions):
        return all(meets(row[each["field"]], self.kinds[each["field"]], each) for each in conditions)

    def published(self):
        return [row for row in self.rows if self.passes(row, self.filter)]

    def when(self, row):
        return row[self.time].value, row["place"]

    def start(self, row):
        """The time and the place as of which joins answer a row: the least in its group."""
        group = self.group(row, self.rows)
        return min(self.when(each)[0] for each in group), min(each["place"] for each in group)

    def group(self, row, among):
        by = self.section.get("groups", {}).get("by")
        key = key_of(row, self.kinds, by) if by else (None,)
        return [row] if None in key else [each for each in among if key_of(each, self.kinds, by) == key]

    def label(self, row, name):
        task = self.tasks[name]
        cell = row[task.get("from", name)]
        if cell.value is None:
            return None
        if "in" in task:
            return int(cell.value in task["in"])
        if "at_least" in task:
            return int(cell.value >= task["at_least"])
        return cell.value if cell.stored is None else cell.stored

    def seen_as(self, row, name, in_condition):
        """What a join of the log with itself takes a name for: a task's label, as a float, or else a field."""
        task = self.tasks.get(name, {"feature": None})
        if "feature" in task or (in_condition and "events" not in task and "from" not in task):
            return row[name], self.kinds[name]
        is_plain = not task.keys() & {"in", "at_least"}
        cell, value = row[task.get("from", name)], self.label(row, name)
        value = cell.value if is_plain else value
        stored = cell.stored if is_plain else None
        return Cell.of(None if value is None else float(value))._replace(stored=stored), Kind("float32")

    def known_after(self, name):
        task = self.tasks.get(name, {})
        events = self.tasks.get(task.get("from", name), {}).get("events")
        return milliseconds(events["within"]) if events else 0

    def meeting(self, rows, where, is_own):
        def passes(row):
            found = (
                self.seen_as(row, each["field"], True) if is_own else (row[each["field"]], self.kinds[each["field"]])
                for each in where
            )
            return all(meets(*cell, each) for cell, each in zip(found, where, strict=True))

        met = [row for row in rows if passes(row)]
        if rows and not met and not self.job.config.get("keep_state"):
            raise Fails("a where that nothing meets")
        return met

    def add_label(self, task, options):
        table, by = self.job.log(options["table"]), pairs(options["by"])
        events = table.meeting(table.published(), options.get("where", []), False)
        claimed = defaultdict(list)
        for event in events:
            key, time = key_of(event, table.kinds, by.values()), event[table.time].value
            earlier = [row for row in self.rows if key_of(row, self.kinds, by) == key and self.when(row)[0] <= time]
            if earlier and None not in key:
                latest = max(self.when(row)[0] for row in earlier)
                for row in earlier if time < latest + milliseconds(options["within"]) else ():
                    claimed[row["place"]] += [event] if self.when(row)[0] == latest else []
        claimed = defaultdict(list, {place: events for place, events in claimed.items() if events})
        self.matches.append(set(claimed))
        self.kinds[task] = Kind("float32" if "of" in options else "int64")
        for row in self.rows:
            mine = claimed[row["place"]]
            found = total([each[options["of"]] for each in mine], None) if "of" in options else Cell.of(int(bool(mine)))
            row[task] = Cell.of(None) if None in key_of(row, self.kinds, by) else found

    def require_matches(self):
        """Among the rows that are not bad for want of a label."""
        read = [name for name, task in self.tasks.items() if not task.keys() & {"feature", "events"}]
        bad = {row["place"] for row in self.published() if any(self.label(row, name) is None for name in read)}
        good = {row["place"] for row in self.rows} - bad
        if good and not all(good & matched for matched in self.matches) and not self.job.config.get("keep_state"):
            raise Fails("a join that matches nothing")

    def add_list_join(self, join):
        table, ((mine, theirs),), ((name, source),) = (
            self.job.log(join["table"]),
            join["by"].items(),
            join["fields"].items(),
        )
        by_key, kind = {key_of(row, table.kinds, [theirs]): row for row in table.published()}, table.kinds[source]
        by_key.pop((None,), None)
        count = join.get("length", 1)

        def entries(key):
            found = as_list(by_key[key,][source].value) if (key,) in by_key else []
            return [kind.default if each is None else each for each in (found + [None] * count)[:count]]

        self.kinds[name] = kind._replace(length=-1)
        self.matches.append({row["place"] for row in self.rows if any((key,) in by_key for key in row[mine].value)})
        for row in self.rows:
            row[name] = Cell.of([entry for key in row[mine].value for entry in entries(key)])

    def add_join(self, join):
        if any(self.kinds[name].length < 0 for name in pairs(join["by"])):
            self.add_list_join(join)
            return
        is_own = "table" not in join
        table = self if is_own else self.job.log(join["table"])
        events, by = self.rows if is_own else table.published(), pairs(join["by"])
        copies = {name: {"op": "last", "of": source} for name, source in pairs(join.get("fields", [])).items()}
        wanted, made, windows = copies | join.get("aggregates", {}), {}, []

        def asking(row):
            now, step = self.start(row)[0] - milliseconds(join.get("delay", "0s")), join.get("refresh")
            return now - now % milliseconds(step) if step else now

        def reached(row, events, window, wait=0):
            key = key_of(row, self.kinds, by)
            same = [each for each in events if None not in key and key_of(each, table.kinds, by.values()) == key]
            if not table.time:
                return same
            now = asking(row)

            def is_earlier(event):
                if wait:
                    return table.when(event)[0] + wait <= now
                return (
                    table.when(event) < self.start(row) if join.get("ties") == "ordered" else table.when(event)[0] < now
                )

            within = (each for each in same if window is None or table.when(each)[0] >= now - milliseconds(window))
            return sorted(filter(is_earlier, within), key=table.when)

        for name, aggregate in wanted.items():
            where, of = join.get("where", []) + aggregate.get("where", []), aggregate.get("of")
            of = of and of.removeprefix("tasks.")
            used = [of, *(each["field"] for each in where)] if is_own else []
            met, wait = table.meeting(events, where, is_own), max(map(self.known_after, used), default=0)
            windows.append(window := aggregate.get("window", join.get("window")))

            def taken(event, of=of):
                return self.seen_as(event, of, False) if is_own else (event[of], table.kinds[of])

            is_label = is_own and "feature" not in self.tasks.get(of, {"feature": None})
            kind = Kind("float32") if is_label else table.kinds.get(of)
            cells = []
            for row in self.rows:
                seen = reached(row, met, window, wait)
                if aggregate["op"] == "seconds_since":
                    cells.append(Cell.of((asking(row) - table.when(seen[-1])[0]) / 1000 if seen else None))
                else:
                    cells.append(aggregated([taken(each)[0] if of else Cell.of(1) for each in seen], aggregate, kind))
            made[name] = cells, result_kind(aggregate, kind, name in copies)
        widest = None if None in windows else max(windows, key=milliseconds)
        self.matches.append({row["place"] for row in self.rows if reached(row, events, widest)})
        for name, (cells, kind) in made.items():
            self.kinds[name] = kind
            default = float(kind.default) if kind.dtype == "float32" and kind.default is not None else kind.default
            for row, cell in zip(self.rows, cells, strict=True):
                row[name] = cell._replace(value=each_value(lambda v, d=default: d if v is None else v, cell.value))


def result_kind(aggregate, kind, is_copy):
    op = aggregate["op"]
    if op not in ("last", "min", "max"):
        return Kind("int64" if op == "count" else "float32")
    kind = kind._replace(default=kind.default if is_copy else None, length=-1 if "length" in aggregate else kind.length)
    return kind._replace(dtype="int64") if kind.dtype == "bool" and op != "last" else kind


def total(cells, prior):
    """A sum, or with a `prior` a mean. It is added exactly."""
    cells = [cell for cell in cells if cell.value is not None]

    def of(values):
        exact = float(sum(map(Fraction, values)))
        if prior is None:
            return exact
        count = len(values) + prior["count"]
        return (exact + prior["mean"] * prior["count"]) / count if count else None

    def rounded(cell):
        value = cell.value if cell.stored is None else cell.stored
        return float32(value) if isinstance(value, float) else value

    stored = of([rounded(cell) for cell in cells])
    return Cell(of([cell.value for cell in cells]), stored is None, stored, stored)


def aggregated(cells, aggregate, kind):
    op = aggregate["op"]
    if op == "last" and "length" in aggregate:
        last = cells[-aggregate["length"] :]
        return Cell(
            [each.value if each.stored is None else each.stored for each in last],
            False,
            [as_sent(each, kind, True) for each in last],
        )
    if op == "last":
        if not cells:
            empty = None if kind.length == 1 else [None] * max(kind.length, 0)
            return Cell(empty, True, empty)
        return cells[-1]._replace(raw=as_sent(cells[-1], kind, False))
    present = [cell for cell in cells if cell.value is not None]
    if op == "count":
        return Cell.of(len(present))
    if op in ("sum", "mean"):
        return total(present, aggregate.get("prior", {"mean": 0, "count": 0}) if op == "mean" else None)
    if not present:
        return Cell.of(None)
    pick = {"min": min, "max": max}[op]
    value, stored = (
        pick(cell.value for cell in present),
        pick(cell.value if cell.stored is None else cell.stored for cell in present),
    )
    value = int(value) if isinstance(value, bool) else value
    return Cell(
        value, False, stored // kind.unit if kind.zone else stored, stored if isinstance(value, float) else None
    )


def as_sent(cell, kind, in_list):
    """Left out, a single joined value means that there was no event. So an event's own gap is sent as its default."""
    if (
        kind.length > 0
        and all(each is None for each in as_list(cell.raw))
        and not (in_list and kind.default is not None)
    ):
        return cell.value
    return cell.raw


# Chains.


@dataclass
class Fit:
    """By the name of a chain's link or a shared vocabulary."""

    vocabularies: dict = field(default_factory=dict)
    scales: dict = field(default_factory=dict)


def links(chain):
    return [(each, {}) if isinstance(each, str) else next(iter(each.items())) for each in chain["operations"]]


class Chains:
    """The features of some rows. It fits on the `train` rows whatever `fit` lacks, and lets vocabularies grow."""

    def __init__(self, chains, kinds, rows, train, fit, learns):
        self.chains, self.kinds, self.rows, self.train, self.fit, self.learns = chains, kinds, rows, train, fit, learns
        self.counted, self.included = set(), None

    def start(self, name):
        def entering(cell, kind):
            value = cell.value if cell.stored is None else cell.stored
            return each_value(lambda v: float32(v) if kind.dtype == "float32" and v is not None else v, value)

        return [entering(row[name], self.kinds[name]) for row in self.rows], self.kinds[name]

    def formula(self, text):
        """Python itself works out an expression."""
        code = compile(text, "expression", "eval")
        columns = {name: self.start(name) for name in code.co_names if name in self.kinds}

        def value(names):
            try:
                return None if None in names.values() else eval(code, {}, names)
            except ZeroDivisionError:
                return None

        ones = {
            name: [] if kind.length < 0 else 1.0 if kind.dtype == "float32" else 1
            for name, (_, kind) in columns.items()
        }
        has_float = any(isinstance(each, float) for each in (value(ones), *ones.values()))
        dtype = "bool" if isinstance(value(ones), bool) else "float32" if has_float else "int64"
        found = (value({name: values[row] for name, (values, _) in columns.items()}) for row in range(len(self.rows)))
        return [float32(each) if dtype == "float32" and each is not None else each for each in found], Kind(dtype)

    def after(self, name, count=None):
        """A chain's values for all rows, and their type, after its first `count` links."""
        chain = self.chains[name]
        values, kind = (
            self.formula(chain["expression"]) if "expression" in chain else self.start(chain.get("from", name))
        )
        for position, (op, options) in enumerate(links(self.chains[name])[:count]):
            if op == "sequence":
                length = options["length"]
                values = [each[:length] if options.get("keep") == "first" else each[-length:] for each in values]
                continue
            function, dtype = getattr(self, op)(options, values, kind, f"{name}:{position}")
            by_column = kind.length > 1
            values = [
                [function(each, row, at * by_column) for at, each in enumerate(value)]
                if isinstance(value, list)
                else function(value, row, 0)
                for row, value in enumerate(values)
            ]
            kind = Kind(dtype, kind.length, zone=kind.zone if op == "fill" else None)
        return values, kind

    def is_missing(self, options, values, kind, entry):
        return lambda value, *_: value is None, "bool"

    def fill(self, options, values, kind, entry):
        filler = options or ("" if kind.dtype == "bytes" else 0)
        return lambda value, *_: filler if value is None else value, kind.dtype

    def clip(self, options, values, kind, entry):
        low, high = options.get("min", -math.inf), options.get("max", math.inf)
        return present(lambda value, *_: min(max(value, low), high)), "float32" if kind.dtype == "float32" else "int64"

    def log1p(self, options, values, kind, entry):
        return present(lambda value, *_: float32(math.copysign(math.log1p(abs(value)), value))), "float32"

    def z_score(self, options, values, kind, entry):
        return self.scale(values, kind, entry, lambda some: (statistics.fmean(some), statistics.pstdev(some)))

    def min_max(self, options, values, kind, entry):
        return self.scale(values, kind, entry, lambda some: (min(some), max(some) - min(some)))

    def scale(self, values, kind, entry, measure):
        if entry not in self.fit.scales and not self.train:
            raise Fails("no rows to fit on")
        if self.train and (self.learns or entry not in self.fit.scales):
            rows = [as_list(values[row]) for row in self.train]
            columns = zip(*rows, strict=True) if kind.length > 1 else [[each for row in rows for each in row]]
            found = ([each for each in column if each is not None] for column in columns)
            today = [measure(some) if some else (0, 0) for some in found]
            earlier = self.fit.scales.get(entry, today)
            self.fit.scales[entry] = [
                new if new[1] and not old[1] else old for old, new in zip(earlier, today, strict=True)
            ]

        def scaled(value, row, column):
            origin, spread = self.fit.scales[entry][column]
            return float32((value - origin) / spread) if spread else 0.0

        return present(scaled), "float32"

    def bucketize(self, options, values, kind, entry):
        bounds = [float32(each) if kind.dtype == "float32" else each for each in options["boundaries"]]
        return present(lambda value, *_: 2 + sum(value >= each for each in bounds), 1), "int64"

    def hash(self, options, values, kind, entry):
        return present(lambda value, *_: 2 + fingerprint(value) % options["buckets"], 1), "int64"

    def cross(self, options, values, kind, entry):
        others, _ = self.start(options["with"])

        def token(value, row, column):
            found = None if None in (value, others[row]) else combined("cross", [value, others[row]])
            if "buckets" not in options:
                return found
            return 1 if found is None else 2 + fingerprint(found) % options["buckets"]

        return token, "int64"

    def calendar(self, options, values, kind, entry):
        def part(value, *_):
            time = datetime.fromtimestamp(value / 1000, ZoneInfo(options.get("timezone") or kind.zone or "UTC"))
            return time.weekday() if options["part"] == "weekday" else getattr(time, options["part"])

        return present(part), "int64"

    def elapsed(self, options, values, kind, entry):
        untils, _ = self.start(options["until"])
        return present(lambda value, row, _: float32((untils[row] - value) / 1000)), "float32"

    def vocabulary(self, options, values, kind, entry):
        if "of" in options:
            lent = links(self.chains[options["of"]])
            position = max(at for at, (op, _) in enumerate(lent) if op == "vocabulary")
            values, kind = self.after(options["of"], position)
            return self.vocabulary(lent[position][1], values, kind, f"{options['of']}:{position}")
        entry, buckets = options.get("shared", entry), options.get("oov_buckets", 1)
        if self.learns and entry not in self.counted:
            self.counted.add(entry)
            self.grow(entry, options, self.sharing(entry) if "shared" in options else [values])
        ids = self.fit.vocabularies.get(entry, {})
        return present(lambda value, *_: ids.get(value, 2 + fingerprint(value) % buckets), 1), "int64"

    def sharing(self, shared):
        return [
            self.after(name, position)[0]
            for name, chain in self.chains.items()
            for position, (op, options) in enumerate(links(chain))
            if op == "vocabulary" and options.get("shared") == shared
        ]

    def grow(self, entry, options, columns):
        counts = Counter(each for values in columns for row in self.train for each in as_list(values[row]))
        counts.update(dict.fromkeys(self.included(options["include"]) if "include" in options else (), 0))
        ids = self.fit.vocabularies.setdefault(entry, {})
        new = [token for token in counts if token is not None and token not in ids]
        for token in sorted(new, key=lambda token: (-counts[token], token)):
            if (counts[token] >= options.get("min_count", 1) or "include" in options) and len(ids) < options.get(
                "top_k", math.inf
            ):
                ids[token] = 2 + options.get("oov_buckets", 1) + len(ids)


def present(function, otherwise=None):
    return lambda value, *place: otherwise if value is None else function(value, *place)


def as_stored(value, dtype):
    def one(each):
        if dtype == "bytes":
            return (each or "").encode()
        return {"float32": float32, "int64": int, "bool": bool}[dtype](each or 0)

    return [one(each) for each in as_list(value)]


def with_markers(values, kind):
    marker = {"bytes": "<recprep:missing>", "float32": -7.777777e37}.get(kind.dtype, -7777777777777777777)
    marked = [each_value(lambda each: marker if each is None else each, value) for value in values]
    return marked, kind._replace(dtype="int64") if kind.dtype == "bool" else kind


def padded(values, options):
    zeros = [None] * (0 if options.get("pad") == "none" else options["length"] - len(values))
    return zeros + values if options.get("pad") == "left" else values + zeros


# The job.


class Written(NamedTuple):
    split: str
    columns: dict
    """Each feature, label and `weight/TASK` as a list of stored values."""
    request: dict


class Job:
    """One run over `logs`. In a series, it leaves out the rows that the runs before have `settled`."""

    def __init__(self, case, logs, read_before):
        self.read_before = read_before
        self.config, self.formats, self.logs = case.config, case.formats, logs
        self.is_seg_dense, self._logs = bool(case.renamed), {}
        self.input = self.log("rows")
        self.kinds = dict(self.input.kinds)

    def log(self, name):
        if name not in self._logs:
            self._logs[name] = Log(self, name)
            if name != "rows" and not self._logs[name].published():
                raise Fails("a table with no row left")
        return self._logs[name]

    def end(self, *names):
        """Of the latest of some logs, less the wait for late events."""
        times = [row["time"].value for name in names for row in self.log(name).logged]
        return max(times, default=-math.inf) - milliseconds(self.config.get("wait_for_late", "0s"))

    def waits(self):
        """The time of the latest rows that wait no longer: for each label from events, and under None for the joins."""
        config, tasks = self.config, self.config["tasks"]
        events = {name: task["events"] for name, task in tasks.items() if "events" in task}
        own = self.end("rows") if config.get("keep_state") else math.inf
        complete = {
            name: min([self.end(table), *(time for row in self.log(table).logged if (time := row["time"].value) > own)])
            for name, table in ((name, each["table"]) for name, each in events.items())
        }
        joins = [math.inf]
        for join in (each for each in config["joins"] if "refresh" not in each and "sessions" not in config):
            table, delay = join.get("table", "rows"), milliseconds(join.get("delay", "0s"))
            if config.get("keep_state") and self.log(table).time:
                joins.append(self.end(table, "rows") + delay)
            aggregates = join.get("aggregates", {}).values()
            used = [*join.get("fields", {}).values(), *(each.get("of") for each in aggregates)]
            used += [each["field"] for part in (join, *aggregates) for each in part.get("where", ())]
            joins += [complete[name] + delay for name in events if name in used and table == "rows"]
        labels = {name: min(complete[name] - milliseconds(each["within"]), *joins) for name, each in events.items()}
        return labels | {None: min(joins)}

    def reject(self, rows):
        if rows and not self.config.get("ignore_data_errors"):
            raise Fails("a bad row")

    def settled(self):
        """The rows that are neither pending nor left out before the splits are decided."""
        log, tasks = self.input, self.config["tasks"]
        self.reject(log.bad)
        events = {name: task["events"] for name, task in tasks.items() if "events" in task}
        waits = self.waits()
        last = min(waits.values())
        self.may_wait = self.config.get("keep_state") and any(row["time"].value > last for row in log.rows)
        self.known = {}
        for row in log.published():
            known = {name for name in events if row["time"].value <= waits[name] and row[name].value is not None}
            if self.config.get("pending") == "task" and events:
                # The filter's verdict must be final first.
                tested = events.keys() & {each["field"] for each in log.filter}
                known |= tasks.keys() - events.keys() if row["time"].value <= waits[None] else set()
                self.known[row["place"]] = known if tested <= known else set()
            else:
                self.known[row["place"]] = {"", *tasks} if known == set(events) and row["time"].value <= last else set()
        rows = [row for row in log.published() if self.known[row["place"]]]
        self.pending = [row for row in log.published() if row["time"].value > last and not self.known[row["place"]]]
        self.last = last
        return self.sessions(rows) if "sessions" in self.config else rows

    def sessions(self, rows):
        options, by_key, found = self.config["sessions"], defaultdict(list), []
        for row in sorted(rows, key=self.input.when):
            by_key[key_of(row, self.kinds, ["user"])].append(row)
        self.reject(by_key.pop((None,), []))
        gap = milliseconds(options["gap"])
        for own in by_key.values():
            cut = [[own[0]]]
            for row in own[1:]:
                is_new = row["time"].value - cut[-1][-1]["time"].value > gap or len(cut[-1]) == options.get(
                    "max_length"
                )
                cut += [[]] if is_new else []
                cut[-1].append(row)
            is_closed = (
                (lambda each: each[-1]["time"].value + gap < self.end("rows"))
                if self.config.get("keep_state")
                else bool
            )
            found += [each for each in cut if len(each) >= options["min_length"] and is_closed(each)]
        lists = {name: kind for name, kind in self.kinds.items() if name != "user" and kind.length == 1}
        self.kinds |= {name: kind._replace(length=-1) for name, kind in lists.items()}
        return [
            each[-1]
            | {
                name: aggregated([row[name] for row in each], {"op": "last", "length": len(each)}, kind)
                for name, kind in lists.items()
            }
            for each in found
        ]

    def splits(self, rows):
        """Each row's split, or None if it is past the last."""
        options, seed = self.config.get("splits", {}), self.config["seed"]

        by = self.config.get("groups", {}).get("by")

        def time(row):
            return as_list(row["time"].value)[-1]

        def group(row):
            return self.input.group(row, self.deciding(rows))

        def ends_group(row):
            return row is max(group(row), key=lambda each: (time(each), each["place"])) and not self.lacks_group(row)

        def split(row):
            if "until" in options:
                ends = options["until"].items()
                return next((name for name, end in ends if end is None or time(row) < instant(end, None)), None)
            if held := options.get("leave_last"):
                key = key_of(row, self.kinds, ["user"])
                same = [
                    each for each in rows if key_of(each, self.kinds, ["user"]) == key != (None,) and ends_group(each)
                ]
                same = same if ends_group(row) else []
                later = (
                    sum((time(each), each["place"]) > (time(row), row["place"]) for each in same) if same else math.inf
                )
                return "test" if later < held["test"] else "valid" if later < held["test"] + held["valid"] else "train"
            if "fractions" not in options:
                return "train"
            names = options.get("key", by or ())
            key = key_of(row, self.kinds, names)
            absent = [
                "<recprep:missing>" if self.kinds[name].dtype == "bytes" else -7777777777777777777 for name in names
            ]
            tokens = [each if part is None else part for part, each in zip(key, absent, strict=True)]
            tokens = tokens if any(part is not None for part in key) else key_of(row, self.kinds, by or ["id"])
            tokens = [0 if each is None else each for each in tokens]  # Such a row is bad.
            return "train" if draw(seed, "split", tokens) < options["fractions"]["train"] else "test"

        return [max(map(split, group(row)), key=["train", "valid", "test", None].index) for row in rows]

    def deciding(self, settled):
        """The rows that have a say in their group's split and in its sampling."""
        return self.input.published() if self.config.get("pending") == "task" else settled

    def lacks_group(self, row):
        return "groups" in self.config and None in key_of(row, self.kinds, self.config["groups"]["by"])

    def written(self, fit, learns, earlier):
        """By each row's last id. `earlier` has each one's tasks that earlier runs settled; it gets this run's."""
        config, tasks = self.config, self.config["tasks"]
        rows = settled = self.settled()
        found = [
            pair for pair in zip(rows, self.splits(rows), strict=True) if pair[1] and not self.lacks_group(pair[0])
        ]
        logged = [name for name, task in tasks.items() if "feature" not in task]

        def label(row, name):
            return self.input.label(row, name) if name in self.known[row["place"]] else 0

        def last_id(row):
            return as_list(row["id"].value)[-1]

        self.reject([row for row, _ in found if any(label(row, name) is None for name in logged)])
        found = [(row, split) for row, split in found if all(label(row, name) is not None for name in logged)]
        due = {last_id(row): self.known[row["place"]] - earlier[last_id(row)] for row, _ in found}
        for row_id, names in due.items():
            earlier[row_id] |= names
        found = [(row, split) for row, split in found if due[last_id(row)]]
        fitted = found
        if config.get("keep_state") and "sessions" not in config:
            today = len(self.read_before["rows"])
            fitted = [*found, *zip(self.pending, self.splits(self.pending), strict=True)]
            fitted = [(row, split if self.input.day(row) == today else None) for row, split in fitted]
        rows, train = [row for row, _ in fitted], [at for at, (_, split) in enumerate(fitted) if split == "train"]
        columns, lacking = self.features(rows, train, fit, learns)
        rows, lacking = rows[: len(found)], [at for at in lacking if at < len(found)]
        self.reject(lacking)

        result = {}
        for at, (row, split) in enumerate(found):
            labels = {name: label(row, name) for name in logged}
            factor, outcomes, identity = 1, labels.values(), [row["id"].value]
            if "groups" in config:
                group, identity = (
                    self.input.group(row, self.deciding(settled)),
                    key_of(row, self.kinds, config["groups"]["by"]),
                )
                outcomes = [self.input.label(each, name) or 0 for each in group for name in logged]
            if "downsample_negatives" in config["preprocess"] and split == "train" and not any(v > 0 for v in outcomes):
                factor = 2 if draw(config["seed"], "downsample", identity) < 0.5 else 0
            if not factor or at in lacking:
                continue
            stored = {name: values[at] for name, values in columns.items()}
            for name, task in tasks.items():
                if name in labels:
                    is_plain = not task.keys() & {"in", "at_least"}
                    stored[name] = as_stored(
                        labels[name], self.kinds[task.get("from", name)].dtype if is_plain else "int64"
                    )
                rate = 1 if labels.get(name, 1) > 0 else task.get("neg_downsampling_rate", 1)
                stored[f"weight/{name}"] = [factor / rate if name in due[last_id(row)] else 0]
            request = {name: cell.raw for name, cell in row.items() if name != "place"}
            result[as_list(row["id"].value)[-1]] = Written(split, stored, request)
        if not config.get("keep_state"):
            good = [row for at, row in enumerate(rows) if at not in lacking]
            if any("in" in tasks[name] and not any(self.input.label(row, name) for row in good) for name in logged):
                raise Fails("an `in` that nothing meets")
        if not (self.input.published() or self.may_wait) or (not result and not config.get("keep_state")):
            raise Fails("no row to write")
        if (
            learns
            and "splits" in config
            and not (config.get("keep_state") and (self.read_before["rows"] or self.pending or "sessions" in config))
            and all(each.split != "train" for each in result.values())
        ):
            raise Fails("no train row")
        return result

    def included(self, name):
        """A table's items, but for those that the input's filter erases."""
        table, erasing = self.log(name), [each for each in self.input.filter if each["op"] in ("!=", "not in")]
        erased = [value for each in erasing if each["field"] == "item" for value in as_list(each["value"])]
        return [row["item"].value for row in table.published() if row["item"].value not in erased]

    def features(self, rows, train, fit, learns):
        """Each feature and each label that is made of one, for all rows; and the rows that lack such a label."""
        preprocess, tasks = self.config["preprocess"], self.config["tasks"]
        chains = Chains(preprocess["features"], self.kinds, rows, train, fit, learns)
        chains.included = self.included
        outcomes = {task.get("from", name) for name, task in tasks.items() if "feature" not in task}
        passed = preprocess.get("passthrough", ())
        unwritten = outcomes | {*preprocess["drop_features"], *preprocess["features"], *passed}
        columns = {name: chains.start(name) for name in self.kinds if name not in unwritten}
        columns |= {f"passthrough/{name}": with_markers(*chains.start(name)) for name in passed}
        for name, chain in preprocess["features"].items():
            values, kind = columns[name] = chains.after(name)
            for options in (options for op, options in links(chain) if op == "sequence"):
                columns[name] = [padded(each, options) for each in values], kind
                if "mask" in options:
                    columns[options["mask"]] = [padded([True] * len(each), options) for each in values], Kind("bool")
        stored = {name: [as_stored(each, kind.dtype) for each in values] for name, (values, kind) in columns.items()}
        lacking = []
        for name, task in tasks.items():
            if "feature" in task:
                stored[name] = stored.pop(task["feature"])
                lacking += [at for at, ids in enumerate(stored[name]) if 1 in ids]
        return stored, lacking


def runs(case, days, fit=None):
    """What each run of a case writes, given the logs of each. With a `fit`, nothing is learnt."""
    learns, fit, seen, earlier, found = fit is None, fit or Fit(), defaultdict(list), defaultdict(set), []
    read_before = defaultdict(list)
    for logs in days:
        for name, rows in logs.items():
            is_timed = name == "rows" or "time" in case.config["tables"][name]
            read_before[name] += [len(seen[name])] if found else []
            seen[name] = seen[name] + rows if is_timed else rows
        found.append(Job(case, seen, read_before).written(fit, learns, earlier))
    return found, fit
