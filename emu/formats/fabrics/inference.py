"""Guessing a node's GUID and kind, which iblinkinfo, net_dump and `ibnetdiscover -p` omit, as they list only ports."""

import re
from collections.abc import Collection, Container
from typing import NamedTuple

from emu.base.enums import NodeKind, Speed
from emu.fabric.model import Node

_SWITCH_CHIP = re.compile(
    r"MF0;.*/U[0-9]+\s*|(?:Infiniscale|SwitchX|SwitchIB|Quantum)\S*[\s-]+Mellanox Technologies\s*"
)
_SWITCH_LABEL = re.compile(r"[1-9][0-9]{0,2}(?:/[0-9]{1,3}){1,3}|sw[0-9]+p[0-9]\w*")
_ADAPTER_NAME = re.compile(r"\b(?:HCA-|mlx[0-9]_)[0-9]|Aggregation Node")


class AdapterPort(NamedTuple):
    guid: int
    number: int
    speed: Speed | None
    description: str


def infer_node_guids(ports: Collection[AdapterPort], known: Container[int] = ()) -> dict[int, int]:
    """Guess the node GUID for each port GUID. The GUIDs in `known` are certainly those of nodes.

    On adapters up to FDR, and in simulators, the node GUID is even, and a port's GUID is the node GUID plus the port's
    number. Later adapters show each port as a node of its own, whose node GUID is the port GUID. An adapter counts as a
    later one if its description has `mlx5`, or if it runs at EDR or faster and any port 1 in the fabric has an even
    GUID.
    """
    has_later_adapters = any(port.number == 1 and port.guid % 2 == 0 for port in ports)
    node_guids: dict[int, int] = {}
    for guid, number, speed, description in sorted(ports, key=lambda port: port[:2]):
        base = guid - number
        is_later = "mlx5" in description or (has_later_adapters and speed is not None and speed >= Speed.EDR)
        possible = base > 0 and node_guids.get(base) != base
        likely = base in known or (guid not in known and (number > 1 or (base % 2 == 0 and not is_later)))
        node_guids.setdefault(guid, base if possible and likely else guid)
    return node_guids


def node_with_port(guid: int, kind: NodeKind, name: str, port: int) -> Node:
    """A node of which only one port is known, for `Draft.mention`."""
    return Node(guid, kind, name, port_count=max(port, 1), system_guid=guid)


def host_port_number(label: str) -> int:
    """ibdiagnet's label for a host's port is a number, or ends with it, as `B184D0F0/0/0/1` does."""
    if label.isdecimal() and len(label) <= 3:
        return int(label)
    return 2 if label.endswith("/2") else 1


def is_switch_port(label: str, description: str) -> bool:
    """Whether the number, a label such as `1/2/1`, or the node's description shows that the port is no host's."""
    if _SWITCH_LABEL.fullmatch(label) and not _ADAPTER_NAME.search(description):
        return True
    return host_port_number(label) > 2 or is_named_as_a_switch(description)


def is_named_as_a_switch(description: str) -> bool:
    return _SWITCH_CHIP.fullmatch(description) is not None
