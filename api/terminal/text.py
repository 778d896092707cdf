"""Plans, schemas and counts as the command line prints them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import pydantic
import yaml

from recprep.schemas.features import Schema
from recprep.schemas.manifest import JoinFigures, Manifest, VocabularyUse
from recprep.schemas.names import listed, printable
from recprep.transforms.plan import Plan
from recprep.transforms.plan.joins.words import describe_joins

if TYPE_CHECKING:
    from recprep.pipelines.sources.base import InputFile
    from recprep.tools.advise import Advice
    from recprep.tools.check import Heads

_SHOWN_VALUES, _SHOWN_CHARACTERS = 8, 60
_MANY_UNKNOWN = 0.05


def size(count: int) -> str:
    return pydantic.ByteSize(count).human_readable(decimal=True, separator=" ")


def _section(title: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{title}:", *(f"  {printable(line)}" for line in lines if line)])


def plan(plan: Plan) -> str:
    output = plan.config.output
    fits = (
        f"pass {number}: {listed([entry.rpartition(':')[0] for entry in each])}"
        for number, each in enumerate(plan.passes, 1)
    )
    sections = [
        _section("Read", [listed(list(plan.source_fields))]),
        _section("Joins", joins) if (joins := list(describe_joins(plan.config))) else "",
        _section("Row steps", plan.rows.describe()),
        _section("Fit on the train split", fits) if plan.passes else "",
        _section("Feature steps, also at serving", plan.features.describe() or ["none"]),
        _section("Negatives", plan.sampler.lines()) if plan.sampler else "",
        _section("Write", [f"{', '.join(plan.splits)}: {output.layout} layout, compression {output.compression}"]),
    ]
    return "\n".join(filter(None, sections))


def schema(schema: Schema) -> str:
    sections = []
    parts = {"Features": schema.features, "Labels, each with a float32[batch] weight": schema.labels}
    for title, specs in (
        parts | {"Passed through": schema.passthrough, _groups_title(schema): schema.of_group}
    ).items():
        runs = [(listed(list(names)), kind) for kind, names in groupby(specs, lambda name: str(specs[name]))]  # noqa: B023
        if runs:
            sections.append(_section(title, _aligned(runs)))
    return "\n".join(sections)


def inputs(files: Sequence["InputFile"], skipped_files: Sequence[str], name: str = "Input") -> str:
    """The first and last names show what a window or a glob came to."""
    ends = " to ".join(dict.fromkeys(file.key for file in (*files[:1], *files[-1:])))
    title = f"{name}, {len(files):,} file(s) of {size(sum(file.size for file in files))}"
    return _section(title, [ends, *skipped(skipped_files)])


def heads(heads: "Heads") -> str:
    lines = [f"{heads.bad_rows:,} bad; the first problem: {heads.first_problem}" if heads.first_problem else "all good"]
    if heads.unseen:
        lines.append(f"none has {listed(heads.unseen)}; the job fails unless a later row does")
    return _section(f"The first {heads.rows:,} row(s) of {heads.files:,} file(s)", lines)


def skipped(paths: Sequence[str]) -> list[str]:
    more = [f"skipped {len(paths) - _SHOWN_VALUES:,} more such files"] if len(paths) > _SHOWN_VALUES else []
    return [f"skipped, since {_why_skipped(path)}: {path}" for path in paths[:_SHOWN_VALUES]] + more


def _why_skipped(path: str) -> str:
    is_hidden = any(name.startswith(("_", ".")) and "=" not in name for name in path.split("/"))
    return "a name that starts with _ or . hides it" if is_hidden else "its folder's commit log leaves it out"


def _vocabularies(uses: Mapping[str, VocabularyUse], tasks: Collection[str], splits: int) -> list[str]:
    """Those that grew, that leave out tokens for want of room or in large part, or that leave out any label."""
    lines, worst = [], " in the worst split" if splits > 1 else ""
    for name, use in sorted(uses.items(), key=lambda each: each[0] not in tasks):
        unknown = use.out_of_vocabulary or 0
        if use.new or unknown > (0 if use.full or name in tasks else _MANY_UNKNOWN):
            facts = [f"{use.tokens:,} tokens", use.new and f"{use.new:,} new", use.full and "full"]
            if unknown:
                facts.append(f"about {unknown:.1%}{' of the labels' if name in tasks else ''} out of vocabulary{worst}")
            lines.append(f"vocabulary of {name}: {', '.join(each for each in facts if each)}")
    if len(lines) > _SHOWN_VALUES:
        lines[_SHOWN_VALUES:] = [f"{len(lines) - _SHOWN_VALUES:,} more such vocabularies are in the manifest"]
    return lines


def _matches(key: str, join: JoinFigures) -> str:
    return f"{key}: {join.matched:,} of {join.rows:,} rows ({join.matched / join.rows:.1%}) match by {listed(join.by)}"


def _groups_title(schema: Schema) -> str:
    if not (schema.groups and schema.size):
        return "Groups"
    once = f", but for {listed(schema.groups.context)}" if schema.groups.context else ""
    return f"Groups: all the above are [batch, {schema.size}, ...]{once}"


def accounting(manifest: Manifest) -> str:
    rows = manifest.rows
    lines = [
        f"{name}: {split.rows:,} rows in {len(split.shards):,} shard(s), {size(sum(s.bytes for s in split.shards))}"
        for name, split in manifest.splits.items()
    ]
    if flipped := sum(manifest.flipped.values()):
        lines.append(f"late positives set to 0: {flipped:,}")
    lines += (f"rejected, {reason}: {count:,} (see rejects/)" for reason, count in manifest.rejected_by_reason.items())
    lines += (f"not read, about {rest.estimated_rows:,} row(s): {rest.path}, {rest.reason}" for rest in manifest.unread)
    lines += (_matches(key, each) for key, each in manifest.joins.items() if each.rows)
    lines += (f"late, in {name or 'the input'}: {count:,} row(s)" for name, count in manifest.late_rows.items())
    lines += (
        f"late events would have changed {each.changed_by_late_events:,} written label(s) of {key}; see wait_for_late"
        for key, each in manifest.joins.items()
        if each.changed_by_late_events
    )
    lines += (
        f"missing, in {name or 'the input'}: {listed(each.missing)}"
        for name, each in manifest.covered.items()
        if each.missing
    )
    lines += (f"accepted, though {miss}" for miss in manifest.accepted)
    if manifest.partly_pending:
        lines.append(f"still pending for some tasks: {manifest.partly_pending:,} row(s)")
    ends = {key: each.complete_until for key, each in manifest.joins.items() if each.complete_until and rows.pending}
    lines += (f"pending, since {key} is complete only until {end} UTC" for key, end in ends.items())
    lines += _vocabularies(manifest.vocabularies, manifest.schema.labels, len(manifest.splits))
    lines += skipped(manifest.skipped_files)
    fates = {
        "written": rows.written,
        "sampled out": rows.sampled_out,
        "filtered": rows.filtered,
        "rejected": rows.rejected,
    }
    rarer = {
        "pending": rows.pending,
        "unlabelled": rows.unlabelled,
        "merged": rows.merged,
        "duplicates": rows.duplicates,
    }
    fates |= {name: count for name, count in rarer.items() if count}
    resumed = f" + resumed {rows.resumed:,}" if rows.resumed else ""
    lines.append(f"read {rows.read:,}{resumed} = {' + '.join(f'{name} {count:,}' for name, count in fates.items())}")
    return "\n".join(f"  {printable(line)}" for line in lines)


def summary(manifest: Manifest) -> str:
    title = f"Written by {manifest.written_by}, in the {manifest.layout} layout with compression {manifest.compression}"
    return f"{printable(title)}:\n{accounting(manifest)}"


def _aligned(pairs: Sequence[tuple[str, str]]) -> list[str]:
    width = min(max((len(name) for name, _ in pairs), default=0), 48)
    return [f"{name:{width}}  {words}" for name, words in pairs]


def rows(rows: Iterable[Mapping[str, Any]]) -> str:
    return "\n".join(
        _section(f"Row {number}", _aligned([(name, _value(value)) for name, value in row.items()]))
        for number, row in enumerate(rows, 1)
    )


def _value(value: Any) -> str:
    """
    >>> _value(list(range(100))), _value([b"a", 0.1 + 0.2])
    ('[0, 1, 2, 3, 4, 5, 6, 7, ... (100 in all)]', "['a', 0.3]")
    """
    if isinstance(value, list):
        more = [f"... ({len(value):,} in all)"] if len(value) > _SHOWN_VALUES else []
        return f"[{', '.join([*map(_value, value[:_SHOWN_VALUES]), *more])}]"
    if isinstance(value, bytes):
        words = value.decode(errors="backslashreplace")
        return f"'{words[:_SHOWN_CHARACTERS]}'..." if len(words) > _SHOWN_CHARACTERS else f"'{words}'"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def raw_features(found: Mapping[str, Any]) -> str:
    def kind(feature: Mapping[str, Any]) -> str:
        lengths = " to ".join(f"{length:,}" for length in sorted({feature["shortest"], feature["longest"]}))
        return f"{feature['dtype']} of {lengths}, in {feature['records']:,} record(s)"

    lines = _aligned([(feature["name"], kind(feature)) for feature in found["features"]])
    sections = [_section(f"Features in the first {found['records']:,} record(s)", lines or ["none"])]
    if found["problems"]:
        sections.append(_section("Damage", found["problems"][:10]))
    return "\n".join(sections)


def advice(advice: "Advice") -> str:
    """YAML, with the reasons as comments."""
    rows = (
        f"a sample of {advice.rows:,} rows, which may lack rare values"
        if advice.sampled
        else f"all {advice.rows:,} rows"
    )
    if not (proposals := advice.proposals):
        return f"# There is nothing to save in {rows}.\n"
    comments = [
        f"From {rows}. Bytes saved a row:",
        f"{'stored':>9} {'in memory':>10}",
        *(f"{stored:9,.1f} {memory:10,.1f}  {name}: {change}" for name, change, stored, memory in proposals),
        f"{sum(each.stored for each in proposals):9,.1f} {sum(each.in_memory for each in proposals):10,.1f}  in all",
        "Each key below replaces the config's own under `preprocess`.",
    ]
    snippet = yaml.safe_dump({"preprocess": advice.preprocess}, sort_keys=False, width=120)
    return "".join(f"# {printable(line)}\n" for line in comments) + snippet
