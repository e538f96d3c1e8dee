"""The bandwidth figures of a failure study: what all hosts get, and jobs, when each port sends to all the others.

Jobs get what the flow model gives them on the tables. The figure for all hosts is that of the cabling: the traffic is
spread over all shortest paths, and an overloaded link slows all that crosses it alike. Nothing is sampled, and the
tables say only which pairs arrive at all, so parts that are cabled alike count alike.

All-to-all leaves room on a link, because the ports on its smaller side also send to each other. Other patterns use that
room, so a link's load is that of those ports sending only across. A non-blocking tree is then exactly full.
"""

import functools
from collections.abc import Sequence

import numpy as np

from emu.fabric.model import End
from emu.fabric.tables import Tables
from emu.verify.checker import Checker
from emu.verify.even_spread import EvenSpread
from emu.verify.rates import FlowGraph, FlowModel
from emu.verify.verdict import Verdict, wiring_of
from emu.verify.wiring import NOWHERE, Amounts, Flags, Indices, Wiring, distinct

_LEAST_LOAD_KEPT = 0.75
"""The share of its load that a link keeps when it sheds some to its siblings. Far more than theirs has no other way."""


class Capacities:
    """The figures of one subnet, from its tables and the verdict on them."""

    def __init__(self, verdict: Verdict, tables: Tables) -> None:
        self._wiring = wiring_of(verdict)
        self._tables = tables
        self._delivers_all = verdict.unreachable_pairs + verdict.unknown_pairs == verdict.failed_aggregation_pairs

    def total_gbps(self) -> float:
        wiring = self._wiring
        port_count = int(wiring.compute.sum())
        if not wiring.switch_count:  # two hosts that are cabled to each other
            return int(wiring.host_rates.sum()) / 1e3 if self._delivers_all and port_count > 1 else 0.0
        spread = self._spread()
        traffic, receivers = spread.loads()
        smaller_side = np.minimum(receivers, receivers.take(wiring.channel_back))
        utilisation = traffic / wiring.channel_rates / (port_count - smaller_side).clip(min=1)
        passing = 1 / _balanced(wiring, utilisation).clip(min=1)
        return spread.arriving(passing) / max(1, port_count - 1) / 1e3

    def slowest_pairs_gbps(self, jobs: Sequence[Sequence[End]]) -> list[float | None]:
        """The rate of each job's slowest pair, while they all run.

        It is None for a job that cannot run, as it lacks a port or a path, and 0 for a job of one port.
        """
        found: list[float | None] = [0.0 if self._can_run(job) else None for job in jobs]
        if running := [at for at, job in enumerate(jobs) if found[at] is not None and len(job) > 1]:
            model = FlowModel(self._wiring, self._tables)
            graph = FlowGraph(model, model.all_to_all([jobs[at] for at in running], [None] * len(running)))
            for at, rates in zip(running, graph.by_job(graph.fair_rates(graph.count)), strict=True):
                found[at] = float(rates.min())
        return found

    def _spread(self) -> EvenSpread:
        """A pair of compute ports offers the lesser of their rates, in Mbit/s, if the tables deliver it."""
        wiring = self._wiring
        ports = np.flatnonzero(wiring.compute & (wiring.home != NOWHERE))
        homes, rates = wiring.home[ports], wiring.host_rates[ports]
        steps = distinct(rates)
        as_fast = [np.bincount(homes[rates >= rate], minlength=wiring.switch_count) for rate in steps]

        def demand(goals: Indices) -> Amounts:
            offered = np.zeros((len(goals), wiring.switch_count))
            for rise, counts in zip(np.diff(steps, prepend=0), as_fast, strict=True):
                offered += np.outer(rise * counts[goals], counts)
                offered[np.arange(len(goals)), goals] -= rise * counts[goals]  # no port sends to itself
            if not self._delivers_all:
                for row, goal in zip(offered, goals, strict=True):
                    for at in np.flatnonzero(homes == goal):
                        lost = self._cannot_reach(ports, ports[at])
                        row -= np.bincount(homes[lost], rates[lost].clip(max=rates[at]), len(row))
            return offered

        # Broken paths tell apart the switches that are cabled alike.
        identity = np.arange(wiring.switch_count) * (not self._delivers_all)
        return EvenSpread(wiring, np.column_stack([identity, *as_fast]), demand)

    def _can_run(self, job: Sequence[End]) -> bool:
        ports = np.array([self._wiring.host_numbers.get(end, NOWHERE) for end in job], np.intp)
        if NOWHERE in ports:
            return False
        if self._delivers_all or len(ports) < 2:
            return True
        return NOWHERE not in self._wiring.home[ports] and not any(self._cannot_reach(ports, to).any() for to in ports)

    def _cannot_reach(self, ports: Indices, destination: int) -> Flags:
        """Which of these host ports, all on switches, have no working path to another."""
        group_of, fails = self._failures
        flags: Flags = fails[destination].take(group_of[ports]) & (ports != destination)
        return flags

    @functools.cached_property
    def _failures(self) -> tuple[Indices, Flags]:
        """Each host port's source group, and by [destination port, source group] whether the path fails."""
        checker = Checker(self._wiring, self._tables)
        fails = np.zeros((len(self._wiring.hosts), len(checker.lanes.home)), bool)
        for hosts, failing in checker.failing_paths(np.arange(len(fails))):
            fails[hosts] = failing.T
        return checker.lanes.group_of, fails


def _balanced(wiring: Wiring, utilisation: Amounts) -> Amounts:
    """Let the busy uplinks of a leaf or a pod share their load, as routing would around a missing cable."""
    senders, receivers = wiring.channel_switch, wiring.channel_peer
    tails, heads = wiring.heights[senders], wiring.heights[receivers]
    rates = wiring.channel_rates
    lower_end = np.where(tails < heads, senders, receivers)
    balanced = utilisation.copy()
    pod = np.arange(wiring.switch_count)
    for height in range(int(wiring.heights.max(initial=0))):
        inside = (tails != heads) & (np.maximum(tails, heads) <= height)
        pod = _joined(pod, senders[inside], receivers[inside])
        for start, end in ((tails, heads), (heads, tails)):
            links = np.flatnonzero((start == height) & (end > height) & (utilisation > 0))
            own = pod.take(lower_end.take(links))
            mean = np.bincount(own, (utilisation * rates)[links])[own] / np.bincount(own, rates[links])[own]
            balanced[links] = np.maximum(mean, _LEAST_LOAD_KEPT * utilisation[links])
    return balanced


def _joined(labels: Indices, tails: Indices, heads: Indices) -> Indices:
    """Give each switch the lowest label of those that these channels connect it to."""
    labels = labels.copy()
    while (labels.take(tails) != labels.take(heads)).any():
        np.minimum.at(labels, tails, labels.take(heads))
    return labels
