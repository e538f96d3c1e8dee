"""Read-back: checking what the devices hold, since anything may have changed that without a trap.

The nodes are read in rotation, and those that are read in one period are a *share*. A visit to a node reads all that
the manager sets in it. The first visit after a heavy sweep also probes the node's cables. Later visits need not, since
a cable that is still Active still leads to the same port.

Read-back only notes what a node really holds, and the heavy sweep that follows mends it. There are two exceptions:
SL-to-VL tables are written again, which is cheaper than reading them, and multicast members are told to join again.
"""

import enum
import itertools
from collections.abc import Iterator

from emu.base.enums import PortState
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import Fabric, Node
from emu.kernel import NS_PER_S
from emu.mad.client import Request
from emu.manager.batches import Batch, Steps
from emu.manager.configure import ports
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.exploration import HOP, Discovery, SeenNode
from emu.wire.attributes import NodeInfo, SwitchInfo
from emu.wire.mad import GET, NODE_INFO, PORT_INFO, SWITCH_INFO
from emu.wire.port_info import split_at_local_port, state_of, without_own_changes

PERIOD_NS = 10 * NS_PER_S
"""The time from one share of the nodes to the next."""
_RECHECK_NS = NS_PER_S
"""A node that has been mended is read again this soon, to see whether it took the Sets."""
_CYCLE_NS = 210 * NS_PER_S
"""Every node is read once in this time. That leaves one period to mend it within the 220 s that the manual promises."""


class Finding(enum.IntEnum):
    NOTHING = 0
    WRONG_TABLES = 1
    WRONG_PORTS = 2
    """The manager's view cannot be trusted."""


class ReadBack:
    def __init__(self, db: SubnetDatabase) -> None:
        self._db = db
        self.pause_ns = PERIOD_NS
        """How long the manager is to wait before the next share."""
        self.cables_probed: set[int] = set()
        """The GUIDs of the nodes whose cables have been probed since the last heavy sweep."""
        self._last_share_ns: int | None = None
        self._last_read_ns: dict[int, int] = {}
        self._doubted_until_ns: dict[int, int] = {}
        self._findings: dict[int, Finding] = {}
        """By GUID, what is wrong with the nodes of the present share."""

    def doubt(self, guid: int, now_ns: int) -> None:
        """A stray Set may still reach this node. Read it with every share for one period, and once more afterwards."""
        self._doubted_until_ns[guid] = now_ns + PERIOD_NS
        self.cables_probed.discard(guid)

    def steps(self, now_ns: int) -> Steps[Finding]:
        """Read one share, and return the worst that was found."""
        db = self._db
        view = db.discovered.view
        discovery = db.discovered.discovery
        self._findings = {}
        if view is None or discovery is None:
            return Finding.NOTHING
        known = [guid for guid, node in view.nodes.items() if _is_still_known(node, discovery)]
        share = self._choose_share(known, now_ns)
        requests = itertools.chain.from_iterable(self._requests(guid, view, discovery) for guid in share)
        try:
            failed = yield Batch(requests, silent_nodes_to_give_up=1)
            self._note_read(share, now_ns)
        finally:
            db.discovered.can_revisit &= Finding.WRONG_PORTS not in self._findings.values()
            self.pause_ns = _RECHECK_NS if self._findings.keys() - db.liars else PERIOD_NS
        if failed or any(_has_unlinked_port(view.nodes[guid], discovery.nodes[guid]) for guid in share):
            return Finding.WRONG_PORTS
        return max(self._findings.values(), default=Finding.NOTHING)

    def _choose_share(self, guids: list[int], now_ns: int) -> list[int]:
        """The nodes that have waited longest, and those that are in doubt or were wrong last time."""
        waited_ns = PERIOD_NS if self._last_share_ns is None else now_ns - self._last_share_ns
        count = -(-len(guids) * waited_ns // _CYCLE_NS) if self._db.settings.read_back else 0
        oldest = set(sorted(guids, key=lambda guid: self._last_read_ns.setdefault(guid, now_ns - 1))[:count])
        return [guid for guid in guids if guid in oldest or guid in self._doubted_until_ns or guid in self._db.strikes]

    def _note_read(self, share: list[int], now_ns: int) -> None:
        self._last_share_ns = now_ns
        self._last_read_ns |= dict.fromkeys(share, now_ns)
        self.cables_probed |= set(share) - self._doubted_until_ns.keys()
        self._doubted_until_ns = {guid: end_ns for guid, end_ns in self._doubted_until_ns.items() if end_ns > now_ns}
        for guid in share:
            if guid in self._findings:
                self._db.strikes[guid] += 1
            else:
                self._db.strikes.pop(guid, None)

    def _requests(self, guid: int, view: Fabric, discovery: Discovery) -> Iterator[Request]:
        db = self._db
        node = view.nodes[guid]
        seen = discovery.nodes[guid]
        if db.discovered.all_active and self._has_ignored_a_set(node, view, discovery):
            self._findings[guid] = Finding.WRONG_PORTS
        for port in sorted(seen.port_infos):
            yield Request(seen.path_to(port), GET, PORT_INFO, port, b"", self._on_port_info, (seen, port))
        if guid not in self.cables_probed:
            for port, link in sorted(node.links.items()):
                peer = discovery.nodes.get(link.peer_guid)
                is_own_cable = not node.is_switch or link.peer_guid < guid  # so that each is probed once
                if is_own_cable and peer and peer.is_switch and len(peer.path) <= MAX_DIRECTED_HOPS:
                    path = peer.path + HOP[link.peer_port]
                    yield Request(path, GET, NODE_INFO, 0, b"", self._on_node_info, (seen, port))
        if node.is_switch:
            yield Request(seen.path, GET, NODE_INFO, 0, b"", self._on_node_info, (seen, None))
            yield Request(seen.path, GET, SWITCH_INFO, 0, b"", self._on_switch_info, seen)
        if db.routes.routing is not None:
            yield from db.programmer.check_routes(seen, db.routes.routing.tables, self._on_wrong_table)
            multicast = db.multicast
            blocks = list(db.p_keys.blocks(node, seen))
            if node.is_switch:
                blocks += db.programmer.mft_blocks(seen, multicast.trees.blocks if multicast else {}, with_unused=True)
            yield from db.programmer.check_blocks(seen, blocks, self._on_wrong_table)
            if multicast and not node.is_switch:
                yield from multicast.rejoin_requests(node, seen)

    def _has_ignored_a_set(self, node: Node, view: Fabric, discovery: Discovery) -> bool:
        """Whether a port's last reply shows that it still needs a Set of PortInfo."""
        needed = itertools.chain(
            ports.lid_requests(view, [node], discovery, self._db.settings.subnet_prefix),
            ports.arming_requests([node], discovery),
            ports.activating_requests([node], discovery),
            self._db.p_keys.enforcement_requests([node] if node.is_switch else [], discovery),
        )
        return any(needed)

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        node, port = asked
        known = node.port_infos[port]
        may_differ = data != known and split_at_local_port(data) != split_at_local_port(known)  # the quick tests
        if may_differ and without_own_changes(data) != without_own_changes(known):
            self._findings[node.guid] = Finding.WRONG_PORTS

    def _on_node_info(self, asked: tuple[SeenNode, int | None], data: bytes) -> None:
        """Check a node's identity. `asked` has the port by which the request should have entered, or None for any."""
        node, port = asked
        info = NodeInfo.unpack(data)
        known = node.node_info
        port_guid = node.port_guids[0 if node.is_switch or port is None else port]
        is_same = (info.node_guid, info.node_type, info.port_count) == (node.guid, known.node_type, known.port_count)
        if not is_same or info.port_guid != port_guid or port not in (None, info.local_port):
            self._findings[node.guid] = Finding.WRONG_PORTS

    def _on_switch_info(self, switch: SeenNode, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        is_unseen_change = info.port_state_change and switch.guid in self._db.liars  # no light sweep asks a liar
        if is_unseen_change or self._db.programmer.lft_top(switch.guid) not in (None, info.linear_top):
            self._on_wrong_table(switch.guid)

    def _on_wrong_table(self, guid: int) -> None:
        self._findings.setdefault(guid, Finding.WRONG_TABLES)


def _is_still_known(node: Node, discovery: Discovery) -> bool:
    """Whether `discovery` still has a node of the view, and all its cabled ports.

    A sweep that was abandoned may have dropped them from `discovery`, and left the view as it was.
    """
    return node.guid in discovery.nodes and node.links.keys() <= discovery.nodes[node.guid].port_infos.keys()


def _has_unlinked_port(node: Node, seen: SeenNode) -> bool:
    """Whether a port is up but has no cable in the view.

    Discovery rejected the reply of the port's neighbour, and a new sweep may get a better reply.
    """
    infos = seen.port_infos.items()
    return any(port and port not in node.links and state_of(info) > PortState.DOWN for port, info in infos)
