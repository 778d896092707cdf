"""All that is settled before a job starts. Nothing here imports Beam or, but for users' functions, TensorFlow."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from recprep.pipelines import storage
from recprep.pipelines.dataset.folder import locate
from recprep.pipelines.job.config_file import ConfigSource, load_config
from recprep.pipelines.job.config_record import Record, record
from recprep.schemas.config import TRAIN, Config
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.features import Field
from recprep.schemas.inputs import Table
from recprep.transforms.plan import Plan, compile_plan, compile_scoring

if TYPE_CHECKING:
    from recprep.pipelines.job.continuation import Continuation, Dataset
    from recprep.pipelines.sources.base import InputFile
    from recprep.pipelines.sources.files.dates import NamedDates
    from recprep.pipelines.stages.sampler.earlier import EarlierSampler
    from recprep.pipelines.stages.state.index import State


@dataclass(frozen=True)
class JobSpec:
    plan: Plan
    given_config: Config
    """The plan's own may state more, which it has from an earlier dataset."""
    record: Record
    plan_digest: str
    """Covers the schema, masks and function files that the config names."""
    fits: bool
    earlier_fit: "Dataset | None"
    """The dataset whose fit it applies."""
    earlier: "Continuation | None"
    """The dataset that it continues."""
    past: "State | None" = None
    """For rows that are to be scored, the state of the dataset that lends its fit."""
    earlier_sampler: "EarlierSampler | None" = None
    files: Sequence["InputFile"] = ()
    skipped_files: Sequence[str] = ()
    tables: Mapping[str, Sequence["InputFile"]] = field(default_factory=dict)
    """The files of each table that is joined."""
    dates: Mapping[str | None, "NamedDates"] = field(default_factory=dict)
    """What the folders of each table, and under None of the input, say of the time that they cover."""

    @classmethod
    def of(
        cls,
        source: ConfigSource,
        section: str | None = None,
        transform_from: str | os.PathLike[str] | None = None,
        continue_from: str | os.PathLike[str] | None = None,
        *,
        from_files: bool = True,
        fits: bool = True,
        rebuild: bool = False,
        score_from: str | os.PathLike[str] | None = None,
    ) -> "JobSpec":
        """`from_files` is false where the rows come from a PCollection, and `fits` where the fit does."""
        if continue_from is not None and transform_from is not None:
            raise ConfigError("--continue-from: it takes the fit from that dataset too, so leave out --transform-from")
        if score_from is not None and (continue_from is not None or transform_from is not None or not from_files):
            raise ConfigError(
                "--score-from: it reads the config's inputs, with the fit and state of that dataset alone"
            )
        if rebuild and continue_from is None:
            raise ConfigError("--rebuild: it goes with --continue-from, which names the dataset whose ids to keep")
        loaded, digest = load_config(source, section, from_files), hashlib.sha256()
        config, lender = loaded.config, None
        for folder in (each for each in (transform_from, continue_from, score_from) if each is not None):
            from recprep.pipelines.job import continuation, earlier_sampler, scoring

            lender = continuation.Dataset.open(locate(folder), config)
            config = continuation.with_earlier_zones(config, lender.manifest)
            config = earlier_sampler.with_earlier_inclusion(config, lender.manifest)

        def read_file(path: str) -> bytes:
            content = storage.read(path)
            digest.update(content)
            return content

        if lender and score_from is not None:
            plan = compile_scoring(config, read_file, loaded.split, scoring.has_state(lender))
        else:
            plan = compile_plan(config, read_file, loaded.split, ordered=from_files or not config.key_fields)
        recorded = record(plan, loaded.written, loaded.overridden)
        earlier_fit = earlier = past = None
        if lender and continue_from is not None:
            earlier = continuation.Continuation.of(lender, plan, recorded.definitions, rebuild)
        elif lender:
            past = scoring.past_of(lender, plan, recorded.definitions) if plan.scores else None
            flag = scoring.FLAG if plan.scores else "--transform-from"
            continuation.require_fit(lender.definitions, recorded.definitions, flag, lender.folder)
            earlier_fit, fits = lender if plan.entries and lender.statistics else None, False
        if fits and plan.entries and TRAIN not in plan.splits:
            raise ConfigError(
                f"preprocess: features are fitted on the split {TRAIN!r}, which this job does not write. "
                "Pass --transform-from with the folder of the training dataset"
            )
        sampler = earlier_sampler.find(lender, plan, recorded.definitions, rebuild) if lender else None
        return cls(plan, loaded.config, recorded, digest.hexdigest(), fits, earlier_fit, earlier, past, sampler)

    @property
    def files_read_digest(self) -> str:
        """Covers all that the job reads besides its rows: the plan's files, and the tables' as listed."""
        return hashlib.sha256(f"{self.plan_digest}{self.tables}".encode()).hexdigest()

    def with_files(self, output: str | None, prunes: bool = True) -> "JobSpec":
        """`prunes` leaves out the partitions that the filter would empty."""
        from recprep.pipelines.sources.files.pruning import pruned

        config = self.plan.config
        files, skipped, dates = self._list(None, output, self.earlier.input_versions if self.earlier else None)
        if prunes:
            files = pruned(files, _by_new_name(config.input, self.plan.source_fields), config.preprocess.filter)
        return replace(self, files=files, skipped_files=skipped, dates={None: dates}).with_tables(output)

    def with_tables(self, output: str | None) -> "JobSpec":
        from recprep.pipelines.sources.files.dates import NamedDates
        from recprep.pipelines.sources.files.listing import versions_of
        from recprep.pipelines.sources.files.pruning import pruned

        tables: dict[str, Sequence[InputFile]] = {}
        skipped_files, dates = list(self.skipped_files), dict(self.dates)
        for name in filter(None, self.plan.logs):
            if self.past and name in self.past.logs:  # Its events are in the state.
                tables[name], dates[name] = [], NamedDates(days=0)
                continue
            recorded = self.earlier.manifest.input_versions if self.earlier and name in self.earlier.state.logs else {}
            try:
                files, skipped, dates[name] = self._list(name, output, versions_of(name, recorded))
            except DataError as error:
                key = f"tables.{name}" if name in self.plan.config.tables else name
                raise type(error)(f"{key}: {error}") from None
            log = self.plan.logs[name]
            tables[name] = pruned(files, _by_new_name(log.table, log.fields), self.plan.config.table(name).filter)
            skipped_files += skipped
        return replace(self, tables=tables, skipped_files=list(dict.fromkeys(skipped_files)), dates=dates)

    def _list(
        self, name: str | None, output: str | None, after: Mapping[str, str] | None
    ) -> tuple[list["InputFile"], list[str], "NamedDates"]:
        """The files of a table or the input, those that were skipped, and what their folders say of their time."""
        from recprep.pipelines.sources.files.dates import named_dates
        from recprep.pipelines.sources.files.listing import list_files

        config, earlier = self.plan.config, self.earlier
        table = self.plan.logs[name].table if name else config.input
        zone = table.zone_of(config.table(name).time if name else config.time)
        goes_on = bool(earlier and not earlier.rebuilds and (not name or name in earlier.state.logs))
        files, skipped, missing = list_files(table, output, None if name else config.splits, after, zone, goes_on)
        return files, list(map(storage.without_credentials, skipped)), named_dates(table, zone, files, missing)


def _by_new_name(table: Table, fields: Mapping[str, Field]) -> Mapping[str, Field]:
    """As conditions name them."""
    renames = table.seg_dense_schema.renamed_features if table.seg_dense_schema else {}
    kept = {name: field for name, field in fields.items() if name not in renames}
    return kept | {name: fields[stored] for name, stored in renames.items() if stored in fields}
