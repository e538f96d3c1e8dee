"""The calls of `Subnet` that act on packets: lose them, delay them, hold them, or wait for one."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, get_args

from emu.base.errors import UsageError
from emu.fabric.model import Cable, EndRef, Fabric, NodeRef
from emu.kernel import Waiter
from emu.network.rules import Packet, PacketKind, Rule
from emu.scenario.config.setup import to_ns
from emu.scenario.emulation import Block, Emulation
from emu.wire.mad import ATTRIBUTE_NAMES, METHOD_NAMES

if TYPE_CHECKING:
    from emu.scenario.capture import SeenPacket


class Match(TypedDict, total=False):
    """Which packets are meant. All the conditions that are given must hold."""

    cable: EndRef | Cable
    one_way: bool
    node: NodeRef
    source: NodeRef
    destination: NodeRef
    kind: PacketKind
    attribute: str
    method: str
    where: Callable[[Packet], bool]


class Held:
    """The packets that a `hold` block has caught."""

    def __init__(self, emulation: Emulation, rule: Rule) -> None:
        self._emulation = emulation
        self._rule = rule
        self._waiters: list[Waiter] = []
        rule.on_match = self._caught

    @property
    def packets(self) -> list[Packet]:
        """The packets that are held now, oldest first."""
        return [packet for packet, _ in self._rule.held]

    async def wait(self, count: int = 1) -> list[Packet]:
        """Wait until at least `count` packets are held, and return all that are."""
        await self._emulation.gate()
        while len(self._rule.held) < count:
            waiter = Waiter(self._emulation.kernel, f"{count} held packets; there are {len(self._rule.held)}")
            self._waiters.append(waiter)
            await waiter.wait()
        return self.packets

    async def release(self, *packets: Packet | Iterable[Packet]) -> None:
        """Send a list of packets on their way, in its order. With no argument, all that are held."""
        await self._emulation.gate()
        for packet in self._chosen(packets):
            send_on = self._take(packet)
            send_on()

    async def drop(self, *packets: Packet | Iterable[Packet]) -> None:
        """Lose a list of packets. With no argument, all that are held."""
        await self._emulation.gate()
        for packet in self._chosen(packets):
            self._take(packet)

    def _chosen(self, given: tuple[Packet | Iterable[Packet], ...]) -> list[Packet]:
        return [packet for each in given or self.packets for packet in (each if isinstance(each, Iterable) else [each])]

    def _take(self, packet: Packet) -> Callable[[], None]:
        for at, (candidate, _) in enumerate(self._rule.held):
            if candidate is packet:
                return self._rule.held.pop(at)[1]
        raise UsageError(f"{packet!r} is not held")

    def _caught(self, _: Packet) -> None:
        while self._waiters:
            self._waiters.pop().wake()


class PacketFaults:
    _emulation: Emulation

    def faults(
        self,
        *,
        loss: float = 0.0,
        duplicate: float = 0.0,
        corrupt: float = 0.0,
        busy: float = 0.0,
        refuse: float = 0.0,
        delay_s: float = 0.0,
        jitter_s: float = 0.0,
        **match: Unpack[Match],
    ) -> AbstractAsyncContextManager[None]:
        """Inside the block, matching packets meet these chances and delays."""
        chances = {"loss": loss, "duplicate": duplicate, "corrupt": corrupt, "busy": busy, "refuse": refuse}
        delays = {"delay_ns": to_ns(delay_s, "delay_s"), "jitter_ns": to_ns(jitter_s, "jitter_s")}
        effects: dict[str, Any] = chances | delays
        given = {name: value for name, value in effects.items() if value}
        return Block(self._emulation, "faults", self._in_force(Rule(**effects), match, given))

    def hold(self, **match: Unpack[Match]) -> AbstractAsyncContextManager[Held]:
        """Inside the block, matching packets wait to be released. At its end the rest go on."""
        return Block(self._emulation, "hold", self._holding(match))

    @contextlib.asynccontextmanager
    async def _holding(self, match: Match) -> AsyncIterator[Held]:
        rule = Rule(hold=True)
        async with self._in_force(rule, match, {"hold": True}):
            yield Held(self._emulation, rule)

    def watch(self, **match: Unpack[Match]) -> "AbstractAsyncContextManager[list[SeenPacket]]":
        """Inside the block, matching packets are added to a list as they end their journeys, or leave `cable`."""
        return Block(self._emulation, "watch", self._watching(match))

    @contextlib.asynccontextmanager
    async def _watching(self, match: Match) -> "AsyncIterator[list[SeenPacket]]":
        from emu.scenario.capture import SeenPacket  # noqa: PLC0415 - importing it takes 4 ms

        seen: list[SeenPacket] = []
        kernel = self._emulation.kernel

        def note(packet: Packet) -> None:
            seen.append(SeenPacket(packet.kind, packet.data, packet.source, packet.destination, kernel.now_ns))

        async with self._in_force(Rule(on_match=note), match):
            yield seen

    async def until_packet(self, **match: Unpack[Match]) -> Packet:
        """Return at the instant at which a matching packet ends its journey, or leaves `cable`."""
        waiter = Waiter(self._emulation.kernel, "a matching packet")
        seen: list[Packet] = []

        def notice(packet: Packet) -> None:
            seen.append(packet)
            waiter.wake()

        async with self._in_force(Rule(on_match=notice), match):
            await waiter.wait()
        return seen[0]

    @contextlib.asynccontextmanager
    async def _in_force(self, rule: Rule, match: Match, effects: dict[str, Any] | None = None) -> AsyncIterator[None]:
        """Apply a rule to matching packets for the length of a block. With `effects`, it is recorded as a fault."""
        await self._emulation.gate()
        network = self._emulation.network
        rule.matches = _matcher(network.fabric, match)
        if "cable" in match:
            cable = network.fabric.cable(match["cable"])
            rule.leaving = tuple(map(network.port, (cable.a,) if match.get("one_way") else (cable.a, cable.b)))
        network.add_rule(rule)
        if effects:
            named = {name: value for name, value in match.items() if isinstance(value, str) and name != "kind"}
            self._emulation.note_fault("packet_faults", **effects, **named)
        try:
            yield
        finally:
            try:
                await self._emulation.kernel.gate(shielded=True)
            finally:
                network.remove_rule(rule)
                if effects:
                    self._emulation.note_fault("packet_faults_ended", packets_hit=rule.packets_hit)


def _matcher(fabric: Fabric, match: Match) -> Callable[[Packet], bool] | None:
    """A test for every condition but the cable, or None if there is no such condition."""
    _validate(match)
    node = fabric.node(match["node"]) if "node" in match else None
    source = fabric.node(match["source"]) if "source" in match else None
    destination = fabric.node(match["destination"]) if "destination" in match else None
    kind = match.get("kind")
    attribute = match.get("attribute")
    method = match.get("method")
    where = match.get("where")
    if not any((node, source, destination, kind, attribute, method, where)):
        return None
    return lambda packet: (
        (node is None or packet.source is node or packet.destination is node)
        and (source is None or packet.source is source)
        and (destination is None or packet.destination is destination)
        and (kind is None or packet.kind == kind)
        and (attribute is None or packet.attribute == attribute)
        and (method is None or packet.method == method)
        and (where is None or where(packet))
    )


def _validate(match: Match) -> None:
    choices = {"kind": get_args(PacketKind), "attribute": ATTRIBUTE_NAMES.values(), "method": METHOD_NAMES.values()}
    for name, value in match.items():
        if name not in Match.__annotations__:
            raise UsageError(f"packets are matched by {', '.join(Match.__annotations__)}, not by {name}")
        if name in choices and value not in choices[name]:
            raise UsageError(f"{name} is one of {', '.join(choices[name])}, not {value!r}")
    if "cable" in match and "destination" in match:
        raise UsageError("a packet on a cable has not reached a destination; match by one or the other")
    if "one_way" in match and "cable" not in match:
        raise UsageError("one_way needs a cable")
