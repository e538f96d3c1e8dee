"""The manager's own picture of the subnet, made of the nodes and cables that answered in full."""

import functools
from collections.abc import Iterator
from typing import Literal, TypeAlias

from emu.base.enums import NodeKind, Speed
from emu.base.limits import MAX_LMC
from emu.fabric.model import Address, End, Fabric, Node, guid_order, new_link
from emu.manager.discovery import Discovery, Found
from emu.manager.window import Request
from emu.wire import mad, port_info
from emu.wire.attributes import ENHANCED_PORT0_BIT
from emu.wire.port_info import LID_AT, LMC_AT

SwitchOrder: TypeAlias = Literal["discovery", "guid"]

_KINDS = {kind.value: kind for kind in NodeKind}


def build_view(discovery: Discovery, order: SwitchOrder) -> Fabric | None:
    """None if not even the manager's own node answered."""
    found = {guid: node for guid, node in discovery.nodes.items() if _answered(node)}
    if discovery.own_port is None or discovery.own_port[0] not in found:
        return None
    listed = list(found) if order == "discovery" else sorted(found, key=guid_order)
    view = Fabric({guid: _as_node(found[guid]) for guid in listed}, End(*discovery.own_port))
    whole, nodes = len(found) == len(discovery.nodes), view.nodes
    for guid, node in found.items():
        links, infos = nodes[guid].links, node.infos
        for port, (peer_guid, peer_port) in node.links.items():
            if guid < peer_guid or (guid == peer_guid and port < peer_port):
                if port in infos and peer_guid in found and peer_port in found[peer_guid].infos:
                    width, speed = _rate(infos[port][31:])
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
                yield (path, mad.GET, mad.VENDOR_PORT_INFO, port, b"", on_reply, End(guid, port))


def _answered(node: Found) -> bool:
    return node.switch_info is not None and 0 in node.infos if node.is_switch else bool(node.infos)


def _as_node(found: Found) -> Node:
    _, _, kind, port_count, system_guid, guid, _, _, device_id, _, port_and_vendor = found.node_info
    enhanced = found.switch_info is not None and bool(found.switch_info.flags & ENHANCED_PORT0_BIT)
    addresses = {}
    for port, port_guid in found.port_guids.items():
        if info := found.infos.get(port):
            addresses[port] = Address(port_guid, info[LID_AT] << 8 | info[LID_AT + 1], info[LMC_AT] & MAX_LMC)
    vendor_id = port_and_vendor & 0xFFFFFF
    node_kind = _KINDS.get(kind) or NodeKind.HOST
    return Node(guid, node_kind, found.name, port_count, system_guid, vendor_id, device_id, enhanced, addresses, {})


@functools.lru_cache(maxsize=256)
def _rate(info_after_addresses: bytes) -> tuple[int, Speed]:
    return port_info.active_rate(info_after_addresses.rjust(64, b"\0"))
