"""The console commands with which ibsim's scripts change links and ports."""

import re

import attrs

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH
from emu.base.errors import UsageError
from emu.base.limits import MAX_LMC, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.fabric.model import Cable, End, Node
from emu.network.devices.hardware import DevicePort
from emu.network.devices.switch import Switch
from emu.network.rules import Packet, Rule
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve.console.line import Command, Line, MissingWordError, integer
from emu.wire import mad, port_info

_MAX_64_BITS = (1 << 64) - 1
_ASSIGNMENT = re.compile(r"(\w+)\.(\w+)\s*=\s*(\S+)")
_ADDRESS_FIELDS = (port_info.LID, port_info.LMC, port_info.MANAGER_LID)


class PortCommands:
    def __init__(self, net: Subnet) -> None:
        self._net, self._network = net, lowlevel.network_of(net)
        self._unlinked: dict[End, Cable] = {}
        self._error_rates: dict[End, tuple[int, int]] = {}
        """The percentage, and the attribute or 0 for all."""
        self._errors = Rule(loss=1.0, matches=self._meets_error)
        self._random = Stream(self._network.seed, "console errors")

    def table(self) -> list[Command]:
        return [
            Command("Link PORT PORT", "lay a cable", self._link),
            Command("Unlink NODE|PORT", "take cables away", self._unlink),
            Command("ReLink NODE|PORT", "put them back", self._relink),
            Command("Clear NODE|PORT", "unlink, and forget the LIDs", self._clear),
            Command("Guid NODE|PORT GUID", "change a node's or a port's GUID", self._guid),
            Command("Baselid PORT LID [LMC]", "change a port's LID", self._base_lid),
            Command("Error NODE|PORT PERCENT [ATTRIBUTE]", "lose requests that arrive there", self._error),
            Command("PerformanceSet PORT ATTRIBUTE.COUNTER=VALUE", "set a counter", self._performance_set),
        ]

    async def _link(self, line: Line) -> None:
        ends = line.end(), line.end()
        nodes = self._net.fabric.nodes
        former = [(cable.width, cable.speed) for cable in map(self._unlinked.get, ends) if cable]
        beside = [(link.width, link.speed) for end in ends for link in nodes[end.guid].links.values()]
        await self._lay(Cable(*ends, *(former or beside or [(DEFAULT_WIDTH, DEFAULT_SPEED)])[0]))

    async def _unlink(self, line: Line) -> None:
        node, port = line.place()
        for number in sorted(node.links) if port is None else [port]:
            await self._take_away(node, number)

    async def _relink(self, line: Line) -> None:
        node, port = line.place()
        ends = [end for end in sorted(self._unlinked) if end.guid == node.guid and port in (None, end.port)]
        if port is not None and not ends:
            raise UsageError(f"no cable was taken from {node.label}:{port}")
        for end in ends:
            cable = self._unlinked.get(end)
            if cable and (port is not None or not any(map(self._is_cabled, (cable.a, cable.b)))):
                await self._lay(cable)

    async def _clear(self, line: Line) -> None:
        for port in self._ports(*line.place()):
            await self._take_away(port.device.node, port.number, if_cabled=True)
            port.info = port_info.with_fields(port.info, dict.fromkeys(_ADDRESS_FIELDS, 0))

    async def _guid(self, line: Line) -> None:
        (node, port), guid = line.place(), line.integer("a GUID", 1, _MAX_64_BITS)
        device = self._network.device(node)
        former = device.identity
        addresses = {number: former.address(number) for number in ([0] if node.is_switch else device.ports)}
        if port is None or node.is_switch:
            device.identity = attrs.evolve(former, guid=guid, addresses=addresses)
        else:
            device.identity = attrs.evolve(former, addresses=addresses | {port: addresses[port]._replace(guid=guid)})
        lowlevel.note_fault(self._net, "guid", node=node.label)

    async def _base_lid(self, line: Line) -> None:
        port = self._network.port(line.end()).end_port
        fields = {port_info.LID: line.integer("a LID", 1, MAX_UNICAST_LID)}
        if line:
            fields[port_info.LMC] = line.integer("an LMC", 0, MAX_LMC)
        port.info = port_info.with_fields(port.info, fields)
        lowlevel.note_fault(self._net, "base_lid", node=port.device.node.label)
        witness = (port.peer or port).device
        if isinstance(witness, Switch):  # so that the next light sweep looks closer
            witness.switch_info.port_state_change = True

    async def _error(self, line: Line) -> None:
        ports, percent = self._ports(*line.place()), line.integer("the error rate", 0, 100)
        attribute = line.integer("an attribute", 0, 0xFFFF) if line else 0
        in_force = bool(self._error_rates)
        rates = self._error_rates | {port.end: (percent, attribute) for port in ports}
        self._error_rates = {end: rate for end, rate in rates.items() if rate[0]}
        if in_force != bool(self._error_rates):
            (self._network.remove_rule if in_force else self._network.add_rule)(self._errors)

    async def _performance_set(self, line: Line) -> None:
        end = line.end()
        if not (match := _ASSIGNMENT.match(line.rest)):
            raise MissingWordError
        attribute, counter, value = match[1], match[2], integer(match[3], "the value", 0, _MAX_64_BITS)
        value = self._network.performance.preset(self._network.port(end), attribute, counter, value)
        line.write(f"{self._net.fabric.label(end)} {attribute}.{counter} is now {value}")

    def _meets_error(self, packet: Packet) -> bool:
        node, data = packet.destination, packet.data
        if node is None or packet.kind == "data" or data[mad.METHOD_AT] not in (mad.GET, mad.SET):
            return False
        if not packet.path or (entry := mad.last_entry_port(data)) is None:
            entry = 0 if node.is_switch else min(node.links, default=1)
        percent, attribute = self._error_rates.get(End(node.guid, entry), (0, 0))
        return attribute in (0, mad.read_header(data).attribute) and self._random.below(100) < percent

    def _ports(self, node: Node, number: int | None) -> list[DevicePort]:
        ports = self._network.device(node).ports
        return list(ports.values()) if number is None else [ports[number]]

    def _is_cabled(self, end: End) -> bool:
        return end.port in self._net.fabric.nodes[end.guid].links

    async def _take_away(self, node: Node, port: int, *, if_cabled: bool = False) -> None:
        if port in node.links or not if_cabled:
            cable = self._net.fabric.cable((node, port))
            await self._net.unplug(cable)
            self._unlinked[cable.a] = self._unlinked[cable.b] = cable

    async def _lay(self, cable: Cable) -> None:
        await self._net.plug(cable.a, cable.b, width=cable.width, speed=cable.speed)
        for end in (cable.a, cable.b):
            self._unlinked.pop(end, None)
