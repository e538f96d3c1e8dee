"""The words of a console line, and the table that a set of commands is listed in."""

import math
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from emu.base.errors import UsageError
from emu.fabric.model import End, Fabric, Node
from emu.formats.text import c_integer, excerpt

Write: TypeAlias = Callable[[str], None]

_WORD = re.compile(r'\s*(?:"(?P<quoted>[^"]*)"|(?P<bare>[^\s"\[]+))(?:\s*\[\s*(?P<port>\w+)\s*\])?')


class MissingWordError(UsageError):
    """The console answers this with the command's syntax."""


class Line:
    """What follows a command's name. Each call takes the next word."""

    def __init__(self, text: str, fabric: Fabric, write: Write) -> None:
        self.rest, self._fabric, self.write = text.strip(), fabric, write

    def __bool__(self) -> bool:
        return bool(self.rest) and not self.rest.startswith("#")

    def word(self) -> str:
        return self._take()[0].strip()

    def integer(self, what: str, low: int, high: int) -> int:
        return integer(self.word(), what, low, high)

    def seconds(self) -> float:
        return real(self.word(), "a time in seconds")

    def place(self) -> tuple[Node, int | None]:
        """`"NODE"`, `"NODE"[PORT]` or `NODE:PORT`; the quotes are needed only around spaces and brackets."""
        match = self._take()
        name = match["bare"] or match["quoted"]
        if match["port"] is not None:
            end = self._fabric.end((name, integer(match["port"], "a port", 0, 255)))
            return self._fabric.nodes[end.guid], end.port
        try:
            return self._fabric.node(name), None
        except UsageError:
            end = self._fabric.end(name)
            return self._fabric.nodes[end.guid], end.port

    def node(self) -> Node:
        return self.place()[0]

    def end(self) -> End:
        node, port = self.place()
        return self._fabric.end(node if port is None else (node, port))

    def settings(self, *names: str) -> dict[str, str]:
        """The rest of the line, as `NAME=VALUE` words."""
        found = {}
        while self:
            name, equals, value = self.word().partition("=")
            if not equals or name not in names:
                raise UsageError(f'the settings are {", ".join(f"{each}=" for each in names)}; not "{excerpt(name)}"')
            found[name] = value
        return found

    def _take(self) -> re.Match[str]:
        match = _WORD.match(self.rest) if self else None
        if match is None:
            raise MissingWordError
        self.rest = self.rest[match.end() :].lstrip()
        return match


class Command(NamedTuple):
    syntax: str
    """Its first word is the name."""
    purpose: str
    act: Callable[[Line], Awaitable[None]]


def integer(text: str, what: str, low: int, high: int) -> int:
    value = c_integer(text)
    if value is None or not low <= value <= high:
        raise UsageError(f'{what} is a whole number from {low} to {high}, not "{excerpt(text)}"')
    return value


def real(text: str, what: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e9:
        raise UsageError(f'{what} is a number from 0, not "{excerpt(text)}"')
    return value
