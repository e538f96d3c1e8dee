"""Which pair of switches makes a routing need one more lane, and how the order of the switches bears on that."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from emu.routing.contract import Routing
from emu.routing.lanes.bundles import NO_TURN, Bundles, Dependencies, require_room
from emu.routing.lanes.layers import first_fit
from emu.routing.topology import Indices, Topology

_ONE_SL_BOTH_WAYS = ("lash", "dor")
"""The engines that fit a path and its way back as one bundle."""


class Blame(NamedTuple):
    """The pair of switches whose paths fit no lane."""

    switches: tuple[int, int]
    cycles: list[list[int]]
    """For each lane, the GUIDs of the switches along the cycle of links that the pair's paths would close in it."""


class _Paths(NamedTuple):
    bundles: Bundles
    ends: tuple[Indices, Indices]
    """For each bundle, the places of its two switches in the switch list."""


def first_past(routing: Routing, lanes: int) -> Blame | None:
    """Find the first pair of switches whose paths fit none of `lanes` lanes, if there is one.

    The paths are put into lanes by first fit, in the order of the switch list.
    """
    if (paths := _paths_of(routing)) is None:
        return None
    fits = np.array([layer.fits for layer in itertools.islice(first_fit(paths.bundles), lanes)])
    if fits.any(axis=0).all():
        return None
    culprit = int(np.argmin(fits.any(axis=0)))
    lane_of = np.argmax(fits[:, :culprit], axis=0)
    guids = [switch.guid for switch in routing.fabric.switches]
    cycles = [_cycle(paths.bundles, np.flatnonzero(lane_of == lane), culprit) for lane in range(lanes)]
    source, goal = (guids[end[culprit]] for end in paths.ends)
    return Blame((source, goal), [[guids[at] for at in each] for each in cycles])


class FirstFit:
    """What first fit would make of a routing's paths if the switches were listed in another order."""

    def __init__(self, routing: Routing) -> None:
        self._guids = [switch.guid for switch in routing.fabric.switches]
        self._in_pairs = routing.engine in _ONE_SL_BOTH_WAYS
        self._paths = _paths_of(routing)

    @property
    def path_count(self) -> int:
        """The number of bundles to fit. It is 0 if the paths hold no cycle."""
        return len(self._paths.bundles) if self._paths else 0

    def paths_by_lane(self, guids: Sequence[int]) -> list[int]:
        """Count the paths that each lane would get if the switches were listed in this order."""
        if self._paths is None:
            return []
        listed = {guid: at for at, guid in enumerate(guids)}
        places = np.array([listed.get(guid, len(listed)) for guid in self._guids])
        sources, goals = (places[end] for end in self._paths.ends)
        keys = (np.maximum(sources, goals), np.minimum(sources, goals)) if self._in_pairs else (sources, goals)
        bundles = attrs.evolve(self._paths.bundles, turns=self._paths.bundles.turns.take(np.lexsort(keys), axis=1))
        counts: list[int] = np.bincount(np.argmax([layer.fits for layer in first_fit(bundles)], axis=0)).tolist()
        return counts


def _paths_of(routing: Routing) -> _Paths | None:
    """List a routing's paths as its engine fits them, unless they hold no cycle."""
    topology = Topology.in_list_order(routing.fabric)
    tables = routing.tables
    in_pairs = routing.engine in _ONE_SL_BOTH_WAYS
    targets = list({host.switch: host for host in topology.hosts}.values()) if in_pairs else topology.hosts
    if not targets:
        return None
    homes = np.array([host.switch for host in targets])
    sources = np.unique(homes)
    ports = tables.ports[topology.rows_in(tables)][:, [host.lid for host in targets]]
    dependencies = Dependencies.of_tables(topology, ports)
    if not dependencies.has_cycle:
        return None
    require_room(topology, len(sources) * len(targets))
    if in_pairs:
        near, goals = np.triu_indices(len(targets), 1)
        bundles = dependencies.bundles((starts := homes[near], goals), (homes[goals], near))
    else:
        starts, goals = np.tile(sources, len(targets)), np.repeat(np.arange(len(targets)), len(sources))
        bundles = dependencies.bundles((starts, goals))
    return _Paths(bundles, (starts, homes[goals]))


def _cycle(bundles: Bundles, earlier: Indices, culprit: int) -> list[int]:
    """The switches along the shortest cycle that the `culprit` bundle closes with the `earlier` ones."""
    import networkx as nx  # noqa: PLC0415 - importing it takes 140 ms

    def edges(members: Indices) -> list[tuple[int, int]]:
        turns = np.setdiff1d(bundles.turns[:, members], [NO_TURN])
        return list(zip(bundles.tails[turns].tolist(), bundles.heads[turns].tolist(), strict=True))

    own = edges(np.array([culprit]))
    graph = nx.DiGraph(edges(earlier) + own)
    ways = (nx.shortest_path(graph, head, tail) for tail, head in own if nx.has_path(graph, head, tail))
    return [int(bundles.senders[channel]) for channel in min(ways, key=len)]
