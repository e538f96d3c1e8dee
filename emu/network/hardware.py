"""The state that devices, ports and cables hold."""

from emu.base.enums import PortState, Speed
from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.base.port import MadReceiver
from emu.fabric.model import End, Link, Node
from emu.kernel.core import Actor
from emu.network import port_state
from emu.network.port_state import Role
from emu.wire import port_info
from emu.wire.attributes import ENHANCED_PORT0_BIT, OPTIMIZED_SL_TO_VL_BIT, PORT_STATE_CHANGE_BIT, SwitchInfo

HOP_LATENCY_NS = 120
"""Crossing a cable and the switch behind it, apart from the time that the bits themselves take."""
LANE_ZERO_FOR_ALL = bytes(16)

_NO_CABLE = Link(0, 0)
_MAD_FRAME_BITS = 8 * 290
_SWITCH_INFO_AT_POWER_ON = SwitchInfo(
    linear_capacity=MAX_UNICAST_LID + 1,
    random_capacity=0,
    multicast_capacity=1024,
    linear_top=0,
    default_port=0,
    default_multicast_primary_port=0,
    default_multicast_other_port=0,
    life_and_state=PORT_STATE_CHANGE_BIT | OPTIMIZED_SL_TO_VL_BIT,
    lids_per_port=0,
    partition_capacity=32,
    flags=0,
    multicast_top=0,
)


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

    __slots__ = ("device", "info", "lanes", "lanes_by_input", "listeners", "number", "peer", "role", "wire")
    info: bytes
    lanes: bytes
    """The lane on which each SL leaves by this port, unless `lanes_by_input` has the port that it came in by."""
    lanes_by_input: dict[int, bytes] | None

    def __init__(self, device: "Device", number: int, role: Role) -> None:
        self.device, self.number, self.role = device, number, role
        self.wire: Wire | None = None
        self.peer: DevicePort | None = None
        """The port at the other end, while the link is up."""
        self.listeners: tuple[MadReceiver, ...] = ()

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
        return self.info[16] << 8 | self.info[17]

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


class Device:
    """A switch or a host. `ports` is indexed by port number; a host has no port 0."""

    __slots__ = (
        "actor", "awake", "data_lanes", "identity", "lft", "node", "ports", "powered", "stored_blocks", "switch_info",
    )  # fmt: skip
    lft: bytearray
    stored_blocks: dict[tuple[int, int, int], bytes]
    """What was written to its other tables, by attribute, port and block."""
    switch_info: SwitchInfo

    def __init__(self, node: Node, data_lanes: int) -> None:
        self.node, self.data_lanes = node, data_lanes
        self.identity = node
        """Whose GUIDs the device reports: its own, unless it was made to duplicate another's."""
        self.powered = self.awake = True
        """A device that is powered and not awake is hung."""
        self.actor = Actor() if node.is_switch else None
        role = Role.HOST if self.actor is None else Role.EXTERNAL
        self.ports = {number: DevicePort(self, number, role) for number in range(1, node.port_count + 1)}
        if self.actor is not None:
            self.ports[0] = DevicePort(self, 0, Role.ENHANCED_PORT0 if node.enhanced_port0 else Role.BASE_PORT0)
        self.reset()

    @property
    def is_switch(self) -> bool:
        return self.actor is not None

    def reset(self) -> None:
        """Lose everything that a manager has set. The links must be down."""
        links, self.stored_blocks = self.node.links, {}
        usual = links[min(links)] if links else _NO_CABLE
        for number, port in self.ports.items():
            _, _, width, speed = links.get(number, usual)
            port.info = port_state.at_power_on(port.role, self.data_lanes, width, speed)
            port.lanes, port.lanes_by_input = LANE_ZERO_FOR_ALL, None
        if self.actor is not None:
            self.lft = bytearray()
            enhanced = self.node.enhanced_port0
            self.switch_info = _SWITCH_INFO_AT_POWER_ON._replace(flags=ENHANCED_PORT0_BIT if enhanced else 0)

    def note_port_state_change(self) -> None:
        info = self.switch_info
        self.switch_info = info._replace(life_and_state=info.life_and_state | PORT_STATE_CHANGE_BIT)

    def output_port(self, lid: int) -> int:
        """What this switch's table says now; 255 for no route."""
        return self.lft[lid] if lid <= self.switch_info.linear_top and lid < len(self.lft) else NO_ROUTE
