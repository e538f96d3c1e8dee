"""The console: it splits a line into words, runs the command that the first one names, and runs scripts.

The commands that concern the server itself are here, and those that act on the fabric are in `commands.py`.
"""

import contextlib
import difflib
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeAlias

import attrs
import trio

from emu.base.errors import EmuError, InputError, LimitError, UsageError
from emu.fabric.model import End, Fabric, Node
from emu.formats.text import c_integer, excerpt, numbered_lines, read_text
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve.gateway import MAX_CLIENTS, Gateway

Write: TypeAlias = Callable[[str], None]

_WORD = re.compile(r'\s*(?:"(?P<quoted>[^"]*)"|(?P<bare>[^\s"\[]+))(?:\s*\[\s*(?P<port>\w+)\s*\])?')
_MAX_SCRIPT_DEPTH = 8


class MissingWordError(UsageError):
    """The console answers this with the command's syntax."""


class Line:
    """What follows a command's name. Each method consumes the next word, and a `Line` is true while a word is left."""

    def __init__(self, text: str, fabric: Fabric, write: Write) -> None:
        self.rest = text.strip()
        self._fabric = fabric
        self.write = write
        """Prints one line of the command's output."""

    def __bool__(self) -> bool:
        return bool(self.rest) and not self.rest.startswith("#")

    def word(self) -> str:
        return self._take()[0].strip()

    def integer(self, what: str, low: int, high: int) -> int:
        return integer(self.word(), what, low, high)

    def place(self) -> tuple[Node, int | None]:
        """Take `"NODE"`, `"NODE"[PORT]` or `NODE:PORT`. The quotes are needed only around spaces and brackets."""
        match = self._take()
        name = match["bare"] or match["quoted"]
        if match["port"] is not None:
            end = self._fabric.end((name, integer(match["port"], "a port", 0, 255)))
        else:
            with contextlib.suppress(UsageError):
                return self._fabric.node(name), None
            end = self._fabric.end(name)
        return self._fabric.nodes[end.guid], end.port

    def node(self) -> Node:
        return self.place()[0]

    def end(self) -> End:
        node, port = self.place()
        return self._fabric.end(node if port is None else (node, port))

    def settings(self, *names: str) -> dict[str, str]:
        """Take the rest of the line, as `NAME=VALUE` words."""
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


class Command(NamedTuple):
    syntax: str
    purpose: str
    act: Callable[[Line], Awaitable[None]]

    @property
    def name(self) -> str:
        return self.syntax.split()[0]


class Console:
    def __init__(self, net: Subnet, gateway: Gateway, fabric_commands: Sequence[Command]) -> None:
        self._net = net
        self._gateway = gateway
        self.quit = trio.Event()
        self.script_errors: list[InputError] = []
        self.verbosity = 0
        commands = [
            *fabric_commands,
            Command("Attached", "list the programs that are attached", self._attached),
            Command("X CLIENT", "detach a program by force", self._detach),
            Command("Stats", "count what the server has seen", self._statistics),
            Command("Wait SECONDS", "pause the console; the fabric runs on", self._wait),
            Command("Verbose [LEVEL]", "from level 1, print events as they happen", self._verbose),
            Command("Start", "nothing: the fabric runs from the beginning", self._start),
            Command("Help", "print this list; so does ?", self._help),
            Command("Quit", "stop serving", self._quit),
        ]
        self._commands = {command.name.lower(): command for command in commands}

    async def execute(self, text: str, write: Write, depth: int = 0) -> None:
        """Run one line. A bad one raises `EmuError`, but the bad lines of a script are only reported."""
        await lowlevel.checkpoint(self._net)
        text = text.strip()
        if text.startswith("!"):
            await self._run_script(text[1:].strip(), write, depth + 1)
        elif text and not text.startswith("#"):
            name, *rest = text.split(maxsplit=1)
            command = self._find("help" if name == "?" else name)
            try:
                await command.act(Line("".join(rest), self._net.fabric, write))
            except MissingWordError:
                raise UsageError(f"the command is written: {command.syntax}") from None

    async def attempt(self, text: str, write: Write, source: str = "", line: int | None = None, depth: int = 0) -> None:
        """Like `execute`, but a bad line is only reported. `source` and `line` are its place in a script, if any."""
        try:
            await self.execute(text, write, depth)
        except EmuError as error:
            # The depth limit ends all the nested scripts. Otherwise one that runs itself twice takes exponential time.
            if depth and isinstance(error, LimitError):
                raise
            if line:
                self.script_errors.append(InputError(str(error), source, line))
            write(f"# {self.script_errors[-1] if line else error}")

    async def _run_script(self, path: str, write: Write, depth: int) -> None:
        if not path or path == "-":
            raise UsageError("the command is written: !FILE")
        if depth > _MAX_SCRIPT_DEPTH:
            raise LimitError(f"scripts run each other more than {_MAX_SCRIPT_DEPTH} deep", path)
        for number, text in numbered_lines(read_text(path)):
            if not self.quit.is_set():
                await self.attempt(text, write, path, number, depth)

    def _find(self, name: str) -> Command:
        if name.lower() in self._commands:
            return self._commands[name.lower()]
        close = difflib.get_close_matches(name.lower()[:40], self._commands, n=1)
        hint = f"did you mean {self._commands[close[0]].name}?" if close else "Help lists them"
        raise UsageError(f'there is no command "{excerpt(name)}"; {hint}')

    async def _attached(self, line: Line) -> None:
        self._gateway.reap_dead_clients()
        for number, client in sorted(self._gateway.clients.items()):
            port = client.port.hardware
            place = f'"{port.device.node.label}"[{port.number}] port {port.guid:#x}, lid {port.lid}'
            line.write(f"Client {number}: pid {client.sender.pid} at {place}" + ", SM" * client.is_manager)

    async def _detach(self, line: Line) -> None:
        self._gateway.detach(line.integer("a client", 0, MAX_CLIENTS - 1), "by the console")

    async def _statistics(self, line: Line) -> None:
        counts = attrs.asdict(self._gateway.counts)
        line.write(", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items()))

    async def _wait(self, line: Line) -> None:
        await trio.sleep(real(line.word(), "a time in seconds"))

    async def _verbose(self, line: Line) -> None:
        if line:
            self.verbosity = line.integer("the level", 0, 255)
        line.write(f"verbose level {self.verbosity}")

    async def _start(self, line: Line) -> None:
        pass

    async def _help(self, line: Line) -> None:
        rows = [(command.syntax, command.purpose) for command in self._commands.values()]
        rows.append(("!FILE", "run the commands in a file"))
        width = max(len(syntax) for syntax, _ in rows)
        for syntax, purpose in rows:
            line.write(f"{syntax:{width}}  {purpose}")
        line.write('A NODE is "NAME" or a GUID, and a PORT is "NAME"[NUMBER] or NAME:NUMBER. # starts a comment.')

    async def _quit(self, line: Line) -> None:
        self.quit.set()
