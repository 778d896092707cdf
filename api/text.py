"""Plans, schemas and counts as the command line prints them."""

from collections.abc import Iterable
from itertools import groupby

import pydantic

from recprep.schemas.features import Schema
from recprep.schemas.manifest import Manifest
from recprep.transforms.plan import Plan
from recprep.transforms.step import listed


def size(count: int) -> str:
    return pydantic.ByteSize(count).human_readable(decimal=True, separator=" ")


def _section(title: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{title}:", *(f"  {line}" for line in lines if line)])


def plan(plan: Plan) -> str:
    output = plan.config.output
    fits = (f"pass {number}: {listed(list(each))}" for number, each in enumerate(plan.passes, 1))
    sections = [
        _section("Read", [listed(list(plan.fields))]),
        _section("Row steps", map(str, plan.rows.steps)),
        _section("Fit on the train split", fits) if plan.passes else "",
        _section("Feature steps, also at serving", [*filter(None, map(str, plan.features.steps))] or ["none"]),
        _section("Write", [f"{', '.join(plan.splits)}: {output.layout} layout, compression {output.compression}"]),
    ]
    return "\n".join(filter(None, sections))


def schema(schema: Schema) -> str:
    sections = []
    for title, specs in (("Features", schema.features), ("Labels, each with a float32[batch] weight", schema.labels)):
        runs = [(listed(list(names)), kind) for kind, names in groupby(specs, lambda name: str(specs[name]))]  # noqa: B023
        width = min(max((len(names) for names, _ in runs), default=0), 48)
        sections += [_section(title, (f"{names:{width}}  {kind}" for names, kind in runs))] * bool(runs)
    return "\n".join(sections)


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
    lines.append(
        f"read {rows.read:,} = written {rows.written:,} + sampled out {rows.sampled_out:,}"
        f" + filtered {rows.filtered:,} + rejected {rows.rejected:,}"
    )
    return "\n".join(f"  {line}" for line in lines)
