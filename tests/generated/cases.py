"""Seeded configs with their logs. Each combines fields, joins, labels, filters, splits, sessions, chains and days.

A new config key joins `Generator`, and its meaning joins `reference.py`.
"""

import random
from dataclasses import dataclass, field

START = 1_700_000_000
"""In seconds. All rows lie within `SPAN` of it, so many share an instant or meet the edge of a window."""
SPAN = 40

POOLS = {
    "user": ["ann", "ann", "bob", "bob", "cy", "di", ""],
    "item": [1, 1, 2, 2, 3, 4, 5, 2**40],
    "kind": ["web", "web", "app", "tv"],
    "price": [0.7, 0.7, 0.1, 999999.99, 1000000.0, -2.5, 3.0],
    "stars": [0, 1, 2, 4, 5],
    "paid": [True, False],
    "born": [600_000_000, 951_782_400, 1_616_893_200, 1_699_999_999],
    "tags": ["a", "b", "c", "d"],
    "scores": [0.25, 1.5, -3.0, 0.7],
    "secret": [f"SECRET{letter}" for letter in "ABCDEF"],
    "income": [987_654_321, 876_543_219, 765_432_198, 654_321_987],
    "queries": [f"SECRET{letter}" for letter in "QRSTUVWXYZ"],
    "shop": ["s1", "s1", "s2", "s3"],
    "sold": [0, 1, 7],
    "city": ["rome", "oslo"],
}
MARKED = [*POOLS["secret"], *POOLS["income"], *POOLS["queries"]]
TYPES = {
    **dict.fromkeys(("user", "kind", "tags", "secret", "queries", "shop", "city"), "STRING"),
    **dict.fromkeys(("id", "item", "stars", "income", "sold"), "INT64"),
    "price": "DOUBLE",
    "scores": "FLOAT",
    "paid": "BOOL",
    "born": "TIME",
    "time": "TIME",
}
LENGTHS = {"tags": -1, "queries": -1, "scores": 2}
NULLS = {"STRING": "?", "INT64": -999, "DOUBLE": -999, "FLOAT": -999}
KEYS = ("user", "item", "kind", "shop")


@dataclass
class Case:
    config: dict
    logs: dict
    """The rows of the input, under "rows", and of each table, as they are logged."""
    formats: dict
    cut: int | None = None
    """For a series of two runs, the second from which on rows belong to the second."""
    renamed: dict = field(default_factory=dict)
    """For a `seg_dense_schema`, which then stands for the input's `input_fields`: each field's name in the files."""
    is_leaky: bool = False
    """Whether a feature was made to depend on the outcome, so that the config should be refused."""
    outcome: tuple | None = None
    """The log and the field from which a label is made."""
    as_expressions: tuple = ()
    """The tasks with `from` and `at_least` that the product is given as an `expression`."""


@dataclass
class Known:
    """What the generator knows of a name: its type, the pool of its values, and whether it holds an outcome."""

    kind: str
    pool: str | None
    length: int = 1
    is_outcome: bool = False
    by: tuple = ()
    """The fields that it was joined by."""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.more = random.Random(-seed)
        """For the keys of daily runs, so that they leave the rest of a seed's case as it is."""
        self.is_seg_dense = self.chance(0.1)
        self.has_sessions = self.chance(0.15)
        self.is_series = self.chance(0.25)
        self.is_tolerant = self.chance(0.3)
        self.declared, self.scopes, self.count = {}, {}, 0
        self.config = {"time": "time", "key_fields": ["id"], "seed": self.random.randrange(3), "tables": {}}

    def chance(self, share):
        return self.random.random() < share

    def pick(self, values):
        return self.random.choice(list(values))

    def some(self, values, least, most):
        values = list(values)
        return self.random.sample(values, min(self.random.randint(least, most), len(values)))

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def case(self):
        optional = ["kind", "price", "stars", "paid", "born", "tags", "scores", "secret", "income", "queries"]
        if self.is_seg_dense:
            optional = ["kind", "price", "stars", "scores", "secret", "income"]
        self.declare("rows", ["id", "time", "user", "item", *self.some(optional, 3, 7)])
        self.config["input_fields"] = self.declared["rows"]
        self.add_tables()
        outcome = self.add_logged_labels()
        self.config["joins"] = self.joins("rows", self.random.randint(0, 3))
        outcome = self.add_joined_label() or outcome
        preprocess = self.config["preprocess"] = {"filter": self.conditions("rows", self.pick([0, 0, 1, 2]), True)}
        self.add_sessions_and_splits()
        outcome, is_leaky = self.add_features(preprocess, outcome)
        self.add_weights(preprocess)
        if self.is_series:
            self.config |= {"keep_state": True, "wait_for_late": self.pick(["0s", "2s"])}
        if self.is_tolerant:
            self.config |= {"ignore_data_errors": True, "max_rejected_fraction": 1}
        self.config["output"] = {"layout": self.pick(["example", "columnar", "parquet"]), "shuffle": self.chance(0.5)}
        self.add_daily_keys()
        self.add_list_join(preprocess)
        self.add_expressions_and_passthrough(preprocess)
        self.add_ranking_keys(preprocess)
        logs = {name: self.log(name) for name in self.declared}
        formats = {name: self.pick(["csv", "jsonl", "parquet"]) for name in logs}
        renamed = {each["input_name"]: f"raw.{each['input_name']}" for each in self.declared["rows"]}
        renamed = {name: self.pick([name, stored]) for name, stored in renamed.items()} if self.is_seg_dense else {}
        cut = SPAN // 2 if self.is_series else None
        return Case(self.config, logs, formats, cut, renamed, is_leaky, outcome, self.thresholds_of_integers())

    def thresholds_of_integers(self):
        tasks = {} if self.is_seg_dense else self.config["tasks"]
        return tuple(
            name for name, task in tasks.items() if "at_least" in task and task.get("from") in ("stars", "bought")
        )

    def add_list_join(self, preprocess):
        scope, items = self.scopes["rows"], self.scopes.get("items", {})
        keys = [
            name for name, each in scope.items() if each.pool == "item" and each.length < 0 and "item" not in each.by
        ]
        if keys and items and not self.has_sessions and self.more.random() < 0.7:
            source = self.more.choice([name for name in ("shop", "price", "tags") if name in items])
            join = {"table": "items", "by": {self.more.choice(keys): "item"}, "fields": {"listed": source}}
            self.config["joins"].append(join | ({"length": 2} if source == "tags" else {}))
            scope["listed"] = Known(items[source].kind, source, -1)
            preprocess["features"]["unlisted"] = {"from": "listed", "operations": ["is_missing"]}

    def add_ranking_keys(self, preprocess):
        config, more = self.config, self.more
        if not self.is_series and more.random() < 0.15:
            preprocess["k_core"] = {"user": more.choice([2, 4]), "item": more.choice([1, 3])}
        if not self.has_sessions and not self.is_series and self.is_tolerant and more.random() < 0.5:
            config["groups"] = {"by": more.choice([["item"], ["user", "item"]])}
        for name, chain in preprocess["features"].items():
            is_plain = chain.get("from", name) == "item" and chain["operations"] == ["vocabulary"]
            if is_plain and "items" in self.scopes and not self.has_sessions and more.random() < 0.5:
                chain["operations"] = [{"vocabulary": {"include": "items"}}]

    def add_expressions_and_passthrough(self, preprocess):
        more, scope = self.more, self.scopes["rows"]
        leaking = {"item"} if "next" in self.config["tasks"] else set()
        usable = {name: each for name, each in scope.items() if not each.is_outcome and not leaking & {name, *each.by}}
        numbers = [
            name
            for name, each in usable.items()
            if each.length == 1 and each.kind in ("INT64", "DOUBLE", "FLOAT") and each.pool != "income"
        ]
        lists = [name for name, each in usable.items() if each.length < 0]
        texts = [f"len({name})" for name in lists]
        for name, each in usable.items():
            texts += [f"{name} in {other}" for other in lists if each.length == 1 and each.kind == usable[other].kind]
        for form in ("{} / {}", "{} * 2 - {}", "{} >= {}", "abs(max({}, {}, 1)) + 1") if numbers else ():
            texts.append(form.format(more.choice(numbers), more.choice(numbers)))
        for text in more.sample(texts, min(len(texts), 0 if self.has_sessions else more.choice([0, 1, 2]))):
            operations = more.choice([[], ["is_missing"]] + ([["log1p", "z_score"]] if "/" in text else []))
            preprocess["features"][self.name("formula")] = {"expression": text, "operations": operations}
        # A feature that gives the label away must stay one, for the config to be refused.
        kept = [name for name in usable if name != "id" and not (self.has_sessions and scope[name].length != 1)]
        if kept and more.random() < 0.3:
            preprocess["passthrough"] = more.sample(kept, min(len(kept), 2))

    def add_daily_keys(self):
        config, more = self.config, self.more
        for section in (config, *config["tables"].values()):
            names = [each["input_name"] for each in section["input_fields"]]
            if "time" in names and more.random() < 0.2:
                section["unique"] = {"by": ["user", "item"], "keep": more.choice(["first", "last"])}
                section["unique"] |= {"order": "id"} if more.random() < 0.5 else {}
            for join in section["joins"]:
                events = config["tables"][join["table"]] if "table" in join else section
                # In a series, a label is aggregated as the state had it, which the reference does not keep.
                if "time" in events and "ties" not in join and "clicked" not in str(join) and more.random() < 0.3:
                    join["refresh"] = more.choice(["5s", "10s"])
        if "leave_last" not in config.get("splits", {}) and more.random() < 0.4:
            config["pending"] = "task"
        if more.random() < 0.3:
            config["expect"] = {"rows": {"min": 1}, "missing": {"id": 0}}
        for chain in config["preprocess"]["features"].values():
            for link in chain["operations"]:
                if (
                    "min_count" in (link.get("vocabulary", ()) if isinstance(link, dict) else ())
                    and more.random() < 0.3
                ):
                    link["vocabulary"]["expire"] = 2

    # Fields and their rows.

    def declare(self, log, names):
        plain = self.is_seg_dense and log == "rows"
        self.declared[log] = [self.field(name, plain) for name in names]
        self.scopes[log] = {name: Known(TYPES[name], name, LENGTHS.get(name, 1)) for name in names}

    def field(self, name, plain):
        kind = TYPES[name]
        declared = {"input_name": name, "input_type": kind, "input_dim": LENGTHS.get(name, 1), "optional": True}
        if kind == "TIME":
            timezone = self.pick(["UTC", "Asia/Tokyo", "Europe/Paris"])
            clock = {"input_type": "INT64"} if plain else {"unit": self.pick(["s", "ms"]), "timezone": timezone}
            return declared | clock
        if name == "id":
            return declared
        values = [value for value in POOLS[name] if value != "" and value not in MARKED] or [NULLS[kind]]
        if self.chance(0.3):
            declared["default_val"] = self.pick(values)
        if kind in NULLS and not plain and self.chance(0.3):
            declared["null_values"] = [NULLS[kind]]
        if kind in ("STRING", "INT64") and not plain and self.chance(0.15):
            declared["ignore_val"] = self.pick(values)
        return declared

    def log(self, name):
        fields = {each["input_name"]: each for each in self.declared[name]}
        if "time" not in fields:
            key = next(iter(fields))
            keys = [value for value in dict.fromkeys(POOLS[key]) if value != fields[key].get("ignore_val")][:-1]
            return [{each: self.cell(name, fields[each]) for each in fields} | {key: value} for value in keys]
        seconds = [0, SPAN // 2, SPAN - 1, *(self.random.randrange(SPAN) for _ in range(37))]
        self.random.shuffle(seconds)
        rows = [{each: self.cell(name, fields[each]) for each in fields if each in POOLS} for _ in seconds]
        scale = 1 if fields["time"].get("unit") == "s" else 1000
        for number, (row, second) in enumerate(zip(rows, seconds, strict=True)):
            row |= {"id": number, "time": (START + second) * scale}
        return rows

    def cell(self, log, declared):
        name = declared["input_name"]
        must_be_there = declared.get("needed") or (name == "user" and self.has_sessions and not self.is_tolerant)

        def value():
            values = [each for each in POOLS[name] if not must_be_there or each not in ("", declared.get("ignore_val"))]
            if name == "born":
                return self.pick(values) * (1 if declared["unit"] == "s" else 1000)
            if "null_values" in declared and not must_be_there and self.chance(0.15):
                return declared["null_values"][0]
            return self.pick(values)

        if not must_be_there and self.chance(0.12):
            return None
        length = declared["input_dim"]
        return value() if length == 1 else [value() for _ in range(self.random.randint(1, 4) if length < 0 else length)]

    def need(self, log, name):
        """Keeps a field from ever being missing, unless the job sets bad rows aside."""
        for declared in self.declared[log]:
            if declared["input_name"] == name and not self.is_tolerant:
                declared["needed"] = True

    # Tables, joins and conditions.

    def add_tables(self):
        for name, fields, share in (
            ("shops", ["shop", "city"], 0.2),
            ("items", ["item", "shop", "price", "sold", *self.some(["tags", "secret", "born"], 0, 2)], 0.6),
            ("clicks", ["id", "time", "user", "item", "price", "kind", *self.some(["income", "paid"], 0, 1)], 0.6),
        ):
            if self.chance(share):
                self.declare(name, fields)
                if "time" not in fields:  # Several keys that took one default would be that key twice.
                    self.declared[name][0].pop("default_val", None)
                table = {"input_fields": self.declared[name]} | ({"time": "time"} if "time" in fields else {})
                table["joins"] = self.joins(name, self.pick([0, 0, 1]))
                table["filter"] = self.conditions(name, self.pick([0, 0, 0, 1]), True)
                self.config["tables"][name] = table

    def conditions(self, log, count, in_filter=False, names=None):
        scope = self.scopes[log]
        usable = [name for name in names or scope if scope[name].length == 1 and name not in ("id", "time")]
        return [self.condition(name, scope[name], in_filter) for name in self.some(usable, count, count)]

    def condition(self, name, known, in_filter):
        values = [each for each in POOLS.get(known.pool, [0, 1, 2]) if each != ""]
        ops = ["!=", "!=", "not in", "present"] if in_filter else ["==", "!=", "in", "present", "absent"]
        if known.kind == "TIME":
            return {"field": name, "op": self.pick(["<", ">="]), "value": "2000-02-29T09:00"}
        op = self.pick(ops + ([] if known.kind in ("STRING", "BOOL") else ["<", ">=", ">="]))
        if op in ("present", "absent"):
            return {"field": name, "op": op}
        return {"field": name, "op": op, "value": self.some(values, 1, 2) if "in" in op else self.pick(values)}

    def joins(self, log, count):
        scope, joins = self.scopes[log], []
        for _ in range(count):
            table = self.pick([*self.config["tables"], None])
            events = self.scopes[table or log]
            is_timed = "time" in events
            keys = KEYS if is_timed else list(events)[:1]
            pairs = [
                (mine, theirs)
                for theirs in keys
                for mine, known in scope.items()
                if theirs in events and known.pool == theirs and known.length == 1 and not known.is_outcome
                if not events[theirs].is_outcome or table
            ]
            if pairs and ("time" in scope or (table and not is_timed)):
                joins.append(self.join(log, table, dict(self.some(pairs, 1, 2 if is_timed else 1)), is_timed))
        return joins

    def join(self, log, table, by, is_timed):
        events, made = self.scopes[table or log], {}
        join = {"by": by} | ({"table": table} if table else {})
        usable = [name for name in events if name not in ("id", "time")]
        used = []
        for source in self.some(usable, 0 if is_timed else 1, 2):
            join.setdefault("fields", {})[name := self.name(source)] = self.spelt(table or log, source)
            made[name] = self.taken(table or log, source)
            used.append(source)
        if is_timed:
            scalars = [name for name in usable if events[name].length == 1]
            for _ in range(self.random.randint(1, 3)):
                aggregate, known = self.aggregate(table or log, scalars)
                join.setdefault("aggregates", {})[name := self.name(aggregate["op"])] = aggregate
                made[name] = known
                used += [aggregate.get("of"), *(each["field"] for each in aggregate.get("where", ()))]
                aggregate |= {"of": self.spelt(table or log, aggregate["of"])} if "of" in aggregate else {}
            if self.chance(0.15):
                join["where"] = self.conditions(table or log, 1)
                used += [each["field"] for each in join["where"]]
            if self.chance(0.4):
                join["window"] = self.pick(["8s", "20s"])
            if self.chance(0.2) or (not table and any(events[name].is_outcome for name in filter(None, used))):
                join["delay"] = self.pick(["0s", "0s", "2s"])
            if not table and join.get("delay", "0s") == "0s" and list(by) == list(by.values()) and self.chance(0.3):
                join["ties"] = "ordered"
        behind = tuple({each for key in by for each in (key, *self.scopes[log][key].by)})
        own_past = tuple(filter(None, used)) if self.has_sessions and not table else ()
        own_past += tuple(each for name in own_past for each in events[name].by)
        self.scopes[log] |= {
            name: Known(each.kind, each.pool, each.length, by=behind + own_past) for name, each in made.items()
        }
        return join

    def spelt(self, log, name):
        """A name that is both a field and a task must say which it means, if the two differ."""
        task = self.config.get("tasks", {}).get(name, {}) if log == "rows" else {}
        is_both = task.keys() & {"at_least", "in"} and not task.keys() & {"from", "events"}
        return f"tasks.{name}" if is_both else name

    def taken(self, log, name):
        """A label comes as a float."""
        known = self.scopes[log][name]
        if log == "rows" and name in self.config["tasks"]:
            return Known("FLOAT", known.pool if known.kind == "DOUBLE" else None)
        return known

    def aggregate(self, log, scalars):
        numbers = [name for name in scalars if self.scopes[log][name].kind in ("INT64", "DOUBLE", "FLOAT", "BOOL")]
        op = self.pick(
            ["count", "seconds_since", "last", "last", "last", *(["sum", "mean", "min", "max"] if numbers else [])]
        )
        aggregate, known = {"op": op}, Known("INT64" if op == "count" else "FLOAT", None)
        if op == "last" or (op == "count" and self.chance(0.3)):
            aggregate["of"] = self.pick(scalars)
        elif op not in ("count", "seconds_since"):
            aggregate["of"] = self.pick(numbers)
        if op in ("last", "min", "max"):
            source = self.taken(log, aggregate["of"])
            known = Known("INT64", None) if source.kind == "BOOL" and op != "last" else Known(source.kind, source.pool)
        elif op in ("sum", "mean") and self.scopes[log][aggregate["of"]].pool == "price":
            known.pool = "price"
        if op == "last" and not self.has_sessions and self.chance(0.6):
            aggregate["length"], known.length = self.random.randint(1, 3), -1
        if op == "mean" and self.chance(0.3):
            aggregate["prior"] = {"mean": 0.25, "count": 2}
        if self.chance(0.3):
            aggregate["where"] = self.conditions(log, 1)
        if self.chance(0.2):
            aggregate["window"] = "12s"
        return aggregate, known

    # Labels.

    def label(self, source, known):
        """A task that reads a field, under the field's name or its own."""
        options = [{"in": self.some(sorted(set(POOLS[known.pool])), 1, 2)}]
        if known.kind != "STRING":
            options += [{}, {}, {"at_least": self.pick(POOLS[known.pool])}] if known.kind != "BOOL" else [{}]
        task = self.pick(options)
        known.is_outcome = True
        if self.chance(0.5):
            self.config["tasks"][source] = task
        else:
            self.config["tasks"][self.name("task")] = task | {"from": source}

    def add_logged_labels(self):
        scope, outcome = self.scopes["rows"], None
        self.config["tasks"] = {}
        if self.has_sessions:
            return None
        if "clicks" in self.scopes and self.chance(0.6):
            events = {"table": "clicks", "by": self.some(["user", "item"], 1, 2), "within": self.pick(["3s", "6s"])}
            events |= {"of": "price"} if self.chance(0.3) else {}
            events |= {"where": self.conditions("clicks", 1)} if self.chance(0.3) else {}
            threshold = {"at_least": 1000000} if "of" in events and self.chance(0.5) else {}
            self.config["tasks"]["clicked"] = {"events": events} | threshold
            scope["clicked"] = Known("FLOAT" if "of" in events else "INT64", None, is_outcome=True)
        for source in self.some(sorted(scope.keys() & {"stars", "price", "paid", "kind"}), 0, 2):
            self.need("rows", source)
            self.label(source, scope[source])
            outcome = "rows", source
        return outcome

    def add_joined_label(self):
        if self.has_sessions or "items" not in self.scopes or not self.chance(0.15):
            return None
        others = (scope for log, scope in self.scopes.items() if log != "items")
        if any(known.pool == "sold" for scope in others for known in scope.values()):
            return None
        self.config["joins"].append({"table": "items", "by": {"item": "item"}, "fields": {"bought": "sold"}})
        self.scopes["rows"]["bought"] = Known("INT64", "sold", by=("item",))
        self.label("bought", self.scopes["rows"]["bought"])
        self.is_tolerant = True
        return "items", "sold"

    def add_weights(self, preprocess):
        logged = [task for task in self.config["tasks"].values() if "feature" not in task]
        if logged and self.chance(0.2):
            logged[0]["neg_downsampling_rate"] = 0.5
        if logged and self.chance(0.2):
            preprocess["downsample_negatives"] = {"keep_rate": 0.5}

    def add_sessions_and_splits(self):
        if self.has_sessions:
            self.config["sessions"] = {"by": "user", "gap": self.pick(["1s", "3s"]), "min_length": self.pick([1, 2])}
            self.config["sessions"] |= {"max_length": 3} if self.chance(0.3) else {}
            del self.config["key_fields"]
        fractions = {"train": 0.7, "test": 0.3}
        choices = [
            None,
            None,
            {"key": self.some(["user", "item"], 1, 2), "fractions": fractions},
            {"fractions": fractions},
        ]
        choices.append(
            {
                "time": "time",
                "until": {"train": "2023-11-14T22:13:45Z", "test": self.pick([None, "2023-11-14T22:13:55Z"])},
            }
        )
        if self.has_sessions:  # Only its key is one value, and has an identity that a reference can know.
            choices = [None, choices[-1], {"key": ["user"], "fractions": fractions}]
        if not self.is_series:
            choices.append({"leave_last": {"by": "user", "test": 1, "valid": self.pick([0, 1])}})
        if splits := self.pick(choices):
            self.config["splits"] = splits

    # Features.

    def add_features(self, preprocess, outcome):
        scope = {name: known for name, known in self.scopes["rows"].items() if not known.is_outcome}
        dropped = set(self.some(sorted(scope.keys() - {"id"}), 0, 3))
        if self.has_sessions:
            dropped |= {name for name, known in scope.items() if known.length != 1}
            scope = {
                name: known if name == "user" else Known(known.kind, known.pool, -1, by=known.by)
                for name, known in scope.items()
                if known.length == 1
            }
        chains, is_leaky = {}, False
        if outcome is None and self.chance(0.6):
            chains["target"] = {"from": "item", "operations": ["vocabulary"]}
            chains["target"]["operations"] += [{"sequence": {"length": 1}}] if self.has_sessions else []
            self.config["tasks"]["next"] = {"feature": "target"}
            self.need("rows", "item")
            for join in self.config["joins"]:
                aggregates = join.get("aggregates", {}).values()
                tested = [each["field"] for part in (join, *aggregates) for each in part.get("where", ())]
                used = [*tested, *join.get("fields", {}).values(), *(each.get("of") for each in aggregates)]
                of_joins = any(self.scopes["rows"].get(name, scope["id"]).by for name in used)
                if "table" not in join and (of_joins or {"sum", "mean"} & {each["op"] for each in aggregates}):
                    join.setdefault("delay", "0s")
            leaking = {name for name, known in scope.items() if "item" in (name, *known.by)}
            is_leaky = self.chance(0.2)
            spared = {self.pick(sorted(leaking))} if is_leaky else set()
            dropped, outcome = (dropped | leaking) - spared, ("rows", "item")
            scope = {name: known for name, known in scope.items() if name not in leaking}
        elif outcome and self.chance(0.1):
            is_leaky = True
            if outcome[0] == "items":
                self.config["joins"].append({"table": "items", "by": {"item": "item"}, "fields": {"copy": "sold"}})
            else:
                chains["hint"] = {"from": outcome[1], "operations": ["is_missing"]}

        marked = [name for name, known in scope.items() if known.pool in ("secret", "income", "queries")]
        dropped |= {name for name in marked if self.chance(0.7)}
        for source in self.some(sorted(scope.keys() - {"id"}), 1, 5) + self.some(marked, 0, 1):
            operations = self.chain(scope, scope[source], chains)
            if source in dropped or source in chains or self.chance(0.3):
                chains[self.name("made")] = {"from": source, "operations": operations}
            else:
                chains[source] = {"operations": operations}
        preprocess |= {"features": chains, "drop_features": sorted(dropped - chains.keys())}
        return outcome, is_leaky

    def chain(self, scope, known, chains):
        is_list = known.length < 0
        if known.kind == "TIME" and not self.is_seg_dense:
            zone = {"timezone": "America/New_York"} if self.chance(0.3) else {}
            calendar = {"calendar": {"part": self.pick(["hour", "weekday", "day", "month"])} | zone}
            choices = [[calendar], [calendar, "vocabulary"]]
            choices += [] if self.has_sessions else [[{"elapsed": {"until": "time"}}, "log1p"]]
        else:
            choices = [["is_missing"]]
            if known.kind in ("STRING", "INT64", "BOOL"):
                choices += self.token_chains(scope, known, chains)
            if known.kind in ("INT64", "DOUBLE", "FLOAT"):
                choices += [[{"clip": {"min": 0, "max": 3}}], [{"bucketize": {"boundaries": [0.7, 3]}}]]
            if known.kind in ("INT64", "DOUBLE", "FLOAT") and known.pool != "income":
                choices += [["log1p", "z_score"], ["min_max"], [{"fill": 2}, "log1p"]]
            if known.pool == "income":
                choices += [[{"clip": {"max": 5}}, "z_score"]]
        operations = list(self.pick(choices))
        if is_list and self.chance(0.7):
            cut = {"length": self.pick([1, 2, 3]), "keep": self.pick(["first", "last"])}
            cut |= {"pad": self.pick(["left", "right", "none"])} | (
                {"mask": self.name("mask")} if self.chance(0.3) else {}
            )
            operations = [] if self.chance(0.2) else operations
            operations.insert(self.random.randint(0, len(operations)), {"sequence": cut})
        return operations

    def token_chains(self, scope, known, chains):
        vocabulary = {"min_count": self.pick([1, 1, 3]), "oov_buckets": self.pick([1, 1, 3])}
        vocabulary |= {"top_k": 2} if self.chance(0.2) else {}
        choices = [[{"vocabulary": vocabulary}], ["vocabulary"], [{"hash": {"buckets": 7}}], ["fill", "vocabulary"]]
        choices.append([{"vocabulary": {"shared": f"all_{known.kind}"}}])
        partners = [name for name, each in scope.items() if each.kind in ("STRING", "INT64") and each.length == 1]
        if partners:
            partner = self.pick(partners)
            choices += [[{"cross": {"with": partner, "buckets": 11}}], [{"cross": {"with": partner}}, "vocabulary"]]
        for name, chain in chains.items():
            lent = scope.get(chain.get("from", name), Known("INT64" if name == "target" else "", None))
            if chain["operations"][:1] == ["vocabulary"] and lent.kind == known.kind:
                choices.append([{"vocabulary": {"of": name}}])
        return choices


def generate(seed):
    case = Generator(seed).case()
    for section in (case.config, *case.config["tables"].values()):
        for declared in section["input_fields"]:
            declared.pop("needed", None)
    return case
