"""`${VAR}` in a config."""

import os
import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from recprep.schemas.errors import ConfigError

MAX_DEPTH = 32
VARIABLE = re.compile(r"\$\{(\w+)\}|^\$(\w+)(?=/)")


def substitute(value: Any, keys: tuple[Any, ...]) -> Any:
    if len(keys) > MAX_DEPTH:
        raise ConfigError(f"{keys[0]}: a config may nest {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {substitute(key, keys): substitute(each, (*keys, key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [substitute(each, (*keys, number)) for number, each in enumerate(value)]
    if isinstance(value, date):  # `yaml.safe_load` makes these of what a config's own loader leaves as text.
        return value.isoformat()
    try:
        return VARIABLE.sub(lambda match: os.environ[match[1] or match[2]], value) if isinstance(value, str) else value
    except KeyError as error:
        raise ConfigError(f"{'.'.join(map(str, keys))}: the environment variable {error} is not set") from None
