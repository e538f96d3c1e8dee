"""The PortInfo requests that give ports their LIDs and take them to Active."""

import functools
from collections.abc import Iterable, Iterator

from emu.base.enums import PortState
from emu.base.limits import MAX_LMC
from emu.fabric.model import Fabric, Node
from emu.mad.requests import Request
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import SeenNode
from emu.wire import port_info as field
from emu.wire.mad import PORT_INFO, SET
from emu.wire.port_info import ADDRESSES, CAPACITY_BYTES, LMC_AT, LOCAL_PORT_AT, STATE_AT, Field, with_fields

# OpenSM's defaults. A packet may wait 4.096 us times two to this power at the head of a queue.
_HEAD_OF_QUEUE_LIFE = 18
_HEAD_OF_QUEUE_LIFE_TO_HOST = 16
_SUBNET_TIMEOUT = 18

_ARMED = int(PortState.ARMED)  # looking a member up is slow

_NO_CHANGE = {
    field.LOCAL_PORT: 0,
    field.STATE: 0,
    field.PHYSICAL_STATE: 0,
    field.WIDTH_ENABLED: 0,
    field.SPEED_ENABLED: 0,
    field.EXTENDED_ENABLED: 0,
}


def address_requests(
    view: Fabric, nodes: Iterable[Node], discovery: Discovery, subnet_prefix: int
) -> Iterator[Request]:
    """For each end port of these nodes that lacks the subnet's prefix or timeout, its LIDs or the manager's."""
    assert view.origin is not None
    manager_lid = view.nodes[view.origin.guid].address(view.origin.port).lid
    for node in nodes:
        seen = discovery.nodes[node.guid]
        for port in (0,) if node.is_switch else sorted(node.links):
            _, lid, lmc = node.addresses[port]
            info = seen.infos[port]
            addresses = (subnet_prefix << 32 | lid << 16 | manager_lid).to_bytes(12)
            if (
                info[ADDRESSES] != addresses
                or info[LMC_AT] & MAX_LMC != lmc
                or field.SUBNET_TIMEOUT.read(info) != _SUBNET_TIMEOUT
            ):
                data = info[: ADDRESSES.start] + addresses + info[ADDRESSES.stop : LOCAL_PORT_AT + 1]
                data += _addressing(info[LOCAL_PORT_AT + 1 :], lmc)
                yield Request(seen.path_to(port), SET, PORT_INFO, port, data, seen.infos.__setitem__, port)


def arming_requests(nodes: Iterable[Node], discovery: Discovery) -> Iterator[Request]:
    """For each cabled port that is in Init, or whose lanes, MTU or head-of-queue life are not those of its link.

    An Active port is mended in place. OpenSM does so at a switch, but takes a host's link down, which loses packets.
    """
    found = discovery.nodes
    for node in nodes:
        seen = found[node.guid]
        infos, remember = seen.infos, seen.infos.__setitem__
        for port in _cabled_ports(node):
            info = infos[port]
            peer_guid, peer_port = seen.links[port] if port else (seen.guid, 0)
            peer = found[peer_guid]
            capacities = peer.infos[peer_port][CAPACITY_BYTES]
            if seen.is_switch and port:
                if data := _arming(info, capacities, peer.is_switch):
                    yield Request(seen.side_paths.get(port, seen.path), SET, PORT_INFO, port, data, remember, port)
            elif data := _arming(info[LOCAL_PORT_AT:], capacities, None):
                yield Request(seen.path_to(port), SET, PORT_INFO, port, info[:LOCAL_PORT_AT] + data, remember, port)


def activating_requests(nodes: Iterable[Node], discovery: Discovery) -> Iterator[Request]:
    """For each cabled port that is Armed."""
    for node in nodes:
        seen = discovery.nodes[node.guid]
        infos, remember = seen.infos, seen.infos.__setitem__
        for port in _cabled_ports(node):
            info = infos[port]
            if info[STATE_AT] & 0xF != _ARMED:
                continue
            if seen.is_switch and port:
                path, data = seen.path, _activating(info)
            else:
                path, data = seen.path_to(port), info[:LOCAL_PORT_AT] + _activating(info[LOCAL_PORT_AT:])
            yield Request(path, SET, PORT_INFO, port, data, remember, port)


def change_request(node: SeenNode, port: int, changes: dict[Field, int]) -> Request:
    """It leaves the port's state, and all its other fields, as they were last read."""
    data = _with_changes(node.infos[port], changes)
    return Request(node.path_to(port), SET, PORT_INFO, port, data, node.infos.__setitem__, port)


def already_there(request: Request) -> bool:
    """A port refuses to enter the state that it is in, which is what a repeated Set asks of it."""
    return field.state_of(request.reply) >= field.state_of(request.data) > PortState.INIT


def _cabled_ports(node: Node) -> list[int]:
    """An enhanced port 0 has a link of its own, inside the switch."""
    return sorted([0, *node.links] if node.enhanced_port0 else node.links)


# These take a PortInfo, or its end, and give as much of the request. Most ports are alike, but for their addresses.


@functools.lru_cache(maxsize=256)
def _addressing(info: bytes, lmc: int) -> bytes:
    return _with_changes(info, {field.LMC: lmc, field.SUBNET_TIMEOUT: _SUBNET_TIMEOUT})


@functools.lru_cache(maxsize=4096)
def _arming(info: bytes, peer_capacities: bytes, to_switch: bool | None) -> bytes | None:
    """None if the port needs no Set. `to_switch` is None for an end port, which has no queues."""
    own, peer = info.rjust(64, b"\0"), (bytes(CAPACITY_BYTES.start) + peer_capacities).ljust(64, b"\0")
    changes = {
        field.OPERATIONAL_VLS: min(field.VL_CAPACITY.read(own), field.VL_CAPACITY.read(peer)),
        field.NEIGHBOUR_MTU: min(field.MTU_CAPACITY.read(own), field.MTU_CAPACITY.read(peer)),
    }
    if to_switch is not None:
        changes[field.HEAD_OF_QUEUE_LIFE] = _HEAD_OF_QUEUE_LIFE if to_switch else _HEAD_OF_QUEUE_LIFE_TO_HOST
    if field.state_of(own) == PortState.INIT:
        changes[field.STATE] = PortState.ARMED
    elif field.state_of(own) < PortState.INIT or all(each.read(own) == value for each, value in changes.items()):
        return None
    return _with_changes(info, changes)


@functools.lru_cache(maxsize=4096)
def _activating(info: bytes) -> bytes:
    return _with_changes(info, {field.STATE: PortState.ACTIVE})


def _with_changes(info: bytes, changes: dict[Field, int]) -> bytes:
    return with_fields(info.rjust(64, b"\0"), _NO_CHANGE | changes)[-len(info) :]
