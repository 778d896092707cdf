"""The operations of `preprocess.features` chains. Each `Link` in a file of this folder is one, under its `name`."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

import pydantic

from recprep.schemas.errors import ConfigError
from recprep.schemas.model import Section
from recprep.transforms.features.operations.link import Link


@functools.cache
def operations() -> dict[str, type[Link]]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    classes = (each for module in modules for each in vars(module).values() if isinstance(each, type))
    found = {each.name: each for each in classes if issubclass(each, Link) and "name" in vars(each)}
    return dict(sorted(found.items()))


@functools.cache
def link_section() -> type[Section]:
    """One entry of a chain as a section of the config, with a key for each operation."""
    keys: dict[str, Any] = {
        name: (link.Options | None, pydantic.Field(None, description=link.summary))
        for name, link in operations().items()
    }
    return pydantic.create_model("Operation", __base__=Section, **keys)


def parse_link(key: str, written: Mapping[str, Any]) -> Link:
    """The operation that stands at `key` of a config."""
    try:
        section = link_section().parse(written)
    except ConfigError as error:
        lines = str(error).splitlines()
        is_known = written.keys() <= operations().keys()
        raise ConfigError("\n".join(f"{key}{'.' if is_known else ': '}{line}" for line in lines)) from None
    (name,) = written
    return operations()[name](getattr(section, name))
