"""What the replies have told the manager of each node."""

from collections.abc import Mapping
from typing import TypeAlias

from emu.base.enums import NodeKind
from emu.wire.attributes import NodeInfo, SwitchInfo

Place: TypeAlias = tuple[int, int]
"""A node GUID and a port number."""

STEPS = [bytes((port,)) for port in range(256)]
"""By port number: what leaving by that port adds to a directed path."""

_SWITCH = int(NodeKind.SWITCH)


class SeenNode:
    """Its dicts are by port number."""

    __slots__ = (
        "entrance", "guid", "infos", "is_switch", "links", "name", "node_info", "path", "paths", "port_guids",
        "side_paths", "switch_info",
    )  # fmt: skip

    def __init__(self, node_info: NodeInfo, path: bytes, entrance: Place) -> None:
        self.node_info, self.guid, self.is_switch = node_info, node_info.node_guid, node_info.node_type == _SWITCH
        self.path, self.entrance = path, entrance
        """How it was first reached, and from which port of which node."""
        self.name: str | None = None
        self.switch_info: SwitchInfo | None = None
        self.infos: dict[int, bytes] = {}
        """The PortInfo of each port."""
        self.links: dict[int, Place] = {}
        self.port_guids: dict[int, int] = {}
        self.paths: dict[int, bytes] = {}
        """Each port of a host is managed over its own cable."""
        self.side_paths: dict[int, bytes] = {}
        """The paths by which a switch answered over cables that only their far ends vouch for.

        Such a port is armed by this path and activated by `path`, which works only if both lead to one switch.
        """

    def path_to(self, port: int) -> bytes:
        return self.path if self.is_switch else self.paths[port]

    @property
    def answered_in_full(self) -> bool:
        ports = self.node_info.port_count + 1 if self.is_switch else len(self.paths)
        return self.name is not None and len(self.infos) == ports


def node_at(nodes: Mapping[int, SeenNode], path: bytes) -> SeenNode | None:
    """The node that a directed path leads to, as far as is known. The manager's own is the first of `nodes`."""
    node = next(iter(nodes.values()), None)
    for port in path[1:]:
        node = nodes.get(node.links[port][0]) if node is not None and port in node.links else None
    return node
