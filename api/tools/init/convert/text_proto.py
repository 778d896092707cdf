"""Protobuf text without its schema, so that any version's config can be read and every setting in it named."""

from typing import Any

from google.protobuf import text_format

MAX_DEPTH = 32
_CLOSING = {"{": "}", "<": ">"}


class Message:
    """Settings are taken out as they are used, so that the rest can be reported. Numbers and enums are text."""

    def __init__(self) -> None:
        self.settings: dict[str, list[Any]] = {}

    def texts(self, name: str) -> list[str]:
        return self._take(name, str, "a value")

    def text(self, name: str, default: str = "") -> str:
        return [default, *self.texts(name)][-1]

    def flag(self, name: str, default: bool = False) -> bool:
        return self.text(name, str(default)) in ("true", "True", "t", "1")

    def messages(self, name: str) -> list["Message"]:
        return self._take(name, Message, "settings in braces")

    def _take(self, name: str, kind: type, expected: str) -> list[Any]:
        values = self.settings.pop(name, [])
        if not all(isinstance(value, kind) for value in values):
            raise ValueError(f"{name} must hold {expected}")
        return values


def parse(text: str) -> Message:
    """
    >>> parse('a: 1  b { c: ["x", "y"] }').messages("b")[0].texts("c")
    ['x', 'y']
    """
    try:
        return _message(text_format.Tokenizer(text.split("\n")), "", 0)
    except text_format.ParseError as error:
        cause = str(error).rpartition("': ")[2]  # What comes before it repeats the whole line.
        raise ValueError(f"this is not protobuf text: line {error.GetLine()}: {cause[:200]}") from None


def _message(tokens: Any, closing: str, depth: int) -> Message:
    if depth > MAX_DEPTH:
        raise tokens.ParseError(f"nested deeper than the limit of {MAX_DEPTH}")
    message = Message()
    while not (tokens.TryConsume(closing) if closing else tokens.AtEnd()):
        values = message.settings.setdefault(tokens.ConsumeIdentifier(), [])
        if not tokens.TryConsume(":") and tokens.token not in ("[", *_CLOSING):
            raise tokens.ParseError('Expected ":".')
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return message


def _value(tokens: Any, depth: int) -> Any:
    token = tokens.token
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if not (token in _CLOSING or token[-1:].isalnum() or token.endswith(".")):
        raise tokens.ParseError("Expected a value.")
    tokens.NextToken()
    return _message(tokens, _CLOSING[token], depth + 1) if token in _CLOSING else token
