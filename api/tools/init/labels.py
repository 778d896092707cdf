"""Chooses the labels, and settles what their words and gaps mean."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import TRUTHS, VARIABLE, Field
from recprep.tools.init.answers import Answers, question
from recprep.tools.init.column import Column, Texts
from recprep.tools.init.draft import Draft

_USUAL = ("label", "click", "clicked", "is_click", "clk", "target", "y", "rating")
_MOST_WORDS = 12
_EMPTY_MEANINGS = (
    ("--empty-label", "zero", "the label is 0"),
    ("--empty-label", "skip", "it is unknown: filter those rows out"),
)


def choose_labels(columns: Mapping[str, Column], answers: Answers, draft: Draft) -> list[Column]:
    labels = [columns[name] for name in dict.fromkeys(answers.labels)]
    if not labels:
        guesses = (each for usual in _USUAL for each in columns.values() if each.name.lower() == usual)
        labels = [each for each in guesses if each.role in (None, "number")][:1]
        if labels:
            draft.comments["", "tasks"] = "a guess; choose with --label"
        else:
            draft.warnings.append("There is no label. If a column is one, name it with --label.")
    for label in labels:
        label.is_label = True
        if label.role not in (None, "id", "number"):
            raise ConfigError(f"--label {label.name} does not go with --as {label.name}={label.role}; leave one out")
    return labels


def read_yes_and_no(label: Column, answers: Answers) -> None:
    if label.input_type != "STRING" or label.keeps_type or set(answers.positives) & set(_words(label)):
        return
    if label.texts.share("|".join([*TRUTHS, "0", "1"])) == 1 and label.texts.share("true|false") < 1:
        label.input_type, label.values = "INT64", label.read(Field(label.name, "int64", is_label=True))[0]


def check_positives(labels: Sequence[Column], answers: Answers) -> None:
    """Refuses a `--positive` that would change nothing."""
    if answers.positives and not any(set(answers.positives) & set(_words(label)) for label in labels):
        held = "; ".join(f"{label.name!r} holds {_words(label)[:_MOST_WORDS]}" for label in labels)
        raise ConfigError(f"--positive: no label holds {answers.positives[0]!r}. {held}")


def check_label(label: Column, answers: Answers, draft: Draft) -> None:
    """Refuses what cannot be a label. Every row must then have one, or be filtered."""
    if label.values.null_count == len(label.values):
        raise ConfigError(f"--label: {label.name!r} is empty in every sampled row; name another column")
    words = _words(label)
    empty_value: str | int = 0
    is_wordy = label.input_type == "STRING" and not label.is_list
    if not label.is_list and set(answers.positives) & set(words):
        empty_value = "" if is_wordy else next((word for word in words if word not in answers.positives), 0)
        _mark_positives(label, [word for word in answers.positives if is_wordy or word in words], draft)
    elif is_wordy and 1 < len(words) <= _MOST_WORDS:
        choices = (("--positive", word, "or several: the others are 0") for word in words)
        raise question(f"The label {label.name!r} holds words. Which of them mean 1?", *choices)
    elif label.input_type in ("STRING", "TIME") or label.options.get("input_dim") == VARIABLE:
        raise ConfigError(
            f"--label: {label.name!r} holds {words[-3:]!s:.80}, but a label is a number or a fixed count of numbers. "
            "Name the values that mean 1 with --positive, or name another column."
        )
    if label.options.get("optional"):
        raise ConfigError(
            f"--label: only some files have a column {label.name!r}. Name those, as a file or a glob in quotes."
        )
    if label.is_list:
        return
    if set(words) == {"-1", "1"} and not (label.role or draft.config["tasks"][label.name]):
        _mark_positives(label, ["1"], draft)
    elif set(np.unique(label.numbers)) == {-1, 0, 1} and not label.role:
        if not answers.empty_label:
            raise question(
                f"The label {label.name!r} holds -1, 0 and 1. What does -1 mean?",
                ("--as", f"{label.name}=number", "less than 0: keep it"),
                *_EMPTY_MEANINGS,
            )
        label.options["null_values"] = [*label.options.get("null_values", ()), -1]
        label.values = pc.if_else(pc.equal(label.values, -1), None, label.values)
        draft.warnings.append(f"{label.name}: -1 counts as empty. To keep it, pass --as {label.name}=number.")
    odd = label.numbers[~np.isin(label.numbers, (0, 1))]
    if len(odd) == 1 and odd[0] > 1 and len(label.numbers) > 20 and not label.role:
        raise question(
            f"The label {label.name!r} is 0 or 1 in every sampled row but one, where it is {odd[0]}. If that row is a "
            "spreadsheet's total, delete it. Or is the label a quantity?",
            ("--as", f"{label.name}=number", "it is, and the row stays"),
        )
    if (empty := label.values.null_count) or answers.empty_label:
        meaning = answers.empty_label or ("zero" if (label.numbers == 1).all() else None)
        if meaning == "zero":
            label.options["default_val"], label.comment = empty_value, "empty means 0"
            label.values = label.values.cast("float64", safe=False).fill_null(0)
        elif meaning == "skip":
            draft.config["preprocess"].setdefault("filter", []).append({"field": label.name, "op": "present"})
        else:
            raise question(
                f"The label {label.name!r} is empty in {empty:,} of {len(label.values):,} sampled rows. "
                "What does that mean?",
                *_EMPTY_MEANINGS,
            )


def _as_text(label: Column) -> pa.Array:
    return label.values if label.input_type == "STRING" else label.values.cast(pa.string()).cast(pa.binary())


def _words(label: Column) -> list[str]:
    """The label's distinct values as the user would type them, the rarest first."""
    texts = Texts(_as_text(label))
    return [word.decode(errors="replace") for word in texts.distinct.take(np.argsort(texts.counts)).to_pylist()]


def _mark_positives(label: Column, positives: list[str], draft: Draft) -> None:
    """Leaves the label's values as 1 and 0."""
    draft.config["tasks"][label.name] = {"in": positives}
    texts = _as_text(label)
    label.values = pc.if_else(texts.is_valid(), pc.is_in(texts, pa.array(positives, texts.type)).cast(pa.int64()), None)
