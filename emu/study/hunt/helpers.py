"""The functions that a hunt's scripts use. A script gets a copy of each that it calls, so that it stands alone."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

import emu


async def scribble(net: "emu.Subnet", at: str, attribute: str, modifier: int = 0, **fields: Any) -> None:
    """Change what a node holds behind the manager's back."""
    port = await net.port(at)
    with contextlib.suppress(emu.RequestError):  # it may be off
        held = await port.get(attribute, path=(0,), modifier=modifier)
        await port.set(attribute, attrs.evolve(held, **fields), path=(0,), modifier=modifier)


def forgets(attribute: str) -> Callable[["emu.SwitchAgent"], Awaitable[None]]:
    """Firmware that acknowledges Sets of one attribute without applying them."""

    async def firmware(switch: "emu.SwitchAgent") -> None:
        async for request in switch:
            await switch.answer(request, apply=request.attribute != attribute)

    return firmware


def misreports(attribute: str, **fields: Any) -> Callable[["emu.SwitchAgent"], Awaitable[None]]:
    """Firmware that gives these values in every reply about one attribute."""

    async def firmware(switch: "emu.SwitchAgent") -> None:
        async for request in switch:
            lies = request.attribute == attribute
            await switch.answer(request, edit=(lambda record: attrs.evolve(record, **fields)) if lies else None)

    return firmware


def only_number(wanted: int) -> Callable[["emu.Packet"], bool]:
    """For `where=`: of the packets that match, only this one, counted from 1."""
    seen = []

    def matches(packet: "emu.Packet") -> bool:
        seen.append(packet)
        return len(seen) == wanted

    return matches
