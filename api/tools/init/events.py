"""Proposes the field that says when a row happened, and what can be made of it."""

from collections.abc import Sequence

import numpy as np

from recprep.schemas.inputs import InputField
from recprep.tools.init.column import Column
from recprep.tools.init.draft import Draft, entry, is_literal

_WHEN = {"time", "timestamp", "ts", "datetime", "served", "event", "date", "dt"}
_WHO = {"user", "userid", "uid", "customer", "visitor", "visitorid", "member", "client", "session"}
_WHAT = {"item", "itemid", "iid", "product", "movie", "article", "sku", "song", "video", "ad"}
_HOUR = 3_600_000


def propose_events(draft: Draft, features: Sequence[Column], taken: Sequence[str]) -> None:
    """A time that some rows lack, such as a click's, is not the row's own, and may give the label away."""
    times = [each for each in features if each.input_type == "TIME" and not each.is_list]
    times = [each for each in times if not each.values.null_count and each.dropped != "as asked"]
    times = [each for each in times if (_hours(each) % 24).any()] or times  # A day's folder says less than a clock.
    if not (time := _named(times, _WHEN) or (times[0] if len(times) == 1 else None)):
        return
    later = {key: draft.config.pop(key) for key in ("tasks", "preprocess")}  # It reads best right after the fields.
    draft.config |= {"time": time.name, **later}
    draft.comments["", "time"] = "when a row happened, for joins, sessions and leave_last"
    hours = _hours(time)
    # Each part must have come round twice, or it would only tell early rows from late ones.
    for part, period, values in (("hour", 24, hours % 24), ("weekday", 7 * 24, hours // 24 % 7)):
        name = f"{time.name}_{part}"
        if len(np.unique(values)) > 1 and np.ptp(hours) >= 2 * period and name not in taken and is_literal(name):
            chain = {"from": time.name, "operations": [{"calendar": {"part": part}}, "vocabulary"]}
            draft.config["preprocess"].setdefault("features", {})[name] = chain
            draft.comments["features", name] = "in UTC, unless you give calendar a timezone"
    ids = [each for each in features if each.chain and each.input_type != "FLOAT" and not each.is_list]
    ids = [each for each in ids if "z_score" not in each.chain]
    if (who := _named(ids, _WHO)) and (what := _named([each for each in ids if each is not who], _WHAT)):
        history = {"by": who.name, "aggregates": {"history": {"op": "last", "of": what.name, "length": 20}}}
        draft.notes += [
            f"To give each row the last 20 of {what.name} of its {who.name}, add:",
            entry("joins", [history]),
        ]


def _hours(time: Column) -> np.ndarray:
    return time.read(InputField.parse(time.declaration).fields()[0])[0].drop_null().to_numpy() // _HOUR


def _named(columns: Sequence[Column], words: set[str]) -> Column | None:
    """The one with the shortest name that has such a word: `user_id` before `user_home_city`."""
    return min((each for each in columns if words & set(each.words)), key=lambda each: len(each.words), default=None)
