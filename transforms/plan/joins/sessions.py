"""The sorts that come after all joins: `sessions`, then `leave_last`."""

from collections.abc import Collection, Mapping
from typing import Any

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import VARIABLE, Field
from recprep.transforms.core import hashing
from recprep.transforms.core.step import Specs, require
from recprep.transforms.keyed.measures import OWN, Measure
from recprep.transforms.keyed.sessions import ENDED, Sessionize
from recprep.transforms.plan.fields import Fields
from recprep.transforms.plan.joins.rounds import Grouping, Side
from recprep.transforms.rows.events import RANK


def as_sessions(config: Config, fields: Fields) -> tuple[Config, Fields]:
    """The config and fields that the steps see: the filter has been applied, and all but the key are lists."""
    if not config.sessions:
        return config, fields
    if labels := [name for name, task in config.tasks.items() if not task.feature]:
        raise ConfigError(
            f"tasks.{labels[0]}: a session has many rows, and so no one label. Keep the field as a feature, or use "
            "`feature` to store that list as the label"
        )
    keys = {each for name, field in fields.named.items() if name in config.sessions.by for each in (name, field.name)}
    if taken := [name for name in keys - {*config.sessions.by} if fields.named[name].name != name]:
        raise ConfigError(f"sessions.by: the key is stored as {min(taken)!r}, so give no other field that name")
    named = {name: field if name in keys else _as_list(name, field) for name, field in fields.named.items()}
    changes: dict[str, object] = {"preprocess": config.preprocess.model_copy(update={"filter": []})}
    if config.splits and config.time and config.splits.time == config.time:
        named[ENDED] = Field(ENDED, "int64", clock=named[config.time].clock)
        changes["splits"] = config.splits.model_copy(update={"time": ENDED})
    stored = {field.name: field for field in named.values()}
    return config.model_copy(update=changes), Fields(stored, named, fields.listed)


def _as_list(name: str, field: Field) -> Field:
    """A request brings the rows' values as they were logged, so the same ones are missing."""
    ignored = () if field.ignore is None else (field.ignore,)
    reading: dict[str, Any] = {key: getattr(field, key) for key in ("clock", "decimal", "null_values", "only_finite")}
    return Field(name, field.dtype, VARIABLE, field.default, more_nulls=ignored, **reading)


def last_rounds(config: Config, specs: Specs, used: Mapping[str, Field], name: str) -> list[list[Grouping]]:
    rounds = []
    if sessions := config.sessions:
        _require_keys("sessions.by", sessions.by, specs)
        lists = [each for each, field in used.items() if each in specs and field.length == VARIABLE]
        if nested := [field for field in lists if specs[field].length != 1]:
            raise ConfigError(
                f"sessions: {nested[0]!r} has several values a row, so it cannot become a list; put it in drop_features"
            )
        cut = Sessionize(sessions.gap, sessions.min_length, sessions.max_length, lists)
        rounds.append([Grouping(f"{name}-0", {OWN: Side(None, sessions.by, True, lists)}, (), cut, sees_all=False)])
    if held := config.splits and config.splits.leave_last:
        _require_keys("splits.leave_last.by", held.by, specs)
        rank = Measure(RANK, OWN, "rank", length=held.test + held.valid)
        rounds.append([Grouping(f"{name}-1", {OWN: Side(None, held.by, True, ())}, [rank], sees_all=False)])
    return rounds


def _require_keys(key: str, names: Collection[str], specs: Specs) -> None:
    for name in names:
        require(key, name, specs, *hashing.TOKEN_DTYPES, single=True)
