"""The manager's own picture of the subnet, made of the nodes and cables that answered in full."""

import functools
from collections.abc import Iterator

from emu.base.enums import NodeKind, Speed
from emu.base.limits import MAX_LMC
from emu.base.randomness import Stream
from emu.fabric.model import Address, End, Fabric, Node, guid_order, new_link
from emu.mad.requests import Request
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.survey import SeenNode
from emu.manager.settings import ManagerSettings
from emu.wire import mad, port_info
from emu.wire.port_info import LMC_AT, WIDTH_ACTIVE_AT, lid_of

_KINDS = {kind.value: kind for kind in NodeKind}


def build_view(discovery: Discovery, settings: ManagerSettings) -> Fabric | None:
    """None if not even the manager's own node answered."""
    found = {guid: node for guid, node in discovery.nodes.items() if _answered(node)}
    if discovery.own_port is None or discovery.own_port[0] not in found:
        return None
    listed = _in_list_order(found, settings)
    view = Fabric({guid: _as_node(found[guid]) for guid in listed}, End(*discovery.own_port))
    whole, nodes = len(found) == len(discovery.nodes), view.nodes
    for guid, node in found.items():
        links, infos = nodes[guid].links, node.infos
        for port, (peer_guid, peer_port) in node.links.items():
            if guid < peer_guid or (guid == peer_guid and port < peer_port):
                if port in infos and peer_guid in found and peer_port in found[peer_guid].infos:
                    # A switch tells of a link that trains again after it was read, and a host does not.
                    info = infos[port] if node.is_switch else found[peer_guid].infos[peer_port]
                    width, speed = _rate(info[WIDTH_ACTIVE_AT:])
                    links[port] = new_link((peer_guid, peer_port, width, speed))
                    nodes[peer_guid].links[peer_port] = new_link((guid, port, width, speed))
                else:
                    whole = False
    return view if whole else view.subnet(End(*discovery.own_port))


def vendor_speed_queries(view: Fabric, discovery: Discovery) -> Iterator[Request]:
    """PortInfo shows FDR10 as QDR, so one end of each such cable is asked. The replies correct `view`."""

    def on_reply(end: End, data: bytes) -> None:
        if port_info.VENDOR_FDR10_ACTIVE.read(data):
            cable = view.disconnect(end)
            view.connect(cable.a, cable.b, cable.width, Speed.FDR10)

    qdr = Speed.QDR  # looking a member up is slow
    slow = {guid for guid, node in view.nodes.items() for link in node.links.values() if link.speed is qdr}
    for guid in filter(slow.__contains__, view.nodes):
        for port, link in sorted(view.nodes[guid].links.items()):
            if link.speed is qdr and (guid, port) < link[:2]:
                path = discovery.nodes[guid].path_to(port)
                yield Request(path, mad.GET, mad.VENDOR_PORT_INFO, port, b"", on_reply, End(guid, port))


def _in_list_order(found: dict[int, SeenNode], settings: ManagerSettings) -> list[int]:
    order = settings.switch_order
    if order == "discovery":
        return list(found)
    listed = sorted(found, key=guid_order)
    if order == "random":  # by lots, so that the others keep their order when one is lost
        listed.sort(key=lambda guid: Stream(settings.seed, f"place of {guid}").bits(64) if found[guid].is_switch else 0)
    elif order != "guid":
        listed = list(dict.fromkeys([*(guid for guid in order if guid in found), *listed]))
    return listed


def _answered(node: SeenNode) -> bool:
    return node.switch_info is not None and 0 in node.infos if node.is_switch else bool(node.infos)


def _as_node(seen: SeenNode) -> Node:
    about, enhanced = seen.node_info, seen.switch_info is not None and seen.switch_info.enhanced_port0
    addresses = {}
    for port, port_guid in seen.port_guids.items():
        if info := seen.infos.get(port):
            addresses[port] = Address(port_guid, lid_of(info), info[LMC_AT] & MAX_LMC)
    return Node(
        seen.guid, _KINDS.get(about.node_type) or NodeKind.HOST, seen.name or "", about.port_count, about.system_guid,
        about.vendor_id, about.device_id, enhanced, addresses, {},
    )  # fmt: skip


@functools.lru_cache(maxsize=256)
def _rate(info_after_addresses: bytes) -> tuple[int, Speed]:
    return port_info.active_rate(info_after_addresses.rjust(64, b"\0"))
