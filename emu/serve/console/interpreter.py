"""The console: it finds the command that a line names, and has those that concern the server itself."""

import contextlib
import difflib

import attrs
import trio

from emu.base.errors import EmuError, InputError, LimitError, UsageError
from emu.formats.text import excerpt, numbered_lines, read_text
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve.console.faults import FaultCommands
from emu.serve.console.line import Command, Line, MissingWordError, Write
from emu.serve.console.ports import PortCommands
from emu.serve.console.views import ViewCommands
from emu.serve.gateway import MAX_CLIENTS, Gateway

_MAX_SCRIPT_DEPTH = 8


class Console:
    def __init__(self, net: Subnet, gateway: Gateway, cleanup: contextlib.AsyncExitStack) -> None:
        self._net, self._gateway = net, gateway
        self.quit = trio.Event()
        self.script_errors: list[InputError] = []
        self.verbosity = 0
        commands = [
            *PortCommands(net).table(),
            *ViewCommands(net, gateway).table(),
            *FaultCommands(net, cleanup).table(),
            Command("Attached", "list the programs that are attached", self._attached),
            Command("X CLIENT", "detach a program by force", self._detach),
            Command("Stats", "count what the server has seen", self._statistics),
            Command("Wait SECONDS", "pause the console; the fabric runs on", self._wait),
            Command("Verbose [LEVEL]", "from level 1, print events as they happen", self._verbose),
            Command("Start", "nothing: the fabric runs from the beginning", self._start),
            Command("Help", "print this list; so does ?", self._help),
            Command("Quit", "stop serving", self._quit),
        ]
        self._commands = {command.syntax.split()[0].lower(): command for command in commands}

    async def execute(self, text: str, write: Write, depth: int = 0) -> None:
        """A bad line raises an EmuError. The bad lines of a script are reported, and the script goes on."""
        await lowlevel.checkpoint(self._net)
        text = text.strip()
        if text.startswith("!"):
            await self.run_script(text[1:].strip(), write, depth + 1)
        elif text and not text.startswith("#"):
            name, *rest = text.split(maxsplit=1)
            command = self._find("help" if name == "?" else name)
            try:
                await command.act(Line("".join(rest), self._net.fabric, write))
            except MissingWordError:
                raise UsageError(f"the command is written: {command.syntax}") from None

    async def attempt(self, text: str, write: Write, source: str = "", line: int | None = None, depth: int = 0) -> None:
        """Like `execute`, but a bad line is only reported."""
        try:
            await self.execute(text, write, depth)
        except EmuError as error:
            if depth and isinstance(error, LimitError):  # or a script that runs itself would take exponential time
                raise
            if line:
                self.script_errors.append(InputError(str(error), source, line))
            write(f"# {self.script_errors[-1] if line else error}")

    async def run_script(self, path: str, write: Write, depth: int = 1) -> None:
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
        hint = f"did you mean {self._commands[close[0]].syntax.split()[0]}?" if close else "Help lists them"
        raise UsageError(f'there is no command "{excerpt(name)}"; {hint}')

    async def _attached(self, line: Line) -> None:
        self._gateway.call_roll()
        for client in self._gateway.clients:
            port = client.port.hardware
            place = f'"{port.device.node.label}"[{port.number}] port {port.guid:#x}, lid {port.lid}'
            line.write(f"Client {client.number}: pid {client.pid} at {place}" + ", SM" * client.is_manager)

    async def _detach(self, line: Line) -> None:
        self._gateway.detach(line.integer("a client", 0, MAX_CLIENTS - 1), "by the console")

    async def _statistics(self, line: Line) -> None:
        counts = attrs.asdict(self._gateway.counts)
        line.write(", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items()))

    async def _wait(self, line: Line) -> None:
        await trio.sleep(line.seconds())

    async def _verbose(self, line: Line) -> None:
        if line:
            self.verbosity = line.integer("the level", 0, 255)
        line.write(f"verbose level {self.verbosity}")

    async def _start(self, line: Line) -> None:
        pass

    async def _help(self, line: Line) -> None:
        rows = [command[:2] for command in self._commands.values()] + [("!FILE", "run the commands in a file")]
        width = max(len(syntax) for syntax, _ in rows)
        for syntax, purpose in rows:
            line.write(f"{syntax:{width}}  {purpose}")
        line.write('A NODE is "NAME" or a GUID, and a PORT is "NAME"[NUMBER] or NAME:NUMBER. # starts a comment.')

    async def _quit(self, line: Line) -> None:
        self.quit.set()
