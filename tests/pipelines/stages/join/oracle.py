"""What a config's event keys mean, as plain loops over lists of dicts. Times are in milliseconds."""

import operator
import re

import numpy as np

UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def duration(text):
    number, unit = re.fullmatch(r"(\d+)(\w+)", text).groups()
    return int(number) * UNITS[unit]


def meets(row, conditions):
    def holds(value, op, wanted):
        if op in ("present", "!="):
            return value != wanted
        return value is not None and {"==": operator.eq, ">": operator.gt, "<": operator.lt}[op](value, wanted)

    return all(holds(row[each["field"]], each.get("op", "=="), each.get("value")) for each in conditions)


def pairs(names):
    return names if isinstance(names, dict) else {name: name for name in ([names] if isinstance(names, str) else names)}


def same_key(row, other, by):
    return all(row[mine] is not None and row[mine] == other[theirs] for mine, theirs in pairs(by).items())


def place(row):
    return row.get("time", 0), row["number"]


def seen(row, events, join, aggregate, tasks):
    events = sorted((event for event in events if same_key(row, event, join["by"])), key=place)
    if events and "time" not in events[0]:
        return events
    now, window = row["time"] - duration(join.get("delay", "0s")), aggregate.get("window", join.get("window"))
    where = join.get("where", []) + aggregate.get("where", [])
    used = [aggregate.get("of"), *(each["field"] for each in where)] * ("table" not in join)
    lags = [duration(tasks[name]["events"]["within"]) for name in used if "events" in tasks.get(name, {})]
    return [
        event
        for event in events
        if (place(event) < place(row) if join.get("ties") == "ordered" else event["time"] < now)
        and (not window or event["time"] >= now - duration(window))
        and all(event["time"] + lag <= now for lag in lags)
        and meets(event, where)
    ]


def aggregated(row, events, join, aggregate):
    op, of = aggregate["op"], aggregate.get("of")
    if op == "seconds_since":
        return (row["time"] - duration(join.get("delay", "0s")) - events[-1]["time"]) / 1000 if events else None
    values = [event[of] if of else 1 for event in events]
    if op == "last":
        return values[-aggregate["length"] :] if "length" in aggregate else values[-1] if values else None
    values, prior = [value for value in values if value is not None], aggregate.get("prior", {"mean": 0, "count": 0})
    if op == "mean":
        weight = len(values) + prior["count"]
        return (sum(values) + prior["mean"] * prior["count"]) / weight if weight else None
    return (
        {"count": len, "sum": sum}[op](values)
        if op in ("count", "sum")
        else {"min": min, "max": max}[op](values or [None])
    )


def add_label(rows, task, spec, events):
    for row in rows:
        row[task] = 0 if same_key(row, row, list(pairs(spec["by"]))) else None
    for event in (event for event in events if meets(event, spec.get("where", []))):
        earlier = [row for row in rows if same_key(row, event, spec["by"]) and row["time"] <= event["time"]]
        latest = max((row["time"] for row in earlier), default=None)
        for row in (
            row for row in earlier if row["time"] == latest and event["time"] < latest + duration(spec["within"])
        ):
            row[task] = row[task] + (event[spec["of"]] or 0) if "of" in spec else 1


def joined(config, section, conditions, data, name):
    """The rows that pass the conditions which need no join, with their joined values."""
    rows = [row | {"number": number} for number, row in enumerate(data[name])]
    rows = [row for row in rows if meets(row, [each for each in conditions if each["field"] in row])]
    tasks = section.get("tasks", {})
    for task, spec in tasks.items():
        if "events" in spec:
            add_label(rows, task, spec["events"], table(config, data, spec["events"]["table"]))
    for join in section.get("joins", []):
        events = table(config, data, join["table"]) if "table" in join else rows
        wanted = {new: {"op": "last", "of": old} for new, old in pairs(join.get("fields", [])).items()}
        for field, aggregate in (wanted | join.get("aggregates", {})).items():
            for row in rows:
                row[field] = aggregated(row, seen(row, events, join, aggregate, tasks), join, aggregate)
    return rows


def table(config, data, name):
    section = config["tables"][name]
    conditions = section.get("filter", [])
    return [row for row in joined(config, section, conditions, data, name) if meets(row, conditions)]


def expected(config, data):
    """The written rows in the input's order, and the number that are pending. `data["rows"]` is the input."""
    conditions = config.get("preprocess", {}).get("filter", [])
    rows = joined(config, config, conditions, data, "rows")
    labels = [spec["events"] for spec in config.get("tasks", {}).values() if "events" in spec]
    ends = [max(event["time"] for event in data[each["table"]]) - duration(each["within"]) for each in labels]
    wait = duration(config.get("wait_for_late", "0s"))
    if config.get("keep_state"):  # An event from after the input's end may be a later row's.
        end = max(row["time"] for row in data["rows"]) - wait
        later = ((event["time"], each) for each in labels for event in data[each["table"]] if event["time"] > end)
        ends += [time + wait - duration(each["within"]) for time, each in later]
    settled = [row for row in rows if all(row["time"] <= end - wait for end in ends)]
    tasks = [name for name, spec in config.get("tasks", {}).items() if "events" in spec]
    labelled = [row for row in settled if all(row[task] is not None for task in tasks)]
    return [row for row in labelled if meets(row, conditions)], len(rows) - len(settled)


def stored(value, like):
    """As a dataset holds it: floats rounded, and zeros or empty bytes for what is missing."""
    if isinstance(value, list):
        return [stored(each, like) for each in value]
    return (
        (value or "").encode()
        if like == "bytes"
        else float(np.float32(value or 0))
        if like == "float32"
        else value or 0
    )


def as_stored(rows, schema):
    specs = (schema.features | schema.labels).items()
    return [{name: stored(row[name] or [] if s.ragged else row[name], s.dtype) for name, s in specs} for row in rows]
