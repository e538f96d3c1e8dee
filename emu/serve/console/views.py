"""The console commands that only look."""

from collections.abc import Iterator

from emu.base.enums import NodeKind, PortState
from emu.base.errors import UsageError
from emu.base.limits import MAX_UNICAST_LID
from emu.network.devices.hardware import Device, DevicePort
from emu.network.devices.switch import Switch
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.serve.console.line import Command, Line
from emu.serve.gateway import Gateway
from emu.serve.judgement import judge, with_engines
from emu.wire import port_info

_KINDS = {NodeKind.HOST: "Ca", NodeKind.SWITCH: "Switch", NodeKind.ROUTER: "Rt"}
_PHYSICAL_STATES = {
    port_info.PHYSICAL_SLEEP: "Sleep",
    port_info.PHYSICAL_POLLING: "Polling",
    port_info.PHYSICAL_DISABLED: "Disabled",
    port_info.PHYSICAL_LINK_UP: "LinkUp",
}
_ENTRIES_PER_LINE = 16


class ViewCommands:
    def __init__(self, net: Subnet, gateway: Gateway) -> None:
        self._net, self._gateway, self._network = net, gateway, lowlevel.network_of(net)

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
        source_lid, lid = (line.integer("a LID", 1, MAX_UNICAST_LID) for _ in range(2))
        at, goal, seen = self._holder(source_lid), self._holder(lid), set[Device]()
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
        judgement = with_engines(await judge(self._net), self._gateway.engine_choice())
        for text in (*judgement.problems, *(f"warning: {warning}" for warning in judgement.warnings)):
            line.write(text)
        line.write(judgement.conclusion)

    def _holder(self, lid: int) -> DevicePort:
        ports = (port for device in self._network.devices.values() for port in device.ports.values())
        if (found := next((port for port in ports if port.answers_to(lid)), None)) is None:
            raise UsageError(f"no port has LID {lid}")
        return found


def _name(port: DevicePort) -> str:
    return f'"{port.device.node.label}"[{port.number}]'


def _describe(device: Device) -> Iterator[str]:
    node = device.node
    guids = f"nodeguid {device.identity.guid:x}  sysimgguid {node.system_guid:x}"
    yield f'{_KINDS[node.kind]} {node.port_count} "{node.label}"  {guids}' + "  (off)" * (not device.powered)
    if isinstance(device, Switch) and (top := device.switch_info.linear_top):
        for first in range(0, top + 1, _ENTRIES_PER_LINE):
            lids = range(first, min(first + _ENTRIES_PER_LINE, top + 1))
            yield f"#  LIDs {lids[0]}-{lids[-1]} leave by: " + " ".join(str(device.output_port(lid)) for lid in lids)
    for _, port in sorted(device.ports.items()):
        words = [f"{port.guid:x}", f"[{port.number}]", *([_name(port.peer)] if port.peer else [])]
        if port.end_port is port:
            words.append(f"lid {port.lid} lmc {port_info.LMC.read(port.info)} smlid {port.manager_lid}")
        if port.wire and port.wire.up:
            words.append(f"{port.wire.width}x {port.wire.speed.name}")
        physical = _PHYSICAL_STATES[port_info.PHYSICAL_STATE.read(port.info)]
        yield "  ".join([*words, f"{PortState(port.state).name.title()}/{physical}"])
    yield ""
