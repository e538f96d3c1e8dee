"""The heavy sweep and the light sweep.

A light sweep asks each switch for its SwitchInfo, whose PortStateChange tells whether a link has changed.

A heavy sweep discovers the subnet, assigns LIDs, routes, programs the tables and activates the ports. It ends with a
light sweep, as confirmation. If a link has changed meanwhile, a directed path may have led a Set to the wrong switch.
The sweep is then *disturbed*, and the next one reads the tables back before it writes.

A trap 128 disturbs a sweep at once: no further SMP is sent until a new sweep begins 100 us later. After three sweeps in
a row were abandoned in this way, the fourth ignores traps, so that a flapping link cannot stop all healing.

`discovery/exploration.py` defines a pass, a thorough pass, a conflict and a suspect.
"""

import enum
import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from emu.base.errors import LimitError, RoutingError
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.mad.client import Request
from emu.manager.batches import Batch, ChangeSeenError, Steps, was_refused
from emu.manager.configure import ports
from emu.manager.configure.p_keys import PKeyManager
from emu.manager.configure.planning import choose_routing
from emu.manager.configure.port_groups import GroupPlan
from emu.manager.database import RarePath, SubnetDatabase
from emu.manager.discovery.exploration import LOCAL_PATH, Discovery, PortId, SeenNode
from emu.manager.discovery.view import build_view, fdr10_requests
from emu.manager.election import Election
from emu.routing.contract import Routing
from emu.wire import mad, port_info
from emu.wire.attributes import SwitchInfo

if TYPE_CHECKING:
    from emu.manager.configure.updating import Update

PHASES = ("discovery", "addressing", "routing", "programming", "activation", "confirmation")
_MOST_FAILURES_NAMED = 5


class Outcome(enum.StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    """Some requests failed, and the sweep went on without them."""
    DISTURBED = "disturbed"
    """The sweep was cut short or is void, as the fabric changed under it."""
    YIELDED = "yielded"
    """The subnet is another manager's to configure."""


class HeavySweep:
    """The manager's task runs `steps()`. The handlers of replies add further requests to `queue`."""

    def __init__(self, db: SubnetDatabase, election: Election, queue: deque[Request], thorough: bool) -> None:
        self._db = db
        self._settings = db.settings
        self._election = election
        self._queue = queue
        self._thorough = thorough or bool(db.suspects)
        self.outcome = Outcome.DISTURBED
        self.unanswered: list[str] = []
        """Each request that failed, in words."""
        self.duplicates: list[str] = []
        """Each GUID that two nodes share, in words."""
        self._discovery: Discovery
        self._is_reduced = False
        """Whether the view differs from the last view only by lost cables and nodes, so that no port needs a Set."""
        self._was_refused = False
        self._has_touched_tables = False
        self._unwritten_before: set[int] = set()
        """The GUIDs of the nodes whose tables the previous sweep could not read or write."""
        self._without_lid: set[int] = set()
        """The GUIDs of the nodes that did not acknowledge the Set of a LID."""

    def steps(self) -> Steps[None]:
        try:
            yield from self._run()
        finally:
            # A moved cable may have led a request to another switch, and another master writes what it likes.
            if self.outcome is Outcome.YIELDED or (self.outcome is Outcome.DISTURBED and self._has_touched_tables):
                self._db.programmer.forget_all()

    def warnings(self) -> list[str]:
        failures = sorted(self.unanswered, key=lambda text: (len(text), text))
        warnings = [f"the result is partial: {text}" for text in failures[:_MOST_FAILURES_NAMED]]
        if len(failures) > _MOST_FAILURES_NAMED:
            warnings.append(f"{counted(len(failures) - _MOST_FAILURES_NAMED, 'more request')} went unanswered")
        return warnings + self.duplicates

    def _run(self) -> Steps[None]:
        db = self._db
        yield "discovery"
        earlier = db.discovered.discovery if db.discovered.can_revisit else None
        active_view = db.discovered.view if db.discovered.all_active else None
        db.discovered.can_revisit = False
        db.discovered.all_active = False
        view = yield from self._discover(earlier, active_view)
        if self._note_contradictions():
            return
        if not (yield from self._election.contest(self._discovery)):
            self.outcome = Outcome.YIELDED
            return
        if self._discovery.left_port_state_change:  # this manager is the master now, and may clear those bits
            view = yield from self._discover(self._discovery)
            if self._note_contradictions():
                return
        discovery = self._discovery
        db.strikes.update(discovery.stuck_port_state_change)
        self.unanswered += [
            f"port {port} at directed path {mad.path_text(node.path)} leads past {MAX_DIRECTED_HOPS} hops"
            for node, port in discovery.too_deep
        ]
        self._is_reduced = view is not None
        view = view or build_view(discovery, self._settings)
        if view is None:
            db.programmer.forget_all()
        else:
            yield from self._configure(view)
            yield "confirmation"
            if not (yield from light_sweep(db)):
                return
            if db.multicast is not None:
                db.multicast.confirm()
        self._note_duplicates()
        self.outcome = Outcome.PARTIAL if self.unanswered else Outcome.COMPLETE
        db.discovered.can_revisit = view is not None and not (self._was_refused or db.suspects or discovery.too_deep)

    # Discovery

    def _discover(self, earlier: Discovery | None, active_view: Fabric | None = None) -> Steps[Fabric | None]:
        """Make one pass of discovery: by revisiting the `earlier` pass if that works, and otherwise from scratch.

        `active_view` is the view that was built from `earlier`, if all its ports were left Active. If the subnet has
        only lost cables and nodes since, return what is left of that view. Otherwise return None, and the caller builds
        a view.
        """
        discovery = self._discovery = self._new_discovery()
        self.unanswered = []
        reduced_view = None
        if earlier is not None and not self._db.suspects and earlier.own_port is not None:
            from emu.manager.discovery.revisit import Revisit  # noqa: PLC0415 - importing it takes 2 ms

            discovery.nodes = earlier.nodes
            discovery.own_port = earlier.own_port
            revisit = Revisit(discovery, self._queue)
            if (yield Batch([revisit.first_request()])) or not revisit.prune():
                self._db.rare_paths.add(RarePath.REVISIT_FAILED)
                return (yield from self._discover(None))
            if probes := discovery.probes_of_unlinked_ports(revisit.read_again if active_view else discovery.nodes):
                yield from self._probe(probes)
            elif active_view is not None:
                reduced_view = revisit.reduce(active_view)
        else:
            yield from self._probe([discovery.first_request()])
        while not discovery.conflicts and (probes := discovery.follow_ups()):
            yield from self._probe(probes)
        if earlier is not None and discovery.conflicts:
            return (yield from self._discover(None))
        return reduced_view

    def _new_discovery(self) -> Discovery:
        settings = self._settings
        arguments = self._queue, self._db.suspects, self._thorough, self._election.is_master
        if settings.discovery == "bfs":
            return Discovery(*arguments)
        from emu.manager.discovery.walks import ListedDiscovery, Walk  # noqa: PLC0415 - importing it takes 2 ms

        return ListedDiscovery(*arguments, Walk(settings.discovery, settings.max_smps, settings.seed))

    def _probe(self, probes: list[Request]) -> Steps[list[Request]]:
        """Send probes, and never abandon them for silence: one hung switch is silent on many directed paths."""
        return self._send(Batch(probes, silent_nodes_to_give_up=None))

    def _note_contradictions(self) -> bool:
        """Return True if replies contradict each other, which voids the pass. Their GUIDs are then suspects."""
        discovery = self._discovery
        doubted = {guid: self._where_to_believe(discovery.nodes[guid]) for guid in sorted(discovery.conflicts)}
        for guid, entrance, _ in discovery.impostors():
            if guid not in discovery.nodes:  # the node is no longer behind the ports where it was believed
                doubted.setdefault(guid, frozenset({entrance}))
        if doubted:
            self._db.suspects = {**self._db.suspects, **doubted}
            self._db.rare_paths.add(RarePath.CONTRADICTION)
        return bool(doubted)

    def _where_to_believe(self, node: SeenNode) -> frozenset[PortId]:
        """The neighbours' ports behind which the next pass is to believe a node's GUID.

        A node that was in the subnet before keeps its GUID against a newcomer.
        """
        view = self._db.discovered.view
        if view is not None and node.guid in view.nodes and node.guid not in self._db.suspects:
            return frozenset(link[:2] for link in view.nodes[node.guid].links.values())
        return frozenset({node.entrance} if node.is_switch else node.links.values())

    def _note_duplicates(self) -> None:
        """Warn of the suspects that do answer in two places, and clear the others."""
        paths: dict[int, list[bytes]] = {}
        for guid, _, path in self._discovery.impostors():
            paths.setdefault(guid, []).append(path)
        for guid, others in paths.items():
            kept = mad.path_text(self._discovery.nodes[guid].path)
            other = mad.path_text(min(others, key=len))
            self.duplicates.append(
                f"duplicate GUID {guid:#018x} at directed paths {kept} and {other}; only the first is routed"
            )
        self._db.suspects = {guid: places for guid, places in self._db.suspects.items() if guid in paths}

    # Configuration

    def _configure(self, view: Fabric) -> Steps[None]:
        db = self._db
        discovery = self._discovery
        if not self._is_reduced:
            yield from self._send(Batch(fdr10_requests(view, discovery), harmless_refusal=lambda request: True))
        yield "addressing"
        if self._is_reduced:
            self._adopt(view)
            if db.multicast is not None:
                db.multicast.take_view(view, discovery, db.p_keys)
        elif not (yield from self._assign_lids(view)):
            return
        self._unwritten_before, db.unwritten = db.unwritten, set()
        all_read = yield from self._send_to_tables(db.programmer.read_requests(view, discovery))

        yield "routing"
        former = db.routes.routing
        yield from choose_routing(db, all_answered=not self.unanswered)
        if db.routes.routing is None:
            return
        multicast = db.multicast  # read once: if the first join comes later in this sweep, its trees wait for the next
        if multicast and (unicast := db.routes.from_engine):
            db.routes.from_engine = multicast.plan_trees(unicast)
            if db.routes.from_engine is not unicast:
                yield from choose_routing(db, all_answered=not self.unanswered)

        yield "programming"
        update = None
        if db.programmer.knows_of_routes:
            from emu.manager.configure.updating import Update  # noqa: PLC0415 - importing it takes 6 ms

            update = Update(db, former, self._send_to_tables)
        if not (yield from self._program_routes(view, db.routes.routing, update, all_read)):
            return
        # P_Keys come before activation, so that no port is ever Active with more access than it is meant to have.
        if not (yield from self._send_to_tables(self._p_key_and_mft_requests(view))):
            return

        yield "activation"
        if not self._is_reduced:
            yield from self._send(Batch(ports.arming_requests(view.nodes.values(), discovery), ports.already_there))
            # A host that has not taken its LID would start to work under an old one.
            ready = (node for node in view.nodes.values() if node.guid not in self._without_lid or node.is_switch)
            yield from self._send(Batch(ports.activating_requests(ready, discovery), ports.already_there))
        if multicast is not None:
            yield from self._send(Batch(multicast.reregister_requests(discovery)))
        if update is not None:
            yield from update.approach_final_levels()
        db.discovered.all_active = not self.unanswered and len(view.nodes) == len(discovery.nodes)

    def _assign_lids(self, view: Fabric) -> Steps[bool]:
        """Return False if the ports cannot all be given LIDs."""
        db = self._db
        discovery = self._discovery
        try:
            if db.lids.assign(view, discovery, db.discovered.view, self._settings.lmc):
                db.rare_paths.add(RarePath.LARGER_SIDE)
        except (LimitError, RoutingError) as error:
            db.routes.error = error
            return False
        finally:
            self._adopt(view)
        requests = list(ports.lid_requests(view, view.nodes.values(), discovery, self._settings.subnet_prefix))
        if db.routes.routing:
            db.programmer.forget(self._targets(requests))  # these nodes have rebooted, or had another manager
        if db.multicast or self._settings.partitions or _hosts_use_multicast(discovery):
            db.start_multicast().take_view(view, discovery, db.p_keys, readdressed=self._targets(requests))
        self._without_lid = self._targets((yield from self._send(Batch(requests))))
        return True

    def _adopt(self, view: Fabric) -> None:
        self._db.discovered.view = view
        self._db.discovered.discovery = self._discovery
        self._db.p_keys = PKeyManager(self._settings.partitions, view)

    def _program_routes(self, view: Fabric, routing: Routing, update: "Update | None", all_read: bool) -> Steps[bool]:
        """Write the SL-to-VL tables, the LFTs and the port groups. Return False if a switch has not answered."""
        programmer = self._db.programmer
        send = self._send_to_tables
        switches = [self._discovery.nodes[switch.guid] for switch in view.switches]
        groups = GroupPlan(routing.tables, programmer.port_groups)
        if update is not None:
            if not (all_read and (yield from update.stop_adapting(groups, switches)) and (yield from update.write())):
                return False
        else:
            yield from send(programmer.write_requests(view, self._discovery, routing.tables, groups=groups))
        if routing.tables.groups is None:
            return True
        if not (yield from send(itertools.chain.from_iterable(map(groups.write_requests, switches)))):
            return False
        return (yield from send(groups.enable_requests(switches)))

    def _p_key_and_mft_requests(self, view: Fabric) -> Iterator[Request]:
        db = self._db
        programmer = db.programmer
        multicast = db.multicast
        for guid, node in view.nodes.items():
            if multicast is None and db.p_keys.is_default and not programmer.blocks.get(guid):
                continue
            seen = self._discovery.nodes[guid]
            yield from programmer.block_requests(seen, db.p_keys.blocks(node, seen), is_default=db.p_keys.is_default)
            if node.is_switch:
                wanted = programmer.mft_blocks(seen, multicast.trees.blocks if multicast else {}, with_unused=False)
                yield from programmer.block_requests(seen, wanted, is_default=multicast is None)
        if not self._is_reduced:
            yield from db.p_keys.enforcement_requests(view.switches, self._discovery)

    # Sending

    def _send(self, batch: Batch) -> Steps[list[Request]]:
        """Send a batch, note the requests that failed, and return them."""
        failed = yield batch
        self.unanswered += [request.failure for request in failed]
        self._was_refused |= any(map(was_refused, failed))
        return failed

    def _send_to_tables(self, requests: Iterator[Request]) -> Steps[bool]:
        """Send reads or writes of tables. Return False if a node fails that did not fail in the last sweep.

        A node that keeps failing is passed over, since it must not hold up the others.
        """
        first = next(requests, None)
        if first is None:
            return True
        self._has_touched_tables = True
        failing = self._targets((yield from self._send(Batch(itertools.chain((first,), requests)))))
        self._db.programmer.forget(failing)
        self._db.unwritten |= failing
        return failing <= self._unwritten_before

    def _targets(self, requests: Iterable[Request]) -> set[int]:
        """The GUIDs of the nodes that these requests go to."""
        nodes = map(self._discovery.node_at, {request.path for request in requests})
        return {node.guid for node in nodes if node is not None}


def _hosts_use_multicast(discovery: Discovery) -> bool:
    """Whether any host supports ClientReregister, and so may have joined groups under an earlier manager."""
    infos = (info for node in discovery.nodes.values() if not node.is_switch for info in node.port_infos.values())
    return any(map(port_info.can_reregister, infos))


def light_sweep(db: SubnetDatabase, left_out: Collection[int] = ()) -> Steps[bool]:
    """Ask the manager's own port and each switch that is not `left_out`. Return True if all is as it was."""
    view = db.discovered.view
    discovery = db.discovered.discovery
    if view is None or view.origin is None or discovery is None or view.origin.guid not in discovery.nodes:
        return False

    def on_own_port(before: bytes, data: bytes) -> None:
        if port_info.state_of(data) != port_info.state_of(before):
            raise ChangeSeenError

    def on_switch_info(switch: SeenNode, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        if info.port_state_change:
            raise ChangeSeenError
        if db.programmer.lft_top(switch.guid) not in (None, info.linear_top):
            db.strikes[switch.guid] += 1
            raise ChangeSeenError

    own_guid, own_port = view.origin
    own_info = discovery.nodes[own_guid].port_infos.get(own_port, bytes(64))
    liars = db.liars
    requests = [Request(LOCAL_PATH, mad.GET, mad.PORT_INFO, own_port, b"", on_own_port, own_info)]
    requests += [
        Request(node.path, mad.GET, mad.SWITCH_INFO, 0, b"", on_switch_info, node)
        for guid, node in discovery.nodes.items()
        if node.is_switch and guid in view.nodes and guid not in liars and guid not in left_out
    ]
    try:
        return not (yield Batch(requests))
    except ChangeSeenError:
        return False


def redundant_switches(db: SubnetDatabase) -> set[int]:
    """Choose switches that a light sweep need not ask, since each of their cables leads to a switch that it asks."""
    nodes = db.discovered.view.nodes if db.discovered.view and not db.liars else {}
    chosen: set[int] = set()
    for guid, node in nodes.items():
        peers = (link.peer_guid for link in node.links.values())
        if node.is_switch and all(nodes[peer].is_switch and peer != guid and peer not in chosen for peer in peers):
            chosen.add(guid)
    return chosen
