"""A subnet manager that survives the hunt, on nothing but a `Port` and the public API.

`emu hunt FABRIC --manager scenarios/complete_manager.py:manage` tries it. It is simple before it is quick: it asks
one thing at a time, and after any change or any failed request it discovers and writes everything again.
"""

import itertools
from typing import Any

import attrs
import trio

import emu
from emu import End, ManagerControl, ManagerState, PortState

Path = tuple[int, ...]

LOOK_EVERY_S = 5.0
RETRY_S = 1.0
RESENT_AFTER_S = 0.1
PACKET_LIFE_S = 2.0
MAX_LID = 0xBFFF
BLOCK = 64


class Manager:
    def __init__(self, port: emu.Port) -> None:
        self.port = port
        self.info = emu.SMInfo(port.guid, port.priority, ManagerState.DISCOVERING)
        self.fabric = emu.Fabric()
        self.paths: dict[End, Path] = {}  # the directed path to each port that is up
        self.ports: dict[End, Any] = {}  # and its PortInfo
        self.rivals: dict[Path, emu.SMInfo] = {}
        self.lids: dict[int, int] = {}  # by port GUID, also of ports that have left
        self.guids: dict[int, int] = {}  # by LID
        self.routing: emu.Routing | None = None
        self.mtu = 0
        self.swept_s = float("-inf")  # when the last sweep that got through began
        self.due_s = trio.current_time()  # a sweep must begin at this time or later
        self.woken = trio.Event()

    async def run(self) -> None:
        while True:
            self.woken = trio.Event()
            try:
                if self.swept_s < self.due_s or await self.has_changed():
                    await self.sweep()
            except emu.RequestError:
                self.doubt()
            with trio.move_on_after(RETRY_S if self.swept_s < self.due_s else LOOK_EVERY_S):
                await self.woken.wait()

    def doubt(self) -> None:
        """Sweep until every copy of a request that was lost or late must have landed."""
        self.due_s = trio.current_time() + PACKET_LIFE_S

    def wake(self) -> None:
        self.due_s = max(self.due_s, trio.current_time())
        self.woken.set()

    async def write(self, attribute: str, record: Any, end: End, modifier: int = 0) -> Any:
        sent_s = trio.current_time()
        reply = await self.port.set(attribute, record, path=self.paths[end], modifier=modifier)
        if trio.current_time() - sent_s > RESENT_AFTER_S:
            self.doubt()
        return reply

    async def has_changed(self) -> bool:
        """A light sweep, since traps get lost."""
        rivals = await self.poll_rivals()
        if [each.state for each in rivals.values()] != [each.state for each in self.rivals.values()]:
            return True
        masters = [each for each in rivals.values() if each.state == ManagerState.MASTER]
        if self.info.state != ManagerState.MASTER:
            return not masters
        own = await self.port.get("PortInfo", path=(0,))
        if masters or own.state != PortState.ACTIVE or own.sm_lid != own.lid:
            return True
        for switch in self.fabric.switches:
            if (await self.port.get("SwitchInfo", path=self.paths[End(switch.guid, 0)])).port_state_change:
                return True
        return False

    async def sweep(self) -> None:
        started_s = trio.current_time()
        was_master = self.info.state == ManagerState.MASTER
        await self.discover()
        await self.elect()
        if self.info.state == ManagerState.MASTER:
            if not was_master:
                await self.discover()  # again, as only now may it clear the switches' flags
            await self.configure()
        self.swept_s = started_s

    async def discover(self) -> None:
        self.fabric, self.paths, self.ports = emu.Fabric(), {}, {}
        todo: list[tuple[Path, End | None]] = [((0,), None)]
        for path, came_from in todo:  # the list grows as we go
            if came_from and came_from.port in self.fabric.nodes[came_from.guid].links:
                continue
            try:
                info = await self.port.get("NodeInfo", path=path)
            except emu.RequestError:
                if came_from is None:
                    raise
                self.doubt()  # a node that hangs must not hold up the others
                continue
            here = End(info.node_guid, info.local_port)
            if info.node_guid not in self.fabric.nodes:
                name = (await self.port.get("NodeDescription", path=path)).text
                self.fabric.add(emu.Node(info.node_guid, emu.NodeKind(info.node_type), name, info.port_count))
            node = self.fabric.nodes[info.node_guid]
            if came_from is None:
                self.fabric.origin = here
            elif here.port not in node.links and here != came_from:  # else cables were moved meanwhile
                self.fabric.connect(came_from, here)
            own = End(node.guid, 0) if node.is_switch else here
            if own not in self.paths:
                exits = await self.read_ports(node, own, path)
                node.addresses[own.port] = emu.Address(info.port_guid, self.ports[own].lid)
                todo += [((*path, end.port), end) for end in exits if node.is_switch or came_from is None]

    async def read_ports(self, node: emu.Node, own: End, path: Path) -> list[End]:
        """Gives the ports that lead on. A switch's flag is cleared first, so that any later change sets it again."""
        self.paths[own] = path
        if node.is_switch and self.info.state == ManagerState.MASTER:
            switch_info = await self.port.get("SwitchInfo", path=path)
            if switch_info.port_state_change:
                await self.write("SwitchInfo", switch_info, own)  # writing the flag clears it
        ends = [End(node.guid, number) for number in range(node.port_count + 1)] if node.is_switch else [own]
        for end in ends:
            self.paths[end] = path
            self.ports[end] = await self.port.get("PortInfo", path=path, modifier=end.port)
        return [end for end in ends if end.port and self.ports[end].state != PortState.DOWN]

    async def poll_rivals(self) -> dict[Path, emu.SMInfo]:
        rivals = {}
        for end in (end for end, info in self.ports.items() if info.is_sm and end != self.fabric.origin):
            try:
                rivals[self.paths[end]] = await self.port.get("SMInfo", path=self.paths[end])
            except emu.RequestError:
                self.doubt()
        return rivals

    async def elect(self) -> None:
        self.rivals = await self.poll_rivals()
        better = [path for path, each in self.rivals.items() if each.state and each.outranks(self.info)]
        if self.info.state != ManagerState.MASTER:
            has_master = any(each.state == ManagerState.MASTER for each in self.rivals.values())
            self.info.state = ManagerState.STANDBY if better or has_master else ManagerState.MASTER
        elif better:
            await self.port.set("SMInfo", self.info, path=better[0], modifier=ManagerControl.HANDOVER)
            self.info.state = ManagerState.STANDBY

    async def configure(self) -> None:
        self.assign_lids()
        ends = [End(node.guid, number) for node in self.fabric.switches for number in (0, *node.links)]
        ends += [End(node.guid, number) for node in self.fabric.hosts for number in node.links]
        if not ends:
            return
        self.mtu = min(self.ports[end].mtu_capacity for end in ends)
        lanes_code = min(self.ports[end].vl_capacity for end in ends)
        lanes = min(1 << lanes_code - 1, 15)
        self.routing = emu.route(self.fabric, "auto", emu.RoutingOptions(max_lanes=lanes), self.routing)
        for end in ends:
            lid = self.fabric.nodes[end.guid].address(end.port).lid
            info = attrs.evolve(self.ports[end], lid=lid, lmc=0, sm_lid=self.lids[self.port.guid])
            info = attrs.evolve(info, neighbour_mtu=self.mtu, operational_vls=lanes_code)
            self.ports[end] = await self.write("PortInfo", info, end, end.port)
        for node in self.fabric.nodes.values():
            await self.write_lane_maps(node, self.routing.tables, lanes)
        for switch in self.fabric.switches:
            await self.write_routes(End(switch.guid, 0), self.routing.tables)
        for before, after in ((PortState.INIT, PortState.ARMED), (PortState.ARMED, PortState.ACTIVE)):
            for end in (end for end in ends if self.ports[end].state == before):
                info = attrs.evolve(self.ports[end], state=after)
                self.ports[end] = await self.write("PortInfo", info, end, end.port)

    def assign_lids(self) -> None:
        """A port keeps the LID that it was given, or else one that it holds, if that is valid and nobody else's."""
        addresses = [node.address(number) for node, number in self.fabric.end_ports()]
        for guid, held, _ in addresses:
            if guid not in self.lids and 0 < held <= MAX_LID and held not in self.guids:
                self.lids[guid], self.guids[held] = held, guid
        free = (lid for lid in itertools.count(1) if lid not in self.guids)
        for (node, number), (guid, _, _) in zip(self.fabric.end_ports(), addresses, strict=True):
            if guid not in self.lids:
                self.lids[guid] = next(free)
                self.guids[self.lids[guid]] = guid
            node.addresses[number] = emu.Address(guid, self.lids[guid])

    async def write_lane_maps(self, node: emu.Node, tables: emu.Tables, lanes: int) -> None:
        """SL n goes on lane n, unless the engine gives a switch a map for each pair of ports."""
        usual = bytes(level % lanes for level in range(16))
        if not node.is_switch:
            maps = [(number, 0, usual) for number in node.links]
        elif (given := tables.sl_to_vl.get(node.guid)) is None:
            maps = [(0, emu.sl_to_vl_modifier(), usual)]
        else:
            pairs = itertools.product((0, *node.links), node.links)
            maps = [(0, emu.sl_to_vl_modifier(*pair), given[pair].tobytes()) for pair in pairs]
        for number, modifier, lane_by_level in maps:
            await self.write("SLtoVLMappingTable", emu.LaneMap(lane_by_level), End(node.guid, number), modifier)

    async def write_routes(self, switch: End, tables: emu.Tables) -> None:
        entries = tables.ports[tables.rows[switch.guid]].tobytes()
        for start in range(0, len(entries), BLOCK):
            block = entries[start : start + BLOCK].ljust(BLOCK, b"\xff")
            await self.write("LinearForwardingTable", block, switch, start // BLOCK)
        info = await self.port.get("SwitchInfo", path=self.paths[switch])
        info = attrs.evolve(info, linear_top=len(entries) - 1, port_state_change=False)  # False leaves the flag alone
        await self.write("SwitchInfo", info, switch)

    async def listen(self) -> None:
        async for incoming in self.port:
            if incoming.attribute == "PathRecord":
                await self.port.reply(incoming, self.path_for(incoming.record))
            elif incoming.attribute == "SMInfo":
                if incoming.method == "Set" and incoming.modifier == ManagerControl.HANDOVER:
                    self.info.state = ManagerState.MASTER
                    self.wake()
                await self.port.reply(incoming, self.info)
            else:
                await self.port.reply(incoming)  # this represses a trap, and refuses anything else
                if incoming.method == "Trap":
                    self.wake()

    def path_for(self, query: Any) -> Any:
        """Hosts name both ends by GUID, and tools by LID. None means that there is no path."""
        source = query.source_guid or self.guids.get(query.source_lid, 0)
        destination = query.destination_guid or self.guids.get(query.destination_lid, 0)
        if self.routing is None or not {source, destination} <= self.routing.tables.lids.keys():
            return None
        path = attrs.evolve(query, source_guid=source, destination_guid=destination, mtu=self.mtu)
        path = attrs.evolve(path, source_lid=self.lids[source], destination_lid=self.lids[destination])
        return attrs.evolve(path, service_level=self.routing.tables.level(source, path.destination_lid))


async def manage(port: emu.Port) -> None:
    manager = Manager(port)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(manager.listen)
        await manager.run()


async def scenario(emulator: emu.Emulator) -> None:
    async with emulator.run("torus:5x3", manager=manage, priority=1) as net:
        await net.settle()
        await net.start_manager(at=net.fabric.hosts[-1], priority=2)
        await net.settle()
        assert [manager.state for manager in net.managers] == ["standby", "master"]
        await net.cut(net.path(net.fabric.hosts[0], net.fabric.hosts[-1]).cables[1])
        await net.settle()
        net.assert_healed()
        print(f"healed on {net.check().lanes} lanes")
