"""An expression's text as a tree. Python's parser reads it, and nothing ever evaluates it."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from recprep.schemas.errors import ConfigError

MAX_CHARACTERS, MAX_DEPTH = 2000, 40
_SHOWN = 60
_TEXT_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*""")


@dataclass(frozen=True)
class Expression:
    key: str
    """The expression's place in the config."""
    text: str
    """The expression on one line, without its comments."""
    tree: ast.expr

    @classmethod
    def parse(cls, key: str, written: str) -> "Expression":
        """
        >>> Expression.parse("k", "price / meta.mean + field('a b')").names
        ['price', 'meta.mean', 'a b']
        """
        if (length := len(written.strip())) > MAX_CHARACTERS:
            raise ConfigError(f"{key}: it has {length:,} characters, and may have {MAX_CHARACTERS:,}")
        text = " ".join(_TEXT_OR_COMMENT.sub(r"\1", written).splitlines()).strip()
        too_deep = ConfigError(f"{key}: it is nested more than {MAX_DEPTH} deep; give a part of it a name of its own")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text, mode="eval").body
        except SyntaxError as error:
            raise _pointing(key, text, (error.offset or len(text) + 1) - 1, error.msg) from None
        except ValueError as error:
            raise ConfigError(f"{key}: {error}") from None
        except (RecursionError, MemoryError):
            raise too_deep from None
        level: list[ast.AST] = [tree]
        for _ in range(MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        if level:
            raise too_deep
        return cls(key, text, tree)

    @property
    def names(self) -> list[str]:
        """The names of the fields that the expression uses."""
        return list(dict.fromkeys(_names(self.tree)))

    def mistake(self, node: ast.expr, problem: str) -> ConfigError:
        return _pointing(self.key, self.text, len(self.text.encode()[: node.col_offset].decode()), problem)


def name_of(node: ast.AST) -> str | None:
    """A field is written as `price`, as `meta.price`, or whatever its name as `field("list price")`."""
    match node:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="field"), args=[ast.Constant(value=str(name))], keywords=[]):
            return name
        case ast.Attribute(value=outer, attr=name) if start := name_of(outer):
            return f"{start}.{name}"
    return None


def _names(node: ast.AST) -> Iterator[str]:
    if name := name_of(node):
        yield name
        return
    for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from _names(child)


def _pointing(key: str, text: str, place: int, problem: str) -> ConfigError:
    start = max(place - _SHOWN, 0)
    return ConfigError(f"{key}: {problem}\n  {text[start : place + _SHOWN]}\n  {' ' * (place - start)}^")
