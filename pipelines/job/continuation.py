"""What a job takes over from an earlier dataset, and the changes of config that this rules out."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.fit_files import SEEN_FILES
from recprep.pipelines.dataset.lineage import REMEMBERED_RUNS, require_current
from recprep.pipelines.dataset.meanings import SPLITS, changes
from recprep.pipelines.dataset.meanings import Dataset as Dataset
from recprep.pipelines.dataset.stored_config import calendar_options, meaningful_config
from recprep.pipelines.dataset.used_ids import USED_IDS
from recprep.pipelines.job.state import REBUILD, fitting_state
from recprep.pipelines.stages.fit.earlier import USUAL
from recprep.pipelines.stages.state.index import INDEX, State
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.definitions import (
    UNKNOWN,
    Comparison,
    Definition,
    Definitions,
    Difference,
    same_entries,
    unfitted_entries,
)
from recprep.schemas.errors import ConfigError
from recprep.schemas.inputs import Table
from recprep.schemas.manifest import MANIFEST, Manifest
from recprep.transforms.core.fit import next_id
from recprep.transforms.features.chains import start_names
from recprep.transforms.features.preprocessing_fn import ENTRY
from recprep.transforms.plan import Plan

_REMEDY = "Undo the change, give the changed feature a new name, or start a new series without --continue-from"


def with_earlier_zones(config: Config, earlier: Manifest) -> Config:
    """A `calendar` that states no zone stays in UTC if the earlier dataset has it so, as earlier releases do."""
    stored = earlier.config if earlier.definitions else meaningful_config(earlier)
    in_utc = {place for place, options in calendar_options(stored).items() if options.get("timezone") == "UTC"}
    chains, starts = dict(config.preprocess.features), start_names(config.preprocess.features)
    for name, position in in_utc:
        links = list(chains[name].operations) if name in chains else []
        options = links[position].get("calendar") if position < len(links) else None
        if isinstance(options, dict) and not options.get("timezone"):
            links[position] = {"calendar": options | {"timezone": "UTC"}}
            chains[name] = chains[name].model_copy(update={"operations": links})
    if chains == config.preprocess.features:
        return config
    # The chains of a range are no longer one, so each must name its own source.
    chains |= {name: each.model_copy(update={"source": [starts[name]]}) for name, each in chains.items() if each.source}
    return config.model_copy(update={"preprocess": config.preprocess.model_copy(update={"features": chains})})


def require_fit(fitted: Definitions, wanted: Definitions, key: str, lender: str) -> None:
    """Refuses a fit that does not hold all that is `wanted`, fitted in just the same way."""
    if unfitted := next(unfitted_entries(fitted, wanted), None):
        entry, difference = unfitted
        raise ConfigError(
            f"{key}: the fit in {lender} does not match this config for {entry.rsplit(':')[0]!r}: "
            f"{difference.between('the fit', 'the config')}"
        )


@dataclass(frozen=True)
class Continuation:
    dataset: Dataset
    state: State
    rebuilds: bool
    """Then it takes only the ids and statistics."""

    @classmethod
    def of(cls, dataset: Dataset, plan: Plan, definitions: Definitions, rebuilds: bool) -> "Continuation":
        if dataset.manifest.for_scoring:
            raise ConfigError(f"--continue-from: {dataset.folder} holds rows to score. Continue the one that it is for")
        require_current([(dataset.folder, dataset.manifest)])
        _require_same_meanings(dataset, plan, definitions)
        _require_room(dataset, plan)
        if rebuilds:
            return cls(dataset, State(), rebuilds)
        _require_pending_rows(dataset, plan)
        state = State.of_dataset(dataset.folder) if INDEX in dataset.manifest.files else State()
        earlier = cls(dataset, fitting_state(state, plan, dataset.definitions, definitions), rebuilds)
        earlier._require_next_period("", plan.config.input, earlier._until(plan.config.input))
        for name, log in earlier.state.logs.items():
            if name in plan.config.tables:
                earlier._require_next_period(f"tables.{name}.", plan.config.tables[name].input, log.until)
        return earlier

    @property
    def folder(self) -> str:
        return self.dataset.folder

    @property
    def manifest(self) -> Manifest:
        return self.dataset.manifest

    @property
    def digests(self) -> list[str]:
        """Those of the fits that the new one stems from, latest first."""
        digests = filter(None, [self.manifest.fit_digest, *self.manifest.continues])
        return list(dict.fromkeys(digests))[:REMEMBERED_RUNS]

    @property
    def input_versions(self) -> Mapping[str, str] | None:
        """From where topics are read on."""
        return None if self.rebuilds else self.manifest.input_versions

    def copy_to(self, folder: str) -> None:
        """Workers may not reach the earlier dataset, and it may be deleted while they run."""
        self.dataset.copy_fit(storage.join(folder, fit_files.FIT_FOLDER))
        # A rebuild does not use the state, but is held against its index.
        for name in {USED_IDS, USUAL, INDEX if self.rebuilds else SEEN_FILES}.intersection(self.manifest.files):
            storage.write(storage.join(folder, name), self.dataset.files.read(name))
        # Every worker reads the manifest for its counts, and its lists of files grow with the data.
        splits = {name: split.model_copy(update={"shards": []}) for name, split in self.manifest.splits.items()}
        counts = self.manifest.model_copy(update={"splits": splits, "files": []})
        storage.write(storage.join(folder, MANIFEST), counts.model_dump_json().encode())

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
                "Make it start there, or add --rebuild to read it afresh with the same ids"
            )


def _require_pending_rows(dataset: Dataset, plan: Plan) -> None:
    manifest = dataset.manifest
    if manifest.rows.pending and INDEX not in manifest.files:
        raise ConfigError(
            f"keep_state: {dataset.folder} left {manifest.rows.pending:,} row(s) pending and kept no state, so they "
            f"would be lost. Set `keep_state: true`. Then run that day again with --overwrite, or {REBUILD}"
        )
    if manifest.partly_pending and not plan.waits_for:
        raise ConfigError(
            f"pending: {dataset.folder} has written {manifest.partly_pending:,} row(s) for only some of their tasks, "
            f"so it must stay `task`. Undo the change, or {REBUILD}"
        )


def _require_same_meanings(dataset: Dataset, plan: Plan, new: Definitions) -> None:
    old = dataset.definitions

    def refuse(key: str, difference: Difference) -> ConfigError:
        remedy = "Undo the change, or start a new series without --continue-from" if key == SPLITS else _REMEDY
        return ConfigError(
            f"{key}: {difference.between(dataset.folder, 'the config')}, so the days would not agree. {remedy}"
        )

    both_train = TRAIN in plan.splits and TRAIN in dataset.manifest.splits
    if change := next(changes(old, new, _same_embedding, splits=both_train), None):
        name, difference = change
        is_output = name in new.features or name in new.labels
        raise refuse(_key_of(name, plan) if is_output else SPLITS, difference)
    # A dropped feature can lend its vocabulary, and a shared one may gain and lose features as long as one stays.
    comparison = Comparison(old, new, _same_embedding)
    for entry in old.fitted.keys() & new.fitted.keys():
        differences = comparison.to_nearest(old.fitted[entry], new.fitted[entry])
        if (first := next(differences)) and all(differences):
            raise refuse(_key_of_entry(entry), first)
    if plan.function and ENTRY not in dataset.statistics:
        raise refuse(_key_of_entry(ENTRY), Difference("none", "one"))


def _same_embedding(old: Definition, new: Definition) -> Difference | None:
    """A vocabulary may get a `capacity`, and a larger one. A model's embedding has that many rows."""
    before, after = old.fitting.get("capacity"), new.fitting.get("capacity")
    if before not in (None, UNKNOWN, after) and (after or 0) < before:
        return Difference(f"a capacity of {before}", f"a capacity of {after}" if after else "no capacity")
    return same_entries(old, new)


def _require_room(dataset: Dataset, plan: Plan) -> None:
    for entry, analysis in (pair for each in plan.passes for pair in each.items()):
        found = dataset.statistics.get(entry, {})
        if "tokens" in found and analysis.options.capacity:
            used = next_id(found, analysis.options)
            if used > analysis.options.capacity:
                raise ConfigError(f"{_key_of_entry(entry)}: capacity: {dataset.folder} has given out {used:,} ids")


def _key_of(output: str, plan: Plan) -> str:
    if output in plan.config.tasks:
        return f"tasks.{output}"
    return f"preprocess.features.{output}" if output in plan.config.preprocess.features else f"the feature {output!r}"


def _key_of_entry(entry: str) -> str:
    return f"preprocess.{ENTRY}" if entry == ENTRY else f"preprocess.features.{entry.rpartition(':')[0]}"
