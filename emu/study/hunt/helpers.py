"""The functions that a hunt's scripts use. A script gets a copy of each that it calls, so that it stands alone."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

import emu


async def add_rack(net: "emu.Subnet", at: str, hosts: int) -> None:
    """Put a new switch into the middle of a cable, and cable new hosts to it."""
    cable = net.fabric.cable(at)
    await net.unplug(cable)
    rack = await net.add_switch("added-rack", ports=hosts + 2, cables={1: cable.a, 2: cable.b})
    for number in range(hosts):
        await net.add_host(f"added-rack-host-{number}", at=(rack, number + 3))


async def drain(net: "emu.Subnet", part: str) -> None:
    with contextlib.suppress(emu.UsageError, emu.RoutingError):  # it may cut hosts off, or no manager may be running
        await net.drain(part)


async def undrain(net: "emu.Subnet", part: str) -> None:
    with contextlib.suppress(emu.UsageError):  # the drain may have been refused
        await net.undrain(part)


async def join_group(net: "emu.Subnet", group: str, hosts: list[str], leaving: int = 0) -> None:
    """Each host that can joins the group and sends a datagram. Then the first `leaving` members leave again."""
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
    """For `where=`: of the packets that pass the other filters, match only number `wanted`, counted from 1."""
    seen = []

    def matches(packet: "emu.Packet") -> bool:
        seen.append(packet)
        return len(seen) == wanted

    return matches


def one_request(earlier: int, modifier: int | None = None) -> Callable[["emu.Packet"], bool]:
    """For `where=`: skip `earlier` different requests, then match the next request and every resend of it."""
    seen: list[object] = []

    def matches(packet: "emu.Packet") -> bool:
        if modifier not in (None, packet.modifier):
            return False
        request = (packet.source.label, packet.destination, packet.modifier, packet.data[64:128])
        if request not in seen and len(seen) <= earlier:
            seen.append(request)
        return seen[earlier:] == [request]

    return matches
