"""What the writers of dumps share: the ports and switches, in OpenSM's order and words."""

from typing import NamedTuple

import numpy as np

from emu.base.enums import NodeKind
from emu.fabric.model import Fabric, Node, guid_order
from emu.fabric.tables import Tables

KIND_NAMES = {NodeKind.HOST: "Channel Adapter", NodeKind.SWITCH: "Switch", NodeKind.ROUTER: "Router"}
DECIMAL = np.array([list(b"%03d" % value) for value in range(256)], np.uint8)
"""Each byte as three digits."""


class Destination(NamedTuple):
    lid: int
    guid: int
    node: Node
    port: int


def destinations(fabric: Fabric, tables: Tables) -> list[Destination]:
    """The ports that hold a LID, in the order of their base LIDs."""
    ports = ((node.address(port).guid, node, port) for node, port in fabric.end_ports())
    found = [Destination(tables.lids[guid], guid, node, port) for guid, node, port in ports if guid in tables.lids]
    return sorted(found, key=lambda destination: destination.lid)


def every_destination(fabric: Fabric, tables: Tables) -> list[Destination]:
    """The same, with a port once for each of its LIDs."""
    ends = destinations(fabric, tables)
    if tables.lmcs:
        ends = [end._replace(lid=lid) for end in ends for lid in sorted(tables.lids_at(end.guid)) if lid]
    return ends


def switches_of(fabric: Fabric, tables: Tables) -> list[Node]:
    """The switches that have a table, in OpenSM's order."""
    return [fabric.nodes[guid] for guid in sorted(tables.rows, key=guid_order) if guid in fabric.nodes]
