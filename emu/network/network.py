"""The devices of a fabric, their links, and what can happen to them."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import trio

from emu.base.enums import WIDTHS, Speed
from emu.base.errors import UsageError
from emu.base.randomness import Stream
from emu.fabric.model import Cable, EndRef, Fabric, Node, NodeRef
from emu.kernel.core import Kernel
from emu.network.devices import port_state
from emu.network.devices.adapter import Adapter
from emu.network.devices.agent import Agent, best_speed
from emu.network.devices.hardware import Board, Device, DevicePort, Pace, Wire
from emu.network.devices.performance import PerformanceAgent
from emu.network.devices.port_groups import add_port_groups
from emu.network.devices.set_log import SetLog
from emu.network.devices.stored_tables import add_stored_tables
from emu.network.devices.switch import Switch
from emu.network.devices.traps import Traps
from emu.network.management.local_port import LocalPort
from emu.network.management.shortcuts import TransitWithShortcuts
from emu.network.rules import Rule, Rules
from emu.network.trace import Trace
from emu.wire import mad, port_info

if TYPE_CHECKING:
    from emu.network.datapath.forwarding import DataPath

_SERVICE_NS = 1_000
_SERVICE_JITTER_BITS = 12
# Covers the usual window of four requests to one switch. An event for each of them would cost a third more time.
_USUAL_SLACK_NS = 25_000


class Network:
    """Every method acts at once, at the kernel's present time."""

    def __init__(
        self,
        fabric: Fabric,
        kernel: Kernel,
        nursery: trio.Nursery,
        seed: int,
        data_lanes: int = 8,
        training_ns: int = 0,
        jitter_ns: int = 0,
    ) -> None:
        self.fabric = fabric.copy()
        """Every node, and every cable that is plugged in, whether it works or not."""
        self.kernel, self.seed, self._nursery, self._training_ns = kernel, seed, nursery, training_ns
        self.data_lanes = data_lanes
        self.trace, self.rules, self.agent = Trace(), Rules(seed), Agent(self.retrain)
        self.transit = TransitWithShortcuts(kernel, self.rules, self.trace)
        jitters_ns = map(Stream(seed, "agent latency").bits, itertools.repeat(_SERVICE_JITTER_BITS))
        service_times_ns = map(operator.add, itertools.repeat(_SERVICE_NS), jitters_ns)
        pace = Pace(service_times_ns.__next__, slack_ns=_USUAL_SLACK_NS)
        self._board, self._jitter_ns = Board(kernel, data_lanes, self.agent.answer, pace), jitter_ns
        self.training: dict[Wire, int] = {}
        """The links that are on their way up, each with the time at which it will be."""
        self.traps = Traps(kernel, self.transit)
        self.performance = PerformanceAgent()
        self.transit.responders[mad.CLASS_PERFORMANCE] = self.performance.answer
        add_stored_tables(self.agent)
        add_port_groups(self.agent)
        self.changes = 0
        """Counts the faults and repairs that a manager may have to act on."""
        self.on_link_change: list[Callable[[Wire], None]] = [self.performance.note_link_change]
        self.on_power_change: list[Callable[[Device], None]] = [self.performance.note_power_change]
        self.on_hang_change: list[Callable[[Device], None]] = []
        self.devices: dict[int, Device] = {}
        for node in self.fabric.nodes.values():
            self._build(node)
        self._plug_in_all()

    @functools.cached_property
    def datapath(self) -> "DataPath":
        """Loaded and built when it is first needed."""
        from emu.network.datapath.forwarding import DataPath  # noqa: PLC0415 - it takes 6 ms

        datapath = DataPath(self.kernel, self.rules, self.trace, self.seed)
        self.on_link_change.append(datapath.link_changed)
        self.on_power_change.append(datapath.power_changed)
        self.performance.data_counters = datapath.counters
        return datapath

    def device(self, ref: NodeRef) -> Device:
        return self.devices[self.fabric.node(ref).guid]

    def switches(self) -> Iterator[Switch]:
        return (device for device in self.devices.values() if isinstance(device, Switch))

    def port(self, ref: EndRef) -> DevicePort:
        end = self.fabric.end(ref)
        return self.devices[end.guid].ports[end.port]

    def wire(self, ref: EndRef | Cable) -> Wire:
        wire = self.port(self.fabric.cable(ref).a).wire
        assert wire is not None
        return wire

    def attach(self, ref: EndRef) -> LocalPort:
        return LocalPort(self.port(ref).end_port, self.transit, self.traps)

    def set_cut(self, ref: EndRef | Cable, cut: bool) -> None:
        wire = self.wire(ref)
        wire.cut = cut
        self._train(wire)

    def set_rate(self, ref: EndRef | Cable, width: int, speed: Speed) -> None:
        """The link trains again at the new rate."""
        if width not in WIDTHS:
            raise UsageError(f"a link is {', '.join(map(str, WIDTHS))} lanes wide, not {width}")
        wire = self.wire(ref)
        self._set_up(wire, False)
        wire.set_rate(width, speed)
        self.fabric.disconnect(wire.a.end)
        self.fabric.connect(wire.a.end, wire.b.end, width, speed)
        self._train(wire)

    def plug(self, a: EndRef, b: EndRef, width: int, speed: Speed, *, cut: bool = False) -> Cable:
        near, far = self.port(a), self.port(b)
        self.fabric.connect(near.end, far.end, width, speed)
        wire = Wire(near, far, width, speed)
        wire.cut = cut
        self.changes += 1
        self._train(wire)
        return self.fabric.cable(near.end)

    def unplug(self, ref: EndRef | Cable) -> Cable:
        wire = self.wire(ref)
        self._set_up(wire, False)
        wire.a.wire = wire.b.wire = None
        return self.fabric.disconnect(ref)

    def add(self, node: Node) -> None:
        """A node with no cables."""
        self._build(self.fabric.add(node))

    def set_power(self, ref: NodeRef, powered: bool) -> None:
        """A device that loses power forgets all that it was told."""
        device = self.device(ref)
        if device.powered == powered:
            return
        self.transit.leave_shortcuts()
        device.set_power(powered)
        self._train_all(device)
        if not powered:
            device.reset()
        for observer in self.on_power_change:
            observer(device)

    def set_hung(self, ref: NodeRef, hung: bool) -> None:
        """Its links stay up and a switch still forwards, but nothing in it answers or sends."""
        self.transit.leave_shortcuts()
        self.device(ref).set_hung(hung)
        self.changes += 1
        for observer in self.on_hang_change:
            observer(self.device(ref))

    def set_pace(self, device: Device, pace: Pace) -> None:
        self.transit.leave_shortcuts()
        device.set_pace(pace)

    def set_identity(self, ref: NodeRef, like: NodeRef) -> None:
        """Restart a node with the GUIDs of another, or with its own again."""
        device, identity = self.device(ref), self.fabric.node(like)
        powered = device.powered
        self.set_power(ref, False)
        device.identity = identity
        self.set_power(ref, powered)

    def log_sets(self) -> None:
        """From now on, keep what each Set wrote and what became of it."""
        self.transit.set_log = SetLog(self.kernel, self.devices)
        self.on_power_change.append(self.transit.set_log.note_power_change)

    def count_mads(self) -> None:
        """From now on MADs count in the ports' counters too, which slows them down."""
        self.transit.leave_shortcuts()
        self.transit.on_crossing = self.performance.count_mad

    def add_rule(self, rule: Rule) -> None:
        self.transit.leave_shortcuts()
        self.rules.add(rule)

    def remove_rule(self, rule: Rule) -> None:
        """Whatever it still holds goes on its way."""
        self.rules.remove(rule)
        self.changes += rule.packets_hit > 0
        while rule.held:
            rule.held.pop(0)[1]()

    def retrain(self, port: DevicePort) -> None:
        """Take a port's link down, and up again if it can come up."""
        if port.wire is None or not port.wire.up:
            port.info = port_state.after_link_down(port.info)
        if port.wire is not None:
            self._set_up(port.wire, False)
            self._train(port.wire)

    def _build(self, node: Node) -> None:
        board = self._board
        self.transit.max_hops += 1
        self.devices[node.guid] = Switch(node, board, self._nursery) if node.is_switch else Adapter(node, board)
        if self._jitter_ns and node.is_switch:
            from emu.network.devices.switch import with_jitter  # noqa: PLC0415 - it takes 1 ms

            self.devices[node.guid].pace = with_jitter(board.usual_pace, self._jitter_ns, self.seed, node.guid)

    def _plug_in_all(self) -> None:
        devices, link_up = self.devices, port_state.after_link_up
        for guid, device in devices.items():
            ports = device.ports
            for number, (peer_guid, peer_number, width, speed) in device.node.links.items():
                if guid < peer_guid or (guid == peer_guid and number < peer_number):
                    port, peer = ports[number], devices[peer_guid].ports[peer_number]
                    port.peer, peer.peer = peer, port
                    port.info, peer.info = link_up(port.info, width, speed), link_up(peer.info, width, speed)
                    Wire(port, peer, width, speed).up = True
        for device in devices.values():
            ports = device.ports
            for number, address in device.node.addresses.items():
                if 0 < address.lid <= 0xFFFF and number in ports:
                    held = {port_info.LID: address.lid, port_info.LMC: address.lmc & 7}
                    ports[number].info = port_info.with_fields(ports[number].info, held)

    def _train_all(self, device: Device) -> None:
        self.changes += 1
        for port in device.ports.values():
            if port.wire is not None:
                self._train(port.wire)

    def _train(self, wire: Wire) -> None:
        ends = (wire.a, wire.b)
        can_work = not wire.cut and all(p.device.powered and not port_state.is_disabled(p.info) for p in ends)
        if not can_work or wire.up or not self._training_ns:
            self._set_up(wire, can_work)
        elif wire not in self.training:
            self.training[wire] = self.kernel.now_ns + self._training_ns
            self.kernel.call_at(self.training[wire], self._finish_training, wire)

    def _finish_training(self, wire: Wire) -> None:
        if self.training.get(wire) == self.kernel.now_ns:
            self._set_up(wire, True)

    def _set_up(self, wire: Wire, up: bool) -> None:
        self.training.pop(wire, None)
        if wire.up == up:
            return
        self.transit.leave_shortcuts()
        self.changes += 1
        wire.up = up
        if up:
            cable = wire.a.device.node.links[wire.a.number]
            wire.set_rate(*port_state.negotiated((wire.a.info, wire.b.info), cable.width, best_speed(wire)))
        for port, other in ((wire.a, wire.b), (wire.b, wire.a)):
            port.peer = other if up else None
            info = port.info
            port.info = (
                port_state.after_link_up(info, wire.width, wire.speed) if up else port_state.after_link_down(info)
            )
            if isinstance(port.device, Switch):
                self.traps.link_changed(port.device)
        for observer in self.on_link_change:
            observer(wire)
