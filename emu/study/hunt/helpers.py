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


async def join_group(net: "emu.Subnet", group: str, hosts: list[str], leaving: int = 0) -> None:
    """Those of the hosts join that can, and each sends a datagram. Then the first few leave again."""
    members = []
    for host in hosts:
        with contextlib.suppress(emu.EmuError):  # it may be off, unanswered, or a member already
            members.append(await net.join(host, group))
            await members[-1].send(host.encode())
    for member in members[:leaving]:
        await member.leave()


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
