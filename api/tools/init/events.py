"""Proposes the field that says when a row happened, and what can be made of it."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recprep.schemas.times import is_recent
from recprep.tools.init.column import Column
from recprep.tools.init.draft import Draft, entry, is_literal
from recprep.tools.init.ids import ITEMS, USERS, named_as

_WHEN = "time|timestamp|ts|datetime|served|event|date|dt"
_HOUR = 3_600_000


def propose_events(draft: Draft, features: Sequence[Column], taken: Sequence[str]) -> None:
    if not (time := _own_time(features)):
        return
    later = {key: draft.config.pop(key) for key in ("tasks", "preprocess")}  # It reads best right after the fields.
    draft.config |= {"time": time.name, **later}
    draft.comments["", "time"] = "when a row happened, for joins, sessions and leave_last"
    if time.values.null_count:
        draft.config["preprocess"].setdefault("filter", []).append({"field": time.name, "op": "present"})
        draft.warnings.append(
            f"The rows without {time.name} are filtered out: {time.values.null_count:,} in the sample."
        )
    hours = time.numbers // _HOUR
    # Each part must have come round twice, or it would only tell early rows from late ones.
    for part, period, values in (("hour", 24, hours % 24), ("weekday", 7 * 24, hours // 24 % 7)):
        name = f"{time.name}_{part}"
        if len(np.unique(values)) > 1 and np.ptp(hours) >= 2 * period and name not in taken and is_literal(name):
            chain = {"from": time.name, "operations": [{"calendar": {"part": part}}, "vocabulary"]}
            draft.config["preprocess"].setdefault("features", {})[name] = chain
            draft.comments["features", name] = "in UTC, unless you give calendar a timezone"
    ids = [each for each in features if each.chain and (each.role or named_as(each)) == "id" and not each.is_list]
    # A time that counts from some start orders the rows of a session, but not a user's sessions.
    actors = f"{USERS}|u|session" if is_recent(time.numbers, "ms").any() else "session"
    if (who := _named(ids, f"({actors})(id)?")) and (what := _named(ids, f"({ITEMS})(id)?|iid")) and who is not what:
        _offer_history(draft, time, who, what, f"{what.name}_history" if "history" in taken else "history")


def _own_time(features: Sequence[Column]) -> Column | None:
    """A time that some rows lack, such as a click's, is not the row's own, and may give the label away."""
    times = [each for each in features if each.input_type == "TIME" and not each.is_list and each.role != "drop"]
    if stated := [each for each in times if each.role]:
        return stated[0]
    times = [each for each in times if not each.values.null_count]
    times = [each for each in times if (each.numbers // _HOUR % 24).any()] or times  # A day says less than a clock.
    return _named(times, _WHEN) or (times[0] if len(times) == 1 else None)


def _offer_history(draft: Draft, time: Column, who: Column, what: Column, name: str) -> None:
    """A row sees only earlier instants, so a history needs a time that tells a key's rows apart."""
    rows = pa.table({"key": who.values, "time": time.values}).drop_null()
    keys = rows.group_by("key").aggregate([("time", "count"), ("time", "count_distinct")])
    is_ordered = keys["time_count_distinct"].to_numpy()[keys["time_count"].to_numpy() > 1] > 1
    if is_ordered.sum() < len(is_ordered) / 2:
        draft.warnings.append(
            f"The rows of a {who.name} mostly share one instant of {time.name}, so it cannot order a history or a "
            "session. If another column does, name it with --as NAME=time."
        )
    if is_ordered.any():
        history = {"by": who.name, "aggregates": {name: {"op": "last", "of": what.name, "length": 20}}}
        draft.notes += [
            f"To give each row the last 20 of {what.name} of its {who.name}, add:",
            entry("joins", [history]),
        ]


def _named(columns: Sequence[Column], word: str) -> Column | None:
    """Of those with such a word, the fullest one with the shortest name: `user_id` before `user_home_city`."""
    named = (column for column in columns if any(re.fullmatch(word, each) for each in column.words))
    return min(named, key=lambda each: (each.values.null_count > len(each.values) / 2, len(each.words)), default=None)
