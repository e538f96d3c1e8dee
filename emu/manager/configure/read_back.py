"""Reading back what the devices hold, a few at a time, since anything may have changed it unannounced.

Each visit reads all that the manager sets in a node. The first one after a heavy sweep also asks where the node's
cables lead. Later ones need not, since a cable that is still Active still leads to the same port.
"""

import enum
import itertools
from collections.abc import Iterator

from emu.base.enums import PortState
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import Node
from emu.kernel.core import NS_PER_S
from emu.mad.requests import Request
from emu.manager.batches import Batch, Steps
from emu.manager.configure import blocks, ports
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.survey import STEPS, SeenNode
from emu.manager.settings import ManagerSettings
from emu.wire.attributes import NodeInfo, SwitchInfo
from emu.wire.mad import GET, NODE_INFO, PORT_INFO, SWITCH_INFO
from emu.wire.port_info import split_at_local_port, state_of, without_own_changes

PERIOD_NS = 10 * NS_PER_S
"""Between two reads of a share of the nodes."""
_SECOND_LOOK_NS = NS_PER_S
"""After a node has been mended, to see whether it took the Sets."""
_CYCLE_NS = 210 * NS_PER_S
"""In which every node is read once. That leaves one period to mend it within the 220 s that the manual promises."""


class Finding(enum.IntEnum):
    NOTHING = 0
    WRONG_TABLES = 1
    WRONG_PORTS = 2
    """The manager's picture of the subnet cannot be trusted."""


def _has_loose_end(seen: SeenNode, routed: Node) -> bool:
    """A port that is up and has no cable in the view: what answered behind it was not believed, and may be by now."""
    return any(
        port and port not in routed.links and state_of(info) > PortState.DOWN for port, info in seen.infos.items()
    )


class ReadBack:
    def __init__(self, db: SubnetDatabase, settings: ManagerSettings) -> None:
        self._db = db
        self._settings = settings
        self._read_ns: dict[int, int] = {}
        """When each node was last read."""
        self._last_share_ns: int | None = None
        self._doubted_until_ns: dict[int, int] = {}
        self._wrong: dict[int, Finding] = {}
        self.read_in_full: set[int] = set()
        """Since the last heavy sweep, which empties it."""
        self.pause_ns = PERIOD_NS
        """How long the manager is to wait before the next read."""

    def doubt(self, guid: int, until_ns: int) -> None:
        """A stray Set may change this node until then, so it is read every time, and once more afterwards."""
        self._doubted_until_ns[guid] = until_ns
        self.read_in_full.discard(guid)

    def steps(self, now_ns: int) -> Steps[Finding]:
        db = self._db
        self._wrong = {}
        if db.discovered.view is None or db.discovered.discovery is None:
            return Finding.NOTHING
        nodes = db.discovered.discovery.nodes
        due = self._due([guid for guid in db.discovered.view.nodes if guid in nodes], now_ns)
        try:
            failed = yield Batch(
                (each for guid in due for each in self._requests(nodes[guid])), silent_nodes_to_give_up=1
            )
        finally:
            db.discovered.can_revisit &= Finding.WRONG_PORTS not in self._wrong.values()
            self._choose_pause()
        self._last_share_ns = now_ns
        self.read_in_full |= set(due) - self._doubted_until_ns.keys()
        self._read_ns |= dict.fromkeys(due, now_ns)
        self._doubted_until_ns = {guid: end_ns for guid, end_ns in self._doubted_until_ns.items() if end_ns > now_ns}
        for guid in due:
            if guid in self._wrong:
                db.strikes[guid] += 1
            else:
                db.strikes.pop(guid, None)
        self._choose_pause()
        unexplained = failed or any(_has_loose_end(nodes[guid], db.discovered.view.nodes[guid]) for guid in due)
        return Finding.WRONG_PORTS if unexplained else max(self._wrong.values(), default=Finding.NOTHING)

    def _choose_pause(self) -> None:
        self.pause_ns = _SECOND_LOOK_NS if self._wrong.keys() - self._db.liars else PERIOD_NS

    def _due(self, guids: list[int], now_ns: int) -> list[int]:
        """The share that has waited longest, and the nodes that are in doubt or were wrong last time."""
        waited_ns = PERIOD_NS if self._last_share_ns is None else now_ns - self._last_share_ns
        share = -(-len(guids) * waited_ns // _CYCLE_NS) if self._settings.read_back else 0
        oldest = set(sorted(guids, key=lambda guid: self._read_ns.setdefault(guid, now_ns - 1))[:share])
        return [guid for guid in guids if guid in oldest or guid in self._doubted_until_ns or guid in self._db.strikes]

    def _requests(self, node: SeenNode) -> Iterator[Request]:
        db = self._db
        assert db.discovered.discovery is not None and db.discovered.view is not None
        guid = node.guid
        nodes = db.discovered.discovery.nodes
        cables = sorted(db.discovered.view.nodes[guid].links.items())
        # The cables that this node speaks for: a host's own, and those to a switch of lower GUID.
        own = [
            (port, link) for port, link in cables if not node.is_switch or (link[0] < guid and nodes[link[0]].is_switch)
        ]
        if db.discovered.all_active and self._awaits_a_set(db.discovered.view.nodes[guid]):
            self._wrong[guid] = Finding.WRONG_PORTS
        for port in sorted(node.infos):
            yield Request(node.path_to(port), GET, PORT_INFO, port, b"", self._on_port_info, (node, port))
        for port, (far_guid, far_port, _, _) in () if guid in self.read_in_full else own:
            if (far := nodes[far_guid]).is_switch and len(far.path) <= MAX_DIRECTED_HOPS:
                yield Request(far.path + STEPS[far_port], GET, NODE_INFO, 0, b"", self._on_node_info, (node, port))
        if node.is_switch:
            yield Request(node.path, GET, NODE_INFO, 0, b"", self._on_node_info, (node, None))
            yield Request(node.path, GET, SWITCH_INFO, 0, b"", self._on_switch_info, node)
        if db.routes.routing is not None:
            yield from db.installed.programmer.checking_requests(node, db.routes.routing.tables, self._on_wrong_table)
            yield from self._p_key_and_multicast_requests(db.discovered.view.nodes[guid], node)

    def _p_key_and_multicast_requests(self, node: Node, seen: SeenNode) -> Iterator[Request]:
        multicast = self._db.multicast
        wanted = list(self._db.p_keys.blocks(node, seen))
        if node.is_switch:
            wanted += blocks.multicast_blocks(seen, multicast.trees.blocks.get(node.guid, {}) if multicast else {})
        held = self._db.installed.programmer.other_blocks.setdefault(node.guid, {})
        yield from blocks.checking_requests(seen, wanted, held, self._on_wrong_table)
        yield from multicast.checking_requests(node, seen) if multicast else ()

    def _awaits_a_set(self, node: Node) -> bool:
        """Whether a port's last reply showed that it had not taken what it was sent."""
        view, discovery = self._db.discovered.view, self._db.discovered.discovery
        assert view is not None and discovery is not None
        return any(
            itertools.chain(
                ports.address_requests(view, [node], discovery, self._settings.subnet_prefix),
                ports.arming_requests([node], discovery),
                ports.activating_requests([node], discovery),
                self._db.p_keys.filter_requests([node], discovery),
            )
        )

    def _on_port_info(self, asked: tuple[SeenNode, int], data: bytes) -> None:
        node, port = asked
        differs = data != node.infos[port] and split_at_local_port(data) != split_at_local_port(node.infos[port])
        if differs and without_own_changes(data) != without_own_changes(node.infos[port]):
            self._wrong[node.guid] = Finding.WRONG_PORTS

    def _on_node_info(self, asked: tuple[SeenNode, int | None], data: bytes) -> None:
        (node, port), info = asked, NodeInfo.unpack(data)
        known, port_guid = node.node_info, node.port_guids[0 if node.is_switch or port is None else port]
        same_node = (info.node_guid, info.node_type, info.port_count) == (node.guid, known.node_type, known.port_count)
        if not same_node or info.port_guid != port_guid or port not in (None, info.local_port):
            self._wrong[node.guid] = Finding.WRONG_PORTS

    def _on_switch_info(self, switch: SeenNode, data: bytes) -> None:
        db, info = self._db, SwitchInfo.unpack(data)
        still_set = info.port_state_change and switch.guid in db.liars  # the light sweep does not ask those
        if still_set or db.installed.programmer.expected_top(switch.guid) not in (None, info.linear_top):
            self._on_wrong_table(switch.guid)

    def _on_wrong_table(self, guid: int) -> None:
        self._wrong.setdefault(guid, Finding.WRONG_TABLES)
