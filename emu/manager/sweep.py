"""One heavy sweep: discover, elect, address, route, program, activate, and see whether anything moved meanwhile."""

import enum
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from emu.base.errors import LimitError, RoutingError
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.mad.requests import Request
from emu.manager.batches import Batch, Steps, was_refused
from emu.manager.configure import blocks, planning, ports
from emu.manager.configure.partitioning import PKeyPlan
from emu.manager.configure.port_groups import GroupPlan
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.light_sweep import light_sweep
from emu.manager.discovery.survey import Place, SeenNode, node_at
from emu.manager.discovery.view import build_view, vendor_speed_queries
from emu.manager.election import Election
from emu.manager.rare import RarePath
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing
from emu.wire import mad, port_info

PHASES = ("discovery", "addressing", "routing", "programming", "activation", "confirmation")
_MOST_NAMED = 5


class Outcome(enum.StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    DISTURBED = "disturbed"
    YIELDED = "yielded"
    """The subnet is another manager's to configure."""


class HeavySweep:
    """It does no I/O: the manager's task runs `steps()`. Replies add further requests to `queue`."""

    def __init__(
        self, db: SubnetDatabase, settings: ManagerSettings, election: Election, queue: deque[Request], thorough: bool
    ) -> None:
        self._db = db
        self._settings = settings
        self._election = election
        self._queue = queue
        common = queue, db.discovered.suspects, thorough or bool(db.discovered.suspects), election.is_master
        self._discovery = Discovery(*common)
        if settings.discovery != "bfs":
            from emu.manager.discovery.walks import ListedDiscovery, Walk  # noqa: PLC0415 - it takes 2 ms

            self._discovery = ListedDiscovery(*common, Walk(settings.discovery, settings.max_smps, settings.seed))
        self._touched_tables = self._refused = False
        self._failed_before: set[int] = set()
        self._unaddressed: set[int] = set()
        self._running: Fabric | None = None
        """The last sweep's view, if that sweep left every port addressed and Active."""
        self._left: Fabric | None = None
        """The new view, if it is only that one less some cables and nodes. No port then needs a Set."""
        self.outcome = Outcome.DISTURBED
        self.unanswered: list[str] = []
        self.duplicates: list[str] = []

    def steps(self) -> Steps[None]:
        try:
            yield from self._run()
        finally:
            # A moved cable may have led a request to another switch, and another master writes what it likes.
            if self.outcome is Outcome.YIELDED or (self.outcome is Outcome.DISTURBED and self._touched_tables):
                self._db.installed.programmer.forget()

    def _run(self) -> Steps[None]:
        db = self._db
        yield "discovery"
        earlier = db.discovered.discovery if db.discovered.can_revisit else None
        self._running = db.discovered.view if db.discovered.all_active else None
        db.discovered.can_revisit = False
        db.discovered.all_active = False
        if not (yield from self._discover(earlier)):
            return
        if not (yield from self._election.contest(self._discovery)):
            self.outcome = Outcome.YIELDED
            return
        if self._discovery.left_changes_set and not (yield from self._discover(self._discovery)):
            return
        discovery = self._discovery
        db.strikes.update(discovery.kept_changes_set)
        self.unanswered += [
            f"port {port} at directed path {mad.path_text(node.path)} leads past {MAX_DIRECTED_HOPS} hops"
            for node, port in discovery.too_deep
        ]
        view = self._left or build_view(discovery, self._settings)
        if view is None:
            db.installed.programmer.forget()
        else:
            if self._left is None:
                yield from self._ask(vendor_speed_queries(view, discovery), lambda request: True)
            yield from self._configure(view)
            yield "confirmation"
            if not (yield from light_sweep(db)):
                return
            if db.multicast is not None:
                db.multicast.confirm()
        self._name_duplicates()
        self.outcome = Outcome.PARTIAL if self.unanswered else Outcome.COMPLETE
        db.discovered.can_revisit = view is not None and not (
            self._refused or db.discovered.suspects or discovery.too_deep
        )

    def _discover(self, earlier: Discovery | None) -> Steps[bool]:
        """From scratch, or as far as an earlier discovery no longer holds. False if the answers contradict."""
        discovery = self._discovery = self._discovery.another(self._election.is_master)
        self.unanswered, self._left = [], None
        if earlier is not None and not self._db.discovered.suspects and earlier.own_port is not None:
            from emu.manager.discovery.revisit import Revisit  # noqa: PLC0415 - it takes 2 ms

            discovery.nodes, discovery.own_port = earlier.nodes, earlier.own_port
            revisit = Revisit(discovery, self._queue)
            if (yield Batch([revisit.first_request()])) or not revisit.prune():
                self._db.rare_paths.add(RarePath.REVISIT_FAILED)
                return (yield from self._discover(None))
            running, self._running = self._running, None  # a second pass starts from what the first has changed
            if loose_ends := discovery.loose_ends(revisit.read_again if running else None):
                yield from self._explore(loose_ends)
            elif running is not None:
                self._left = revisit.what_is_left_of(running)
        else:
            yield from self._explore([discovery.first_request()])
        while not discovery.conflicts and (follow_ups := discovery.follow_ups()):
            yield from self._explore(follow_ups)
        if earlier is not None and discovery.conflicts:
            return (yield from self._discover(None))
        return self._is_consistent()

    def _configure(self, view: Fabric) -> Steps[None]:
        db = self._db
        discovery = self._discovery
        yield "addressing"
        if self._left is not None:
            self._adopt(view)
            if db.multicast is not None:
                db.multicast.take_view(view, discovery, db.p_keys, set())
        elif not (yield from self._address(view)):
            return
        self._failed_before = db.installed.unwritten
        db.installed.unwritten = set()
        all_read = yield from self._ask_of_tables(db.installed.programmer.read_requests(view, discovery))
        yield "routing"
        former = db.routes.routing
        yield from planning.choose_routing(db, self._settings, whole=not self.unanswered)
        if db.routes.routing is not None:
            multicast = db.multicast  # a first join may start them at any time
            if (
                multicast
                and db.routes.from_engine
                and (fitting := multicast.plan(db.routes.from_engine)) is not db.routes.from_engine
            ):
                db.routes.from_engine = fitting
                yield from planning.choose_routing(db, self._settings, whole=not self.unanswered)
            yield "programming"
            if not (yield from self._program_routes(view, former, all_read)):
                return
            # These come before activation, so that no port is ever Active with more access than it is meant to have.
            if not (yield from self._ask_of_tables(self._p_key_and_multicast_requests(view))):
                return
            yield "activation"
            if self._left is None:
                yield from self._ask(ports.arming_requests(view.nodes.values(), discovery), ports.already_there)
                # A host that has not taken its LID would start to work under an old one.
                ready = (node for node in view.nodes.values() if node.is_switch or node.guid not in self._unaddressed)
                yield from self._ask(ports.activating_requests(ready, discovery), ports.already_there)
            if multicast is not None:
                yield from self._ask(multicast.reminders(discovery))
            db.discovered.all_active = not self.unanswered and len(view.nodes) == len(discovery.nodes)

    def _program_routes(self, view: Fabric, former: Routing | None, all_read: bool) -> Steps[bool]:
        """False if the sweep must end, as a switch has not answered."""
        db = self._db
        programmer = db.installed.programmer
        assert db.routes.routing is not None
        tables = db.routes.routing.tables
        groups = GroupPlan(tables, programmer.port_groups)
        switches = [self._discovery.nodes[switch.guid] for switch in view.switches]

        def ask_each(requests_of: Callable[[SeenNode], Iterable[Request]]) -> Steps[bool]:
            return self._ask_of_tables(itertools.chain.from_iterable(map(requests_of, switches)))

        if not programmer.holds_routes:
            yield from self._ask_of_tables(programmer.write_requests(view, self._discovery, tables, groups=groups))
        else:
            from emu.manager.configure.updating import stop_adapting, update_tables  # noqa: PLC0415 - 6 ms

            if not (
                all_read
                and (yield from stop_adapting(db, former, groups, ask_each))
                and (yield from update_tables(db, former, self._settings.routing.max_lanes, self._ask_of_tables))
            ):
                return False
        if tables.groups is None:
            return True
        return (yield from ask_each(groups.write_requests)) and (yield from ask_each(groups.start_requests))

    def _address(self, view: Fabric) -> Steps[bool]:
        db = self._db
        discovery = self._discovery
        try:
            if db.addresses.choose(view, discovery, db.discovered.view, self._settings.lmc):
                db.rare_paths.add(RarePath.LARGER_SIDE)
        except (LimitError, RoutingError) as error:
            db.routes.error = error
            return False
        finally:
            self._adopt(view)
        addressing = list(ports.address_requests(view, view.nodes.values(), discovery, self._settings.subnet_prefix))
        db.installed.programmer.forget(
            self._nodes_of(addressing) if db.routes.routing else ()
        )  # someone else has been there
        if db.multicast or self._settings.partitions or _hosts_use_multicast(discovery):
            db.start_multicast(self._settings).take_view(view, discovery, db.p_keys, self._nodes_of(addressing))
        self._unaddressed = self._nodes_of((yield from self._ask(addressing)))
        return True

    def _adopt(self, view: Fabric) -> None:
        self._db.discovered.view = view
        self._db.discovered.discovery = self._discovery
        self._db.p_keys = PKeyPlan(self._settings.partitions, view)

    def _p_key_and_multicast_requests(self, view: Fabric) -> Iterator[Request]:
        db = self._db
        p_keys = db.p_keys
        multicast = db.multicast
        for guid, node in view.nodes.items():
            if multicast is None and p_keys.is_default and not db.installed.programmer.other_blocks.get(guid):
                continue
            seen = self._discovery.nodes[guid]
            held = db.installed.programmer.other_blocks.setdefault(guid, {})
            yield from blocks.write_requests(seen, p_keys.blocks(node, seen), held, as_at_power_on=p_keys.is_default)
            if node.is_switch:
                wanted = blocks.multicast_blocks(seen, multicast.trees.blocks.get(guid, {}) if multicast else {}, held)
                yield from blocks.write_requests(seen, wanted, held, as_at_power_on=multicast is None)
        if self._left is None:
            yield from p_keys.filter_requests(view.nodes.values(), self._discovery)

    def _ask(
        self, requests: Iterable[Request], harmless_refusal: Callable[[Request], bool] | None = None
    ) -> Steps[list[Request]]:
        return self._note((yield Batch(requests, harmless_refusal)))

    def _explore(self, probes: list[Request]) -> Steps[None]:
        """One hung switch is silent behind many ports, so that is no reason to give up."""
        self._note((yield Batch(probes, silent_nodes_to_give_up=None)))

    def _note(self, failed: list[Request]) -> list[Request]:
        self.unanswered += [request.failure for request in failed]
        self._refused |= any(map(was_refused, failed))
        return failed

    def _ask_of_tables(self, requests: Iterator[Request]) -> Steps[bool]:
        """False if a node failed that did not in the last sweep. One that keeps failing must not hold up the rest."""
        first = next(requests, None)
        if first is not None:
            self._touched_tables = True
            failed = yield from self._ask(itertools.chain((first,), requests))
            self._db.installed.programmer.forget(nodes := self._nodes_of(failed))
            self._db.installed.unwritten |= nodes
            return nodes <= self._failed_before
        return True

    def _nodes_of(self, requests: list[Request]) -> set[int]:
        nodes = (node_at(self._discovery.nodes, path) for path in {request.path for request in requests})
        return {node.guid for node in nodes if node is not None}

    def _is_consistent(self) -> bool:
        """If not, say where the next sweep is to believe each GUID that is in doubt."""
        db = self._db
        discovery = self._discovery
        doubted = {guid: self._entrances(discovery.nodes[guid]) for guid in sorted(discovery.conflicts)}
        for guid, place, _ in discovery.impostors():
            if guid not in discovery.nodes:  # it has left the place where it was believed
                doubted.setdefault(guid, frozenset({place}))
        db.discovered.suspects = db.discovered.suspects | doubted
        if doubted:
            db.rare_paths.add(RarePath.CONTRADICTION)
        return not doubted

    def _entrances(self, node: SeenNode) -> frozenset[Place]:
        """A node that was in the subnet before keeps its GUID against a newcomer."""
        view = self._db.discovered.view
        if view is not None and node.guid in view.nodes and node.guid not in self._db.discovered.suspects:
            return frozenset(link[:2] for link in view.nodes[node.guid].links.values())
        return frozenset({node.entrance} if node.is_switch else node.links.values())

    def _name_duplicates(self) -> None:
        db = self._db
        discovery = self._discovery
        paths: dict[int, list[bytes]] = {}
        for guid, _, path in discovery.impostors():
            paths.setdefault(guid, []).append(path)
        for guid, others in paths.items():
            kept, other = mad.path_text(discovery.nodes[guid].path), mad.path_text(min(others, key=len))
            self.duplicates.append(
                f"duplicate GUID {guid:#018x} at directed paths {kept} and {other}; only the first is routed"
            )
        db.discovered.suspects = {guid: places for guid, places in db.discovered.suspects.items() if guid in paths}

    def warnings(self) -> list[str]:
        named = sorted(self.unanswered, key=lambda text: (len(text), text))
        found = [f"the result is partial: {text}" for text in named[:_MOST_NAMED]]
        if len(named) > _MOST_NAMED:
            found.append(f"{counted(len(named) - _MOST_NAMED, 'more request')} went unanswered")
        return found + self.duplicates


def _hosts_use_multicast(discovery: Discovery) -> bool:
    """They may have joined groups under an earlier manager."""
    infos = (info for node in discovery.nodes.values() if not node.is_switch for info in node.infos.values())
    return any(map(port_info.can_reregister, infos))
