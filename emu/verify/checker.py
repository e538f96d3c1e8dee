"""The verdict on a set of tables, from the cabling and the tables alone.

The checker takes the destinations in batches. For each batch it finds where the path from every switch ends, and reads
off the fate of every source group (see `lanes`). The paths that deliver add their turns (see `cdg`) to the channel
dependency graph, which is searched for a credit loop at the end. A few paths of each kind of failure are traced again,
as examples.
"""

import collections
import enum
from collections.abc import Collection, Iterator

import attrs
import numpy as np

from emu.base.errors import require_loaded
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.verify.cdg import find_cycle
from emu.verify.even_spread import distances, find_imbalance
from emu.verify.forwarding import Flows, Routes, TableView
from emu.verify.lanes import Lanes
from emu.verify.paths import Outcome, Path, trace_paths
from emu.verify.slow_links import slow_links
from emu.verify.verdict import Channel, ChannelLoad, Failure, Verdict
from emu.verify.wiring import NOWHERE, Flags, Indices, Targets, Wiring, distinct, every_lid

_EXAMPLES = 5


def check(fabric: Fabric, tables: Tables, *, inactive: Collection[End] = ()) -> Verdict:
    """Follow the path from every host port of a subnet to every LID of every other, and to every switch and back.

    A pair fails if one of its paths does. Hops, detours and loads are those of the base LIDs.
    LIDs are those of `tables`. A cable with an end in `inactive` or in `tables.inactive` carries nothing.
    """
    require_loaded(Fabric, fabric=fabric)
    require_loaded(Tables, tables=tables)
    checker = Checker(Wiring(fabric, tables.inactive.union(inactive)), tables)
    checker.run()
    return checker.verdict_with_multicast()


def check_with_other_levels(fabric: Fabric, tables: Tables, other: Tables, inactive: Collection[End] = ()) -> Verdict:
    """Judge the same routes under two sets of SLs, where each host may use either. `tables` must be sound alone."""
    wiring = Wiring(fabric, inactive)
    first, second = Checker(wiring, tables), Checker(wiring, other)
    first.run()
    if second.run().failures:
        first, second = second, first  # the figures are those of the SLs that fail
    return first.verdict_with_multicast(second.flows.dependencies.edges())


def credit_loop(wiring: Wiring, *graphs: Indices) -> list[Channel] | None:
    """A credit loop in the union of these channel dependency graphs, if it has one."""
    return _channels_of(wiring, find_cycle(*np.hstack(graphs))) if graphs else None


class _Direction(enum.IntEnum):
    HOST_TO_HOST = 0
    HOST_TO_SWITCH = 1
    SWITCH_TO_HOST = 2


class Checker:
    """One check. It runs once, and then keeps what it has found, for a later check to build on.

    It refers to end ports by their numbers in the wiring.
    """

    verdict: Verdict

    def __init__(self, wiring: Wiring, tables: Tables, senders: Flags | None = None) -> None:
        """`senders` flags the hosts whose paths count, if not all do."""
        self.wiring = wiring
        self.tables = tables
        self.lanes = Lanes(wiring, tables, senders)
        self.flows = Flows(wiring, self.lanes)
        self.hosts = wiring.host_targets(tables.lids)
        self.switches = wiring.switch_targets(tables.lids)
        self.total_hops = 0
        self.longest: Indices = np.zeros(len(wiring.hosts), np.intp)
        """The hops of the longest path to each host."""
        self.troubled_lids: list[int] = []
        """The destinations with a failure, a detour or a bad entry."""
        self._view = TableView(wiring, tables)
        self._ends = Targets(*map(np.concatenate, zip(self.hosts, self.switches, strict=True)))
        self._lid_counts = wiring.lid_counts(tables.lmcs)
        self._failed = collections.Counter[tuple[_Direction, Outcome]]()
        self._examples: dict[tuple[_Direction, Outcome], list[Path]] = collections.defaultdict(list)
        self._failed_aggregation_pairs = self._detours = self._stray_entries = self._looping_entries = 0
        self._detour_examples: list[tuple[Path, int]] = []
        self._entry_examples: list[Path] = []
        self._adaptive = None
        if tables.groups and len(self.lanes.home):
            from emu.verify.adaptive import AdaptivePaths  # noqa: PLC0415 - importing it takes 1 ms

            self._adaptive = AdaptivePaths(wiring, tables, self.lanes, self.flows)

    def run(self, hosts: Indices | None = None, switches: Indices | None = None) -> Verdict:
        """Follow the paths to these destinations, by default to all, and give the verdict on unicast."""
        wiring = self.wiring
        self._follow_hosts(np.arange(len(wiring.hosts)) if hosts is None else hosts)
        self._check_hosts_off_the_switches()
        self._follow_switches(np.arange(wiring.switch_count) if switches is None else switches)
        failures = self._failures()
        failed_pairs = sum(failure.count for failure in failures if not failure.to_switches)
        senders = np.array(wiring.switch_guids, np.uint64)[wiring.channel_switch]
        holders = self._lid_holders()
        self.verdict = Verdict(
            fabric=wiring.fabric,
            host_ports=len(wiring.hosts),
            failures=failures,
            failed_aggregation_pairs=self._failed_aggregation_pairs,
            credit_loop=_channels_of(wiring, self.flows.dependencies.cycle()),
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

    def verdict_with_multicast(self, *other_graphs: Indices) -> Verdict:
        """The verdict of `run`, with that on the multicast tables, whose turns may close a credit loop too.

        `other_graphs` are the channel dependency graphs of any other unicast traffic that shares the fabric.
        """
        verdict = self.verdict
        if other_graphs:
            loop = credit_loop(self.wiring, self.flows.dependencies.edges(), *other_graphs)
            verdict = attrs.evolve(verdict, credit_loop=loop)
        if self.tables.multicast is None:
            return verdict
        from emu.verify.multicast import check_multicast  # noqa: PLC0415 - importing it takes 4 ms

        multicast, edges = check_multicast(self.wiring, self.tables, self.tables.multicast)
        loop = verdict.credit_loop
        if loop is None:
            loop = credit_loop(self.wiring, self.flows.dependencies.edges(), *other_graphs, edges)
            multicast = attrs.evolve(multicast, closes_credit_loop=loop is not None)
        return attrs.evolve(verdict, credit_loop=loop, multicast=multicast)

    def failing_paths(self, hosts: Indices) -> Iterator[tuple[Indices, Flags]]:
        """An alternative to `run`: yield batches of `hosts`, with whether each path fails, by [source group, host]."""
        for batch, routes in self._view.routes_in_batches(self.hosts.select(hosts), len(self.lanes.home)):
            yield hosts[batch], self._follow_lids(routes, self.hosts.lid[hosts[batch]]) != Outcome.DELIVERED

    def _follow_hosts(self, chosen: Indices) -> None:
        """Follow the paths to every LID of these hosts, from all hosts and all switches."""
        wiring = self.wiring
        lanes = self.lanes
        leaves = distinct(lanes.home[lanes.compute_size > 0])
        # The last row and column stand for the switches with no compute port, whose paths are never detours.
        fewest = np.full((len(leaves) + 1,) * 2, np.iinfo(np.uint8).max, np.uint8)
        fewest[:-1, :-1] = distances(wiring.channel_switch, wiring.channel_peer, wiring.switch_count, leaves, leaves)
        source_leaf = np.where(lanes.compute_size > 0, leaves.searchsorted(lanes.home), NOWHERE)
        target_leaf = np.where(wiring.compute & (wiring.home != NOWHERE), leaves.searchsorted(wiring.home), NOWHERE)
        for batch, routes in self._view.routes_in_batches(self.hosts.select(chosen), len(lanes.home)):
            hosts = chosen[batch]
            outcome = self._follow_lids(routes, self.hosts.lid[hosts], wiring.compute[hosts])
            for columns, lids, others in self._to_other_lids(hosts):
                _add_failures(outcome, columns, self._follow_lids(others, lids))
                self._note_bad_entries(others, hosts[columns])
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
            self._note_bad_entries(routes, hosts)
            # A switch answers a host, or sends a manager its traps, by its own entry for that port's base LID.
            self._note_failures_from(_Direction.SWITCH_TO_HOST, routes.outcome, np.arange(wiring.switch_count), hosts)

    def _follow_switches(self, chosen: Indices) -> None:
        """Follow the paths to every LID of these switches. Only paths from switches with hosts must arrive."""
        homes = distinct(self.lanes.home)
        for batch, routes in self._view.routes_in_batches(self.switches.select(chosen)):
            ends = len(self.wiring.hosts) + chosen[batch]
            outcome = routes.outcome.take(homes, axis=0)
            for columns, _, others in self._to_other_lids(ends):
                _add_failures(outcome, columns, others.outcome.take(homes, axis=0))
            self._note_failures_from(_Direction.HOST_TO_SWITCH, outcome, homes, ends)
            self._note_bad_entries(routes, ends)

    def _follow_lids(self, routes: Routes, lids: Indices, counts_as_load: Flags | bool = False) -> ByteArray:
        """The outcomes by [source group, column]. Management packets do not adapt, so the static path must work too."""
        if not self._adaptive:
            return self.flows.follow(routes, lids, counts_as_load)
        outcome = self.flows.follow(routes, lids)
        return np.where(outcome == Outcome.DELIVERED, self._adaptive.outcome(lids), outcome)

    def _to_other_lids(self, ends: Indices) -> Iterator[tuple[Indices, Indices, Routes]]:
        """For each offset from the base LIDs: the indices in `ends` that have such a LID, the LIDs, and the routes."""
        lid_counts = self._lid_counts[ends]
        for offset in range(1, int(lid_counts.max(initial=1))):
            columns = np.flatnonzero(lid_counts > offset)
            targets = self._ends.select(ends[columns])
            lids = targets.lid ^ offset
            yield columns, lids, self._view.routes(targets._replace(lid=lids))

    def _check_hosts_off_the_switches(self) -> None:
        """Judge the hosts with no home, whose cable is inactive or leads straight to the only host they can reach."""
        wiring = self.wiring
        for host in np.flatnonzero(wiring.home == NOWHERE).tolist():
            peer = wiring.host_numbers.get(wiring.fabric.cable(wiring.hosts[host]).b)
            out_of_reach = len(wiring.hosts) - 1 - (peer is not None)
            if peer is not None:
                self._note_path(self._trace(host, peer), 1)
            if out_of_reach:
                example = next(other for other in range(len(wiring.hosts)) if other not in (host, peer))
                self._note_path(self._trace(host, example), out_of_reach)
                self._failed_aggregation_pairs += 0 if wiring.compute[host] else out_of_reach

    def _note_path(self, path: Path, pairs: int) -> None:
        """If this path fails, count it as that many failed `pairs` of hosts."""
        if not path.delivered:
            key = _Direction.HOST_TO_HOST, path.outcome
            self._failed[key] += pairs
            if len(self._examples[key]) < _EXAMPLES:
                self._examples[key].append(path)

    def _note_failed_pairs(self, outcome: ByteArray, hosts: Indices) -> None:
        lanes = self.lanes
        pairs = lanes.senders_to(hosts)
        of_compute = (pairs - (lanes.size - lanes.compute_size)[:, None]) * self.wiring.compute[hosts]
        self._failed_aggregation_pairs += int((pairs - of_compute)[outcome != Outcome.DELIVERED].sum())
        for kind in _failures_among(outcome):
            key = _Direction.HOST_TO_HOST, kind
            failed = np.where(outcome == kind, pairs, 0)
            self._failed[key] += int(failed.sum())
            for group, column in _more_examples(failed > 0, self._examples[key]):
                self._examples[key].append(self._trace(lanes.member(group, besides=hosts[column]), hosts[column]))

    def _note_failures_from(self, direction: _Direction, outcome: ByteArray, switches: Indices, ends: Indices) -> None:
        """`outcome` has a row for each of these switches, and a column for each of these end ports."""
        for kind in _failures_among(outcome):
            key = direction, kind
            failed = outcome == kind
            self._failed[key] += int(failed.sum())
            for row, column in _more_examples(failed, self._examples[key]):
                self._examples[key].append(self._trace(len(self.wiring.hosts) + switches[row], ends[column]))

    def _note_detours(self, is_longer: Flags, shortest: ByteArray, hosts: Indices) -> None:
        if not is_longer.any():
            return
        self.troubled_lids += self.hosts.lid[hosts[is_longer.any(axis=0)]].tolist()
        self._detours += int(is_longer.sum(axis=1) @ self.lanes.compute_size)
        for group, column in _more_examples(is_longer, self._detour_examples):
            source = np.flatnonzero((self.lanes.group_of == group) & self.wiring.compute)[0]
            self._detour_examples.append((self._trace(source, hosts[column]), int(shortest[group, column])))

    def _note_bad_entries(self, routes: Routes, ends: Indices) -> None:
        """Count the stray and the looping entries for these end ports, whether or not a host's path meets them."""
        if not routes.outcome.any():
            return
        self.troubled_lids += self._ends.lid[ends[routes.outcome.any(axis=0)]].tolist()
        stray = (routes.stop == Outcome.UNCABLED_PORT) | (routes.stop == Outcome.WRONG_PORT)
        looping = routes.outcome == Outcome.LOOP
        self._stray_entries += int(np.count_nonzero(stray))
        self._looping_entries += int(np.count_nonzero(looping))
        for switch, column in _more_examples(stray | looping, self._entry_examples):
            self._entry_examples.append(self._trace(len(self.wiring.hosts) + switch, ends[column]))

    def _failures(self) -> list[Failure]:
        """If paths from hosts fail, failed paths from switches back to hosts add nothing, and are left out."""
        outward, back = list[Failure](), list[Failure]()
        for (direction, kind), count in sorted((+self._failed).items()):
            is_way_back = direction is _Direction.SWITCH_TO_HOST
            to_switches = direction is not _Direction.HOST_TO_HOST
            failure = Failure(kind, to_switches, count, self._examples[direction, kind], is_way_back=is_way_back)
            (back if is_way_back else outward).append(failure)
        if any(failure.outcome is not Outcome.UNKNOWN for failure in outward):
            return outward
        return outward + [failure for failure in back if failure.outcome is not Outcome.UNKNOWN or not outward]

    def _trace(self, source: int, destination: int) -> Path:
        """The first of the paths between two end ports that fails, or else the one to the base LID."""
        wiring = self.wiring
        ends = wiring.end_port(source), wiring.end_port(destination)
        paths = trace_paths(wiring.fabric, self.tables, *ends, inactive=wiring.inactive)
        return next((path for path in paths if not path.delivered), paths[0])

    def _lid_holders(self) -> dict[int, list[End]]:
        """The end ports that hold each shared LID, and under 0 those that have no LID."""
        owners, lids = every_lid(self._ends.lid, self._lid_counts)
        holders: dict[int, list[End]] = {}
        for at in np.flatnonzero((lids == 0) | (np.bincount(lids)[lids] > 1)):
            holders.setdefault(int(lids[at]), []).append(self.wiring.end_port(owners[at]))
        return holders


def _channels_of(wiring: Wiring, cycle: list[int] | None) -> list[Channel] | None:
    if cycle is None:
        return None
    vertices = (divmod(vertex, wiring.channel_count) for vertex in cycle)
    senders = [(wiring.channel_end(channel), lane) for lane, channel in vertices]
    return [Channel(sender, wiring.fabric.cable(sender).b, lane) for sender, lane in senders]


def _add_failures(outcome: ByteArray, columns: Indices, further: ByteArray) -> None:
    """In these columns, a pair that has not failed yet takes its outcome from `further`, the path to another LID."""
    outcome[:, columns] = np.where(outcome[:, columns] == Outcome.DELIVERED, further, outcome[:, columns])


def _failures_among(outcome: ByteArray) -> list[Outcome]:
    if not outcome.any():
        return []
    return [Outcome(kind) for kind in np.flatnonzero(np.bincount(outcome.ravel())).tolist() if kind]


def _more_examples(chosen: Flags, so_far: Collection[object]) -> list[tuple[int, int]]:
    """The row and column of enough `chosen` cells to make up `_EXAMPLES` examples, each from a different column."""
    if (wanted := _EXAMPLES - len(so_far)) <= 0:
        return []
    return [(int(chosen[:, column].argmax()), int(column)) for column in np.flatnonzero(chosen.any(axis=0))[:wanted]]
