"""Which statistics can be fitted in the same pass over the data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recprep.schemas.errors import ConfigError
from recprep.transforms.core.absent import Rename
from recprep.transforms.core.program import Program
from recprep.transforms.core.step import ElementwiseStep, Step
from recprep.transforms.features.downcast import Downcasting
from recprep.transforms.features.operations.link import Link, Statistic, link_column
from recprep.transforms.features.operations.sequence import Pad
from recprep.transforms.features.preprocessing_fn import ENTRY, PreprocessingFn


@dataclass(frozen=True)
class Analysis:
    """One entry of the fit: a statistic of one column, or for a shared vocabulary of several."""

    statistic: Statistic
    options: Any
    dtype: str
    columns: list[str] = field(default_factory=list)


FitPass = Mapping[str, Analysis]


def schedule_passes(program: Program, recipes: Mapping[str, str]) -> tuple[list[FitPass], dict[str, Sequence[str]]]:
    """The fewest passes in which each statistic's input is known, and each entry's recipes."""
    analyses: dict[str, Analysis] = {}
    entry_recipes: dict[str, Any] = defaultdict(list)
    specs = dict(program.inputs)
    for step in program.steps:
        if isinstance(step, Link) and step.statistic:
            for name, column in step.sources.items():
                new = Analysis(step.statistic, step.options, specs[column].dtype)
                analysis = analyses.setdefault(step.entry(name), new)
                if (analysis.options, analysis.dtype) != (new.options, new.dtype):
                    raise ConfigError(
                        f"preprocess.features.{name}: the features that share the vocabulary {step.options.shared!r} "
                        "must have one dtype and give the same options"
                    )
                analysis.columns.append(column)
                entry_recipes[step.entry(name)].append(recipes[link_column(name, step.position)])
        elif isinstance(step, PreprocessingFn):
            entry_recipes[ENTRY].append(recipes[ENTRY])
        specs.update(step.writes(specs))

    passes: list[FitPass] = []
    while analyses:
        unknown = _depending_on(analyses, program)
        ready = {entry: analysis for entry, analysis in analyses.items() if unknown.isdisjoint(analysis.columns)}
        if not ready:
            raise ConfigError("preprocess.features: a shared vocabulary is fitted on ids that come from itself")
        passes.append(ready)
        analyses = {entry: analysis for entry, analysis in analyses.items() if entry not in ready}
    return passes, dict(entry_recipes)


def _depending_on(unfitted: FitPass, program: Program) -> set[str]:
    columns: set[str] = set()
    for link in (step for step in program.steps if isinstance(step, Link)):
        for name, source in link.sources.items():
            if (link.needs_fit and link.entry(name) in unfitted) or not columns.isdisjoint([source, *link.others]):
                columns.add(link_column(name, link.position))
    return columns


def checks_without_fit(program: Program) -> Program:
    """The steps that can reject a row, as far as their verdict does not depend on the fit."""
    specs, fitted, lists = dict(program.inputs), set[str](), dict[str, str]()
    steps, checked = list[Step](), list[str]()
    for step in program.steps:
        specs.update(written := step.writes(specs))
        if isinstance(step, Pad) and len(step.uncut) > 1:
            # No operation changes a list's length, so the lists are compared as they were before their chains.
            uncut = tuple(lists[name] for name in step.uncut)
            steps.append(Pad(uncut, uncut, step.options.model_copy(update={"pad": "none", "mask": None})))
            checked += uncut
        if isinstance(step, Link):
            needs = {link_column(name, step.position): (old, *step.others) for name, old in step.sources.items()}
            starts = {f"\0start/{old}": old for old in step.sources.values() if old not in lists and specs[old].ragged}
            steps.append(Rename(starts))
            lists |= {name: lists.get(old, f"\0start/{old}") for name, (old, *_) in needs.items()}
            lists |= {old: name for name, old in starts.items()}
        elif isinstance(step, Rename):
            needs = {name: (old,) for name, old in step.sources.items()}
            lists |= {name: lists[old] for name, old in step.sources.items() if old in lists}
        else:
            alone = isinstance(step, ElementwiseStep | Pad)
            needs = {name: (name,) if alone else tuple(step.reads) for name in written}
        is_fitted = isinstance(step, PreprocessingFn) or getattr(step, "needs_fit", False)
        depending = {name for name, read in needs.items() if is_fitted or not fitted.isdisjoint(read)}
        fitted = fitted - needs.keys() | depending
        if isinstance(step, Pad):
            # Each list is padded alone, since one beside it may need the fit. A mask fits any dtype, so needs no check.
            steps += (Pad((name,), (name,), step.options) for name in step.names)
            fitted |= written.keys() - {*step.names}
        else:
            steps.append(step)
        if isinstance(step, Downcasting) and not step.clip:
            checked += (name for name in step.names if name not in fitted)
    return Program.of(program.inputs, steps, checked)
