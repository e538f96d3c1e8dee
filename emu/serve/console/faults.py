"""The console commands for emu's own faults, and for traffic. Each is a call that scenarios have too."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import cast

from emu.base.text import duration
from emu.scenario.faults.kinds import KINDS, FaultKind, Settings
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.patterns import DEFAULT_MESSAGE_BYTES, MAX_MESSAGE_BYTES, MAX_MESSAGES, Pattern
from emu.serve.console.line import Command, Line, integer, real

_SETTING = re.compile(r"\w+=")
_MOST = 10_000
_MOST_HINTS = 3
_PLACEHOLDERS: dict[type, str] = {int: "N", float: "X", str: "NAME"}
_MATCHES: Settings = {"attribute": ("PortInfo",), "method": ("Set",)}
_READERS: dict[str, Callable[[Line], object]] = {"PORT": Line.end, "NODE": Line.node, "NAME": Line.word}


class FaultCommands:
    def __init__(self, net: Subnet, cleanup: contextlib.AsyncExitStack) -> None:
        self._net, self._in_force = net, contextlib.AsyncExitStack()
        cleanup.push_async_callback(self._in_force.aclose)

    def table(self) -> list[Command]:
        return [
            *(command for kind in KINDS.values() for command in self._commands_for(kind)),
            Command("Calm", "end all that Faults and Slow began", self._calm),
            Command("Sweep", "have emu's own manager sweep, and wait for it", self._sweep),
            Command("Traffic PATTERN [bytes=N] [messages=N]", "have the hosts exchange messages", self._traffic),
        ]

    def _commands_for(self, kind: FaultKind) -> Iterator[Command]:
        if kind.command is None:
            return
        name, *words = kind.command.split()
        operands = dict(word.split(":") for word in words)
        settings = {**kind.settings, **(_MATCHES if kind.strikes_packets else {})}
        hints = [f"[{each.removesuffix('_s')}={_PLACEHOLDERS[type(usual[0])]}]" for each, usual in settings.items()]
        summary = kind.summary + ", until Calm" * kind.is_block
        if len(hints) > _MOST_HINTS:
            hints = ["NAME=VALUE..."]
            summary += f": {', '.join(each.removesuffix('_s') for each in settings)}"
        strike = functools.partial(self._call, kind.call, operands, settings)
        yield Command(" ".join([name, *operands.values(), *hints]), summary, strike)
        if kind.inverse not in (None, kind.call):
            undone = " or ".join(
                str(each.command).split()[0] for each in KINDS.values() if each.inverse == kind.inverse
            )
            target = {"cable": "PORT"} if "cable" in operands else {"node": "NODE"}
            name = kind.inverse.removeprefix("net.").title().replace("_", "")
            mend = functools.partial(self._call, kind.inverse, target, {})
            yield Command(" ".join([name, *target.values()]), f"undo {undone}", mend)

    async def _call(self, call: str, operands: Mapping[str, str], settings: Settings, line: Line) -> None:
        values = {
            parameter: _READERS[placeholder.strip("[]")](line)
            for parameter, placeholder in operands.items()
            if not (placeholder.startswith("[") and _SETTING.match(line.rest))
        }
        keywords = {name.removesuffix("_s"): name for name in settings}
        if len(keywords) == 1 and line and not _SETTING.match(line.rest):  # a lone setting needs no name
            given = dict.fromkeys(keywords, line.word())
        else:
            given = line.settings(*keywords) if keywords else {}
        values |= {keywords[name]: _value(text, name, settings[keywords[name]][0]) for name, text in given.items()}
        struck = getattr(self._net, call.removeprefix("net."))(**values)
        await (struck if inspect.iscoroutine(struck) else self._in_force.enter_async_context(struck))

    async def _calm(self, line: Line) -> None:
        await self._in_force.aclose()

    async def _sweep(self, line: Line) -> None:
        await self._net.sweep()
        await self._net.settle()

    async def _traffic(self, line: Line) -> None:
        pattern, settings = cast(Pattern, line.word()), line.settings("bytes", "messages")
        size = integer(settings.get("bytes", str(DEFAULT_MESSAGE_BYTES)), "bytes", 0, MAX_MESSAGE_BYTES)
        messages = integer(settings["messages"], "messages", 1, MAX_MESSAGES) if "messages" in settings else None
        result = await self._net.traffic(pattern, message_bytes=size, messages=messages)
        line.write(
            f"{result.sent:,} sent, {result.delivered:,} delivered, {result.failed:,} failed,"
            f" {result.retransmits:,} packets sent again, in {duration(result.time_ns)}"
        )


def _value(text: str, name: str, example: object) -> object:
    if isinstance(example, int):
        return integer(text, name, min(example, 1), _MOST)
    return real(text, name) if isinstance(example, float) else text
