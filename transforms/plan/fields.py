"""The fields that a config declares, in either of its two ways."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pydantic

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import TRUTHS, Field, RawDtype
from recprep.schemas.inputs import Length, SegDenseSchema, Table
from recprep.schemas.names import suggest
from recprep.transforms.features.slicing import ReadFile

_DTYPES: dict[str, RawDtype] = {"int64_list": "int64", "float_list": "float32", "bytes_list": "bytes"}


class _SchemaEntry(pydantic.BaseModel):
    feature_name: str
    dtype: Literal["int64_list", "float_list", "bytes_list"]
    length: Length


class _SchemaFile(pydantic.BaseModel):
    entries: list[_SchemaEntry] = pydantic.Field(alias="schema")


@dataclass(frozen=True)
class Fields:
    stored: Mapping[str, Field]
    named: Mapping[str, Field]
    """By every name that the config may use, new or stored."""
    listed: list[str]
    """The names that the config asks to have as features."""


def declare_fields(table: Table, read_file: ReadFile) -> Fields:
    if not (seg_dense := table.seg_dense_schema):
        stored = {field.name: field for field in table.declared_fields()}
        return Fields(stored, stored, list(stored))
    stored = {field.name: field for field in _read_schema(seg_dense.schema_path, read_file)}
    renames = seg_dense.renamed_features
    optional = {_lookup("seg_dense_schema.optional", renames.get(n, n), stored).name for n in seg_dense.optional}
    stored = {name: replace(table.spelt(field), optional=name in optional) for name, field in stored.items()}
    for key, names in (("features", seg_dense.features), ("renamed_features", renames.values())):
        for name in names:
            _lookup(f"seg_dense_schema.{key}", name, stored)
    named = stored | {name: stored[source] for name, source in renames.items()}
    return Fields(stored, named | _with_defaults(seg_dense, named), _listed(seg_dense))


def with_labels(config: Config, fields: Fields) -> Fields:
    """A field that a task takes as it is must be read as numbers, under each of its names."""
    stored, named = dict(fields.stored), dict(fields.named)
    for source, task in tasks_by_source(config).items():
        if source in named:
            name = named[source].name
            stored[name] = as_label(config, task, stored[name])
            aliases = [alias for alias, field in named.items() if field.name == name]
            named |= {alias: as_label(config, task, named[alias]) for alias in aliases}
            named[source] = with_label_default(config, named[source])
    return Fields(stored, named, fields.listed)


def tasks_by_source(config: Config) -> dict[str, str]:
    """Each field whose values are a label as they are, or by a threshold, with one such task."""
    tasks = (each for each in config.tasks.items() if each[1].is_read and not (each[1].among or each[1].expression))
    by_length = sorted(tasks, key=lambda each: bool(each[1].label_dim or each[1].label_sep))
    return {task.source or name: name for name, task in by_length}


def with_label_default(config: Config, field: Field) -> Field:
    """The logs of a `seg_dense_schema` leave out false labels."""
    return replace(field, default=0) if config.input.seg_dense_schema and field.default is None else field


def _read_schema(path: str, read_file: ReadFile) -> list[Field]:
    key = "seg_dense_schema.schema_path"
    try:
        entries = _SchemaFile.model_validate_json(read_file(path).decode("utf-8-sig")).entries
    except OSError as error:
        raise ConfigError(f"{key}: cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{key}: {path} is not UTF-8 text") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"{key}: {path}: {'.'.join(map(str, first['loc'])) or 'JSON'}: {first['msg']}") from None
    fields: dict[str, Field] = {}
    for entry in entries:
        field = Field(entry.feature_name, _DTYPES[entry.dtype], entry.length)
        if not entry.length or fields.setdefault(field.name, field) != field:
            raise ConfigError(f"{key}: {path} gives {field.name!r} a length of 0, or two different types")
    return list(fields.values())


def _lookup(key: str, name: str, fields: Mapping[str, Field]) -> Field:
    if name not in fields:
        raise ConfigError(f"{key}: {name!r} is not a declared field.{suggest(name, fields)}")
    return fields[name]


def as_label(config: Config, name: str, field: Field) -> Field:
    """A label that is declared as text is read as floats."""
    task = config.tasks[name]
    if task.label_dim and field.length not in (1, task.label_dim):
        raise ConfigError(f"tasks.{name}.label_dim: it is {task.label_dim}, but the field's length is {field.length}")
    length, separator = task.label_dim or field.length, task.label_sep or field.separator
    field = replace(field, length=length, separator=separator, is_label=True)
    if field.length < 1:
        raise ConfigError(f"tasks.{name}: a label must have a fixed length")
    if field.dtype != "bytes":  # With no default to take, the error had better show the NaN than call it absent.
        return replace(field, only_finite=field.only_finite and field.default is not None)
    try:
        texts = (text.decode().lower() if isinstance(text, bytes) else "" for text in (field.default, field.ignore))
        default, ignore = (float(TRUTHS.get(text, text)) if text else None for text in texts)
    except ValueError as error:
        raise ConfigError(f"tasks.{name}: a label's default_val and ignore_val must be numbers: {error}") from None
    return replace(field, dtype="float32", default=default, ignore=ignore, only_finite=default is not None)


def _with_defaults(seg_dense: SegDenseSchema, named: Mapping[str, Field]) -> dict[str, Field]:
    key, fields = "seg_dense_schema.default_values", {}
    for name, text in seg_dense.default_values.items():
        field = _lookup(key, name, named)
        try:
            fields[name] = replace(field, default=field.parse(text))
        except ValueError as error:
            raise ConfigError(f"{key}.{name}: {error}") from None
    return fields


def _listed(seg_dense: SegDenseSchema) -> list[str]:
    for name in seg_dense.features:
        if seg_dense.renamed_features.get(name, name) != name:
            raise ConfigError(f"seg_dense_schema.renamed_features: {name!r} is already the name of a listed feature")
    return list(dict.fromkeys([*seg_dense.features, *seg_dense.renamed_features]))
