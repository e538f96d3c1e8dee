"""Cables, ports, what all devices have in common, and the host adapter. `switch.py` has the other kind of device."""

from collections.abc import Callable, Container
from typing import ClassVar, NamedTuple, Protocol, TypeAlias

import attrs

from emu.base.attachment import MadReceiver
from emu.base.enums import PortState, Speed
from emu.fabric.model import End, Link, Node
from emu.kernel import Kernel
from emu.network.devices import port_state
from emu.network.devices.port_state import Role
from emu.wire import port_info

HOP_LATENCY_NS = 120
"""The time to cross a cable and the switch behind it, apart from the time that the bits themselves take."""
VL0_FOR_ALL = bytes(16)
"""The SL-to-VL table at power-on."""

_MAD_FRAME_BITS = 8 * 290  # a MAD's 256 bytes, with 34 bytes of headers and CRCs
_NO_CABLE = Link(0, 0)
_ACTIVE = int(PortState.ACTIVE)


class Arbitration(NamedTuple):
    """A port's two VL arbitration tables, as pairs of a VL and its weight."""

    low: tuple[tuple[int, int], ...]
    high: tuple[tuple[int, int], ...]


class ReturnRoute(Protocol):
    """How the reply to an SMP gets back to the port that asked. `management/transit.py` implements it."""

    requester: "DevicePort"
    entry: "DevicePort"
    """The port that the SMP came in by."""
    return_path: bytes

    def send_reply(self, request: bytes, reply: bytes | None, departure_ns: int) -> None:
        """Send the reply at this time. A reply of None reports that the request was dropped."""


Arrival: TypeAlias = tuple[ReturnRoute, bytes]
"""An SMP that has reached the node that it is for."""


def drop_request(arrival: Arrival) -> None:
    """Leave an SMP unanswered, and report it as lost."""
    route, request = arrival
    route.send_reply(request, None, 0)


@attrs.frozen(eq=False, repr=False)
class AgentTiming:
    """How quickly a node's management processor serves SMPs."""

    service_ns: Callable[[], int]
    """Draws the time for one request."""
    queue: int = 1024
    """How many requests can wait while one is served."""
    slack_ns: int = 0
    """If a request would be done within this time, it is carried out on arrival, which saves a kernel event. Its reply
    still leaves at the right time."""


class DeviceContext:
    """What all the devices of one network share. `answer` is `Agent.answer`, which carries out an SMP."""

    def __init__(
        self,
        kernel: Kernel,
        data_lanes: int,
        answer: Callable[["DevicePort", bytes, bytes], bytes | None],
        usual_timing: AgentTiming,
    ) -> None:
        self.kernel = kernel
        self.data_lanes = data_lanes
        self.answer = answer
        self.usual_timing = usual_timing


class Wire:
    """A cable that is plugged in. It carries packets while it is `up`."""

    __slots__ = ("a", "b", "cut", "mad_ns", "speed", "up", "width")

    def __init__(self, a: "DevicePort", b: "DevicePort", width: int, speed: Speed) -> None:
        self.a, self.b = a, b
        a.wire = b.wire = self
        self.cut = False
        """Whether a fault has broken the cable."""
        self.up = False
        self.set_rate(width, speed)

    def set_rate(self, width: int, speed: Speed) -> None:
        self.width = width
        self.speed = speed
        self.mad_ns = HOP_LATENCY_NS + _MAD_FRAME_BITS * 1000 // (width * speed)
        """How long a MAD takes to cross."""

    def other_end(self, port: "DevicePort") -> "DevicePort":
        return self.b if port is self.a else self.a


class DevicePort:
    """One port of a device. A manager sets the four fields that are annotated below, and `Device.reset` resets them."""

    __slots__ = (
        "arbitration", "clients", "device", "held_tids", "info", "lanes", "lanes_by_input", "listeners", "number",
        "peer", "role", "wire",
    )  # fmt: skip
    info: bytes
    """The port's PortInfo, from which the properties read."""
    lanes: bytes
    """The VL on which each SL leaves by this port, unless `lanes_by_input` has the port that the packet came in by."""
    lanes_by_input: dict[int, bytes] | None
    arbitration: Arbitration | None
    """None until a manager writes one of the two VL arbitration tables."""

    def __init__(self, device: "Device", number: int, role: Role) -> None:
        self.device = device
        self.number = number
        self.role = role
        self.wire: Wire | None = None
        self.peer: DevicePort | None = None
        """The port at the other end, while the link is up."""
        self.listeners: tuple[MadReceiver, ...] = ()
        self.clients = 0
        """How many MAD clients have reserved a range of TIDs on this port."""
        self.held_tids: Container[int] = ()
        """The TIDs of the replies that a forced discovery order is holding back here (see `scenario/orders`)."""

    @property
    def end(self) -> End:
        return End(self.device.node.guid, self.number)

    @property
    def end_port(self) -> "DevicePort":
        """The port that holds this one's address: itself in a host, and port 0 in a switch."""
        return self.device.ports[0] if self.device.is_switch else self

    @property
    def guid(self) -> int:
        """The port GUID that the node reports, which may be a duplicate of another's."""
        return self.device.identity.address(self.number).guid

    @property
    def state(self) -> int:
        return self.info[port_info.STATE_AT] & 0xF

    @property
    def active(self) -> bool:
        return self.info[port_info.STATE_AT] & 0xF == _ACTIVE

    @property
    def lid(self) -> int:
        return self.info[port_info.LID_AT] << 8 | self.info[port_info.LID_AT + 1]

    @property
    def sm_lid(self) -> int:
        return port_info.SM_LID.read(self.info)

    @property
    def is_sm(self) -> bool:
        return bool(self.info[port_info.IS_SM_AT] & port_info.IS_SM)

    def answers_to(self, lid: int) -> bool:
        """Tell whether a LID is among those that the port's base LID and LMC give it."""
        own = self.lid
        return own != 0 and (lid == own or (lid ^ own) >> port_info.LMC.read(self.info) == 0)

    def lanes_from(self, input_port: int) -> bytes:
        return self.lanes_by_input.get(input_port, self.lanes) if self.lanes_by_input else self.lanes


class Device:
    """A `Switch` or an `Adapter`. Each serves one SMP at a time, and drops those that its queue has no room for."""

    __slots__ = ("awake", "context", "free_ns", "identity", "node", "ports", "powered", "stored_blocks", "timing")
    is_switch: ClassVar[bool]
    ports: dict[int, DevicePort]
    stored_blocks: dict[tuple[int, int, int], bytes]
    """What was written to the tables that have no field of their own, by attribute, port and block."""
    free_ns: int
    """When the device will have answered all the requests that it has begun to serve."""

    def __init__(self, node: Node, context: DeviceContext) -> None:
        self.node = node
        self.context = context
        self.timing = context.usual_timing
        self.identity = node
        """The node whose GUIDs the device reports: its own, unless it was made to duplicate another's."""
        self.powered = True
        self.awake = True
        """A device that is powered and not awake is hung."""

    def accept(self, arrival: Arrival) -> None:
        """Queue an SMP that has arrived for this device's agent, or drop it if the queue is full."""
        raise NotImplementedError

    def set_timing(self, timing: AgentTiming) -> None:
        self.timing = timing

    def set_power(self, powered: bool) -> None:
        self.powered = self.awake = powered

    def set_hung(self, hung: bool) -> None:
        self.awake = self.powered and not hung

    def reset(self) -> None:
        """Lose everything that a manager has set. The links must be down."""
        self.stored_blocks = {}
        self.free_ns = 0
        links = self.node.links
        first_link = links[min(links)] if links else _NO_CABLE  # ports without a cable get this link's width and speed
        for number, port in self.ports.items():
            _, _, width, speed = links.get(number, first_link)
            port.info = port_state.at_power_on(port.role, self.context.data_lanes, width, speed)
            port.lanes = VL0_FOR_ALL
            port.lanes_by_input = port.arbitration = None


class Adapter(Device):
    """A host's channel adapter. Unlike a switch it has no trio task, since hosts are many and each gets few SMPs."""

    __slots__ = ("_queue",)
    is_switch = False

    def __init__(self, node: Node, context: DeviceContext) -> None:
        super().__init__(node, context)
        self.ports = {number: DevicePort(self, number, Role.HOST) for number in range(1, node.port_count + 1)}
        self.reset()

    def accept(self, arrival: Arrival) -> None:
        if not self.awake or len(self._queue) > self.timing.queue:
            drop_request(arrival)
        elif self._queue or not self._serve(arrival):
            self._queue.append(arrival)

    def reset(self) -> None:
        super().reset()
        self._queue: list[Arrival] = []
        """The request that is being served, and then those that wait."""

    def _serve(self, arrival: Arrival) -> bool:
        """Begin to serve a request. Return False if its answer has to wait for `_finish`."""
        kernel = self.context.kernel
        now_ns = kernel.now_ns
        self.free_ns = (self.free_ns if self.free_ns > now_ns else now_ns) + self.timing.service_ns()
        if self.free_ns > now_ns + self.timing.slack_ns:
            kernel.call_at(self.free_ns, self._finish, self._queue)
            return False
        self._answer(arrival, self.free_ns)
        return True

    def _finish(self, queue: list[Arrival]) -> None:
        if queue is self._queue:  # else the adapter has lost power meanwhile
            self._answer(queue.pop(0), self.context.kernel.now_ns)
            while queue and self._serve(queue[0]):
                del queue[0]

    def _answer(self, arrival: Arrival, departure_ns: int) -> None:
        route, request = arrival
        reply = self.context.answer(route.entry, request, route.return_path) if self.awake else None
        route.send_reply(request, reply, departure_ns)
