"""A fault as data: the calls that a script would make."""

from collections.abc import Mapping
from typing import Any

import attrs


class Code(str):
    """Python that is written into a script as it is."""

    def __repr__(self) -> str:
        return str(self)


@attrs.frozen
class Call:
    """A call whose `repr` is its source. Its arguments are plain literals, `Code` or other calls."""

    function: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = attrs.Factory(dict)

    def __repr__(self) -> str:
        words = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.keywords.items())]
        return f"{self.function}({', '.join(words)})"


def call(function: str, /, *arguments: Any, **keywords: Any) -> Call:
    return Call(function, arguments, keywords)


@attrs.frozen
class Fault:
    """A script waits for `delay_s` and then for the trigger, calls `begin`, waits for `duration_s`, and calls `end`."""

    kind: str
    begin: Call
    end: Call | None = None
    """None if the fault is never undone, or if `begin` opens an `async with` block."""
    duration_s: float = 0.0
    delay_s: float = 0.0
    trigger: Call | None = None
