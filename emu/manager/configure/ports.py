"""The PortInfo requests that give ports their LIDs and take them to Active."""

import functools
from collections.abc import Iterator

from emu.base.enums import PortState
from emu.base.limits import MAX_LMC
from emu.fabric.model import Fabric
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

_NO_CHANGE = {
    field.LOCAL_PORT: 0,
    field.STATE: 0,
    field.PHYSICAL_STATE: 0,
    field.WIDTH_ENABLED: 0,
    field.SPEED_ENABLED: 0,
    field.EXTENDED_ENABLED: 0,
}


def address_requests(view: Fabric, discovery: Discovery, subnet_prefix: int) -> Iterator[Request]:
    """For each end port that does not yet hold the subnet prefix, its LIDs and the manager's."""
    assert view.origin is not None
    manager_lid = view.nodes[view.origin.guid].address(view.origin.port).lid
    for node, port in view.end_ports():
        seen = discovery.nodes[node.guid]
        _, lid, lmc = node.addresses[port]
        info = seen.infos[port]
        addresses = (subnet_prefix << 32 | lid << 16 | manager_lid).to_bytes(12)
        if info[ADDRESSES] != addresses or info[LMC_AT] & MAX_LMC != lmc:
            data = info[: ADDRESSES.start] + addresses + info[ADDRESSES.stop : LOCAL_PORT_AT + 1]
            data += _addressing(info[LOCAL_PORT_AT + 1 :], lmc)
            yield Request(seen.path_to(port), SET, PORT_INFO, port, data, seen.infos.__setitem__, port)


def arming_requests(view: Fabric, discovery: Discovery) -> Iterator[Request]:
    """For each cabled port that is in Init."""
    nodes = discovery.nodes
    for seen, ports in _cabled_ports(view, discovery, PortState.INIT):
        infos, remember = seen.infos, seen.infos.__setitem__
        for port in ports:
            info = infos[port]
            peer_guid, peer_port = seen.links[port] if port else (seen.guid, 0)
            peer = nodes[peer_guid]
            capacities = peer.infos[peer_port][CAPACITY_BYTES]
            if seen.is_switch and port:
                path, data = seen.side_paths.get(port, seen.path), _arming(info, capacities, peer.is_switch)
            else:
                path, data = seen.path_to(port), info[:LOCAL_PORT_AT] + _arming(info[LOCAL_PORT_AT:], capacities, None)
            yield Request(path, SET, PORT_INFO, port, data, remember, port)


def activating_requests(view: Fabric, discovery: Discovery) -> Iterator[Request]:
    """For each cabled port that is Armed."""
    for seen, ports in _cabled_ports(view, discovery, PortState.ARMED):
        infos, remember = seen.infos, seen.infos.__setitem__
        for port in ports:
            info = infos[port]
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


def _cabled_ports(view: Fabric, discovery: Discovery, state: PortState) -> Iterator[tuple[SeenNode, list[int]]]:
    """Each node, with those of its cabled ports that are in this state."""
    code = int(state)
    for guid, node in view.nodes.items():
        seen, ports = discovery.nodes[guid], sorted([0, *node.links] if node.enhanced_port0 else node.links)
        infos = seen.infos
        yield seen, [port for port in ports if infos[port][STATE_AT] & 0xF == code]


# These take a PortInfo, or its end, and give as much of the request. Most ports are alike, but for their addresses.


@functools.lru_cache(maxsize=256)
def _addressing(info: bytes, lmc: int) -> bytes:
    return _with_changes(info, {field.LMC: lmc, field.SUBNET_TIMEOUT: _SUBNET_TIMEOUT})


@functools.lru_cache(maxsize=4096)
def _arming(info: bytes, peer_capacities: bytes, to_switch: bool | None) -> bytes:
    """`to_switch` is None for an end port, which has no queues."""
    own, peer = info.rjust(64, b"\0"), (bytes(CAPACITY_BYTES.start) + peer_capacities).ljust(64, b"\0")
    changes = {
        field.STATE: PortState.ARMED,
        field.OPERATIONAL_VLS: min(field.VL_CAPACITY.read(own), field.VL_CAPACITY.read(peer)),
        field.NEIGHBOUR_MTU: min(field.MTU_CAPACITY.read(own), field.MTU_CAPACITY.read(peer)),
    }
    if to_switch is not None:
        changes[field.HEAD_OF_QUEUE_LIFE] = _HEAD_OF_QUEUE_LIFE if to_switch else _HEAD_OF_QUEUE_LIFE_TO_HOST
    return _with_changes(info, changes)


@functools.lru_cache(maxsize=4096)
def _activating(info: bytes) -> bytes:
    return _with_changes(info, {field.STATE: PortState.ACTIVE})


def _with_changes(info: bytes, changes: dict[Field, int]) -> bytes:
    return with_fields(info.rjust(64, b"\0"), _NO_CHANGE | changes)[-len(info) :]
