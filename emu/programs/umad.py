"""What a process has of its port: the facts that sysfs would give, its agents, their mail, and the issm device."""

import errno
import struct
from collections.abc import Callable

import attrs

from emu.network.management.local_port import LocalPort
from emu.network.network import Network
from emu.programs.link import pack_mail
from emu.programs.mad_layer import Agent, MadLayer, Request
from emu.wire import mad, port_info, rmpp
from emu.wire.attributes import NodeInfo
from emu.wire.mad import CLASS_AT, CLASS_DIRECTED, CLASS_LID_ROUTED, MAD_BYTES, METHOD_AT

MAX_PORT_NUMBER = 9
"""libibumad has no room for more."""

_SEND = struct.Struct("=IIII")
"""The agent, the destination LID, the timeout in ms, and the retries. The message follows."""
_REGISTRATION = struct.Struct("=QQIIHHI")
_PORT_FACTS = struct.Struct("=4Q12I32H")
_KEY_BLOCK = struct.Struct(">32H")
_CLASS_VERSION_AT = 2
_RESERVED_AT = 36
_NS_PER_MS = 1_000_000


@attrs.define
class Activity:
    """That of a whole program."""

    smps_sent: int = 0
    last_request_ns: int | None = None
    last_set_ns: int | None = None


class Umad:
    def __init__(self, network: Network, port: LocalPort, activity: Activity, on_mail: Callable[[], None]) -> None:
        """`on_mail` is called when `mail` stops being empty."""
        self.network = network
        self.port = port
        self.activity = activity
        self._on_mail = on_mail
        self.mail: list[bytes] = []
        self.agents: dict[int, _Registration] = {}
        self.holds_issm = False

    @property
    def requests_outstanding(self) -> int:
        agents = self.agents.values()
        return sum(request.agent is agent for agent in agents for request in agent.layer.pending.values())

    def port_facts(self) -> bytes:
        port = self.port.hardware
        getters = self.network.agent.getters
        node = NodeInfo.unpack(getters[mad.NODE_INFO](port, 0, b""))
        info = port.info
        width, speed = port_info.active_rate(info)
        fields = (port_info.LID, port_info.LMC, port_info.MANAGER_LID, port_info.MANAGER_SL, port_info.STATE)
        return _PORT_FACTS.pack(
            *(node.node_guid, node.system_guid, node.port_guid, port_info.GID_PREFIX.read(info)),
            *(node.node_type, node.device_id, node.revision, port.number),
            *(field.read(info) for field in (*fields, port_info.PHYSICAL_STATE)),
            _signalling_gbps(width, speed),
            port_info.CAPABILITIES.read(info),
            *_KEY_BLOCK.unpack(getters[mad.PKEY_TABLE](port, 0, b"")),
        )

    def register(self, request: bytes) -> bool:
        """As in the kernel, only one agent on a port can take a method of a class."""
        agent = _Registration(self, request)
        layer = MadLayer.at(self.port)
        if layer and any(isinstance(other, _Registration) and agent.overlaps(other) for other in layer.agents):
            return False
        agent.layer = MadLayer.join(self.port, self.network.kernel, agent)
        self.agents[agent.key] = agent
        return True

    def unregister(self, key: int) -> None:
        agent = self.agents.pop(key)
        agent.layer.leave(agent)
        self.mail = [letter for letter in self.mail if struct.unpack_from("=I", letter)[0] != key]

    def claim(self, claimed: bool) -> bool:
        """False if another manager has the port."""
        if claimed and self.port.hardware.hosts_manager:
            return False
        self.holds_issm = claimed
        self.port.claim_manager(claimed)
        return True

    def send(self, record: bytes) -> None:
        key, lid, timeout_ms, retries = _SEND.unpack_from(record)
        agent = self.agents[key]
        message = record[_SEND.size :]
        if message[CLASS_AT] in (CLASS_DIRECTED, CLASS_LID_ROUTED):
            message = _without_garbage(message)
        if mad.is_response(message):
            agent.layer.respond(agent, message, lid)
        else:
            agent.layer.ask(Request(agent, message, message, lid, timeout_ms * _NS_PER_MS, retries))

    def post(self, letter: bytes) -> None:
        self.mail.append(letter)
        if len(self.mail) == 1:
            self._on_mail()

    def close(self) -> None:
        for key in list(self.agents):
            self.unregister(key)
        if self.holds_issm:
            self.claim(False)


class _Registration(Agent):
    layer: MadLayer

    def __init__(self, umad: Umad, request: bytes) -> None:
        low_methods, high_methods, self.key, oui, kind, version, whole_transfers = _REGISTRATION.unpack(request)
        self._umad = umad
        self._methods = high_methods << 64 | low_methods
        self._subject = (kind, version, oui if kind in rmpp.CLASSES_WITH_OUI else 0)
        self.whole_transfers = bool(whole_transfers)
        self.tid_start = umad.port.reserve_tids().to_bytes(8)[:4]

    def overlaps(self, other: "_Registration") -> bool:
        return self._subject == other._subject and bool(self._methods & other._methods)

    def takes(self, request: bytes) -> bool:
        kind = request[CLASS_AT]
        oui = int.from_bytes(request[rmpp.OUI]) if kind in rmpp.CLASSES_WITH_OUI else 0
        return (kind, request[_CLASS_VERSION_AT], oui) == self._subject and bool(
            self._methods >> request[METHOD_AT] & 1
        )

    def receive(self, message: bytes, source_lid: int, answered: Request | None) -> None:
        self._umad.post(pack_mail(self.key, 0, source_lid, message))

    def note_send(self, request: Request) -> None:
        activity = self._umad.activity
        activity.last_request_ns = self._umad.network.kernel.now_ns
        if mad.is_get_or_set(request.mad):
            activity.smps_sent += 1
            if request.mad[METHOD_AT] == mad.SET:
                activity.last_set_ns = activity.last_request_ns

    def note_timeout(self, request: Request) -> None:
        self._umad.post(pack_mail(self.key, errno.ETIMEDOUT, request.lid, request.mad[: mad.HEADER.size]))


def _signalling_gbps(width: int, lane_mbps: int) -> int:
    """The rate as sysfs gives it. Up to QDR, that counts the ten bits on the wire for every eight."""
    lane_gbps = lane_mbps / 800 if lane_mbps <= 8000 else round(lane_mbps / 1000)
    return int(width * lane_gbps)


def _without_garbage(smp: bytes) -> bytes:
    """OpenSM sends what was on its stack past the end of a path, and libibnetdisc as the data of a Get."""
    smp = smp[:MAD_BYTES].ljust(MAD_BYTES, b"\0")
    has_data = smp[METHOD_AT] != mad.GET or mad.attribute_of(smp) == mad.SM_INFO
    start = smp[:_RESERVED_AT].ljust(mad.SMP_DATA.start, b"\0") + (smp[mad.SMP_DATA] if has_data else bytes(64))
    if smp[CLASS_AT] != CLASS_DIRECTED:
        return start.ljust(MAD_BYTES, b"\0")
    path = mad.directed_path(smp)[:64]
    way_back = smp[mad.RETURN_PATH_AT : mad.RETURN_PATH_AT + len(path)] if mad.is_response(smp) else b""
    return start + path.ljust(64, b"\0") + way_back.ljust(64, b"\0")
