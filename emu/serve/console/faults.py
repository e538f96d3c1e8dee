"""The console commands for emu's own faults, and for traffic. Each is a call that scenarios have too."""

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any, cast

from emu.base.enums import WIDTHS
from emu.base.text import duration
from emu.fabric.model import End, Node
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.patterns import DEFAULT_MESSAGE_BYTES, MAX_MESSAGE_BYTES, MAX_MESSAGES, Pattern
from emu.serve.console.line import Command, Line, integer, real

_CHANCES = ("loss", "duplicate", "corrupt", "busy")
_DELAYS = ("delay", "jitter")
_SETTING = re.compile(r"\w+=")
_MAX_FLAPS = 10_000


class FaultCommands:
    def __init__(self, net: Subnet, cleanup: contextlib.AsyncExitStack) -> None:
        self._net, self._in_force = net, contextlib.AsyncExitStack()
        cleanup.push_async_callback(self._in_force.aclose)

    def table(self) -> list[Command]:
        net = self._net
        return [
            Command("Cut PORT", "break a cable where it lies", functools.partial(_at_port, net.cut)),
            Command("Degrade PORT [width=N] [speed=NAME]", "train a link at another rate", self._degrade),
            Command("Restore PORT", "mend a cut or degraded cable", functools.partial(_at_port, net.restore)),
            Command("Flap PORT [times=N] [down=S] [up=S]", "take a link down and up again", self._flap),
            Command("Move PORT PORT", "move a plug to a free port", self._move),
            Command("Crash NODE", "turn a node off; it forgets everything", functools.partial(_at_node, net.crash)),
            Command("Revive NODE", "turn it on again", functools.partial(_at_node, net.revive)),
            Command("Reboot NODE [SECONDS]", "crash, wait, and revive", self._reboot),
            Command("Hang NODE", "its links stay up, but it answers nothing", functools.partial(_at_node, net.hang)),
            Command("Resume NODE", "end a hang", functools.partial(_at_node, net.resume)),
            Command("Duplicate NODE NODE", "restart the first with the GUIDs of the second", self._duplicate),
            Command("Faults [PORT] NAME=VALUE...", f"for packets: {', '.join(_CHANCES + _DELAYS)}", self._faults),
            Command("Calm", "end all that Faults began", self._calm),
            Command("Sweep", "have emu's own manager sweep, and wait for it", self._sweep),
            Command("Traffic PATTERN [bytes=N] [messages=N]", "have the hosts exchange messages", self._traffic),
        ]

    async def _degrade(self, line: Line) -> None:
        end, settings = line.end(), line.settings("width", "speed")
        width = integer(settings["width"], "a width", min(WIDTHS), max(WIDTHS)) if "width" in settings else None
        await self._net.degrade(end, width=width, speed=settings.get("speed"))

    async def _flap(self, line: Line) -> None:
        end, settings = line.end(), line.settings("times", "down", "up")
        times = integer(settings.pop("times", "1"), "times", 1, _MAX_FLAPS)
        await self._net.flap(end, times=times, **{f"{name}_s": real(text, name) for name, text in settings.items()})

    async def _move(self, line: Line) -> None:
        await self._net.move(line.end(), line.end())

    async def _reboot(self, line: Line) -> None:
        await self._net.reboot(line.node(), down_s=line.seconds() if line else 0.0)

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


async def _at_port(act: Callable[[End], Awaitable[None]], line: Line) -> None:
    await act(line.end())


async def _at_node(act: Callable[[Node], Awaitable[None]], line: Line) -> None:
    await act(line.node())
