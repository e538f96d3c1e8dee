"""The parameters of a user's engine. Each value is one that JSON can hold, so that a command line can repeat it."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from emu.base.errors import UsageError

_NAME = re.compile(r"\w[\w.-]*")


def checked_params(given: object) -> dict[str, Any]:
    """A copy of the `params` option, with the types that a command line would give."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(f"params is a dictionary of names and values, not a {type(given).__name__}")
    return {_checked_name(name): _checked_value(name, value) for name, value in given.items()}


def read_params(words: Iterable[str]) -> dict[str, Any]:
    """Read words of the form NAME=VALUE. A value is JSON, or else text."""
    params = {}
    for word in words:
        name, text = _name_and_text(word)
        if name in params:
            raise UsageError(f"--param gives {name} twice")
        params[name] = _value_of(text)
    return params


def read_param_lists(words: Iterable[str]) -> dict[str, list[Any]]:
    """Read words of the form NAME=VALUE,VALUE... A name that is repeated adds to its list."""
    lists: dict[str, list[Any]] = {}
    for word in words:
        name, text = _name_and_text(word)
        values = _value_of(f"[{text}]")
        if not (values and isinstance(values, list)):
            values = [_value_of(item.strip()) for item in text.split(",")]
        lists.setdefault(name, []).extend(values)
    return lists


def param_words(params: Mapping[str, Any]) -> list[str]:
    """The inverse of `read_params`."""
    return [f"{name}={_text_of(value)}" for name, value in params.items()]


def _name_and_text(word: str) -> tuple[str, str]:
    name, sign, text = word.partition("=")
    if not sign:
        raise UsageError(f"--param takes NAME=VALUE, not {word!r}")
    return _checked_name(name.strip()), text


def _checked_name(name: object) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise UsageError(f"the name of a parameter is a word of letters, digits, `_`, `.` and `-`, not {name!r}")
    return name


def _checked_value(name: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_from_numpy))
    except (TypeError, ValueError, RecursionError):
        raise UsageError(
            f"the parameter {name} is a finite number, text, a bool, None, or a list or dictionary of those"
        ) from None


def _from_numpy(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError
    return value.tolist()


def _value_of(text: str) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(word)

    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=refuse)
    return text


def _text_of(value: Any) -> str:
    is_plain_text = isinstance(value, str) and value.isprintable() and _value_of(value) == value
    return value if is_plain_text else json.dumps(value, separators=(",", ":"))
