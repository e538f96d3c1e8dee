"""The scenario calls that break and mend cables and nodes."""

from collections.abc import Mapping

import trio

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, NodeKind, Speed
from emu.base.errors import UsageError
from emu.fabric.blueprint import as_speed
from emu.fabric.model import Cable, End, EndRef, Node, NodeRef
from emu.scenario.emulation import Emulation
from emu.scenario.setup import to_ns

_FIRST_ADDED_GUID = 0x0200_0000_0000_0000  # locally administered
_ADDED_GUID_STEP = 0x100


class HardwareFaults:
    """A cable is named by either of its ports, or given as a `Cable`. Each call acts at the present instant."""

    _emulation: Emulation
    _rates_before: dict[End, tuple[int, Speed]]

    async def cut(self, cable: EndRef | Cable) -> None:
        """The inverse is `restore`."""
        self._emulation.network.set_cut(await self._on_cable("cut", cable), True)

    async def degrade(
        self, cable: EndRef | Cable, *, width: int | None = None, speed: Speed | str | None = None
    ) -> None:
        """The link trains again at this width or speed. The inverse is `restore`."""
        new_speed = None if speed is None else as_speed(speed)
        found = await self._on_cable("degrade", cable)
        self._emulation.network.set_rate(found, found.width if width is None else width, new_speed or found.speed)
        self._rates_before.setdefault(min(found.a, found.b), (found.width, found.speed))

    async def restore(self, cable: EndRef | Cable) -> None:
        """Mend a cable that was cut or degraded."""
        found = await self._on_cable("restore", cable)
        if rate := self._rates_before.pop(min(found.a, found.b), None):
            self._emulation.network.set_rate(found, *rate)
        self._emulation.network.set_cut(found, False)

    async def flap(self, cable: EndRef | Cable, *, down_s: float = 1e-3, up_s: float = 1e-3, times: int = 1) -> None:
        """Take a link down and up again, and return when it is up for the last time."""
        to_ns(down_s, "down_s")
        to_ns(up_s, "up_s")
        for turn in range(times):
            await trio.sleep(up_s if turn else 0)
            await self.cut(cable)
            await trio.sleep(down_s)
            self._emulation.network.set_cut(await self._on_cable("restore", cable), False)

    async def move(self, plug: EndRef, to: EndRef) -> None:
        """Pull the plug at one port and put it into a free one. The inverse is the move back."""
        await self._emulation.gate()
        network = self._emulation.network
        cable, target = network.fabric.cable(plug), network.fabric.end(to)
        self._require_free(target)
        self._emulation.note_fault("move", plug=network.fabric.label(cable.a), to=network.fabric.label(target))
        self._replug([(cable, target)])

    async def swap(self, plug: EndRef, other_plug: EndRef) -> None:
        """Exchange the plugs in two ports. The inverse is the same swap."""
        await self._emulation.gate()
        network = self._emulation.network
        first, second = network.fabric.cable(plug), network.fabric.cable(other_plug)
        if second.a in (first.a, first.b):
            raise UsageError("a swap needs two different cables")
        self._emulation.note_fault("swap", plugs=[network.fabric.label(cable.a) for cable in (first, second)])
        self._replug([(first, second.a), (second, first.a)])

    async def plug(
        self, a: EndRef, b: EndRef, *, width: int = DEFAULT_WIDTH, speed: Speed | str = DEFAULT_SPEED
    ) -> None:
        """Lay a new cable. The inverse is `unplug`."""
        await self._emulation.gate()
        network = self._emulation.network
        cable = network.plug(a, b, width, as_speed(speed))
        self._emulation.note_fault("plug", cable=[network.fabric.label(end) for end in (cable.a, cable.b)])

    async def unplug(self, cable: EndRef | Cable) -> None:
        """Take a cable away, which frees its ports."""
        found = self._emulation.network.unplug(await self._on_cable("unplug", cable))
        self._rates_before.pop(min(found.a, found.b), None)

    async def crash(self, node: NodeRef) -> None:
        """Its links go down and it forgets everything. The inverse is `revive`."""
        self._emulation.network.set_power(await self._on_node("crash", node), False)

    async def revive(self, node: NodeRef) -> None:
        self._emulation.network.set_power(await self._on_node("revive", node), True)

    async def reboot(self, node: NodeRef, *, down_s: float = 0.0) -> None:
        """Crash a node, and revive it after `down_s`."""
        to_ns(down_s, "down_s")
        await self.crash(node)
        await trio.sleep(down_s)
        await self.revive(node)

    async def hang(self, node: NodeRef) -> None:
        """Its links stay up, and a switch still forwards, but it answers nothing. The inverse is `resume`."""
        self._emulation.network.set_hung(await self._on_node("hang", node), True)

    async def resume(self, node: NodeRef) -> None:
        self._emulation.network.set_hung(await self._on_node("resume", node), False)

    async def duplicate_guid(self, node: NodeRef, *, like: NodeRef) -> None:
        """Restart a node with the GUIDs of another. The inverse is `restore_guid`."""
        self._emulation.network.set_identity(await self._on_node("duplicate_guid", node), like)

    async def restore_guid(self, node: NodeRef) -> None:
        found = await self._on_node("restore_guid", node)
        self._emulation.network.set_identity(found, found)

    async def add_host(self, name: str, *, at: EndRef) -> Node:
        """A new one-port host, cabled to a free port. The inverse is `remove`."""
        return await self._add(NodeKind.HOST, name, 1, {1: at})

    async def add_switch(self, name: str, *, ports: int, cables: Mapping[int, EndRef]) -> Node:
        """A new switch, with a cable from each port given to a free port elsewhere. The inverse is `remove`."""
        return await self._add(NodeKind.SWITCH, name, ports, cables)

    async def remove(self, node: NodeRef) -> None:
        """Turn a node off and take its cables away."""
        found, network = await self._on_node("remove", node), self._emulation.network
        network.set_power(found, False)
        while found.links:
            cable = network.unplug((found, min(found.links)))
            self._rates_before.pop(min(cable.a, cable.b), None)

    async def _add(self, kind: NodeKind, name: str, port_count: int, cables: Mapping[int, EndRef]) -> Node:
        await self._emulation.gate()
        network = self._emulation.network
        ends = {port: network.fabric.end(ref) for port, ref in cables.items()}
        for port, end in ends.items():
            self._require_free(end)
            if not 1 <= port <= port_count or list(ends.values()).count(end) > 1:
                raise UsageError(f"port {port} of {name} cannot be cabled to {network.fabric.label(end)}")
        guid = _FIRST_ADDED_GUID
        while guid in network.fabric.nodes:
            guid += _ADDED_GUID_STEP
        node = Node(guid, kind, name, port_count, system_guid=guid)
        network.add(node)
        self._emulation.note_fault("add", node=node.label)
        for port, end in ends.items():
            beside = next(iter(network.fabric.nodes[end.guid].links.values()), None)
            network.plug((node, port), end, *(beside[2:] if beside else (DEFAULT_WIDTH, DEFAULT_SPEED)))
        return node

    def _replug(self, moves: list[tuple[Cable, End]]) -> None:
        """Move end `a` of each cable. A cable that was cut or degraded stays so."""
        network = self._emulation.network
        states = [(network.wire(c).cut, self._rates_before.pop(min(c.a, c.b), None)) for c, _ in moves]
        for cable, _ in moves:
            network.unplug(cable)
        for (cable, target), (cut, rate) in zip(moves, states, strict=True):
            network.plug(target, cable.b, cable.width, cable.speed, cut=cut)
            if rate is not None:
                self._rates_before[min(target, cable.b)] = rate

    def _require_free(self, end: End) -> None:
        fabric = self._emulation.network.fabric
        if not end.port or end.port in fabric.nodes[end.guid].links:
            raise UsageError(f"{fabric.label(end)} is not a free port")

    async def _on_cable(self, action: str, ref: EndRef | Cable) -> Cable:
        await self._emulation.gate()
        fabric = self._emulation.network.fabric
        cable = fabric.cable(ref)
        self._emulation.note_fault(action, cable=[fabric.label(cable.a), fabric.label(cable.b)])
        return cable

    async def _on_node(self, action: str, ref: NodeRef) -> Node:
        await self._emulation.gate()
        node = self._emulation.network.fabric.node(ref)
        self._emulation.note_fault(action, node=node.label)
        return node
