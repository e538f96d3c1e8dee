"""The calls of `Subnet` that break and mend cables and nodes, or change what a device holds unknown to the manager."""

import contextlib
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, NodeKind, Speed
from emu.base.errors import RequestError, UsageError
from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.fabric.blueprint import as_speed
from emu.fabric.model import Cable, End, EndRef, Fabric, Node, NodeRef
from emu.mad.port import Port, PortDriver
from emu.network.network import Network
from emu.scenario.config.setup import manager_port, to_ns
from emu.scenario.emulation import Emulation
from emu.wire import port_info

_FIRST_ADDED_GUID = 0x0200_0000_0000_0000  # locally administered
_ADDED_GUID_STEP = 0x100  # leaves room for the GUIDs of a node's ports
_FRACTION_WITH_AN_OLD_LID = 0.8
"""The fraction of the ports to which `leave_lids` gives a LID. The others stay as they are."""


class HardwareFaults:
    """A cable is named by either of its ports, or given as a `Cable`. Each call acts at the present instant."""

    _emulation: Emulation
    _network: Network
    _fabric: Fabric
    _rates_before: dict[End, tuple[int, Speed]]
    """The width and speed that `restore` gives back to each degraded cable, by the lower of its ends."""

    async def cut(self, cable: EndRef | Cable) -> None:
        """Break a cable where it lies, so that its ports stay taken. The inverse is `restore`."""
        self._network.set_cut(await self._on_cable("cut", cable), True)

    async def degrade(
        self, cable: EndRef | Cable, *, width: int | None = None, speed: Speed | str | None = None
    ) -> None:
        """Make a link train again at this width or speed. The inverse is `restore`."""
        new_speed = None if speed is None else as_speed(speed)
        found = await self._on_cable("degrade", cable)
        self._network.set_rate(found, found.width if width is None else width, new_speed or found.speed)
        self._rates_before.setdefault(min(found.a, found.b), (found.width, found.speed))

    async def restore(self, cable: EndRef | Cable) -> None:
        """Mend a cable that was cut or degraded."""
        found = await self._on_cable("restore", cable)
        if rate := self._take_rate_before(found):
            self._network.set_rate(found, *rate)
        self._network.set_cut(found, False)

    async def flap(self, cable: EndRef | Cable, *, down_s: float = 1e-3, up_s: float = 1e-3, times: int = 1) -> None:
        """Take a link down and up again, and return when it is up for the last time."""
        to_ns(down_s, "down_s")
        to_ns(up_s, "up_s")
        for flaps_done in range(times):
            await trio.sleep(up_s if flaps_done else 0)
            await self.cut(cable)
            await trio.sleep(down_s)
            self._network.set_cut(await self._on_cable("restore", cable), False)

    async def move(self, plug: EndRef, to: EndRef) -> None:
        """Pull the plug at one port and put it into a free one. The inverse is the move back."""
        await self._emulation.gate()
        cable = self._fabric.cable(plug)
        target = self._fabric.end(to)
        self._require_free(target)
        self._emulation.note_fault("move", plug=self._fabric.label(cable.a), to=self._fabric.label(target))
        self._replug([(cable, target)])

    async def swap(self, plug: EndRef, other_plug: EndRef) -> None:
        """Exchange the plugs in two ports. The inverse is the same swap."""
        await self._emulation.gate()
        first, second = self._fabric.cable(plug), self._fabric.cable(other_plug)
        if second.a in (first.a, first.b):
            raise UsageError("a swap needs two different cables")
        self._emulation.note_fault("swap", plugs=[self._fabric.label(cable.a) for cable in (first, second)])
        self._replug([(first, second.a), (second, first.a)])

    async def plug(
        self, a: EndRef, b: EndRef, *, width: int = DEFAULT_WIDTH, speed: Speed | str = DEFAULT_SPEED
    ) -> None:
        """Lay a new cable. The inverse is `unplug`."""
        await self._emulation.gate()
        cable = self._network.plug(a, b, width, as_speed(speed))
        self._emulation.note_fault("plug", cable=[self._fabric.label(end) for end in (cable.a, cable.b)])

    async def unplug(self, cable: EndRef | Cable) -> None:
        """Take a cable away, which frees its ports."""
        self._take_rate_before(self._network.unplug(await self._on_cable("unplug", cable)))

    async def crash(self, node: NodeRef) -> None:
        """Turn a node off: its links go down and it forgets everything. The inverse is `revive`."""
        self._network.set_power(await self._on_node("crash", node), False)

    async def revive(self, node: NodeRef) -> None:
        self._network.set_power(await self._on_node("revive", node), True)

    async def reboot(self, node: NodeRef, *, down_s: float = 0.0) -> None:
        """Crash a node, and revive it after `down_s`."""
        to_ns(down_s, "down_s")
        await self.crash(node)
        await trio.sleep(down_s)
        await self.revive(node)

    async def hang(self, node: NodeRef) -> None:
        """Make a node answer nothing. Its links stay up, and a switch still forwards. The inverse is `resume`."""
        self._network.set_hung(await self._on_node("hang", node), True)

    async def resume(self, node: NodeRef) -> None:
        self._network.set_hung(await self._on_node("resume", node), False)

    async def duplicate_guid(self, node: NodeRef, *, like: NodeRef) -> None:
        """Restart a node with the GUIDs of another. The inverse is `restore_guid`."""
        self._network.set_identity(await self._on_node("duplicate_guid", node), like)

    async def restore_guid(self, node: NodeRef) -> None:
        found = await self._on_node("restore_guid", node)
        self._network.set_identity(found, found)

    async def add_host(self, name: str, *, at: EndRef) -> Node:
        """Add a one-port host, cabled to a free port. The inverse is `remove`."""
        return await self._add(NodeKind.HOST, name, 1, {1: at})

    async def add_switch(self, name: str, *, ports: int, cables: Mapping[int, EndRef]) -> Node:
        """Add a switch, with a cable from each port given to a free port elsewhere. The inverse is `remove`."""
        return await self._add(NodeKind.SWITCH, name, ports, cables)

    async def remove(self, node: NodeRef) -> None:
        """Turn a node off and take its cables away."""
        found = await self._on_node("remove", node)
        self._network.set_power(found, False)
        while found.links:
            self._take_rate_before(self._network.unplug((found, min(found.links))))

    async def scribble(self, at: EndRef, attribute: str, modifier: int = 0, **fields: Any) -> None:
        """Set fields of an attribute from the node's own port. A node that is off, or that refuses, stays as it is."""
        await self._emulation.gate()
        end = manager_port(self._fabric, at)
        self._emulation.note_fault("scribble", port=self._fabric.label(end), attribute=attribute)
        driver = PortDriver(self._network.attach(end), self._emulation.kernel, self._emulation.setup.settings.limits)
        port = Port(driver)
        with contextlib.closing(driver), contextlib.suppress(RequestError):
            held = await port.get(attribute, path=(0,), modifier=modifier)
            if unknown := fields.keys() - attrs.fields_dict(type(held)).keys():
                raise UsageError(f"{attribute} has no field {min(unknown)}")
            await port.set(attribute, attrs.evolve(held, **fields), path=(0,), modifier=modifier)

    async def leave_lids(self, top_lid: int, *, shared: int = 0) -> None:
        """Give most ports the LIDs of an earlier manager, at random up to `top_lid`, which one gets for sure.

        Of those ports, `shared` get the same LID as another.
        """
        await self._emulation.gate()
        random = Stream(self._network.seed, "old LIDs")
        ports = random.shuffled([self._network.devices[node.guid].ports[at] for node, at in self._fabric.end_ports()])
        _require_lid(top_lid)
        lower_count = min(top_lid - 1, int(len(ports) * _FRACTION_WITH_AN_OLD_LID))
        lids = [top_lid, *random.sample(range(1, top_lid), lower_count)]
        lids[1 : 1 + shared] = [random.choice(lids) for _ in lids[1 : 1 + shared]]
        self._emulation.note_fault("leave_lids", top_lid=top_lid)
        sm_lid = random.choice(lids)
        for port, lid in zip(ports, lids, strict=False):
            port.info = port_info.with_fields(port.info, {port_info.LID: lid, port_info.SM_LID: sm_lid})
        self._network.changes += 1

    async def leave_tables(self, top_lid: int) -> None:
        """Fill each switch's table with random ports up to `top_lid`, as if it had served in another fabric."""
        await self._emulation.gate()
        random = Stream(self._network.seed, "old tables")
        _require_lid(top_lid)
        self._emulation.note_fault("leave_tables", top_lid=top_lid)
        entries = (top_lid // LFT_BLOCK_ENTRIES + 1) * LFT_BLOCK_ENTRIES
        for switch in self._network.switches():
            switch.lft[:] = bytes(random.below(len(switch.ports)) for _ in range(entries))
            switch.switch_info.linear_top = top_lid
        self._network.changes += 1

    async def _add(self, kind: NodeKind, name: str, port_count: int, cables: Mapping[int, EndRef]) -> Node:
        await self._emulation.gate()
        ends = {port: self._fabric.end(ref) for port, ref in cables.items()}
        for port, end in ends.items():
            self._require_free(end)
            if not 1 <= port <= port_count or list(ends.values()).count(end) > 1:
                raise UsageError(f"port {port} of {name} cannot be cabled to {self._fabric.label(end)}")
        guid = _FIRST_ADDED_GUID
        while guid in self._fabric.nodes:
            guid += _ADDED_GUID_STEP
        node = Node(guid, kind, name, port_count, system_guid=guid)
        self._network.add(node)
        self._emulation.note_fault("add", node=node.label)
        for port, end in ends.items():
            beside = next(iter(self._fabric.nodes[end.guid].links.values()), None)
            width, speed = (beside.width, beside.speed) if beside else (DEFAULT_WIDTH, DEFAULT_SPEED)
            self._network.plug((node, port), end, width, speed)
        return node

    def _replug(self, moves: list[tuple[Cable, End]]) -> None:
        """Move end `a` of each cable to a port. A cable that was cut or degraded stays so."""
        states = [(self._network.wire(cable).cut, self._take_rate_before(cable)) for cable, _ in moves]
        for cable, _ in moves:
            self._network.unplug(cable)
        for (cable, target), (cut, rate) in zip(moves, states, strict=True):
            self._network.plug(target, cable.b, cable.width, cable.speed, cut=cut)
            if rate is not None:
                self._rates_before[min(target, cable.b)] = rate

    def _take_rate_before(self, cable: Cable) -> tuple[int, Speed] | None:
        return self._rates_before.pop(min(cable.a, cable.b), None)

    def _require_free(self, end: End) -> None:
        if not end.port or end.port in self._fabric.nodes[end.guid].links:
            raise UsageError(f"{self._fabric.label(end)} is not a free port")

    async def _on_cable(self, action: str, ref: EndRef | Cable) -> Cable:
        """Begin a call that acts on a cable: wait at the gate, look the cable up, and record the fault."""
        await self._emulation.gate()
        cable = self._fabric.cable(ref)
        self._emulation.note_fault(action, cable=[self._fabric.label(cable.a), self._fabric.label(cable.b)])
        return cable

    async def _on_node(self, action: str, ref: NodeRef) -> Node:
        await self._emulation.gate()
        node = self._fabric.node(ref)
        self._emulation.note_fault(action, node=node.label)
        return node


def _require_lid(top_lid: int) -> None:
    if top_lid not in range(1, MAX_UNICAST_LID + 1):
        raise UsageError(f"top_lid is a whole number from 1 to {MAX_UNICAST_LID}, not {top_lid!r}")
