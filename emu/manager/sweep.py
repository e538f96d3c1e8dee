"""One heavy sweep: discover, address, route, program, activate, and see whether anything moved meanwhile."""

import enum
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import attrs

from emu.base.errors import EmuError, LimitError, RoutingError
from emu.base.limits import MAX_DIRECTED_HOPS
from emu.base.text import counted
from emu.fabric.lids import assign_lids
from emu.fabric.model import Fabric
from emu.manager import planning, ports
from emu.manager.discovery import Discovery, Found, Place
from emu.manager.programming import Programmer, subject_of
from emu.manager.settings import ManagerSettings
from emu.manager.view import build_view, vendor_speed_queries
from emu.manager.window import Excuse, Request, SmpWindow, describe
from emu.routing.contract import Routing
from emu.wire import mad, port_info
from emu.wire.attributes import SwitchInfo

PHASES = ("discovery", "addressing", "routing", "programming", "activation", "confirmation")
_MOST_NAMED = 5


class Batch(NamedTuple):
    """Requests that must all be answered, or given up, before a sweep goes on."""

    requests: Iterable[Request]
    excuse: Excuse | None = None


Steps: TypeAlias = Generator[Batch | str, None, None]
"""A sweep yields batches, and the name of each phase as it begins."""


class Outcome(enum.StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    DISTURBED = "disturbed"


@attrs.define
class Knowledge:
    """What a manager carries from one sweep to the next."""

    view: Fabric | None = None
    discovery: Discovery | None = None
    routing: Routing | None = None
    routing_error: EmuError | None = None
    unroutable: Fabric | None = None
    lids: dict[int, int] = attrs.Factory(dict)
    suspects: dict[int, frozenset[Place]] = attrs.Factory(dict)
    programmer: Programmer = attrs.Factory(Programmer)
    took_over: bool = False
    ports_with_lmc: int = 0


class HeavySweep:
    """It does no I/O: whoever runs `steps()` puts each batch through `window`."""

    def __init__(self, known: Knowledge, settings: ManagerSettings, window: SmpWindow, thorough: bool) -> None:
        self._known, self._settings, self._window = known, settings, window
        self._discovery = Discovery(window.queue, known.suspects, thorough or bool(known.suspects))
        self._touched_tables = False
        self.outcome = Outcome.DISTURBED
        self.unanswered: list[str] = []
        self.duplicates: list[str] = []

    def steps(self) -> Steps:
        try:
            yield from self._run()
        finally:
            if self.outcome is Outcome.DISTURBED and self._touched_tables:
                self._known.programmer.forget()  # a moved cable may have led a request to another switch

    def _run(self) -> Steps:
        known, discovery = self._known, self._discovery
        yield "discovery"
        yield from self._ask([discovery.first_request()])
        while not discovery.conflicts and (follow_ups := discovery.follow_ups()):
            yield from self._ask(follow_ups)
        if not self._is_consistent():
            return
        self.unanswered += [
            f"port {port} at directed path {mad.path_text(node.path)} leads past {MAX_DIRECTED_HOPS} hops"
            for node, port in discovery.too_deep
        ]
        view = build_view(discovery, self._settings.switch_order)
        if view is not None:
            yield from self._ask(vendor_speed_queries(view, discovery), lambda request, data: True)
            yield from self._configure(view)
            yield "confirmation"
            if not (yield from light_sweep(known, self._window)):
                return
        self._name_duplicates()
        self.outcome = Outcome.PARTIAL if self.unanswered else Outcome.COMPLETE

    def _configure(self, view: Fabric) -> Steps:
        known, discovery = self._known, self._discovery
        yield "addressing"
        with_lmc = sum(node.addresses[port].lmc > 0 for node, port in view.end_ports())
        known.ports_with_lmc = max(known.ports_with_lmc, with_lmc)
        known.view, known.discovery = view, discovery
        try:
            self._remember(assign_lids(view, known.lids))
        except LimitError as error:
            known.routing_error = error
            return
        yield from self._ask(ports.address_requests(view, discovery))
        yield from self._ask_of_tables(known.programmer.read_requests(view, discovery))
        yield "routing"
        self._route(view)
        if known.routing is not None:
            yield "programming"
            yield from self._ask_of_tables(known.programmer.write_requests(view, discovery, known.routing.tables))
            yield "activation"
            yield from self._ask(ports.arming_requests(view, discovery), ports.already_there)
            yield from self._ask(ports.activating_requests(view, discovery), ports.already_there)

    def _remember(self, lids: dict[int, int]) -> None:
        in_use = set(lids.values())
        self._known.lids = {guid: lid for guid, lid in self._known.lids.items() if lid not in in_use} | lids

    def _route(self, view: Fabric) -> None:
        known = self._known
        if view == known.unroutable:
            return
        try:
            if known.routing is not None:
                known.routing = planning.reroute(view, self._settings, known.routing)
            else:
                held = known.programmer.held_tables(view)
                known.took_over = held is not None
                known.routing = planning.first_routing(view, self._settings, held)
        except RoutingError as error:
            known.routing_error, known.unroutable = error, view
        else:
            known.routing_error = known.unroutable = None

    def _ask(self, requests: Iterable[Request], excuse: Excuse | None = None) -> Steps:
        yield Batch(requests, excuse)
        self.unanswered += [f"no answer to {describe(request)}" for request in self._window.failed]

    def _ask_of_tables(self, requests: Iterator[Request]) -> Steps:
        first = next(requests, None)
        if first is not None:
            self._touched_tables = True
            yield from self._ask(itertools.chain((first,), requests))
            for request in self._window.failed:
                self._known.programmer.forget(subject_of(request).guid)

    def _is_consistent(self) -> bool:
        """If not, say where the next sweep is to believe each GUID that is in doubt."""
        known, discovery = self._known, self._discovery
        doubted = {guid: self._entrances(discovery.nodes[guid]) for guid in sorted(discovery.conflicts)}
        for guid, place, _ in discovery.impostors():
            if guid not in discovery.nodes:  # it has left the place where it was believed
                doubted.setdefault(guid, frozenset({place}))
        known.suspects = known.suspects | doubted
        return not doubted

    def _entrances(self, node: Found) -> frozenset[Place]:
        """A node that was in the subnet before keeps its GUID against a newcomer."""
        view = self._known.view
        if view is not None and node.guid in view.nodes and node.guid not in self._known.suspects:
            return frozenset(link[:2] for link in view.nodes[node.guid].links.values())
        return frozenset({node.entrance} if node.is_switch else node.links.values())

    def _name_duplicates(self) -> None:
        known, discovery = self._known, self._discovery
        paths: dict[int, list[bytes]] = {}
        for guid, _, path in discovery.impostors():
            paths.setdefault(guid, []).append(path)
        for guid, others in paths.items():
            kept, other = mad.path_text(discovery.nodes[guid].path), mad.path_text(min(others, key=len))
            self.duplicates.append(
                f"duplicate GUID {guid:#018x} at directed paths {kept} and {other}; only the first is routed"
            )
        known.suspects = {guid: places for guid, places in known.suspects.items() if guid in paths}

    def warnings(self) -> list[str]:
        named = sorted(self.unanswered, key=lambda text: (len(text), text))
        found = [f"the result is partial: {text}" for text in named[:_MOST_NAMED]]
        if len(named) > _MOST_NAMED:
            found.append(f"{counted(len(named) - _MOST_NAMED, 'more request')} went unanswered")
        return found + self.duplicates


def light_sweep(known: Knowledge, window: SmpWindow) -> Generator[Batch, None, bool]:
    """Ask the manager's own port, and each switch, whether a link has changed. True if all is as it was."""
    view, discovery = known.view, known.discovery
    if view is None or view.origin is None or discovery is None:
        return False
    signs: list[Found] = []

    def changed(node: Found) -> None:
        signs.append(node)
        window.abandon()

    def on_own_port(node: Found, data: bytes) -> None:
        if port_info.STATE.read(data) != port_info.STATE.read(node.infos[own_port]):
            changed(node)

    def on_switch_info(node: Found, data: bytes) -> None:
        info = SwitchInfo.unpack(data)
        if info.port_state_change or known.programmer.expected_top(node.guid) not in (None, info.linear_top):
            changed(node)

    own, own_port = discovery.nodes[view.origin.guid], view.origin.port
    switches = [node for node in discovery.nodes.values() if node.is_switch and node.guid in view.nodes]
    requests: list[Request] = [(own.path, mad.GET, mad.PORT_INFO, own_port, b"", on_own_port, own)]
    yield Batch(requests + [(node.path, mad.GET, mad.SWITCH_INFO, 0, b"", on_switch_info, node) for node in switches])
    return not signs and not window.failed
