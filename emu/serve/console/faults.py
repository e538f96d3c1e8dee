"""The console commands for emu's own faults, and for traffic. Each is a call that scenarios have too."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any, cast

from emu.base.text import duration
from emu.scenario.faults.kinds import FAULT_KINDS, FaultKind
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.patterns import DEFAULT_MESSAGE_BYTES, MAX_MESSAGE_BYTES, MAX_MESSAGES, Pattern
from emu.serve.console.line import Command, Line, integer, real

_CHANCES = ("loss", "duplicate", "corrupt", "busy")
_DELAYS = ("delay", "jitter")
_SETTING = re.compile(r"\w+=")
_MOST = 10_000
_PLACEHOLDERS: dict[type, str] = {int: "N", float: "SECONDS", str: "NAME"}


class FaultCommands:
    def __init__(self, net: Subnet, cleanup: contextlib.AsyncExitStack) -> None:
        self._net, self._in_force = net, contextlib.AsyncExitStack()
        cleanup.push_async_callback(self._in_force.aclose)

    def table(self) -> list[Command]:
        return [
            *(command for kind in FAULT_KINDS for command in self._commands_for(kind)),
            Command("Move PORT PORT", "move a plug to a free port", self._move),
            Command("Duplicate NODE NODE", "restart the first with the GUIDs of the second", self._duplicate),
            Command("Faults [PORT] NAME=VALUE...", f"for packets: {', '.join(_CHANCES + _DELAYS)}", self._faults),
            Command("Calm", "end all that Faults and Slow began", self._calm),
            Command("Sweep", "have emu's own manager sweep, and wait for it", self._sweep),
            Command("Traffic PATTERN [bytes=N] [messages=N]", "have the hosts exchange messages", self._traffic),
        ]

    def _commands_for(self, kind: FaultKind) -> Iterator[Command]:
        target = "PORT" if kind.target == "cable" else "NODE"
        settings = (
            f" [{name.removesuffix('_s')}={_PLACEHOLDERS[type(usual[0])]}]" for name, usual in kind.settings.items()
        )
        syntax = f"{kind.verb.title()} {target}{''.join(settings)}"
        yield Command(syntax, kind.summary + ", until Calm" * kind.is_block, functools.partial(self._strike, kind))
        if kind.inverse is not None and kind.inverse_summary:
            mend = functools.partial(self._strike, FaultKind(kind.inverse, kind.target, "", {}))
            yield Command(f"{kind.inverse.title()} {target}", kind.inverse_summary, mend)

    async def _strike(self, kind: FaultKind, line: Line) -> None:
        target = line.end() if kind.target == "cable" else line.node()
        keywords = {name.removesuffix("_s"): name for name in kind.settings}
        if len(keywords) == 1 and line and not _SETTING.match(line.rest):  # a lone setting needs no name
            given = dict.fromkeys(keywords, line.word())
        else:
            given = line.settings(*keywords) if keywords else {}
        values = {keywords[name]: _value(text, name, kind.settings[keywords[name]][0]) for name, text in given.items()}
        struck = getattr(self._net, kind.verb)(target, **values)
        await (self._in_force.enter_async_context(struck) if kind.is_block else struck)

    async def _move(self, line: Line) -> None:
        await self._net.move(line.end(), line.end())

    async def _duplicate(self, line: Line) -> None:
        await self._net.duplicate_guid(line.node(), like=line.node())

    async def _faults(self, line: Line) -> None:
        keywords: dict[str, Any] = {} if _SETTING.match(line.rest) else {"cable": line.end()}
        for name, text in line.settings(*_CHANCES, *_DELAYS, "attribute", "method").items():
            if name in _CHANCES + _DELAYS:
                keywords[f"{name}_s" if name in _DELAYS else name] = real(text, name)
            else:
                keywords[name] = text
        await self._in_force.enter_async_context(self._net.faults(**keywords))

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
