"""Rewrites the tables of config.md from the config models: `.venv/bin/python docs/make_config_reference.py`."""

import json
import pathlib
import typing
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from recprep.schemas.config import Config
from recprep.schemas.model import Section
from recprep.transforms.features.operations import link_section

PAGE = pathlib.Path(__file__).with_name("config.md")
MARK = "<!-- The rest of this page is written by make_config_reference.py. -->\n"


def _parts(annotation: typing.Any, path: str) -> Iterator[tuple[str, typing.Any]]:
    """The types inside an annotation, each with the config path at which it stands."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if path.endswith(".operations[]"):  # The config leaves a chain's operations to check their own options.
        yield path, link_section()
    elif origin in (None, typing.Literal):
        yield path, annotation
    elif origin is dict:
        yield from _parts(arguments[1], f"{path}.NAME")
    else:
        for argument in arguments[:1] if origin is typing.Annotated else arguments:
            yield from _parts(argument, f"{path}[]" if origin is list else path)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    unset = field.default in (None, [], {}) or isinstance(field.default, Section)
    return "" if unset else f"`{json.dumps(field.default)}`"


def _tables(model: type[Section], path: str) -> Iterator[str]:
    rows, inner = [], []
    for key, field in model.written_keys().items():
        meaning = field.description
        assert meaning, f"{model.__name__}.{key} has no description"
        for place, part in _parts(field.annotation, f"{path}.{key}".lstrip(".")):
            if typing.get_origin(part) is typing.Literal:
                meaning += f" One of {', '.join(f'`{choice}`' for choice in typing.get_args(part))}."
            elif isinstance(part, type) and issubclass(part, Section) and part.model_fields:
                inner.append((part, place))
        rows.append(
            "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{key}`", _default(field), meaning)) + " |"
        )
    yield "\n".join(
        [f"## `{path}`" if path else "## Top level", "", "| Key | Default | Meaning |", "|---|---|---|", *rows]
    )
    for part, place in inner:
        yield from _tables(part, place)


def page() -> str:
    return PAGE.read_text().split(MARK)[0] + MARK + "\n" + "\n\n".join(_tables(Config, "")) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
