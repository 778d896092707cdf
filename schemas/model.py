"""What every config section shares: unknown keys are refused, names expand, paths resolve."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, ValidationInfo, model_serializer, model_validator
from pydantic.fields import FieldInfo

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import expand, suggest

V = TypeVar("V")
S = TypeVar("S", bound="Section")

_ALSO_CALLED = {"batch_size": "global_batch_size"} | dict.fromkeys(("label", "labels", "label_fields"), "tasks")
"""Other tools' words, whose nearest spelling here means something else."""


class Section(pydantic.BaseModel):
    """A frozen config section."""

    inline: ClassVar[str | None] = None
    """The field, if any, whose own keys are written beside this section's, with no heading."""

    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True, populate_by_name=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if data is None:
            return {}
        if not isinstance(data, Mapping):
            return data
        keys = cls.written_keys()
        for key in data:
            if key not in keys and (key not in cls.model_fields or key == cls.inline):
                raise ValueError(f"unknown key {key!r}.{cls._hint(str(key), list(keys))}")
        given = {key: value for key, value in data.items() if value is not None}
        if cls.inline:
            inner = cls.model_fields[cls.inline].annotation.written_keys()  # type: ignore[union-attr]
            given[cls.inline] = {key: given.pop(key) for key in inner if key in given}
        return given

    @model_serializer(mode="wrap")
    def _as_written(self, dump: Any) -> Any:
        data = dump(self)
        return data.pop(self.inline, {}) | data if self.inline else data

    @classmethod
    def written_keys(cls) -> dict[str, FieldInfo]:
        """The keys that a config may give in this section."""
        keys: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            if name == cls.inline:
                keys |= field.annotation.written_keys()  # type: ignore[union-attr]
            elif not field.exclude:
                keys[field.alias or name] = field
        return keys

    @classmethod
    def _hint(cls, key: str, keys: list[str]) -> str:
        if _ALSO_CALLED.get(key) in keys:
            return suggest(_ALSO_CALLED[key], keys)
        # A lost indent leaves a key one or two levels too high.
        if homes := [".".join(path[:-1]) for path in _key_paths(cls) if path[-1] == key and len(path) <= 3]:
            nearest = [home for home in homes if "." not in home] or homes
            return f" It belongs under {' or '.join(nearest[:3])}."
        return suggest(key, keys)

    @classmethod
    def parse(cls: type[S], data: Any, folder: str = "") -> S:
        """Validates `data`, whose relative paths start at `folder`, and reports each mistake by its key."""
        try:
            return cls.model_validate(data, context={"folder": folder})
        except pydantic.ValidationError as error:
            raise ConfigError("\n".join(map(_describe, error.errors()[:10]))) from None

    def exactly_one(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(f"set exactly one of {', '.join(keys)}; found {' and '.join(given) or 'none'}")


def _key_paths(kind: Any) -> Iterator[tuple[str, ...]]:
    """Every key at any depth of a type, with the keys that lead to it."""
    if isinstance(kind, type) and issubclass(kind, Section):
        for key, field in kind.written_keys().items():
            yield (key,)
            yield from ((key, *path) for path in _key_paths(field.annotation))
    for argument in get_args(kind):
        yield from (("NAME",) * (get_origin(kind) is dict) + path for path in _key_paths(argument))


def _describe(error: Any) -> str:
    key = ".".join(str(part) for part in error["loc"] if not re.match(r"function-|constrained-|input$", str(part)))
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        problem = "this key is required"
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"expected keys and values, got {error['input']!r:.80}"
    else:
        problem = f"{error['msg']}, got {error['input']!r:.80}"
    return f"{key}: {problem}" if key else problem


class ResolvedPath(str):
    """A config value that is a path or URL."""


def from_hadoop(path: str) -> str:
    """A path or URL as Hadoop and Spark spell it, as recprep does.

    >>> from_hadoop("file:/logs"), from_hadoop("s3a://bucket/logs"), from_hadoop("s3n://bucket/logs")
    ('/logs', 's3://bucket/logs', 's3://bucket/logs')
    """
    path = re.sub(r"^file:(//|(?=/))", "", path)
    return re.sub(r"^s3[an]://", "s3://", path)


def resolve(path: str, folder: str) -> ResolvedPath:
    """An absolute path or URL for `path`, which starts at `folder` if it is relative."""
    if not path:
        raise ValueError("the path is empty")
    path = os.path.expanduser(from_hadoop(path))
    if "://" in path:
        return ResolvedPath(path)
    if "://" in folder and not os.path.isabs(path):
        scheme, rest = folder.split("://", 1)
        return ResolvedPath(f"{scheme}://{os.path.normpath(f'{rest}/{path}')}")
    return ResolvedPath(os.path.abspath(os.path.join(folder, path)))


def _resolve(path: str, info: ValidationInfo) -> str:
    return resolve(path, (info.context or {}).get("folder", ""))


def _resolve_function(reference: str, info: ValidationInfo) -> str:
    where, _, name = reference.rpartition(":")
    if not name.isidentifier() or not (where.endswith(".py") or all(map(str.isidentifier, where.split(".")))):
        raise ValueError(f"name a function as 'module:function' or 'file.py:function', not {reference!r}")
    return ResolvedPath(f"{_resolve(where, info)}:{name}") if where.endswith(".py") else reference


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def refuse_repeats(names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return names


def _expand_names(names: list[str]) -> list[str]:
    return list(dict.fromkeys(each for name in names for each in expand(name)))


def _expand_keys(mapping: dict[str, V]) -> dict[str, V]:
    pairs = [(each, value) for name, value in mapping.items() for each in expand(name)]
    refuse_repeats([name for name, _ in pairs])
    return dict(pairs)


def as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else str(value) if isinstance(value, int | float) else value


Path = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
                 AfterValidator(_resolve)]  # fmt: skip
Paths = Annotated[list[Path], BeforeValidator(as_list), pydantic.Field(min_length=1)]
FunctionName = Annotated[str, AfterValidator(_resolve_function)]
Name = Annotated[str, pydantic.Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(as_list), AfterValidator(_expand_names)]
ByName = Annotated[dict[Name, V], AfterValidator(_expand_keys)]
SplitName = Annotated[str, pydantic.Field(pattern=r"^[^\W_][\w.=-]*$")]
Value = Annotated[str, BeforeValidator(as_text)]
"""A literal that is kept as text until the type of its field is known."""
Values = Annotated[list[Value], BeforeValidator(as_list)]
