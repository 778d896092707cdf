"""A row's identity, from which its random draws and its place in the shuffle follow."""

from collections.abc import Sequence
from dataclasses import dataclass

from recprep.schemas.features import Feature
from recprep.transforms.core import hashing
from recprep.transforms.core.absent import reject_absent
from recprep.transforms.core.lazy import Tensor
from recprep.transforms.core.step import FILE, ORDER, ORDINAL, Batch, Specs, Step, listed, require


@dataclass(frozen=True)
class Key:
    """Fields whose values, hashed with the seed and a purpose, stand in for a random number."""

    seed: int
    fields: tuple[str, ...] = (FILE, ORDINAL)
    required: bool = False
    columns: tuple[str, ...] = ()
    """Where the fields stand, if labels have taken their names."""

    @classmethod
    def of_fields(cls, key: str, fields: Sequence[str], seed: int, specs: Specs, required: bool = False) -> "Key":
        for name in fields:
            require(key, name, specs, *hashing.TOKEN_DTYPES, single=True)
        return cls(seed, tuple(fields), required)

    def hash(self, batch: Batch, purpose: str) -> Tensor:
        """An int64 a row, `[rows, 1]`."""
        for name in self.fields if self.required else ():
            reject_absent(batch, name, "absent key", "a field of `key_fields` is absent, so the row has no identity")
        values = [batch.columns[name] for name in self.columns or self.fields]
        return hashing.combine(hashing.hash_text(self.seed, purpose), values)

    def __str__(self) -> str:
        return "file and ordinal" if FILE in self.fields else listed(self.fields)


@dataclass(frozen=True)
class OrderRows(Step):
    """Gives each row the number that shuffled splits are sorted by."""

    key: Key

    @property
    def reads(self) -> Sequence[str]:
        return self.key.fields

    def writes(self, specs: Specs) -> Specs:
        return {ORDER: Feature("int64")}

    def apply(self, batch: Batch) -> None:
        batch.columns[ORDER] = self.key.hash(batch, "shuffle")

    def __str__(self) -> str:
        return f"shuffle by a hash of {self.key}"
