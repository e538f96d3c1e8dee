"""The bandwidth figures of a failure study, for all hosts together and for jobs, under all-to-all traffic.

A job's figure comes from the flow model (`rates`), on the real tables. The total for all hosts measures the cabling
instead, so that parts which are cabled alike count alike: nothing is sampled, and the tables say only which pairs
arrive at all. For N compute ports, the total is worked out in four steps.

1. Each ordered pair of ports offers the rate of its slower port, spread over all its shortest paths (`even_spread`).
2. A channel's utilisation is its traffic / (N - k) / its rate. Here k counts the ports on the smaller side of its
   cable: those that it carries traffic to, or those that the opposite channel does, whichever are fewer. Each of the
   k ports has N - k pairs that cross, so this is the load if they send at full rate, and only across. A non-blocking
   tree is then exactly full. (Dividing by N - 1 would leave spare capacity that only all-to-all leaves.)
3. The uplinks of a leaf or a pod share their load, as do its downlinks: see `_balanced`.
4. A channel with utilisation u > 1 lets 1 / u of each pair's traffic through. The total is the traffic that arrives,
   divided by N - 1, since each port shares its rate among that many pairs.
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
"""A link hands at most a quarter of its load to the other links of its pod. The figure is a rule of thumb.

A link that is far busier than the others is so because its traffic has no other path, and averaging would hide that.
"""


class Capacities:
    """The figures of one subnet, from its tables and the verdict on them."""

    def __init__(self, verdict: Verdict, tables: Tables) -> None:
        self._wiring = wiring_of(verdict)
        self._tables = tables
        self._delivers_all = verdict.unreachable_pairs + verdict.unknown_pairs == verdict.failed_aggregation_pairs

    def total_gbps(self, *, as_cabled: bool = False) -> float:
        """If `as_cabled`, the pairs that the tables do not deliver count too."""
        wiring = self._wiring
        counts_all = as_cabled or self._delivers_all
        port_count = int(wiring.compute.sum())
        if not wiring.switch_count:  # two hosts that are cabled to each other
            return int(wiring.host_rates.sum()) / 1e3 if counts_all and port_count > 1 else 0.0
        spread = self._spread(counts_all)
        traffic, receivers = spread.loads()
        smaller_side = np.minimum(receivers, receivers.take(wiring.channel_back))  # k, in the module's docstring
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

    def _spread(self, counts_all: bool) -> EvenSpread:
        """The even spread in which each pair, or each that is delivered, offers its slower port's rate, in Mbit/s."""
        wiring = self._wiring
        ports = np.flatnonzero(wiring.compute & (wiring.home != NOWHERE))
        homes, rates = wiring.home[ports], wiring.host_rates[ports]
        # The lesser of two rates is the sum of the rises, from one distinct rate to the next, that both ports reach.
        distinct_rates = distinct(rates)
        ports_as_fast = [np.bincount(homes[rates >= rate], minlength=wiring.switch_count) for rate in distinct_rates]

        def demand(goals: Indices) -> Amounts:
            offered = np.zeros((len(goals), wiring.switch_count))
            for rise, counts in zip(np.diff(distinct_rates, prepend=0), ports_as_fast, strict=True):
                offered += np.outer(rise * counts[goals], counts)
                offered[np.arange(len(goals)), goals] -= rise * counts[goals]  # no port sends to itself
            if not counts_all:
                for row, goal in zip(offered, goals, strict=True):
                    for at in np.flatnonzero(homes == goal):
                        lost = self._cannot_reach(ports, ports[at])
                        row -= np.bincount(homes[lost], rates[lost].clip(max=rates[at]), len(row))
            return offered

        # If some paths fail, switches that are cabled alike may differ in demand, so each gets a trait of its own.
        identity = np.arange(wiring.switch_count) * (not counts_all)
        return EvenSpread(wiring, np.column_stack([identity, *ports_as_fast]), demand)

    def _can_run(self, job: Sequence[End]) -> bool:
        ports = np.array([self._wiring.host_numbers.get(end, NOWHERE) for end in job], np.intp)
        if NOWHERE in ports:
            return False
        if self._delivers_all or len(ports) < 2:
            return True
        return NOWHERE not in self._wiring.home[ports] and not any(self._cannot_reach(ports, to).any() for to in ports)

    def _cannot_reach(self, ports: Indices, destination: int) -> Flags:
        """Which of `ports`, which must all be on switches, have no working path to `destination`."""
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
    """Let the busy uplinks of a pod share their load, as routing would around a missing cable. Likewise its downlinks.

    A pod of some height is a set of switches that are connected without going any higher, so a leaf is a pod of height
    0. Each link that carries traffic gets the mean utilisation of the pod's, but keeps `_LEAST_LOAD_KEPT` of its own.
    """
    senders, receivers = wiring.channel_switch, wiring.channel_peer
    sender_height, receiver_height = wiring.heights[senders], wiring.heights[receivers]
    rates = wiring.channel_rates
    lower_end = np.where(sender_height < receiver_height, senders, receivers)
    balanced = utilisation.copy()
    pod_of = np.arange(wiring.switch_count)
    for height in range(int(wiring.heights.max(initial=0))):
        inside = (sender_height != receiver_height) & (np.maximum(sender_height, receiver_height) <= height)
        pod_of = _joined(pod_of, senders[inside], receivers[inside])
        is_uplink = (sender_height == height) & (receiver_height > height)
        is_downlink = (receiver_height == height) & (sender_height > height)
        for is_chosen in (is_uplink, is_downlink):
            links = np.flatnonzero(is_chosen & (utilisation > 0))
            pod = pod_of.take(lower_end.take(links))
            mean = np.bincount(pod, (utilisation * rates)[links])[pod] / np.bincount(pod, rates[links])[pod]
            balanced[links] = np.maximum(mean, _LEAST_LOAD_KEPT * utilisation[links])
    return balanced


def _joined(labels: Indices, senders: Indices, receivers: Indices) -> Indices:
    """Give each switch the lowest label among the switches that it is connected to. Channels must come both ways."""
    labels = labels.copy()
    while (labels.take(senders) != labels.take(receivers)).any():
        np.minimum.at(labels, senders, labels.take(receivers))
    return labels
