"""A config from a sample of the data."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recprep.pipelines.sources.detect import data_files, detect_format
from recprep.pipelines.sources.files.listing import list_inputs
from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.inputs import Table
from recprep.schemas.names import suggest
from recprep.tools.init import leaks
from recprep.tools.init.answers import Answers, question
from recprep.tools.init.column import Column
from recprep.tools.init.discovery import discover
from recprep.tools.init.draft import Draft, is_literal
from recprep.tools.init.events import propose_events
from recprep.tools.init.folders import offer_window, propose_splits
from recprep.tools.init.hdf5 import draft_for_tokens
from recprep.tools.init.labels import check_label, check_positives, choose_labels, read_yes_and_no
from recprep.tools.init.lists import unpack_lists
from recprep.tools.init.numbers import decimal_mark, settle_number
from recprep.tools.init.operations import choose_operations
from recprep.tools.init.sample import read_sample, refuse_total_row
from recprep.tools.init.times import settle_number_time, settle_text_time

_ROWS_FOR_LEAKS = 50_000


def infer(path: str, answers: Answers) -> Draft:
    stated = {key: value for key in ("input_type", "encoding") if (value := getattr(answers, key))}
    unnamed = {"with_header": False} if answers.columns else {}
    config = Table.parse({"inputs": path, "input_fields": [], **stated, **unnamed})
    files = data_files(list_inputs(config))
    config = config.model_copy(update={"input_type": config.input_type or detect_format(config, files)})
    if config.input_type == "hdf5":
        return draft_for_tokens(path, files[0], answers.labels)
    options, found = discover(config, files)
    draft = Draft({"inputs": str(path), **stated, "input_type": config.input_type, **options})
    _name_columns(found, answers.columns, draft)
    columns = {column.name: column for column in _nameable(found, draft)}
    for flag, name in [("--label", name) for name in answers.labels] + [("--as", name) for name in answers.roles]:
        if name not in columns:
            hint = f" Repeat {flag} for each." if "," in name else suggest(name, columns)
            raise ConfigError(f"{flag}: there is no column {name!r}.{hint}")
    for name, role in answers.roles.items():
        columns[name].role, columns[name].dropped = role, "as asked" if role == "drop" else ""
    labels = choose_labels(columns, answers, draft)
    features = [column for column in columns.values() if not column.is_label]
    read_sample(draft, list(columns.values()), files)
    refuse_total_row(list(columns.values()))
    _settle_columns(draft, list(columns.values()), answers)
    draft.config |= {"input_fields": [], "tasks": {label.name: {} for label in labels}, "preprocess": {}}
    check_positives(labels, answers)
    for label in labels:
        check_label(label, answers, draft)
        _drop_leaks(draft, label, [each for each in features if not each.role])
    _fill_in(draft, columns, features)
    propose_events(draft, features, list(columns))
    offer_window(draft, files)
    propose_splits(draft, files)
    return draft


def _name_columns(columns: Sequence[Column], names: Sequence[str], draft: Draft) -> None:
    is_unnamed = draft.config.get("with_header") is False or draft.config["input_type"] == "rtp"
    numbered = [column for column in columns if is_unnamed and re.fullmatch(r"column\d+", column.name)]
    if names and (len(names) != len(numbered) or len(set(names)) < len(names) or not all(map(is_literal, names))):
        raise ConfigError(f"--columns: the files have {len(numbered)} unnamed columns; give each a name of its own")
    for column, name in zip(numbered, names, strict=False):
        column.name = name
    if numbered and not names:
        draft.notes.append("The files do not name their columns, so they are numbered here. --columns names them.")


def _settle_columns(draft: Draft, columns: Sequence[Column], answers: Answers) -> None:
    """Decides each column's type and chain, or asks about all the columns that are in doubt at once."""
    questions: dict[str, ConfigError] = {}

    def still_open() -> list[Column]:
        return [column for column in columns if not column.dropped and column.name not in questions]

    def settle(step: Callable[[Column], None]) -> None:
        for column in still_open():
            try:
                step(column)
            except ConfigError as error:
                questions[column.name] = error

    settle(unpack_lists)
    settle(lambda each: read_yes_and_no(each, answers) if each.is_label else settle_text_time(each, answers.date_order))
    is_json = draft.config["input_type"] == "jsonl"
    if decimal := answers.decimal or decimal_mark(still_open(), draft.config.get("separator"), is_json):
        draft.config["decimal"] = decimal
    settle(lambda each: settle_number(each, decimal))
    settle(settle_number_time)
    settle(lambda each: None if each.is_label else choose_operations(each))
    if questions:
        raise ConfigError("\n\n".join(map(str, questions.values())))
    draft.warnings += [warning for column in columns for warning in column.warnings]


def _drop_leaks(draft: Draft, label: Column, features: Sequence[Column]) -> None:
    if label.is_list:
        return
    outcome = label.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    compared = [each.values for each in (label, *features) if not (each.is_list or each.dropped)]
    known = np.intersect1d(np.flatnonzero(np.isfinite(outcome)), leaks.without_copies(compared))
    known = known[:: -(-len(known) // _ROWS_FOR_LEAKS)]
    if not leaks.is_testable(outcome[known]):
        draft.warnings.append(f"{label.name} hardly varies in the sample, so no column was checked for giving it away.")
        return
    for column in features:
        checked = not column.is_list and not column.dropped
        if checked and (evidence := leaks.leak(column.values.take(known), outcome[known])):
            role = "id" if column.input_type == "STRING" or "vocabulary" in str(column.chain) else "number"
            column.chain, column.dropped = [], f"a likely leak of {label.name}: {evidence}"
            draft.warnings.append(
                f"{column.name} is dropped, since it nearly determines {label.name}. "
                f"Only if it is known before the outcome, keep it with --as {shlex.quote(f'{column.name}={role}')}"
            )


def _fill_in(draft: Draft, columns: Mapping[str, Column], features: Sequence[Column]) -> None:
    if not features:
        raise DataError(f"{draft.config['inputs']}: it has no column besides the labels")
    if all(each.dropped for each in features):
        reasons = "; ".join(f"{each.name!r} is {each.dropped}" for each in features[:5])
        raise question(
            f"No column is fit to be a feature: {reasons}. Is one of them a feature all the same?",
            *(("--as", f"{features[0].name}={role}", what) for role, what in (("id", "ids"), ("number", "a quantity"))),
        )
    sections = {
        "features": {each.name: each.chain for each in features if each.chain},
        "drop_features": [each.name for each in features if each.dropped],
    }
    draft.config["input_fields"] = [each.declaration for each in columns.values()]
    draft.config["preprocess"] |= {key: value for key, value in sections.items() if value}
    draft.comments |= {("input_fields", name): each.comment for name, each in columns.items()}
    draft.comments |= {("drop_features", each.name): each.dropped for each in features}
    draft.comments["preprocess", "features"] = "each chain runs in order, and is fitted on the train split"


def _nameable(columns: list[Column], draft: Draft) -> list[Column]:
    counts = Counter(column.name for column in columns)
    kept = [column for column in columns if counts[column.name] == 1 and is_literal(column.name)]
    if left_out := counts.keys() - {column.name for column in kept} - {""}:  # pandas leaves its index unnamed.
        names = ", ".join(map(repr, sorted(left_out)))
        draft.warnings.append(f"Left out, since the name is repeated or not plain text to a config: {names}.")
    if not kept:
        raise DataError(f"{draft.config['inputs']}: found no columns that a config can name")
    return kept
