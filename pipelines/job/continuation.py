"""`--continue-from`: what a job takes over from the dataset before it, and the changes of config that it refuses."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pydantic

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.chains import HARMLESS, Operation, in_words, recorded_chains
from recprep.pipelines.dataset.folder import read_manifest
from recprep.pipelines.job.state import require_same_state
from recprep.pipelines.stages.state.index import INDEX, State
from recprep.schemas.errors import ConfigError
from recprep.schemas.inputs import InputField, Table
from recprep.schemas.manifest import Manifest
from recprep.schemas.times import Clock
from recprep.transforms.core.fit import next_id
from recprep.transforms.features.preprocessing_fn import ENTRY
from recprep.transforms.plan import Plan

_REMEMBERED_RUNS = 1000
_CARRIED = (f"{fit_files.FIT_FOLDER}/", "transform/files.bin")
_HARMLESS = re.compile(rf',?"({"|".join(HARMLESS["vocabulary"] - {"shared"})})":\w+')
_REMEDY = "Undo the change, give the changed feature a new name, or start a new series without --continue-from"


@dataclass(frozen=True)
class Continuation:
    folder: str
    manifest: Manifest
    state: State

    @classmethod
    def of(cls, folder: str, plan: Plan, shareable_config: Mapping[str, Any]) -> "Continuation":
        manifest = read_manifest(folder)
        earlier = cls(folder, manifest, State.of_dataset(folder) if INDEX in manifest.files else State())
        earlier._require_same_chains(plan, shareable_config)
        earlier._require_same_fit(plan)
        earlier._require_same_reading(plan, shareable_config)
        require_same_state(plan, earlier.state)
        earlier._require_next_period("", plan.config.input, earlier._until(plan.config.input))
        for name, log in earlier.state.logs.items():
            if name:
                earlier._require_next_period(f"tables.{name}.", plan.config.tables[name].input, log.until)
        return earlier

    @property
    def digests(self) -> list[str]:
        """Those of the fits that the new one stems from, latest first."""
        digests = filter(None, [self.manifest.fit_digest, *self.manifest.continues])
        return list(dict.fromkeys(digests))[:_REMEMBERED_RUNS]

    def copy_to(self, folder: str) -> None:
        """Workers may not reach the earlier dataset, and it may be deleted while they run."""
        for name in self.manifest.files:
            if name.startswith(_CARRIED):
                storage.write(storage.join(folder, name), storage.read(storage.join(self.folder, name)))

    def _require_same_chains(self, plan: Plan, config: Mapping[str, Any]) -> None:
        def words(chain: list[Operation]) -> str:
            return in_words(chain) + "".join(f" shared as {each['shared']}" for _, each in chain if "shared" in each)

        was, now = recorded_chains(self.manifest.config), recorded_chains(config)
        for name in (*was, *self.manifest.schema.features):
            before, after = words(was.get(name, [])), words(now.get(name, []))
            if before != after and (name in now or name in plan.features.outputs):
                raise ConfigError(
                    f"preprocess.features.{name}: it is {after}, but {before} in {self.folder}, "
                    f"so its values would change their meaning. {_REMEDY}"
                )
            for (_, old), (_, new) in zip(was.get(name, []), now.get(name, []), strict=False):
                if old.get("capacity", new.get("capacity")) != new.get("capacity"):
                    raise ConfigError(
                        f"preprocess.features.{name}: capacity: it is {old['capacity']} in {self.folder}, and a "
                        f"model's embedding has that many rows. {_REMEDY}"
                    )

    def _require_same_reading(self, plan: Plan, config: Mapping[str, Any]) -> None:
        was, now = _readings(self.manifest.config), _readings(config)
        if plan.config.splits and plan.config.splits.key:  # Or a key that was trained on would be tested.
            was["seed"], now["seed"] = (str(each.get("seed", 0)) for each in (self.manifest.config, config))
        for key in now:
            if was.get(key, now[key]) != now[key]:
                raise ConfigError(
                    f"{key}: it is {now[key]}, but {was[key]} in {self.folder}, so the days would not agree. "
                    "Undo the change, or start a new series without --continue-from"
                )

    def _require_same_fit(self, plan: Plan) -> None:
        statistics = fit_files.checked_statistics(self.folder, self.manifest)
        for entry, recipes in plan.recipes.items():
            name = entry.rpartition(":")[0]
            key = f"preprocess.features.{name}" if name else f"preprocess.{ENTRY}"
            was = list(map(_essence, statistics.get(entry, {}).get("recipes", ())))
            if (was or entry == ENTRY) and not set(map(_essence, recipes)) & set(was):
                raise ConfigError(
                    f"{key}: it is not fitted on what it was in {self.folder}. {_REMEDY}.\n"
                    f"  The config has: {recipes[0]:.500}\n  The fit has:    {(was or ['nothing'])[0]:.500}"
                )
        for entry, analysis in (pair for each in plan.passes for pair in each.items()):
            if "tokens" in (found := statistics.get(entry, {})) and analysis.options.capacity:
                used = next_id(found, analysis.options)
                if used > analysis.options.capacity:
                    name = entry.rpartition(":")[0]
                    raise ConfigError(f"preprocess.features.{name}: capacity: {self.folder} has given out {used:,} ids")

    def _until(self, table: Table) -> datetime | None:
        recorded = table.period and self.manifest.config.get(table.period.key)
        if table.period and not self.manifest.until and recorded and "$" not in repr(recorded):
            # As the first release has it.
            return Table.parse({table.period.key: recorded, "input_fields": []}).period_end
        return self.manifest.until

    def _require_next_period(self, prefix: str, table: Table, until: datetime | None) -> None:
        if not table.period:
            return
        key, first, step = prefix + table.period.key, table.period.start, table.period.step
        if until and first != until:
            problem = f"leaves out {(first - until) // step:,}" if first > until else "reads again some"
            raise ConfigError(
                f"{key}: the window starts at {first:%Y-%m-%d %H:%M}, but {self.folder} ends at "
                f"{until:%Y-%m-%d %H:%M}, so it {problem} of the {'days' if step.days else 'hours'}. "
                "Make it start there"
            )


def _readings(config: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """By key, how the input's and the tables' fields are read. An integer may become a `TIME` in milliseconds."""
    found = {}
    for entry in config.get("input_fields") or ():
        with contextlib.suppress(pydantic.ValidationError):  # It holds a `${VARIABLE}`.
            for field in InputField.model_validate(entry).fields():
                clock = field.clock or Clock()
                options = (key for key in ("unit", "format", "timezone") if getattr(clock, key) != getattr(Clock, key))
                words = [field.dtype, *(f"{key} {getattr(clock, key)}" for key in options)]
                found[f"{prefix}input_fields: {field.name!r}"] = ", ".join(words)
    for name, table in (config.get("tables") or {}).items():
        found |= _readings(table, f"tables.{name}.")
    return found


def _essence(recipe: str) -> str:
    """A recipe without the options that only decide which new tokens get an id."""
    return _HARMLESS.sub("", recipe).replace("{,", "{")
