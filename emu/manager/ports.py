"""The PortInfo requests that give ports their LIDs and take them to Active."""

import functools
from collections.abc import Iterator

from emu.base.enums import PortState
from emu.fabric.model import Fabric
from emu.manager.discovery import Discovery, Found
from emu.manager.window import Request
from emu.wire import port_info as field
from emu.wire.mad import PORT_INFO, SET
from emu.wire.port_info import LOCAL_PORT_AT, STATE_AT, with_fields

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
_ADDRESSES = slice(16, 20)
_CAPACITIES = slice(37, 42)
_LINK_PART_AT = 29  # what comes before holds the port's own addresses, so the rest can be cached


def address_requests(view: Fabric, discovery: Discovery) -> Iterator[Request]:
    """For each end port that does not yet hold its LID and the manager's."""
    assert view.origin is not None
    manager_lid = view.nodes[view.origin.guid].address(view.origin.port).lid
    for node, port in view.end_ports():
        found = discovery.nodes[node.guid]
        info, addresses = found.infos[port], (node.address(port).lid << 16 | manager_lid).to_bytes(4)
        if info[_ADDRESSES] != addresses or field.LMC.read(info):
            data = info[:16] + addresses + info[20:_LINK_PART_AT] + _addressing(info[_LINK_PART_AT:])
            yield (found.path_to(port), SET, PORT_INFO, port, data, _remember, (found, port))


def state_requests(view: Fabric, discovery: Discovery, wanted: PortState) -> Iterator[Request]:
    """For each cabled port that is one state short of `wanted`."""
    state, arming, nodes = int(wanted), wanted is PortState.ARMED, discovery.nodes
    for guid, node in view.nodes.items():
        found, links = nodes[guid], node.links
        infos, in_switch = found.infos, found.is_switch
        for port in sorted([0, *links] if node.enhanced_port0 else links):
            info = infos[port]
            if info[STATE_AT] & 0xF != state - 1:
                continue
            path = found.path if in_switch else found.paths[port]
            if arming:
                peer_guid, peer_port = found.links[port] if port else (guid, 0)
                peer, path = nodes[peer_guid], found.side_paths.get(port, path)
                capacities = peer.infos[peer_port][_CAPACITIES]
                settings = _arming(info[_LINK_PART_AT:], capacities, in_switch and port > 0, peer.is_switch)
            else:
                settings = _activating(info[_LINK_PART_AT:])
            yield (path, SET, PORT_INFO, port, info[:LOCAL_PORT_AT] + settings, _remember, (found, port))


def already_there(request: Request, data: bytes) -> bool:
    """A port refuses to enter the state that it is in, which is what a repeated Set asks of it."""
    return data[STATE_AT] & 0xF >= request[4][STATE_AT] & 0xF > PortState.INIT


def _remember(asked: tuple[Found, int], data: bytes) -> None:
    asked[0].infos[asked[1]] = data


@functools.lru_cache(maxsize=256)
def _addressing(link_part: bytes) -> bytes:
    changes = _NO_CHANGE | {field.LMC: 0, field.SUBNET_TIMEOUT: _SUBNET_TIMEOUT}
    return with_fields(link_part.rjust(64, b"\0"), changes)[_LINK_PART_AT:]


@functools.lru_cache(maxsize=1024)
def _arming(link_part: bytes, peer_capacities: bytes, external: bool, to_switch: bool) -> bytes:
    info, peer = link_part.rjust(64, b"\0"), (bytes(_CAPACITIES.start) + peer_capacities).ljust(64, b"\0")
    changes = _NO_CHANGE | {
        field.STATE: PortState.ARMED,
        field.OPERATIONAL_VLS: min(field.VL_CAPACITY.read(info), field.VL_CAPACITY.read(peer)),
        field.NEIGHBOUR_MTU: min(field.MTU_CAPACITY.read(info), field.MTU_CAPACITY.read(peer)),
    }
    if external:
        changes[field.HEAD_OF_QUEUE_LIFE] = _HEAD_OF_QUEUE_LIFE if to_switch else _HEAD_OF_QUEUE_LIFE_TO_HOST
    return with_fields(info, changes)[LOCAL_PORT_AT:]


@functools.lru_cache(maxsize=1024)
def _activating(link_part: bytes) -> bytes:
    return with_fields(link_part.rjust(64, b"\0"), _NO_CHANGE | {field.STATE: PortState.ACTIVE})[LOCAL_PORT_AT:]
