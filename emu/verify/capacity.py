"""What a subnet offers all its hosts, and jobs on some of them, when each port sends to all the others.

Jobs get what the flow model gives them on the tables. For all hosts the figure is the cabling's.

That traffic is spread over all shortest paths, and an overloaded link slows all that crosses it alike. Nothing is
sampled, and the tables say only which pairs arrive at all, so parts that are cabled alike count alike.

All-to-all leaves room on a link, because the ports on its smaller side also send to each other. Other patterns use that
room, so a link's load is that of those ports sending only across. A non-blocking tree is then exactly full.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from emu.fabric.model import End
from emu.fabric.tables import Tables
from emu.verify.checker import Checker
from emu.verify.choices import Amounts
from emu.verify.rates import FlowModel, Ways
from emu.verify.shortest_paths import ShortestPaths, shortest_paths
from emu.verify.verdict import Verdict, wiring_of
from emu.verify.wiring import NOWHERE, Flags, Indices, Wiring, distinct

_MOST_STEPS_KEPT = 4_000_000
"""In goals times channels. Beyond it the paths are worked out twice, to save memory."""
_LEAST_LOAD_KEPT = 0.75
"""By a link that sheds load to its siblings. A load that is far above theirs has no other way to go."""


class Capacities:
    """Of a subnet whose tables have been judged."""

    def __init__(self, verdict: Verdict, tables: Tables) -> None:
        self._wiring = wiring = wiring_of(verdict)
        self._tables = tables
        self._undelivered: _Undelivered | None = None
        if verdict.unreachable_pairs + verdict.unknown_pairs > verdict.failed_aggregation_pairs:
            checker = Checker(wiring, tables)
            self._undelivered = _Undelivered(checker.lanes.group_of, checker.undelivered())

    def total_gbps(self) -> float:
        wiring = self._wiring
        if not wiring.switch_count:  # two hosts that are cabled to each other
            works = self._undelivered is None and wiring.compute.sum() > 1
            return int(wiring.host_rates.sum()) / 1e3 if works else 0.0
        spread = _Spread(wiring, _Demand(wiring, self._undelivered))
        return spread.total_gbps(1 / _balanced(wiring, spread.utilisation()).clip(min=1))

    def slowest_pairs_gbps(self, jobs: Sequence[Sequence[End]]) -> list[float | None]:
        """None for a job that cannot run, as it lacks a port or a path, and 0 for one port. The others run at once."""
        model = FlowModel(self._wiring, self._tables)
        found: list[float | None] = [None] * len(jobs)
        for at, job in enumerate(jobs):
            ports = np.array([model.number_of.get(end, NOWHERE) for end in job], np.intp)
            if NOWHERE not in ports and not self._is_split(ports):
                found[at] = 0.0
        if running := [at for at, job in enumerate(jobs) if found[at] is not None and len(job) > 1]:
            no_kinds = [None] * len(self._wiring.hosts)
            ways = Ways(model, model.all_to_all([jobs[at] for at in running], [None] * len(running), no_kinds))
            for at, rates in zip(running, ways.by_job(ways.fair_rates(ways.count)), strict=True):
                found[at] = float(rates.min())
        return found

    def _is_split(self, ports: Indices) -> bool:
        lost = self._undelivered
        if lost is None or len(ports) < 2:
            return False
        is_off_the_switches = self._wiring.home[ports] == NOWHERE
        return bool(is_off_the_switches.any()) or any(lost.senders(ports, port).any() for port in ports)


def _balanced(wiring: Wiring, utilisation: Amounts) -> Amounts:
    """The busy uplinks of a leaf or a pod share their load, as routing would have them do around a missing cable."""
    heights, rates = wiring.heights, wiring.channel_rates
    tails, heads = heights.take(wiring.channel_switch), heights.take(wiring.channel_peer)
    lower_end = np.where(tails < heads, wiring.channel_switch, wiring.channel_peer)
    balanced = utilisation.copy()
    pod = np.arange(wiring.switch_count)
    for height in range(int(heights.max(initial=0))):
        inside = (tails != heads) & (np.maximum(tails, heads) <= height)
        pod = _joined(pod, wiring.channel_switch[inside], wiring.channel_peer[inside])
        for start, end in ((tails, heads), (heads, tails)):
            links = np.flatnonzero((start == height) & (end > height) & (utilisation > 0))
            own = pod.take(lower_end.take(links))
            mean = np.bincount(own, (utilisation * rates)[links])[own] / np.bincount(own, rates[links])[own]
            balanced[links] = np.maximum(mean, _LEAST_LOAD_KEPT * utilisation[links])
    return balanced


def _joined(labels: Indices, tails: Indices, heads: Indices) -> Indices:
    """Each switch gets the lowest label of those that these channels connect it to."""
    labels = labels.copy()
    while (labels.take(tails) != labels.take(heads)).any():
        np.minimum.at(labels, tails, labels.take(heads))
    return labels


class _Undelivered(NamedTuple):
    group_of: Indices
    fails: Flags
    """By [destination port, group of sources]."""

    def senders(self, ports: Indices, destination: int) -> Flags:
        """Which of the ports, all on switches, do not reach it."""
        flags: Flags = self.fails[destination].take(self.group_of[ports]) & (ports != destination)
        return flags


class _Demand:
    """A pair of compute ports counts with the lesser of their rates, in Mbit/s, if the tables deliver it."""

    def __init__(self, wiring: Wiring, undelivered: _Undelivered | None) -> None:
        ports = np.flatnonzero(wiring.compute)
        self.port_count = len(ports)
        self.undelivered = undelivered
        self._ports = ports[wiring.home[ports] != NOWHERE]
        self._homes = wiring.home[self._ports]
        self._rates = wiring.host_rates[self._ports]
        levels = distinct(self._rates)
        self._rises = np.diff(levels, prepend=0)
        self.ports_on = np.bincount(self._homes, minlength=wiring.switch_count)
        self.as_fast = [np.bincount(self._homes[self._rates >= rate], minlength=wiring.switch_count) for rate in levels]
        """For each rate, from the lowest: how many ports on each switch have at least that."""

    def towards(self, goals: Indices) -> Amounts:
        """By [goal, switch]."""
        demand = np.zeros((len(goals), len(self.ports_on)))
        for rise, counts in zip(self._rises, self.as_fast, strict=True):
            demand += np.outer(rise * counts[goals], counts)
            demand[np.arange(len(goals)), goals] -= rise * counts[goals]  # no port sends to itself
        if self.undelivered is not None:
            for row, goal in zip(demand, goals, strict=True):
                for at in np.flatnonzero(self._homes == goal):
                    lost = self.undelivered.senders(self._ports, self._ports[at])
                    row -= np.bincount(self._homes[lost], self._rates[lost].clip(max=self._rates[at]), len(row))
        return demand


class _Twins:
    """Switches with the same cables to the same neighbours, and as many ports at each rate, as a pod's leaves have.

    Swapping two changes nothing, so the first stands for them all as a goal, and like channels then pool their loads.
    """

    def __init__(self, wiring: Wiring, demand: _Demand) -> None:
        self.first = np.arange(wiring.switch_count)
        if demand.as_fast and demand.undelivered is None:  # broken paths would tell twins apart
            ports = np.stack(demand.as_fast, axis=1)
            peers = np.where(wiring.channel_peer == wiring.channel_switch, NOWHERE, wiring.channel_peer)
            cables = np.stack([peers, wiring.channel_rates], axis=1)
            cables = cables[np.lexsort((wiring.channel_rates, peers, wiring.channel_switch))]
            starts = wiring.channel_switch.searchsorted(np.arange(wiring.switch_count + 1)).tolist()
            seen: dict[tuple[bytes, bytes], int] = {}
            for switch in np.flatnonzero(ports.any(axis=1)).tolist():
                key = ports[switch].tobytes(), cables[starts[switch] : starts[switch + 1]].tobytes()
                self.first[switch] = seen.setdefault(key, switch)
        self.stands_for = np.bincount(self.first, minlength=wiring.switch_count)
        ends = self.first[wiring.channel_switch] * wiring.switch_count + self.first[wiring.channel_peer]
        self._pool = np.unique(ends, return_inverse=True)[1]

    def pooled(self, by_channel: Amounts | Indices) -> Amounts:
        """For each channel, the sum over its pool."""
        return np.bincount(self._pool, by_channel).take(self._pool).astype(np.float64)


class _Spread:
    """The demand on its shortest paths."""

    def __init__(self, wiring: Wiring, demand: _Demand) -> None:
        self._wiring = wiring
        self._twins = twins = _Twins(wiring, demand)
        self._demand = demand
        self._goals = np.flatnonzero(demand.ports_on * twins.stands_for)
        is_small = len(self._goals) * wiring.channel_count <= _MOST_STEPS_KEPT
        self._kept = list(shortest_paths(wiring, self._goals)) if is_small else None

    def utilisation(self) -> Amounts:
        """By channel, as a multiple of its rate."""
        wiring, twins = self._wiring, self._twins
        traffic = np.zeros(wiring.channel_count)
        receivers = np.zeros(wiring.channel_count)
        for paths in self._paths():
            loads = paths.loads(self._offered(paths.goals), (self._demand.ports_on * twins.stands_for)[paths.goals])
            traffic += loads.traffic
            receivers += loads.receivers
        receivers = twins.pooled(receivers) / twins.pooled(np.ones(wiring.channel_count))
        smaller_side = np.minimum(receivers, receivers.take(wiring.channel_back))
        partners = self._demand.port_count - smaller_side
        utilisation: Amounts = twins.pooled(traffic) / twins.pooled(wiring.channel_rates) / partners.clip(min=1)
        return utilisation

    def total_gbps(self, passing: Amounts) -> float:
        total_mbps = sum(float((self._offered(paths.goals) * paths.arriving(passing)).sum()) for paths in self._paths())
        return total_mbps / max(1, self._demand.port_count - 1) / 1e3

    def _offered(self, goals: Indices) -> Amounts:
        return self._demand.towards(goals) * self._twins.stands_for[goals, None]

    def _paths(self) -> Iterable[ShortestPaths]:
        return shortest_paths(self._wiring, self._goals) if self._kept is None else self._kept
