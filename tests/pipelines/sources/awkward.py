"""One table of awkward values for Spark to write, and the fields by which recprep reads it."""

import numpy as np

from tests.pipelines.sources.reading import declare, read

INSTANTS = [
    "2024-03-10 09:59:59.999999Z",  # Los Angeles then skips an hour.
    "2024-03-10 10:00:00Z",
    "2024-11-03 08:30:00Z",  # Its clocks show 01:30 now, and again an hour later.
    "2024-11-03 09:30:00Z",
    "1969-12-31 23:59:58.25Z",
    "1970-01-01 03:00:00.5Z",
    "2040-07-01 12:00:00Z",
]
_BY_ROW = {
    "tiny": ("tinyint", [-128, 127, 0]),
    "big": ("bigint", [-(2**63) + 1, 2**63 - 2, 2**53 + 1]),
    "flag": ("boolean", ["true", "false"]),
    "single": ("float", [0.1, -3.4e38, "NaN"]),
    "wide": ("double", [1e-7, 12345678.9, "Infinity"]),
    "price": ("decimal(20,3)", ["1.125", "-0.001", "12345678901234567"]),
    "name": ("string", ['São, "Paulo"', "a\\\\b", "007", "日本\t😀"]),
    "day": ("date", ["2024-02-29", "1969-12-31", "9999-12-31"]),
    "at": ("timestamp", INSTANTS),
    "wall": ("timestamp_ntz", ["2024-03-10 02:30:00", "2024-11-03 01:30:00.123456"]),
    "city": ("string", ["a/b=c 1%", "Zürich+:"]),
    "rate": ("decimal(4,3)", ["1.125", "-0.5"]),
}
_NESTED = {
    "raw": "unhex('00ff')",
    "tags": "slice(array(n, null, big), 1, n % 4)",
    "seen": "array(named_struct('item', n, 'at', at), named_struct('item', 7, 'at', at))",
    "user": "named_struct('age', n, 'home', named_struct('since', at))",
    "last": "map('view', at)",
}
PARTITIONS = ["city", "rate"]
_FIELDS = (
    "n:INT64 tiny:INT64 big:INT64 flag:BOOL single:FLOAT wide:FLOAT price:FLOAT name day:TIME at:TIME wall:TIME city "
    "rate:FLOAT raw tags:INT64:-1 seen.item:INT64:-1 seen.at:TIME:-1 user.age:INT64 user.home.since:TIME last.view:TIME"
)
_BY_WALL_CLOCK = ("day", "wall")
_TOKYO = 9 * 3_600_000


def table(spark):
    """Its last row is all null."""
    last = len(INSTANTS)
    flat = [
        f"cast(if(id < {last}, array({', '.join(map(_literal, values))})[cast(id % {len(values)} as int)], null) "
        f"as {kind}) {name}"
        for name, (kind, values) in _BY_ROW.items()
    ]
    nested = [f"if(n < {last}, {sql}, null) {name}" for name, sql in _NESTED.items()]
    rows = spark.range(last + 1).selectExpr("cast(id as int) n", *flat).selectExpr("*", *nested)
    return rows.select(*(name for name in rows.columns if name not in PARTITIONS), *PARTITIONS)


def _literal(value):
    return f"'{value}'"


def flat(rows):
    return rows.drop(*_NESTED)


def as_spark_reads(rows):
    """Each field's values, as JSON holds them. Dates and wall clocks count as if they were in UTC."""
    selected = {}
    for field in declare(_FIELDS):
        name, kind = field["input_name"], field.get("input_type")
        if name.partition(".")[0] not in rows.columns:
            continue
        if name in _BY_WALL_CLOCK:
            selected[name] = (
                f"unix_millis(cast(concat(cast(cast({name} as timestamp_ntz) as string), 'Z') as timestamp))"
            )
        elif name == "city":  # Hive's own reader gives the name of the folder for null.
            selected[name] = "hex(nullif(city, '__HIVE_DEFAULT_PARTITION__'))"
        elif kind == "TIME":
            selected[name] = (
                f"transform({name}, t -> unix_millis(t))" if "input_dim" in field else f"unix_millis({name})"
            )
        else:
            selected[name] = {"FLOAT": f"cast({name} as double)", None: f"hex({name})"}.get(kind, name)
    found = sorted(map(tuple, rows.selectExpr(*selected.values()).collect()))
    return {name: [_plain(row[index]) for row in found] for index, name in enumerate(selected)}


def as_recprep_reads(path, names, timezone="UTC", **options):
    """The same, for fields in UTC or in Tokyo. That zone must move the dates and wall clocks, and no instant."""
    fields = [each for each in declare(_FIELDS) if each["input_name"] in names]
    fields = [each | {"timezone": timezone} if each.get("input_type") == "TIME" else each for each in fields]
    result = read(None, fields, inputs=str(path), **options)
    assert (result.bad, result.unread) == ({}, [])
    order = np.argsort(result.columns["n"])
    columns = {name: [_plain(values[row]) for row in order] for name, values in result.columns.items()}
    for name in columns.keys() & _BY_WALL_CLOCK if timezone != "UTC" else ():
        columns[name] = [None if time is None else time + _TOKYO for time in columns[name]]
    return columns


def _plain(value):
    if isinstance(value, float):  # The manual counts NaN and the infinities as missing.
        return float(np.float32(value)) if np.isfinite(value) else None
    return value.hex().upper() if isinstance(value, bytes) else value
