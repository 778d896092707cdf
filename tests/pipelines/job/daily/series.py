"""Logs in folders of days, and the daily runs on them."""

import csv
import json
from datetime import date, timedelta

import recprep
from tests.generated.running import as_rows
from tests.support import fields, run

FIRST = date(2024, 1, 1)
LOG = fields(id="INT64", time="TIME")
CLICKED = {"clicked": {"events": {"table": "clicks", "by": "id", "within": "1h"}}}


def in_zone(declared, zone):
    return [each | {"timezone": zone} if each["input_type"] == "TIME" else each for each in declared]


class Series:
    """Days are numbered from 1. The input is the log `views`, and each table the log of its name."""

    def __init__(self, folder, first=FIRST, **config):
        self.folder, self.first = folder, first
        self.config = {
            "input_fields": LOG,
            "time": "time",
            "keep_state": True,
            "output": {"layout": "columnar"},
        } | config

    @classmethod
    def of_clicks(cls, folder, log=LOG, **config):
        return cls(
            folder, **{"input_fields": log, "tables": {"clicks": {"input_fields": log}}, "tasks": CLICKED} | config
        )

    def date(self, day):
        return self.first + timedelta(day - 1)

    def write(self, log, day, *rows, below=""):
        """A time such as "10:05" is one of that day."""
        declared = (self.config if log == "views" else self.config["tables"][log])["input_fields"]
        (folder := self.folder / log / str(self.date(day)) / below).mkdir(parents=True, exist_ok=True)
        with (folder / "part.csv").open("w", newline="") as stream:
            csv.writer(stream).writerow(each["input_name"] for each in declared)
            for row in rows:
                is_clock = (isinstance(cell, str) and cell[2:3] == ":" for cell in row)
                csv.writer(stream).writerow(
                    f"{self.date(day)} {cell}" if it else cell for cell, it in zip(row, is_clock, strict=True)
                )

    def job(self, day, days=1, **changes):
        def located(log, section):
            window = {"data_root": str(self.folder / log), "end_date": str(self.date(day)), "days": days}
            window |= {"path_format": "%Y-%m-%d"} | section.get("window", {})
            place = {} if "inputs" in section else {"explicit_date_inputs": window}
            return {key: value for key, value in section.items() if key != "window"} | place

        config = self.config | changes
        tables = {name: {"time": "time"} | located(name, each) for name, each in config.get("tables", {}).items()}
        return located("views", config) | {"tables": tables}

    def out(self, day):
        return self.folder / "data" / f"{day:03}"

    def run(self, day, days=1, changes=None, **options):
        options.setdefault("continue_from", self.out(day - 1) if self.out(day - 1).exists() else None)
        return run(self.job(day, days, **changes or {}), self.out(day), **options)

    def arguments(self, day):
        """The same, for the command line."""
        (path := self.folder / "job.yaml").write_text(json.dumps(self.job(day)))
        earlier = ["--continue-from", self.out(day - 1)] if self.out(day - 1).exists() else []
        return ["run", path, "--output", self.out(day), *earlier]

    def rows(self, day, split=None):
        """With a single value in place of a list of one."""
        manifest, found = recprep.manifest(self.out(day)), []
        for features, labels, weights in recprep.arrays(self.out(day), split, batch_size=100_000, shuffle=False):
            columns = features | labels | {f"weight/{task}": each for task, each in weights.items()}
            lists = {name for name, spec in manifest.schema.features.items() if spec.ragged}
            values = [[row if name in lists else row[0] for row in as_rows(each)] for name, each in columns.items()]
            found += [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
        return found

    def values(self, day, name="clicked", split=None):
        return {row["id"]: row[name] for row in self.rows(day, split)}

    def ids(self, day, feature="item"):
        return {row["token"]: row["id"] for row in recprep.vocabulary(self.out(day), feature).to_pylist()}


def spread(count, first=0, hours=24):
    """Rows of an id and a time, evenly through the first hours of a day."""
    seconds = (number * hours * 3600 // count for number in range(count))
    return [(first + n, f"{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}") for n, at in enumerate(seconds)]
