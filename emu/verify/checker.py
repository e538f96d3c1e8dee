"""The verdict on a set of tables. It reads only the cabling and the tables, and shares no code with the routers."""

from collections.abc import Collection, Iterator

import attrs
import numpy as np

from emu.fabric.guards import require_loaded
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.verify.cycles import find_cycle
from emu.verify.distances import distances
from emu.verify.flows import Flows
from emu.verify.forwarding import Routes, TableView, routes_in_batches
from emu.verify.imbalance import find_imbalance
from emu.verify.lanes import Lanes
from emu.verify.outcome import Outcome
from emu.verify.paths import Path, trace_paths
from emu.verify.slow_links import slow_links
from emu.verify.verdict import Channel, ChannelLoad, Failure, Verdict
from emu.verify.wiring import NOWHERE, Flags, Indices, Targets, Wiring, distinct, every_lid

_EXAMPLES = 5


def check(fabric: Fabric, tables: Tables, *, inactive: Collection[End] = ()) -> Verdict:
    """Follow the path from every host port of a subnet to every LID of every other, and to every switch and back.

    A pair fails if one of its paths does. Hops, detours and loads are those of the base LIDs.
    LIDs are those of `tables`. A cable with an end in `inactive`, or in that of `tables`, carries nothing.
    """
    require_loaded(Fabric, fabric=fabric)
    require_loaded(Tables, tables=tables)
    checker = Checker(Wiring(fabric, tables.inactive.union(inactive)), tables)
    checker.run()
    return checker.verdict_with_multicast()


def check_with_other_levels(fabric: Fabric, tables: Tables, other: Tables) -> Verdict:
    """Of the same routes under two sets of SLs, where each host may use either. The first is sound by itself."""
    wiring = Wiring(fabric)
    checkers = Checker(wiring, tables), Checker(wiring, other)
    for checker in checkers:
        checker.run()
    tails, heads = np.hstack([checker.flows.dependencies.edges() for checker in checkers])
    verdict = checkers[1 if checkers[1].verdict.failures else 0].verdict_with_multicast()
    return attrs.evolve(verdict, credit_loop=checkers[0].credit_loop(find_cycle(tails, heads)))


class Checker:
    """It runs once. What it has found then is there for a later check to build on."""

    verdict: Verdict

    def __init__(self, wiring: Wiring, tables: Tables) -> None:
        self.wiring, self.tables = wiring, tables
        self.lanes = Lanes(wiring, tables)
        self.flows = Flows(wiring, self.lanes)
        self._adaptive = None
        if tables.groups:
            from emu.verify.adaptive import AdaptivePaths  # noqa: PLC0415 - it takes 1 ms

            self._adaptive = AdaptivePaths(wiring, tables, self.lanes, self.flows)
        self.hosts, self.switches = wiring.host_targets(tables.lids), wiring.switch_targets(tables.lids)
        self._lid_counts = wiring.lid_counts(tables.lmcs)
        self._failed: dict[tuple[bool, Outcome], int] = {}
        self._examples: dict[tuple[bool, Outcome], list[Path]] = {}
        self._failed_answers: dict[Outcome, Failure] = {}
        self.total_hops = self._detours = self._stray_entries = self._looping_entries = 0
        self._failed_aggregation_pairs = 0
        self._detour_examples: list[tuple[Path, int]] = []
        self._entry_examples: list[Path] = []
        self.longest: Indices = np.zeros(len(wiring.hosts), np.intp)
        """By destination host: the most hops."""
        self.troubled_lids: list[int] = []
        """The destinations with a failure, a detour or a bad entry."""

    def run(self, hosts: Indices | None = None, switches: Indices | None = None) -> Verdict:
        """Follow the paths to these destinations, by default all."""
        wiring = self.wiring
        self.follow_hosts(np.arange(len(wiring.hosts)) if hosts is None else hosts)
        self._check_hosts_off_the_switches()
        self._follow_switches(np.arange(wiring.switch_count) if switches is None else switches)
        failures = [
            Failure(outcome, to_switches, count, self._examples[to_switches, outcome])
            for (to_switches, outcome), count in sorted(self._failed.items())
        ]
        failures += self._answers_worth_telling(failures)
        failed_pairs = sum(failure.count for failure in failures if not failure.to_switches)
        senders = np.array(wiring.switch_guids, np.uint64)[wiring.channel_switch]
        holders = self._lid_holders()
        self.verdict = Verdict(
            fabric=wiring.fabric,
            host_ports=len(wiring.hosts),
            failures=failures,
            failed_aggregation_pairs=self._failed_aggregation_pairs,
            credit_loop=self.credit_loop(self.flows.dependencies.cycle()),
            lanes=max(1, int(self.flows.lanes_used.sum())),
            mean_hops=self.total_hops / max(1, len(wiring.hosts) * (len(wiring.hosts) - 1) - failed_pairs),
            max_hops=int(self.longest.max(initial=0)),
            detours=self._detours,
            detour_examples=self._detour_examples,
            load=ChannelLoad(senders, wiring.channel_port, self.flows.channel_routes),
            ports_without_lid=holders.pop(0, []),
            shared_lids=holders,
            stray_entries=self._stray_entries,
            looping_entries=self._looping_entries,
            entry_examples=self._entry_examples,
            adaptive_switches=len(groups.sl_masks.keys() | groups.unknown) if (groups := self.tables.groups) else 0,
            slow_links=slow_links(wiring),
            imbalance=None if failed_pairs else find_imbalance(wiring, self.flows.channel_routes),
            wiring=wiring,
        )
        return self.verdict

    def verdict_with_multicast(self) -> Verdict:
        """After `run`, whose verdict is of unicast alone."""
        if self.tables.multicast is None:
            return self.verdict
        from emu.verify.multicast import check_multicast  # noqa: PLC0415 - it takes 4 ms

        multicast, (tails, heads) = check_multicast(self.wiring, self.tables, self.tables.multicast)
        loop = self.verdict.credit_loop
        if loop is None:
            edges = self.flows.dependencies.edges()
            loop = self.credit_loop(find_cycle(np.append(edges[0], tails), np.append(edges[1], heads)))
            multicast = attrs.evolve(multicast, closes_credit_loop=loop is not None)
        return attrs.evolve(self.verdict, credit_loop=loop, multicast=multicast)

    def follow_hosts(self, chosen: Indices) -> None:
        wiring, lanes = self.wiring, self.lanes
        leaves = distinct(lanes.home[lanes.compute_size > 0])
        # The last row and column stand for the switches with no compute port, whose paths are never detours.
        fewest = np.full((len(leaves) + 1,) * 2, np.iinfo(np.uint8).max, np.uint8)
        fewest[:-1, :-1] = distances(wiring, leaves)
        source_leaf = np.where(lanes.compute_size > 0, leaves.searchsorted(lanes.home), NOWHERE)
        target_leaf = np.where(wiring.compute & (wiring.home != NOWHERE), leaves.searchsorted(wiring.home), NOWHERE)
        for batch, routes in routes_in_batches(wiring, self.tables, self.hosts.select(chosen), len(lanes.home)):
            hosts = chosen[batch]
            outcome = self._follow_lids(routes, self.hosts.lid[hosts], wiring.compute[hosts])
            for columns, lids, others in self._to_other_lids(self.hosts, hosts, self._lid_counts[hosts]):
                _add_failures(outcome, columns, self._follow_lids(others, lids, np.zeros(len(lids), bool)))
                self._note_bad_entries(others, hosts[columns], wiring.hosts, self.hosts)
            hops = routes.hops.take(lanes.home, axis=0)
            if self._adaptive:
                hops = np.maximum(hops, self._adaptive.hops(self.hosts.lid[hosts]))
            if outcome.any():
                hops[outcome != Outcome.DELIVERED] = 0
                self._note_failed_pairs(outcome, hosts)
            self.total_hops += int(hops.sum(axis=1, dtype=np.intp) @ lanes.size)
            self.longest[hosts] = hops.max(axis=0, initial=0)
            shortest = fewest.take(target_leaf[hosts], axis=0).take(source_leaf, axis=1).T
            self._note_detours(hops > shortest, shortest, hosts)
            self._note_bad_entries(routes, hosts, wiring.hosts, self.hosts)
            self._note_failed_answers(routes, hosts)

    def undelivered(self) -> Flags:
        """In place of `run`: whether the path to each host port's base LID fails, by [port, group of sources]."""
        fails = np.zeros((len(self.wiring.hosts), len(self.lanes.home)), bool)
        for hosts, routes in routes_in_batches(self.wiring, self.tables, self.hosts, len(self.lanes.home)):
            outcome = self._follow_lids(routes, self.hosts.lid[hosts], np.zeros(len(hosts), bool))
            fails[hosts] = outcome.T != Outcome.DELIVERED
        return fails

    def _follow_lids(self, routes: Routes, lids: Indices, counts_as_load: Flags) -> ByteArray:
        """The outcome by [group, column]. Management packets keep to the static path, so that must work as well."""
        if not self._adaptive:
            return self.flows.follow(routes, lids, counts_as_load)
        outcome = self.flows.follow(routes, lids, np.zeros(len(lids), bool))
        _add_failures(outcome, np.arange(len(lids)), self._adaptive.outcome(lids))
        return outcome

    def _to_other_lids(
        self, targets: Targets, which: Indices, lid_counts: Indices
    ) -> Iterator[tuple[Indices, Indices, Routes]]:
        """For each offset from the base LIDs: the places in `which` that have such a LID, the LIDs, and the routes."""
        for offset in range(1, int(lid_counts.max(initial=1))):
            columns = np.flatnonzero(lid_counts > offset)
            chosen = targets.select(which[columns])
            chosen = chosen._replace(lid=chosen.lid ^ offset)
            yield columns, chosen.lid, TableView(self.wiring, self.tables).routes(chosen)

    def _note_failed_pairs(self, outcome: ByteArray, hosts: Indices) -> None:
        lanes, ends = self.lanes, self.wiring.hosts
        own_group = np.arange(len(lanes.home))[:, None] == lanes.group_of[hosts]
        pairs = lanes.size[:, None] - own_group
        of_compute = (lanes.compute_size[:, None] - own_group) * self.wiring.compute[hosts]
        self._failed_aggregation_pairs += int((pairs - of_compute)[outcome != Outcome.DELIVERED].sum())
        for kind in _failures_among(outcome):
            failed = np.where(outcome == kind, pairs, 0)
            for group, column in _some(failed > 0, self._count(False, kind, int(failed.sum()))):
                source = next(host for host in np.flatnonzero(lanes.group_of == group) if host != hosts[column])
                self._examples[False, kind].append(self._trace(ends[source], ends[hosts[column]]))

    def _note_failed_answers(self, routes: Routes, hosts: Indices) -> None:
        """A switch answers a host, or sends a manager its traps, by its own entry for that port's base LID."""
        for kind in _failures_among(routes.outcome):
            failed = routes.outcome == kind
            so_far = self._failed_answers.get(kind) or Failure(kind, True, 0, [], is_way_back=True)
            cells = _some(failed, _EXAMPLES - len(so_far.examples))
            ends = [(self.wiring.switch_ends[switch], self.wiring.hosts[hosts[column]]) for switch, column in cells]
            examples = [*so_far.examples, *(self._trace(*pair) for pair in ends)]
            self._failed_answers[kind] = attrs.evolve(so_far, count=so_far.count + int(failed.sum()), examples=examples)

    def _answers_worth_telling(self, failures: list[Failure]) -> list[Failure]:
        """Where paths from hosts fail, so do many on the way back, and those tell nothing new."""
        if any(failure.outcome is not Outcome.UNKNOWN for failure in failures):
            return []
        answers = sorted(self._failed_answers.items())
        return [failure for kind, failure in answers if kind is not Outcome.UNKNOWN or not failures]

    def _note_detours(self, longer: Flags, shortest: ByteArray, hosts: Indices) -> None:
        if not longer.any():
            return
        wiring, lanes = self.wiring, self.lanes
        self.troubled_lids += self.hosts.lid[hosts[longer.any(axis=0)]].tolist()
        self._detours += int(longer.sum(axis=1) @ lanes.compute_size)
        for group, column in _some(longer, _EXAMPLES - len(self._detour_examples)):
            source = np.flatnonzero((lanes.group_of == group) & wiring.compute)[0]
            path = self._trace(wiring.hosts[source], wiring.hosts[hosts[column]])
            self._detour_examples.append((path, int(shortest[group, column])))

    def _note_bad_entries(self, routes: Routes, targets: Indices, ends: list[End], among: Targets) -> None:
        if not routes.outcome.any():
            return
        self.troubled_lids += among.lid[targets[routes.outcome.any(axis=0)]].tolist()
        stray = (routes.stop == Outcome.UNCABLED_PORT) | (routes.stop == Outcome.WRONG_PORT)
        looping = routes.outcome == Outcome.LOOP
        self._stray_entries += int(np.count_nonzero(stray))
        self._looping_entries += int(np.count_nonzero(looping))
        for switch, column in _some(stray | looping, _EXAMPLES - len(self._entry_examples)):
            self._entry_examples.append(self._trace(self.wiring.switch_ends[switch], ends[targets[column]]))

    def _check_hosts_off_the_switches(self) -> None:
        """Such a port's cable is inactive, or leads straight to another host: the only one that it may reach."""
        wiring = self.wiring
        for host in np.flatnonzero(wiring.home == NOWHERE):
            source = wiring.hosts[host]
            peer = wiring.fabric.cable(source).b
            others = len(wiring.hosts) - 1
            if not wiring.fabric.nodes[peer.guid].is_switch:
                self._note_path(self._trace(source, peer), 1)
                others -= 1
            if others:
                stranger = next(end for end in wiring.hosts if end not in (source, peer))
                self._note_path(self._trace(source, stranger), others)
                self._failed_aggregation_pairs += 0 if wiring.compute[host] else others

    def _note_path(self, path: Path, pairs: int) -> None:
        if not path.delivered and self._count(False, path.outcome, pairs):
            self._examples[False, path.outcome].append(path)

    def _follow_switches(self, chosen: Indices) -> None:
        homes, ends = distinct(self.lanes.home), self.wiring.switch_ends
        for batch, routes in routes_in_batches(self.wiring, self.tables, self.switches.select(chosen)):
            switches, outcome = chosen[batch], routes.outcome.take(homes, axis=0)
            lid_counts = self._lid_counts[len(self.wiring.hosts) + switches]
            for columns, _, others in self._to_other_lids(self.switches, switches, lid_counts):
                _add_failures(outcome, columns, others.outcome.take(homes, axis=0))
            for kind in _failures_among(outcome):
                failed = outcome == kind
                for home, column in _some(failed, self._count(True, kind, int(failed.sum()))):
                    self._examples[True, kind].append(self._trace(ends[homes[home]], ends[switches[column]]))
            self._note_bad_entries(routes, switches, ends, self.switches)

    def _count(self, to_switches: bool, outcome: Outcome, failed: int) -> int:
        """Add to the tally, and say how many more examples are wanted."""
        if not failed:
            return 0
        key = to_switches, outcome
        self._failed[key] = self._failed.get(key, 0) + failed
        return _EXAMPLES - len(self._examples.setdefault(key, []))

    def _trace(self, source: End, destination: End) -> Path:
        """The first of the paths that fails, or else that to the base LID."""
        paths = trace_paths(self.wiring.fabric, self.tables, source, destination, inactive=self.wiring.inactive)
        return next((path for path in paths if not path.delivered), paths[0])

    def credit_loop(self, cycle: list[int] | None) -> list[Channel] | None:
        if cycle is None:
            return None
        wiring = self.wiring
        places = (divmod(vertex, wiring.channel_count) for vertex in cycle)
        senders = [(wiring.channel_end(channel), lane) for lane, channel in places]
        return [Channel(sender, wiring.fabric.cable(sender).b, lane) for sender, lane in senders]

    def _lid_holders(self) -> dict[int, list[End]]:
        """The ports with LID 0, and with each LID that several hold."""
        owners, lids = every_lid(np.concatenate([self.hosts.lid, self.switches.lid]), self._lid_counts)
        hosts, holders = self.wiring.hosts, dict[int, list[End]]()
        for at in np.flatnonzero((lids == 0) | (np.bincount(lids)[lids] > 1)):
            owner = hosts[owners[at]] if owners[at] < len(hosts) else self.wiring.switch_ends[owners[at] - len(hosts)]
            holders.setdefault(int(lids[at]), []).append(owner)
        return holders


def _add_failures(outcome: ByteArray, columns: Indices, further: ByteArray) -> None:
    outcome[:, columns] = np.where(outcome[:, columns] == Outcome.DELIVERED, further, outcome[:, columns])


def _failures_among(outcome: ByteArray) -> list[Outcome]:
    if not outcome.any():
        return []
    return [Outcome(kind) for kind in np.flatnonzero(np.bincount(outcome.ravel())).tolist() if kind]


def _some(chosen: Flags, most: int) -> list[tuple[int, int]]:
    """The row and column of a few chosen cells, each in a column of its own."""
    if most <= 0:
        return []
    return [(int(chosen[:, column].argmax()), int(column)) for column in np.flatnonzero(chosen.any(axis=0))[:most]]
