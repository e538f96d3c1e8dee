"""The LIDs to route, in the order of the tree."""

import collections
import copy
import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import HostPort
from emu.routing.analysis.tree.tree import Tree


class Destinations:
    """The columns of the working tables: compute hosts in host order, then the other hosts, then the switches."""

    def __init__(self, tree: Tree, slots: Sequence[HostPort | None]) -> None:
        topology = tree.topology
        self.slots = list(slots)
        """The host order, in which None pads a leaf."""
        compute = [host for host in slots if host]
        ordered = {host.guid for host in compute}
        others = [host for host in topology.hosts if host.guid not in ordered]
        hosts = compute + sorted(others, key=lambda host: tree.places[host.switch])
        self.compute_count = len(compute)
        self.host_count = len(hosts)
        self.lids = np.array([host.lid for host in hosts] + topology.switch_lids[tree.order].tolist(), np.intp)
        self.homes = np.array([host.switch for host in hosts] + tree.order, np.intp)
        self.last_ports = np.array([host.switch_port for host in hosts] + [0] * len(topology), np.uint8)
        places = [place for place, host in enumerate(slots) if host]
        self.places = np.array(places + list(range(len(self.lids) - len(places))), np.intp)
        """A compute host's place in the host order. The other columns are just counted."""

    def __len__(self) -> int:
        return len(self.lids)

    @functools.cached_property
    def columns_at(self) -> dict[int, list[int]]:
        """By switch."""
        columns = collections.defaultdict(list)
        for column, home in enumerate(self.homes.tolist()):
            columns[home].append(column)
        return columns

    def only(self, columns: NDArray[np.intp]) -> "Destinations":
        """Some of the columns, in order."""
        some = copy.copy(self)
        some.compute_count, some.host_count = columns.searchsorted([self.compute_count, self.host_count]).tolist()
        some.lids, some.homes, some.places = self.lids[columns], self.homes[columns], self.places[columns]
        some.last_ports = self.last_ports[columns]
        vars(some).pop("columns_at", None)
        return some

    def by_lid(self, ports: ByteArray, tables: ByteArray) -> None:
        """Copy working tables into `tables`, whose columns are LIDs."""
        for row, entries in zip(tables, ports, strict=True):
            row[self.lids] = entries
