"""Changes to a generated case: those that must not matter, and those that may."""

import copy
import re
from dataclasses import replace

from tests.generated.cases import POOLS, TYPES
from tests.generated.reference import as_list

_FREE_KEYS = ("fields", "aggregates", "by", "features", "tasks", "missing", "k_core")
_NAMING = ("input_name", "time", "field", "of", "from", "feature", "with", "until", "by", "key", "key_fields", "order")


def renamed(case):
    """Every field, joined value and task under a name that sorts differently, beside a field that nothing uses."""

    def new(name):
        if name.startswith("tasks."):
            return "tasks." + new(name.removeprefix("tasks."))
        return name[::-1] + "_" if re.fullmatch(r"[a-z_]+\d*", name) else name

    def walk(node, key):
        if isinstance(node, dict) and key in _FREE_KEYS:
            return {new(name): walk(each, "field" if isinstance(each, str) else "") for name, each in node.items()}
        if isinstance(node, dict):
            return {name: each if key == "until" else walk(each, name) for name, each in node.items()}
        if isinstance(node, list):
            return [walk(each, key) for each in node]
        if key == "expression":
            return re.sub(r"\b(?!in\b)[a-z_]+\d*\b(?!\()", lambda match: f"field('{new(match[0])}')", node)
        return new(node) if key in (*_NAMING, "drop_features", "passthrough", "mask") else node

    config = walk(case.config, "")
    config["input_fields"].append({"input_name": "unused", "input_type": "INT64", "input_dim": 1})
    config["preprocess"]["drop_features"].append("unused")
    logs = {
        log: [{new(name): value for name, value in row.items()} | {"unused": 7} for row in rows]
        for log, rows in case.logs.items()
    }
    stored = {new(name): f"other.{name}" for name in case.renamed} | ({"unused": "unused"} if case.renamed else {})
    return replace(case, config=config, logs=logs, renamed=stored, as_expressions=()), new


def with_other_outcome(case, row_id, random):
    """The logs, in which what a row's label is made of has another value."""
    (log, name), logs = case.outcome, copy.deepcopy(case.logs)
    own = next(row for row in logs["rows"] if row["id"] == row_id)
    for row in [own] if log == "rows" else [row for row in logs[log] if row["item"] == own["item"]]:
        row[name] = random.choice([value for value in POOLS[name] if value != row[name]])
    return replace(case, logs=logs)


def mutated(case, random):
    """The case with one option changed. It may no longer be valid, and filters and splits stay as they are."""
    config, places = copy.deepcopy(case.config), []
    # Such a filter is no part of the definitions, and a table's fields decide which rows it keeps.
    sets_rows_aside = any(
        "time" not in table or each.get("op") in ("present", "!=", "not in") or each["field"] == "time"
        for table in config.get("tables", {}).values()
        for each in table.get("filter", ())
    ) or any("unique" in table for table in config["tables"].values())
    unchanged = ("filter", "splits", "output", "tables") if sets_rows_aside else ("filter", "splits", "output")
    unchanged += ("unique", "expect", "k_core", "groups")

    def walk(node, key):
        for name, each in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
            if name not in unchanged:
                places.extend((node, name, other) for other in _others(node, name, each, key))
                walk(each, name)

    walk(config, "")
    node, name, other = random.choice(places)
    node[name] = other
    return replace(case, config=config)


def _others(node, name, value, key):
    if name in ("window", "delay", "within", "gap", "refresh"):
        return ["7s", "30s"]
    if name in ("length", "buckets", "oov_buckets", "max_length", "at_least", "min", "max", "count", "mean"):
        return [value + 1]
    if name in ("default_val", "ignore_val"):
        return [None, *(each for each in POOLS[node["input_name"]][:3] if each != "")]
    if name == "expression":
        return [other for other in (value.replace("2 -", "3 -"), value.replace(">=", ">")) if other != value]
    if name == "null_values":
        return [[*value, POOLS[node["input_name"]][0]], []]
    if name == "op":
        groups = [("sum", "mean", "min", "max"), ("<", ">=", "==", "!="), ("present", "absent"), ("in", "not in")]
        return [other for group in groups if value in group for other in group]
    if name in ("value", "in") and not isinstance(value, bool | str):
        return [
            each + 1 if name == "value" and not isinstance(value, list) else [each]
            for each in as_list(value)[:1]
            if not isinstance(each, str)
        ]
    if name in ("from", "of", "with") and value in TYPES:
        return [other for other in POOLS if TYPES[other] == TYPES[value] and other != value]
    choices = {
        "timezone": ["UTC", "Asia/Kolkata"],
        "unit": ["ms"],
        "part": ["hour", "day"],
        "keep": ["first", "last"],
        "pad": ["left", "right"],
        "ties": ["hidden"],
        "boundaries": [[0.7, 2]],
        "where": [[]],
    }
    return choices.get(name, [])
