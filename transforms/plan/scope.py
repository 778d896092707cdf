"""The names that a config gives to the columns of one log. They exist only while the config compiles."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from recprep.schemas.conditions import Condition
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Field
from recprep.transforms.core.absent import DefaultForEmpty, with_rules, without_ignored
from recprep.transforms.core.column import MAX_DEPTH, Column, derive, require
from recprep.transforms.core.sources import Read
from recprep.transforms.plan.fields import Fields
from recprep.transforms.rows.filter import meets


@dataclass(frozen=True)
class Named:
    """What a field's name stands for."""

    field: Field
    """How its values are written, and the rules that turn `source` into `value`."""
    source: Column
    logged: Column
    """It is absent where nothing was logged, whatever the default."""

    @cached_property
    def value(self) -> Column:
        return with_rules(self.source, self.field)

    @property
    def key(self) -> Column:
        """An empty text is no key, so it takes the default as a missing one does."""
        if self.source.type.dtype == "bytes" and self.field.default:
            return derive(DefaultForEmpty(self.field.default), self.value)
        return self.value


class Scope(Mapping[str, Column]):
    """The input's fields or a table's, by name, each after its `ignore_val` and default.

    What a join adds is made when it is first asked for, since labels and joins may need each other in any order.
    """

    def __init__(self, table: str | None, time: str | None, fields: Fields) -> None:
        self.table, self.time = table, time
        self.listed = list(fields.listed)
        """The names that the config asks to have as features."""
        self._named: dict[str, Named] = {}
        self._makers: dict[str, tuple[str, Callable[[], Mapping[str, Named]]]] = {}
        self._making: list[str] = []
        for name, field in fields.named.items():
            source = Read.column(fields.stored[field.name], table, name)
            self._named[name] = Named(field, source, without_ignored(source, field))

    def __str__(self) -> str:
        return f"the table {self.table!r}" if self.table else "the input"

    def __contains__(self, name: object) -> bool:
        return name in self._named or name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._named, *self._makers]))

    def __len__(self) -> int:
        return len(self._named.keys() | self._makers.keys())

    def __getitem__(self, name: str) -> Column:
        return self.named(name).value

    @property
    def timezone(self) -> str:
        """That of the rows' times."""
        clock = self[self.time].type.clock if self.time else None
        return clock.timezone if clock else "UTC"

    def add_later(self, key: str, names: Collection[str], make: Callable[[], Mapping[str, Named]]) -> None:
        """Declares the fields that the part of the config at `key` makes."""
        for name in names:
            if name in self:
                raise ConfigError(f"{key}: there is already a field called {name!r}; give this one another name")
            self._makers[name] = key, make
        self.listed += names

    def with_names(self, named: Mapping[str, Named]) -> "Scope":
        """A scope of the same log, in which the names stand for other columns."""
        other = copy.copy(self)
        other._named, other._makers = dict(named), {}
        return other

    def named(self, name: str) -> Named:
        if name not in self._named:
            key, make = self._makers[name]
            if key in self._making:
                raise ConfigError(
                    f"{' needs '.join([*self._making[self._making.index(key) :], key])}, which is a circle"
                )
            if len(self._making) > MAX_DEPTH // 4:
                raise ConfigError(f"{key}: more than {MAX_DEPTH // 4} joins wait for one another")
            self._making.append(key)
            self._named.update(make())
            self._making.pop()
        return self._named[name]

    def keys_of(self, names: Collection[str]) -> dict[str, Column]:
        """All the fields, with these in the form in which they are keys."""
        return {name: self.named(name).key if name in names else self[name] for name in self}

    def test(self, key: str, condition: Condition) -> Column:
        """Whether a row meets the condition at `key`."""
        require(key, condition.field, self)
        named = self.named(condition.field)
        return meets(key, condition, named.value if condition.value else named.logged, named.field)
