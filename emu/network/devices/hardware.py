"""Cables, ports, and what switches and host adapters have in common."""

import abc
from collections.abc import Callable, Container
from typing import ClassVar, NamedTuple, Protocol, TypeAlias

import attrs

from emu.base.attachment import MadReceiver
from emu.base.enums import PortState, Speed
from emu.fabric.model import End, Link, Node
from emu.kernel.core import Kernel
from emu.network.devices import port_state
from emu.network.devices.port_state import Role
from emu.wire import port_info

HOP_LATENCY_NS = 120
"""Crossing a cable and the switch behind it, apart from the time that the bits themselves take."""
LANE_ZERO_FOR_ALL = bytes(16)
USUAL_QUEUE = 1024

_NO_CABLE = Link(0, 0)
_MAD_FRAME_BITS = 8 * 290


class Arbitration(NamedTuple):
    """A port's two VL arbitration tables, as pairs of a lane and its weight."""

    low: tuple[tuple[int, int], ...]
    high: tuple[tuple[int, int], ...]


class WayBack(Protocol):
    """How the reply to an SMP gets to whoever asked."""

    asker: "DevicePort"
    entry: "DevicePort"
    """The port that the SMP came in by."""
    return_path: bytes

    def send_reply(self, request: bytes, reply: bytes | None, departure_ns: int) -> None:
        """None means that the request gets no answer."""


Arrival: TypeAlias = tuple[WayBack, bytes]
"""An SMP that has reached the node that it is for."""


@attrs.frozen(eq=False, repr=False)
class Pace:
    """How quickly a node's management processor works."""

    service_ns: Callable[[], int]
    """Draws the time for one request."""
    queue: int = USUAL_QUEUE
    """How many requests can wait while one is served."""
    slack_ns: int = 0
    """A wait this short gets no event of its own: the request is served at once, and its reply leaves on time."""


class Board(NamedTuple):
    """What all the devices of one network are built with."""

    kernel: Kernel
    data_lanes: int
    answer: Callable[["DevicePort", bytes, bytes], bytes | None]
    """The stock agent: from the entry port, an SMP and its return path, the reply."""
    usual_pace: Pace


class Wire:
    """A cable that is plugged in. It carries packets while it is `up`."""

    __slots__ = ("a", "b", "cut", "mad_ns", "speed", "up", "width")

    def __init__(self, a: "DevicePort", b: "DevicePort", width: int, speed: Speed) -> None:
        self.a, self.b = a, b
        self.cut = self.up = False
        self.set_rate(width, speed)
        a.wire = b.wire = self

    def set_rate(self, width: int, speed: Speed) -> None:
        self.width, self.speed = width, speed
        self.mad_ns = HOP_LATENCY_NS + _MAD_FRAME_BITS * 1000 // (width * speed)


class DevicePort:
    """`info` is the port's PortInfo; the properties read from it. Its device's `reset` sets it and the lanes."""

    __slots__ = (
        "arbitration",
        "clients",
        "device",
        "held_tids",
        "info",
        "lanes",
        "lanes_by_input",
        "listeners",
        "number",
        "peer",
        "role",
        "wire",
    )
    info: bytes
    lanes: bytes
    """The lane on which each SL leaves by this port, unless `lanes_by_input` has the port that it came in by."""
    lanes_by_input: dict[int, bytes] | None
    arbitration: Arbitration | None
    """None until a manager writes one of its tables."""

    def __init__(self, device: "Device", number: int, role: Role) -> None:
        self.device, self.number, self.role = device, number, role
        self.wire: Wire | None = None
        self.peer: DevicePort | None = None
        """The port at the other end, while the link is up."""
        self.listeners: tuple[MadReceiver, ...] = ()
        self.clients = 0
        """How many senders of requests it has had."""
        self.held_tids: Container[int] = ()
        """The requests whose replies wait here for their turn in a forced order."""

    @property
    def end(self) -> End:
        return End(self.device.node.guid, self.number)

    @property
    def end_port(self) -> "DevicePort":
        """The port that holds the address: port 0 in a switch."""
        return self.device.ports[0] if self.role is Role.EXTERNAL else self

    @property
    def guid(self) -> int:
        """As the node reports it."""
        return self.device.identity.address(self.number).guid

    @property
    def state(self) -> int:
        return self.info[port_info.STATE_AT] & 0xF

    @property
    def active(self) -> bool:
        return self.info[port_info.STATE_AT] & 0xF == PortState.ACTIVE

    @property
    def lid(self) -> int:
        return port_info.lid_of(self.info)

    @property
    def manager_lid(self) -> int:
        return port_info.MANAGER_LID.read(self.info)

    @property
    def hosts_manager(self) -> bool:
        return bool(port_info.CAPABILITIES.read(self.info) & port_info.IS_MANAGER)

    def answers_to(self, lid: int) -> bool:
        return self.lid != 0 and (lid == self.lid or (lid ^ self.lid) >> port_info.LMC.read(self.info) == 0)

    def lanes_from(self, input_port: int) -> bytes:
        return self.lanes_by_input.get(input_port, self.lanes) if self.lanes_by_input else self.lanes


class Device(abc.ABC):
    """A `Switch` or an `Adapter`. `ports` is indexed by port number."""

    __slots__ = ("awake", "board", "free_ns", "identity", "node", "pace", "ports", "powered", "stored_blocks")
    is_switch: ClassVar[bool]
    ports: dict[int, DevicePort]
    stored_blocks: dict[tuple[int, int, int], bytes]
    """What was written to its other tables, by attribute, port and block."""

    def __init__(self, node: Node, board: Board) -> None:
        self.node, self.board, self.pace = node, board, board.usual_pace
        self.identity = node
        """Whose GUIDs the device reports: its own, unless it was made to duplicate another's."""
        self.powered = self.awake = True
        """A device that is powered and not awake is hung."""
        self.free_ns = 0
        """When it will have answered the requests that it has begun."""

    @abc.abstractmethod
    def accept(self, arrival: Arrival) -> None:
        """Take an SMP off the wire."""

    def set_pace(self, pace: Pace) -> None:
        self.pace = pace

    def set_power(self, powered: bool) -> None:
        self.powered = self.awake = powered

    def set_hung(self, hung: bool) -> None:
        self.awake = self.powered and not hung

    def reset(self) -> None:
        """Lose everything that a manager has set. The links must be down."""
        links, lanes, self.stored_blocks, self.free_ns = self.node.links, self.board.data_lanes, {}, 0
        usual = links[min(links)] if links else _NO_CABLE
        for number, port in self.ports.items():
            _, _, width, speed = links.get(number, usual)
            port.info = port_state.at_power_on(port.role, lanes, width, speed)
            port.lanes = LANE_ZERO_FOR_ALL
            port.lanes_by_input = port.arbitration = None
