"""emu's end of `library/umad.c`: a process's port as sysfs would describe it, its agents, and the issm device."""

import errno
import struct
from collections.abc import Callable

from emu.network.management.local_port import LocalPort
from emu.network.network import Network
from emu.programs.mad_layer import Agent, MadLayer, Request
from emu.wire import mad, port_info, rmpp
from emu.wire.attributes import NodeInfo
from emu.wire.mad import CLASS_AT, CLASS_DIRECTED, CLASS_LID_ROUTED, MAD_BYTES, METHOD_AT

MAX_PORT_NUMBER = 9
"""libibumad has no room for an adapter with more ports."""

_SEND = struct.Struct("=IIII")
"""The agent, the destination LID, the timeout in ms, and the retries. The message follows."""
_RECEIVE = struct.Struct("=IIII")
"""The agent, the status, the source LID, and the length. The message follows, padded to a multiple of 8."""
_REGISTRATION = struct.Struct("=QQIIHHI")
"""The method mask, low half first; the agent; the OUI; the class; its version; and whether it uses RMPP."""
_PORT_FACTS = struct.Struct("=4Q12I32H")
_KEY_BLOCK = struct.Struct(">32H")
_CLASS_VERSION_AT = 2
_RESERVED_AT = 36
"""Where the reserved bytes between a directed-route SMP's header and its data begin."""
_NS_PER_MS = 1_000_000


class Umad:
    """What one process has open at the port."""

    def __init__(
        self, network: Network, port: LocalPort, on_received: Callable[[], None], on_smp_sent: Callable[[], None]
    ) -> None:
        """`on_received` is called when `received` stops being empty."""
        self._network = network
        self.port = port
        self._on_received = on_received
        self.on_smp_sent = on_smp_sent
        self.received: list[bytes] = []
        """The MADs for the process's next turn, packed as the library reads them."""
        self.agents: dict[int, _UmadAgent] = {}
        self.holds_issm = False

    def port_facts(self) -> bytes:
        port = self.port.hardware
        getters = self._network.agent.getters
        node = NodeInfo.unpack(getters[mad.NODE_INFO](port, 0, b""))
        info = port.info
        width, speed = port_info.active_rate(info)
        fields = (port_info.LID, port_info.LMC, port_info.SM_LID, port_info.SM_SL, port_info.STATE)
        return _PORT_FACTS.pack(
            *(node.node_guid, node.system_guid, node.port_guid, port_info.GID_PREFIX.read(info)),
            *(node.node_type, node.device_id, node.revision, port.number),
            *(field.read(info) for field in (*fields, port_info.PHYSICAL_STATE)),
            _signalling_gbps(width, speed),
            port_info.CAPABILITIES.read(info),
            *_KEY_BLOCK.unpack(getters[mad.PKEY_TABLE](port, 0, b"")),
        )

    def register(self, request: bytes) -> bool:
        """Add an agent. As in Linux, this fails if another on the port takes one of its methods."""
        agent = _UmadAgent(self, request)
        layer = MadLayer.at(self.port)
        if layer and any(isinstance(other, _UmadAgent) and agent.overlaps(other) for other in layer.agents):
            return False
        agent.layer = MadLayer.join(self.port, self._network.kernel, agent)
        self.agents[agent.key] = agent
        return True

    def unregister(self, key: int) -> None:
        agent = self.agents.pop(key)
        agent.layer.leave(agent)
        self.received = [record for record in self.received if _RECEIVE.unpack_from(record)[0] != key]

    def claim(self, claimed: bool) -> bool:
        """Open or close the issm device, which sets IsSM. False if another manager has the port."""
        if claimed and self.port.hardware.is_sm:
            return False
        self.holds_issm = claimed
        self.port.set_is_sm(claimed)
        return True

    def send(self, record: bytes) -> None:
        key, lid, timeout_ms, retries = _SEND.unpack_from(record)
        agent = self.agents[key]
        message = record[_SEND.size :]
        if message[CLASS_AT] in (CLASS_DIRECTED, CLASS_LID_ROUTED):
            message = _without_garbage(message)
        if mad.is_response(message):
            agent.layer.send(agent, message, lid)
        else:
            agent.layer.send_request(Request(agent, message, lid, timeout_ms * _NS_PER_MS, retries))

    def deliver(self, key: int, status: int, source_lid: int, message: bytes) -> None:
        self.received.append(_RECEIVE.pack(key, status, source_lid, len(message)) + message + bytes(-len(message) % 8))
        if len(self.received) == 1:
            self._on_received()

    def close(self) -> None:
        for key in list(self.agents):
            self.unregister(key)
        if self.holds_issm:
            self.claim(False)


class _UmadAgent(Agent):
    layer: MadLayer

    def __init__(self, umad: Umad, request: bytes) -> None:
        low_methods, high_methods, self.key, oui, mad_class, version, uses_rmpp = _REGISTRATION.unpack(request)
        self._umad = umad
        self._methods = high_methods << 64 | low_methods
        self._class_version_oui = (mad_class, version, oui if mad_class in rmpp.CLASSES_WITH_OUI else 0)
        self.uses_rmpp = bool(uses_rmpp)
        self.tid_prefix = umad.port.reserve_tids().to_bytes(8)[:4]

    def overlaps(self, other: "_UmadAgent") -> bool:
        return self._class_version_oui == other._class_version_oui and bool(self._methods & other._methods)

    def takes(self, request: bytes) -> bool:
        mad_class = request[CLASS_AT]
        oui = int.from_bytes(request[rmpp.OUI]) if mad_class in rmpp.CLASSES_WITH_OUI else 0
        takes_method = bool(self._methods >> request[METHOD_AT] & 1)
        return takes_method and (mad_class, request[_CLASS_VERSION_AT], oui) == self._class_version_oui

    def receive(self, message: bytes, source_lid: int, answered: Request | None) -> None:
        self._umad.deliver(self.key, 0, source_lid, message)

    def note_send(self, request: Request) -> None:
        if mad.is_get_or_set(request.mad):
            self._umad.on_smp_sent()

    def note_timeout(self, request: Request) -> None:
        self._umad.deliver(self.key, errno.ETIMEDOUT, request.lid, request.mad[: mad.HEADER.size])


def _signalling_gbps(width: int, lane_mbps: int) -> int:
    """The rate as sysfs gives it. Up to QDR, that counts the ten bits on the wire for every eight."""
    lane_gbps = lane_mbps / 800 if lane_mbps <= 8000 else round(lane_mbps / 1000)
    return int(width * lane_gbps)


def _without_garbage(smp: bytes) -> bytes:
    """Zero the unused bytes of an SMP, so that they do not reach the trace.

    OpenSM sends what was on its stack past the end of a path, and libibnetdisc does so as the data of a Get.
    """
    smp = smp[:MAD_BYTES].ljust(MAD_BYTES, b"\0")
    has_data = smp[METHOD_AT] != mad.GET or mad.attribute_of(smp) == mad.SM_INFO
    start = smp[:_RESERVED_AT].ljust(mad.SMP_DATA.start, b"\0") + (smp[mad.SMP_DATA] if has_data else bytes(64))
    if smp[CLASS_AT] != CLASS_DIRECTED:
        return start.ljust(MAD_BYTES, b"\0")
    path = mad.directed_path(smp)[:64]
    way_back = smp[mad.RETURN_PATH_AT : mad.RETURN_PATH_AT + len(path)] if mad.is_response(smp) else b""
    return start + path.ljust(64, b"\0") + way_back.ljust(64, b"\0")
