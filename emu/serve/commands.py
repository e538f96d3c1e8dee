"""The console commands that act on the fabric: ibsim's for links and ports, those that only look, and emu's faults."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import cast

import attrs

from emu.base.enums import DEFAULT_SPEED, DEFAULT_WIDTH, NodeKind, PortState
from emu.base.errors import UsageError
from emu.base.limits import MAX_LMC, MAX_UNICAST_LID
from emu.base.randomness import Stream
from emu.base.text import duration
from emu.fabric.model import Cable, End, Node
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.switch import Switch
from emu.network.rules import Packet, Rule
from emu.scenario import lowlevel
from emu.scenario.faults.kinds import KINDS, FaultKind, Settings
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.jobs import DEFAULT_MESSAGE_BYTES, MAX_MESSAGE_BYTES, MAX_MESSAGES, Pattern
from emu.serve.console import Command, Line, MissingWordError, integer, real
from emu.serve.gateway import Gateway
from emu.serve.judgement import judge
from emu.wire import mad, port_info

_MAX_64_BITS = (1 << 64) - 1
_ASSIGNMENT = re.compile(r"(\w+)\.(\w+)\s*=\s*(\S+)")
_ADDRESS_FIELDS = (port_info.LID, port_info.LMC, port_info.SM_LID)

_NODE_KINDS = {NodeKind.HOST: "Ca", NodeKind.SWITCH: "Switch", NodeKind.ROUTER: "Rt"}
_PHYSICAL_STATES = {
    port_info.PHYSICAL_SLEEP: "Sleep",
    port_info.PHYSICAL_POLLING: "Polling",
    port_info.PHYSICAL_DISABLED: "Disabled",
    port_info.PHYSICAL_LINK_UP: "LinkUp",
}
_ENTRIES_PER_LINE = 16

_SETTING = re.compile(r"\w+=")
_MAX_INTEGER_SETTING = 10_000
_MOST_HINTS = 3  # Help spells out at most this many settings in a command's syntax
_PLACEHOLDERS: dict[type, str] = {int: "N", float: "X", str: "NAME"}
_PACKET_FILTERS: Settings = {"attribute": ("PortInfo",), "method": ("Set",)}
"""Further settings of the commands that act on packets. The values only show each setting's type."""
_READERS: dict[str, Callable[[Line], object]] = {"PORT": Line.end, "NODE": Line.node, "NAME": Line.word}


def fabric_commands(net: Subnet, gateway: Gateway, cleanup: contextlib.AsyncExitStack) -> list[Command]:
    """The commands in the order in which Help lists them. `cleanup` ends the faults that are still in force."""
    return [*_PortCommands(net).table(), *_ViewCommands(net, gateway).table(), *_FaultCommands(net, cleanup).table()]


class _PortCommands:
    """The commands with which ibsim's scripts change links and ports."""

    def __init__(self, net: Subnet) -> None:
        self._net = net
        self._network = lowlevel.network_of(net)
        self._unlinked: dict[End, Cable] = {}
        self._error_rates: dict[End, tuple[int, int]] = {}
        """For each port, the percentage of requests that are lost, and their attribute or 0 for all."""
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
        """The new cable has the rate of a cable that was unlinked at either port, or else of any on either node."""
        ends = line.end(), line.end()
        nodes = self._net.fabric.nodes
        former = [(cable.width, cable.speed) for cable in map(self._unlinked.get, ends) if cable]
        beside = [(link.width, link.speed) for end in ends for link in nodes[end.guid].links.values()]
        rates = [*former, *beside, (DEFAULT_WIDTH, DEFAULT_SPEED)]
        await self._lay(Cable(*ends, *rates[0]))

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
            if port.number in port.device.node.links:
                await self._take_away(port.device.node, port.number)
            port.info = port_info.with_fields(port.info, dict.fromkeys(_ADDRESS_FIELDS, 0))

    async def _guid(self, line: Line) -> None:
        node, port = line.place()
        guid = line.integer("a GUID", 1, _MAX_64_BITS)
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
        nearest = (port.peer or port).device
        if isinstance(nearest, Switch):  # so that the manager's next light sweep leads to a heavy one
            nearest.switch_info.port_state_change = True

    async def _error(self, line: Line) -> None:
        ports = self._ports(*line.place())
        percent = line.integer("the error rate", 0, 100)
        attribute = line.integer("an attribute", 0, 0xFFFF) if line else 0
        in_force = bool(self._error_rates)
        rates = self._error_rates | {port.end: (percent, attribute) for port in ports}
        self._error_rates = {end: rate for end, rate in rates.items() if rate[0]}
        if self._error_rates and not in_force:
            self._network.add_rule(self._errors)
        elif in_force and not self._error_rates:
            self._network.remove_rule(self._errors)

    async def _performance_set(self, line: Line) -> None:
        end = line.end()
        if not (match := _ASSIGNMENT.match(line.rest)):
            raise MissingWordError
        attribute, counter, text = match.groups()
        value = integer(text, "the value", 0, _MAX_64_BITS)
        value = self._network.performance.preset(self._network.port(end), attribute, counter, value)
        line.write(f"{self._net.fabric.label(end)} {attribute}.{counter} is now {value}")

    def _meets_error(self, packet: Packet) -> bool:
        node = packet.destination
        data = packet.data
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

    async def _take_away(self, node: Node, port: int) -> None:
        cable = self._net.fabric.cable((node, port))
        await self._net.unplug(cable)
        self._unlinked[cable.a] = self._unlinked[cable.b] = cable

    async def _lay(self, cable: Cable) -> None:
        await self._net.plug(cable.a, cable.b, width=cable.width, speed=cable.speed)
        for end in (cable.a, cable.b):
            self._unlinked.pop(end, None)


class _ViewCommands:
    """The commands that change nothing."""

    def __init__(self, net: Subnet, gateway: Gateway) -> None:
        self._net = net
        self._network = lowlevel.network_of(net)
        self._gateway = gateway

    def table(self) -> list[Command]:
        return [
            Command("Dump [NODE]", "print ports and forwarding tables", self._dump),
            Command("Route LID LID", "follow the tables from one LID to another", self._route),
            Command("Check", "judge the tables that the switches hold", self._check),
        ]

    async def _dump(self, line: Line) -> None:
        for device in [self._network.device(line.node())] if line else self._network.devices.values():
            for text in _describe(device):
                line.write(text)

    async def _route(self, line: Line) -> None:
        source_lid = line.integer("a LID", 1, MAX_UNICAST_LID)
        lid = line.integer("a LID", 1, MAX_UNICAST_LID)
        at = self._port_with(source_lid)
        goal = self._port_with(lid)
        seen: set[Device] = set()
        line.write(f"From {_name(at)} lid {source_lid}")
        while at.end_port is not goal:
            device = at.device
            if device in seen or (seen and not device.is_switch):
                raise UsageError(f"the route {'loops' if device in seen else 'goes astray'} at {_name(at)}")
            seen.add(device)
            output = device.ports.get(device.output_port(lid)) if isinstance(device, Switch) else at
            if output is None or not output.number:
                raise UsageError(f'"{device.node.label}" has no route to LID {lid}')
            if output.peer is None or not (output.active and output.peer.active):
                raise UsageError(f"the link at {_name(output)} is not Active")
            at = output.peer
            line.write(f"[{output.number}] -> {_name(at)}")
        line.write(f"To {_name(goal)} lid {lid}")

    async def _check(self, line: Line) -> None:
        judgement = await judge(self._net, self._gateway)
        for text in (*judgement.problems, *(f"warning: {warning}" for warning in judgement.warnings)):
            line.write(text)
        line.write(judgement.conclusion)

    def _port_with(self, lid: int) -> DevicePort:
        ports = (port for device in self._network.devices.values() for port in device.ports.values())
        if (found := next((port for port in ports if port.answers_to(lid)), None)) is None:
            raise UsageError(f"no port has LID {lid}")
        return found


def _name(port: DevicePort) -> str:
    return f'"{port.device.node.label}"[{port.number}]'


def _describe(device: Device) -> Iterator[str]:
    node = device.node
    guids = f"nodeguid {device.identity.guid:x}  sysimgguid {node.system_guid:x}"
    yield f'{_NODE_KINDS[node.kind]} {node.port_count} "{node.label}"  {guids}' + "  (off)" * (not device.powered)
    if isinstance(device, Switch) and (top := device.switch_info.linear_top):
        for first in range(0, top + 1, _ENTRIES_PER_LINE):
            lids = range(first, min(first + _ENTRIES_PER_LINE, top + 1))
            yield f"#  LIDs {lids[0]}-{lids[-1]} leave by: " + " ".join(str(device.output_port(lid)) for lid in lids)
    for _, port in sorted(device.ports.items()):
        words = [f"{port.guid:x}", f"[{port.number}]", *([_name(port.peer)] if port.peer else [])]
        if port.end_port is port:
            words.append(f"lid {port.lid} lmc {port_info.LMC.read(port.info)} smlid {port.sm_lid}")
        if port.wire and port.wire.up:
            words.append(f"{port.wire.width}x {port.wire.speed.name}")
        physical = _PHYSICAL_STATES[port_info.PHYSICAL_STATE.read(port.info)]
        yield "  ".join([*words, f"{PortState(port.state).name.title()}/{physical}"])
    yield ""


class _FaultCommands:
    """A command for each kind of fault that declares one, and for its inverse. Each calls a method of `Subnet`."""

    def __init__(self, net: Subnet, cleanup: contextlib.AsyncExitStack) -> None:
        self._net = net
        self._in_force = contextlib.AsyncExitStack()
        """The faults that a script would hold in an `async with` block."""
        cleanup.push_async_callback(self._in_force.aclose)

    def table(self) -> list[Command]:
        commands = []
        for kind in KINDS.values():
            if kind.command is not None:
                name, *words = kind.command.split()
                operands = dict(word.split(":") for word in words)
                commands.append(self._fault_command(kind, name, operands))
                if kind.inverse is not None and kind.inverse != kind.call:
                    commands.append(self._inverse_command(kind.inverse, operands))
        return [
            *commands,
            Command("Calm", "end all that Faults and Slow began", self._calm),
            Command("Sweep", "have emu's own manager sweep, and wait for it", self._sweep),
            Command("Traffic PATTERN [bytes=N] [messages=N]", "have the hosts exchange messages", self._traffic),
        ]

    def _fault_command(self, kind: FaultKind, name: str, operands: Mapping[str, str]) -> Command:
        """`operands` gives the placeholder, such as PORT, for each parameter of the call."""
        settings = {**kind.settings, **(_PACKET_FILTERS if kind.strikes_packets else {})}
        hints = [f"[{each.removesuffix('_s')}={_PLACEHOLDERS[type(usual[0])]}]" for each, usual in settings.items()]
        purpose = kind.summary + ", until Calm" * kind.is_block
        if len(hints) > _MOST_HINTS:
            hints = ["NAME=VALUE..."]
            purpose += f": {', '.join(each.removesuffix('_s') for each in settings)}"
        syntax = " ".join([name, *operands.values(), *hints])
        return Command(syntax, purpose, functools.partial(self._call, kind.call, operands, settings))

    def _inverse_command(self, call: str, fault_operands: Mapping[str, str]) -> Command:
        """The command is named after its method, so that `net.restore_guid` gives RestoreGuid."""
        name = call.removeprefix("net.").title().replace("_", "")
        operands = {"cable": "PORT"} if "cable" in fault_operands else {"node": "NODE"}
        undone = " or ".join(str(kind.command).split()[0] for kind in KINDS.values() if kind.inverse == call)
        syntax = " ".join([name, *operands.values()])
        return Command(syntax, f"undo {undone}", functools.partial(self._call, call, operands, {}))

    async def _call(self, call: str, operands: Mapping[str, str], settings: Settings, line: Line) -> None:
        """Read a fault's operands in order, and then its settings, and make the call.

        An operand in brackets, as `[PORT]`, may be left out. The console's name for `down_s` and the like is `down`.
        """
        values = {
            parameter: _READERS[placeholder.strip("[]")](line)
            for parameter, placeholder in operands.items()
            if not (placeholder.startswith("[") and _SETTING.match(line.rest))
        }
        keywords = {name.removesuffix("_s"): name for name in settings}
        if len(keywords) == 1 and line and not _SETTING.match(line.rest):  # a lone setting needs no name
            given = dict.fromkeys(keywords, line.word())
        else:
            given = line.settings(*keywords) if keywords else {}
        values |= {keywords[name]: _value(text, name, settings[keywords[name]][0]) for name, text in given.items()}
        fault = getattr(self._net, call.removeprefix("net."))(**values)
        await (fault if inspect.iscoroutine(fault) else self._in_force.enter_async_context(fault))

    async def _calm(self, line: Line) -> None:
        await self._in_force.aclose()

    async def _sweep(self, line: Line) -> None:
        await self._net.sweep()
        await self._net.settle()

    async def _traffic(self, line: Line) -> None:
        pattern = cast(Pattern, line.word())
        settings = line.settings("bytes", "messages")
        size = integer(settings.get("bytes", str(DEFAULT_MESSAGE_BYTES)), "bytes", 0, MAX_MESSAGE_BYTES)
        messages = integer(settings["messages"], "messages", 1, MAX_MESSAGES) if "messages" in settings else None
        result = await self._net.traffic(pattern, message_bytes=size, messages=messages)
        line.write(
            f"{result.sent:,} sent, {result.delivered:,} delivered, {result.failed:,} failed,"
            f" {result.retransmits:,} packets sent again, in {duration(result.time_ns)}"
        )


def _value(text: str, name: str, example: object) -> object:
    """Read a setting as the type of its `example`."""
    if isinstance(example, int):
        return integer(text, name, min(example, 1), _MAX_INTEGER_SETTING)
    return real(text, name) if isinstance(example, float) else text
