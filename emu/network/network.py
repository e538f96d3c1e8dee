"""The devices of a fabric, their links, and what can happen to them."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import trio

from emu.base.enums import WIDTHS, Speed
from emu.base.errors import UsageError
from emu.base.limits import MAX_LMC
from emu.base.randomness import Stream
from emu.fabric.model import Cable, EndRef, Fabric, Node, NodeRef
from emu.kernel import Kernel
from emu.network.devices import port_state
from emu.network.devices.agent import Agent, best_speed
from emu.network.devices.hardware import Adapter, AgentTiming, Device, DeviceContext, DevicePort, Wire
from emu.network.devices.performance import PerformanceAgent
from emu.network.devices.switch import Switch, with_jitter
from emu.network.devices.tables import add_table_handlers
from emu.network.management.local_port import LocalPort
from emu.network.management.set_log import SetLog
from emu.network.management.transit import Transit
from emu.network.management.traps import Traps
from emu.network.rules import Rule, Rules
from emu.network.trace import Trace
from emu.wire import mad, port_info

if TYPE_CHECKING:
    from emu.network.datapath.forwarding import DataPath

# A node serves an SMP in 1,000 ns plus a random 0 to 4,095 ns.
_LEAST_SERVICE_NS = 1_000
_SERVICE_SPREAD_BITS = 12
# See `AgentTiming.slack_ns`. This is long enough for the usual window of four requests to one switch. A kernel event
# for each request would cost a third more CPU time.
_USUAL_SLACK_NS = 25_000


class Network:
    """The emulated hardware of one fabric. Every method takes effect at once, at the present virtual time.

    `training_ns` is the time that a link takes to come up. `jitter_ns` is the mean random delay that is added to the
    time in which a switch serves an SMP (see `with_jitter`).
    """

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
        self.kernel = kernel
        self.seed = seed
        self.data_lanes = data_lanes
        self._nursery = nursery
        self._training_ns = training_ns
        self._jitter_ns = jitter_ns

        self.trace = Trace()
        self.rules = Rules(seed)
        self.transit = Transit(kernel, self.rules, self.trace)
        self.traps = Traps(kernel, self.transit)
        self.agent = Agent(self._retrain)
        add_table_handlers(self.agent)
        self.performance = PerformanceAgent()
        self.transit.responders[mad.CLASS_PERFORMANCE] = self.performance.answer

        self.changes = 0
        """How many faults and repairs there have been that a manager may have to act on."""
        self.training: dict[Wire, int] = {}
        """The links that are on their way up, each with the time at which it will be up."""
        self.on_link_change: list[Callable[[Wire], None]] = [self.performance.note_link_change]
        self.on_power_change: list[Callable[[Device], None]] = [self.performance.note_power_change]
        self.on_hang_change: list[Callable[[Device], None]] = []

        draw = Stream(seed, "agent latency").bits
        timing = AgentTiming(lambda: _LEAST_SERVICE_NS + draw(_SERVICE_SPREAD_BITS), slack_ns=_USUAL_SLACK_NS)
        self._context = DeviceContext(kernel, data_lanes, self.agent.answer, timing)
        self.devices: dict[int, Device] = {}
        """By node GUID."""
        for node in self.fabric.nodes.values():
            self._build(node)
        self._bring_links_up()
        self._preset_lids()

    @functools.cached_property
    def datapath(self) -> "DataPath":
        """A bring-up sends no data, so the data path is loaded and built only when it is first needed."""
        from emu.network.datapath.forwarding import DataPath  # noqa: PLC0415 - importing it takes 6 ms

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
        """Change a cable's highest width and speed. Its link trains again."""
        if width not in WIDTHS:
            raise UsageError(f"a link is {', '.join(map(str, WIDTHS))} lanes wide, not {width}")
        wire = self.wire(ref)
        self._set_link(wire, up=False)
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
        self._set_link(wire, up=False)
        wire.a.wire = wire.b.wire = None
        return self.fabric.disconnect(ref)

    def add(self, node: Node) -> None:
        """Add a node that has no cables yet."""
        self._build(self.fabric.add(node))

    def set_power(self, ref: NodeRef, powered: bool) -> None:
        """Switch a device on or off. A device that loses power loses everything that a manager has set in it."""
        device = self.device(ref)
        if device.powered == powered:
            return
        self.transit.leave_shortcuts()
        device.set_power(powered)
        self.changes += 1
        for port in device.ports.values():
            if port.wire is not None:
                self._train(port.wire)
        if not powered:
            device.reset()
        for observer in self.on_power_change:
            observer(device)

    def set_hung(self, ref: NodeRef, hung: bool) -> None:
        """A hung device's links stay up and a hung switch still forwards, but nothing in it answers or sends."""
        device = self.device(ref)
        self.transit.leave_shortcuts()
        device.set_hung(hung)
        self.changes += 1
        for observer in self.on_hang_change:
            observer(device)

    def set_timing(self, device: Device, timing: AgentTiming) -> None:
        self.transit.leave_shortcuts()
        device.set_timing(timing)

    def set_identity(self, ref: NodeRef, like: NodeRef) -> None:
        """Restart a node so that it reports the GUIDs of the node `like`. Naming the node itself restores its own."""
        device = self.device(ref)
        identity = self.fabric.node(like)
        powered = device.powered
        self.set_power(ref, False)
        device.identity = identity
        self.set_power(ref, powered)

    def log_sets(self) -> None:
        """From now on, keep what each Set wrote and what became of it."""
        self.transit.set_log = SetLog(self.kernel, self.devices)
        self.on_power_change.append(self.transit.set_log.note_power_change)

    def count_mads(self) -> None:
        """From now on, count MADs in the ports' counters too. That costs CPU time for each MAD."""
        self.transit.leave_shortcuts()
        self.transit.on_crossing = self.performance.count_mad

    def add_rule(self, rule: Rule) -> None:
        self.transit.leave_shortcuts()
        self.rules.add(rule)

    def remove_rule(self, rule: Rule) -> None:
        """End a rule, and send on the packets that it still holds."""
        self.rules.remove(rule)
        self.changes += rule.packets_hit > 0
        while rule.held:
            _, send_on = rule.held.pop(0)
            send_on()

    def _build(self, node: Node) -> None:
        device = Switch(node, self._context, self._nursery) if node.is_switch else Adapter(node, self._context)
        if self._jitter_ns and node.is_switch:
            device.timing = with_jitter(device.timing, self._jitter_ns, self.seed, node.guid)
        self.devices[node.guid] = device
        self.transit.max_hops += 1

    def _bring_links_up(self) -> None:
        """At the start every link is up already, with no training and no trap."""
        for guid, device in self.devices.items():
            for number, (peer_guid, peer_number, width, speed) in device.node.links.items():
                if guid < peer_guid or (guid == peer_guid and number < peer_number):
                    port = device.ports[number]
                    peer = self.devices[peer_guid].ports[peer_number]
                    Wire(port, peer, width, speed).up = True
                    port.peer, peer.peer = peer, port
                    port.info = port_state.after_link_up(port.info, width, speed)
                    peer.info = port_state.after_link_up(peer.info, width, speed)

    def _preset_lids(self) -> None:
        """Ports start with any LIDs that the fabric's description gives them, as if a manager had run before."""
        for device in self.devices.values():
            for number, address in device.node.addresses.items():
                if 0 < address.lid <= 0xFFFF and (port := device.ports.get(number)):
                    held = {port_info.LID: address.lid, port_info.LMC: address.lmc & MAX_LMC}
                    port.info = port_info.with_fields(port.info, held)

    def _retrain(self, port: DevicePort) -> None:
        """Take a port's link down, and up again if it can come up."""
        if port.wire is None or not port.wire.up:
            port.info = port_state.after_link_down(port.info)
        if port.wire is not None:
            self._set_link(port.wire, up=False)
            self._train(port.wire)

    def _train(self, wire: Wire) -> None:
        """Take a link down if it cannot work. If it can, let it come up, at once or after the training time."""
        ends = (wire.a, wire.b)
        can_work = not wire.cut and all(end.device.powered and not port_state.is_disabled(end.info) for end in ends)
        if not can_work or wire.up or not self._training_ns:
            self._set_link(wire, up=can_work)
        elif wire not in self.training:
            self.training[wire] = self.kernel.now_ns + self._training_ns
            self.kernel.call_at(self.training[wire], self._finish_training, wire)

    def _finish_training(self, wire: Wire) -> None:
        if self.training.get(wire) == self.kernel.now_ns:
            self._set_link(wire, up=True)

    def _set_link(self, wire: Wire, *, up: bool) -> None:
        self.training.pop(wire, None)
        if wire.up == up:
            return
        self.transit.leave_shortcuts()
        self.changes += 1
        wire.up = up
        if up:
            cable = wire.a.device.node.links[wire.a.number]
            wire.set_rate(*port_state.negotiated((wire.a.info, wire.b.info), cable.width, best_speed(wire)))
        for port in (wire.a, wire.b):
            if up:
                port.peer = wire.other_end(port)
                port.info = port_state.after_link_up(port.info, wire.width, wire.speed)
            else:
                port.peer = None
                port.info = port_state.after_link_down(port.info)
            if isinstance(port.device, Switch):
                self.traps.link_changed(port.device)
        for observer in self.on_link_change:
            observer(wire)
