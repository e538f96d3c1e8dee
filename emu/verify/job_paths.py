"""The paths among the hosts of jobs that run at once, each of which may set its own SL."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from emu.fabric.model import End
from emu.fabric.tables import ServiceLevels, Tables
from emu.verify.adaptive import AdaptivePaths
from emu.verify.cycles import find_cycle
from emu.verify.flows import Flows
from emu.verify.forwarding import routes_in_batches
from emu.verify.lanes import Lanes
from emu.verify.outcome import Outcome
from emu.verify.paths import Path, trace_path
from emu.verify.wiring import NOWHERE, Indices, Wiring


class JobPaths(NamedTuple):
    broken: Path | None = None
    """A path between two of the job's hosts that does not deliver."""
    lanes: frozenset[int] = frozenset()
    """Those that it takes between switches."""
    waits: tuple[Indices, Indices] = (np.zeros(0, np.intp), np.zeros(0, np.intp))
    """The edges of its channel dependency graph."""


def on_one_level(tables: Tables, sl: int | None) -> Tables:
    """With every path on this SL, or for None as they are."""
    if sl is None:
        return tables
    levels = np.full((1, tables.ports.shape[1]), sl, np.uint8)
    return attrs.evolve(tables, service_levels=ServiceLevels(dict.fromkeys(tables.lids, 0), levels))


def follow_job(wiring: Wiring, tables: Tables, hosts: Sequence[End], sl: int | None) -> JobPaths:
    """From each of the hosts to each other. `tables` must have the lane map of every switch."""
    tables = on_one_level(tables, sl)
    own = set(hosts)
    in_job = np.array([end in own for end in wiring.hosts], bool)
    members = np.flatnonzero(in_job & (wiring.home != NOWHERE))
    lanes = Lanes(wiring, tables, in_job)
    flows = Flows(wiring, lanes)
    adaptive = AdaptivePaths(wiring, tables, lanes, flows) if tables.groups and len(members) else None
    targets = wiring.host_targets(tables.lids).select(members)
    off_the_switches = np.flatnonzero(in_job & (wiring.home == NOWHERE)).tolist()
    everyone = np.flatnonzero(in_job).tolist()
    suspects = [(host, other) for host in off_the_switches[:1] for other in everyone if other != host]
    for batch, routes in routes_in_batches(wiring, tables, targets, len(lanes.home)) if len(members) else ():
        lids = targets.lid[batch]
        fails = flows.follow(routes, lids, np.zeros(len(lids), bool)) != Outcome.DELIVERED
        if adaptive:
            fails |= adaptive.outcome(lids) != Outcome.DELIVERED
        # A host that is alone in its group does not send to itself.
        fails &= lanes.size[:, None] > (np.arange(len(lanes.home))[:, None] == lanes.group_of[members[batch]])
        for group, column in np.argwhere(fails)[:1].tolist():
            destination = int(members[batch[column]])
            source = next(host for host in np.flatnonzero(lanes.group_of == group).tolist() if host != destination)
            suspects.append((source, destination))
    paths = (
        trace_path(wiring.fabric, tables, wiring.hosts[source], wiring.hosts[destination], inactive=wiring.inactive)
        for source, destination in suspects
    )
    broken = next((path for path in paths if not path.delivered), None)
    return JobPaths(broken, frozenset(np.flatnonzero(flows.lanes_used).tolist()), flows.dependencies.edges())


def credit_loop_of(wiring: Wiring, jobs: Sequence[JobPaths]) -> str | None:
    """The links of one that the jobs' paths close together."""
    cycle = find_cycle(*np.hstack([job.waits for job in jobs])) if jobs else None
    if cycle is None:
        return None
    places = (divmod(vertex, wiring.channel_count) for vertex in cycle)
    return " -> ".join(f"{wiring.fabric.label(wiring.channel_end(channel))} (VL{lane})" for lane, channel in places)
