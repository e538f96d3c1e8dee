"""The manager's *view*: a `Fabric` of the nodes and cables that have answered, which is what the engines route."""

import functools
from collections.abc import Iterator

from emu.base.enums import NodeKind, Speed
from emu.base.limits import MAX_LMC
from emu.base.randomness import Stream
from emu.fabric.model import Address, End, Fabric, Node, guid_order, new_link
from emu.mad.client import Request
from emu.manager.discovery.exploration import Discovery, SeenNode
from emu.manager.settings import ManagerSettings
from emu.wire import mad, port_info
from emu.wire.port_info import LMC_AT, WIDTH_ACTIVE_AT, lid_of

_KINDS = {kind.value: kind for kind in NodeKind}


def build_view(discovery: Discovery, settings: ManagerSettings) -> Fabric | None:
    """Make a view from the replies of a pass. Return None if not even the manager's own node has answered."""
    found = {guid: node for guid, node in discovery.nodes.items() if _has_answered(node)}
    if discovery.own_port is None or discovery.own_port[0] not in found:
        return None
    nodes = {guid: _as_node(found[guid]) for guid in _in_switch_order(found, settings)}
    is_whole = len(found) == len(discovery.nodes)
    for guid, seen in found.items():
        links = nodes[guid].links
        for port, (peer_guid, peer_port) in seen.links.items():
            if guid > peer_guid or (guid == peer_guid and port >= peer_port):
                continue
            info = seen.port_infos.get(port)
            if info is None or peer_guid not in found or peer_port not in found[peer_guid].port_infos:
                is_whole = False
                continue
            if not seen.is_switch:  # trust the switch's end, since only a switch reports that a link has trained again
                info = found[peer_guid].port_infos[peer_port]
            width, speed = _rate(info[WIDTH_ACTIVE_AT:])
            links[port] = new_link((peer_guid, peer_port, width, speed))
            nodes[peer_guid].links[peer_port] = new_link((guid, port, width, speed))
    origin = End(*discovery.own_port)
    view = Fabric(nodes, origin)
    return view if is_whole else view.subnet(origin)


def fdr10_requests(view: Fabric, discovery: Discovery) -> Iterator[Request]:
    """PortInfo shows FDR10 as QDR, so ask one end of each QDR cable for the vendor's attribute, and correct `view`."""

    def on_reply(end: End, data: bytes) -> None:
        if port_info.VENDOR_FDR10_ACTIVE.read(data):
            cable = view.disconnect(end)
            view.connect(cable.a, cable.b, cable.width, Speed.FDR10)

    qdr = Speed.QDR  # looking up an enum's member is slow
    with_qdr = {guid: node for guid, node in view.nodes.items() for link in node.links.values() if link.speed is qdr}
    for guid, node in with_qdr.items():
        for port, link in sorted(node.links.items()):
            if link.speed is qdr and (guid, port) < link[:2]:
                path = discovery.nodes[guid].path_to(port)
                yield Request(path, mad.GET, mad.VENDOR_PORT_INFO, port, b"", on_reply, End(guid, port))


def _has_answered(node: SeenNode) -> bool:
    if node.is_switch:
        return node.switch_info is not None and 0 in node.port_infos
    return bool(node.port_infos)


def _in_switch_order(found: dict[int, SeenNode], settings: ManagerSettings) -> list[int]:
    order = settings.switch_order
    if order == "discovery":
        return list(found)
    guids = sorted(found, key=guid_order)
    if order == "random":  # each switch draws its own rank, so the others keep their order when one is lost
        guids.sort(key=lambda guid: Stream(settings.seed, f"place of {guid}").bits(64) if found[guid].is_switch else 0)
    elif order != "guid":
        guids = list(dict.fromkeys([*(guid for guid in order if guid in found), *guids]))
    return guids


def _as_node(seen: SeenNode) -> Node:
    addresses = {}
    for port, port_guid in seen.port_guids.items():
        if info := seen.port_infos.get(port):
            addresses[port] = Address(port_guid, lid_of(info), info[LMC_AT] & MAX_LMC)
    about = seen.node_info
    has_enhanced_port0 = seen.switch_info is not None and seen.switch_info.enhanced_port0
    return Node(
        seen.guid, _KINDS[about.node_type], seen.name or "", about.port_count, about.system_guid, about.vendor_id,
        about.device_id, has_enhanced_port0, addresses, {},
    )  # fmt: skip


@functools.lru_cache(maxsize=256)
def _rate(port_info_tail: bytes) -> tuple[int, Speed]:
    """A link's width and speed.

    The PortInfo comes without the addresses at its start, so that ports share the cache.
    """
    return port_info.active_rate(port_info_tail.rjust(64, b"\0"))
