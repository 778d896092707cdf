"""What a dataset's columns mean, as data, and the one comparison of two meanings."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pydantic

GIVEN = "given"
"""The operation of a column of which at most the dtype is known. It may be any other."""
UNKNOWN = {"unknown": True}
"""An option whose value is not known. It may be any other."""


class _Part(pydantic.BaseModel, frozen=True, defer_build=True):
    pass


class Definition(_Part):
    operation: str
    options: dict[str, Any] = {}
    inputs: list[int] = []
    """Places in `Definitions.columns`, all before its own."""
    dtype: str | None = None
    fit: str | None = None
    """The entry of the fit that it uses."""
    fitting: dict[str, Any] = {}
    """The options by which that entry is fitted."""


class KeptSide(_Part):
    """The records of one log that the state of a series holds for one sort."""

    name: str
    key: str
    """The place in the config of a join or label that needs them."""
    keys: list[int]
    measures: list[int]
    columns: dict[str, int]


class Definitions(_Part):
    """Each number is a place in `columns`."""

    columns: list[Definition] = []
    features: dict[str, int] = {}
    labels: dict[str, int] = {}
    fitted: dict[str, list[int]] = {}
    """By entry of the fit, the columns that use it."""
    vocabularies: dict[str, str] = {}
    """By the name of a chain or a task, the entry of the vocabulary whose ids it has."""
    split: int | None = None
    """The split of each key, where a key decides it."""
    pending: dict[str, int] = {}
    """With `keep_state`, the fields as pending rows hold them."""
    sides: list[KeptSide] | None = None
    """With `keep_state`."""


class Difference(NamedTuple):
    """What two definitions have, in words, at the first place where they differ."""

    old: str
    new: str

    def between(self, old_name: str, new_name: str) -> str:
        return f"{new_name} has {self.new}, but {old_name} has {self.old}"


CompareFits = Callable[[Definition, Definition], Difference | None]


@dataclass
class Comparison:
    """Compares columns of two datasets. `fits` judges each two fitted columns that are otherwise alike."""

    old: Definitions
    new: Definitions
    fits: CompareFits = lambda old, new: None
    _found: dict[tuple[int, int], Difference | None] = field(default_factory=dict)

    def difference(self, old: int, new: int) -> Difference | None:
        """None if the two columns make the same values of the same logs."""
        if (old, new) not in self._found:
            self._found[old, new] = self._compare(self.old.columns[old], self.new.columns[new])
        return self._found[old, new]

    def _compare(self, old: Definition, new: Definition) -> Difference | None:
        if GIVEN in (old.operation, new.operation):
            is_retyped = old.dtype and new.dtype and old.dtype != new.dtype
            return Difference(f"values of {old.dtype}", f"values of {new.dtype}") if is_retyped else None
        if old.operation != new.operation:
            return Difference(_in_words(old, old.options), _in_words(new, new.options))
        keys = [key for key in old.options | new.options if not _agree(old.options.get(key), new.options.get(key))]
        if keys:
            return Difference(_of_its_field(self.old, old, keys), _of_its_field(self.new, new, keys))
        if len(old.inputs) != len(new.inputs):
            return Difference(_with_inputs(self.old, old), _with_inputs(self.new, new))
        for pair in zip(old.inputs, new.inputs, strict=True):
            if difference := self.difference(*pair):
                return difference
        return self.fits(old, new) if old.fit or new.fit else None

    def to_nearest(self, olds: Sequence[int], news: Sequence[int]) -> Iterator[Difference | None]:
        """For each of the `news`, None if it equals one of the `olds`. Both are mostly in the same order."""
        start = 0
        for new in news:
            places = ((start + step) % len(olds) for step in range(len(olds)))
            same = next((place for place in places if not self.difference(olds[place], new)), None)
            start = start if same is None else same + 1
            yield self.difference(olds[0], new) if same is None else None


def _of_its_field(definitions: Definitions, column: Definition, keys: Iterable[str]) -> str:
    """A condition in words says what it tests."""
    words, tested = _in_words(column, keys), column
    if column.operation != "condition":
        return words
    while len(tested.inputs) == 1:
        tested = definitions.columns[tested.inputs[0]]
    return f"{words} on {tested.options.get('field', tested.operation)}"


def _with_inputs(definitions: Definitions, column: Definition) -> str:
    def words(each: Definition) -> str:
        if each.operation == "all":
            return " and ".join(words(definitions.columns[place]) for place in each.inputs)
        return str(
            each.options.get("field") or _of_its_field(definitions, each, ["value"] if "value" in each.options else [])
        )

    inputs = dict.fromkeys(words(definitions.columns[place]) for place in column.inputs)
    return f"{column.operation} of {', '.join(inputs)}"


def unfitted_entries(
    fitted: Definitions, wanted: Definitions, ignored: Sequence[str] = ()
) -> Iterator[tuple[str, Difference]]:
    """Each entry of the fit that `wanted` needs, but that was not `fitted` on the same columns and in the same way."""

    def same_fitting(old: Definition, new: Definition) -> Difference | None:
        stated = (key for key in old.fitting | new.fitting if key not in ignored)
        keys = [key for key in stated if not _agree(old.fitting.get(key), new.fitting.get(key))]
        if keys:
            return Difference(
                *(_in_words(each.model_copy(update={"options": each.fitting}), keys) for each in (old, new))
            )
        return same_entries(old, new)

    comparison = Comparison(fitted, wanted, same_fitting)
    for entry, columns in wanted.fitted.items():
        if entry not in fitted.fitted:
            yield entry, Difference("nothing of the kind", _in_words(wanted.columns[columns[0]], ()))
            continue
        for difference in filter(None, comparison.to_nearest(fitted.fitted[entry], columns)):
            yield entry, difference


def same_entries(old: Definition, new: Definition) -> Difference | None:
    """For two columns that are to use one fit."""
    if old.fit == new.fit:
        return None
    return Difference(f"{old.operation} fitted as {old.fit!r}", f"{new.operation} fitted as {new.fit!r}")


def _agree(old: Any, new: Any) -> bool:
    if UNKNOWN in (old, new):
        return True
    if _is_digest(old) != _is_digest(new):
        hidden, shown = (old, new) if _is_digest(old) else (new, old)
        return shown is not None and digest_of(shown if isinstance(shown, list) else [shown]) == hidden
    return bool(old == new)


def _is_digest(option: Any) -> bool:
    return isinstance(option, dict) and "digest" in option


def _in_words(column: Definition, keys: Iterable[str]) -> str:
    """
    >>> _in_words(Definition(operation="read", options={"field": "age", "unit": "s"}), ["unit", "format"])
    'read (field age, unit s, no format)'
    """

    def words(key: str) -> str:
        value = column.options.get(key)
        if value is None:
            return f"no {key}"
        if _is_digest(value):
            return f"{value['count']:,} hidden {key}(s) {value['digest'][:6]}"
        return f"{key} {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False):.200}"

    always = [key for key in ("field", "table", "op") if key in column.options]
    options = ", ".join(map(words, dict.fromkeys([*always, *keys])))
    return f"{column.operation} ({options})" if options else column.operation


def digest_of(values: Iterable[Any]) -> dict[str, Any]:
    """What a manifest holds in place of values that it must not show."""
    texts = tuple(sorted(map(str, values)))
    return {"count": len(texts), "digest": _slow_hash(texts)}


@functools.lru_cache(256)
def _slow_hash(texts: tuple[str, ...]) -> str:
    """One could try every phone number against a fast one."""
    return hashlib.scrypt(json.dumps(texts).encode(), salt=b"recprep", n=2**14, r=8, p=1, dklen=16).hex()
