"""Keeping the paths of someone else's tables, which may be longer than ours or break our turn rule."""

import numpy as np
from numpy.typing import NDArray

from emu.fabric.tables import ByteArray
from emu.routing.analysis.topology import Topology
from emu.routing.engines.ftree.destinations import Destinations
from emu.routing.lanes.turns import Dependencies

_ENTRIES_AT_ONCE = 1 << 20


def keep_foreign_paths(topology: Topology, destinations: Destinations, ports: ByteArray, old: ByteArray) -> None:
    """Put back every old entry whose whole path still arrives; those for hosts only if no credit loop comes of it.

    No forwarding loop can: a packet follows sound tables until it meets an old path, and that one arrives.
    """
    merged = ports.copy()
    differing = np.flatnonzero((ports != old).any(axis=0))
    step = _ENTRIES_AT_ONCE // len(topology) + 1
    for start in range(0, len(differing), step):
        columns = differing[start : start + step]
        arrives = _arrives(topology, old[:, columns], destinations.homes[columns], destinations.last_ports[columns])
        merged[:, columns] = np.where(arrives, old[:, columns], ports[:, columns])
    hosts = destinations.host_count
    if np.array_equal(merged[:, :hosts], ports[:, :hosts]) or _has_credit_loop(topology, merged[:, :hosts]):
        ports[:, hosts:] = merged[:, hosts:]
    else:
        ports[:] = merged


def _arrives(topology: Topology, ports: ByteArray, homes: NDArray[np.intp], last_ports: ByteArray) -> NDArray[np.bool_]:
    rows, columns = np.arange(len(topology))[:, None], np.arange(len(homes))
    peers = topology.peers[rows, ports]
    ahead = np.where(peers < 0, rows, peers)
    arrives = np.zeros(ports.shape, np.bool_)
    arrives[homes, columns] = ports[homes, columns] == last_ports
    while not np.array_equal(grown := arrives | arrives[ahead, columns], arrives):
        arrives = grown
    return arrives


def _has_credit_loop(topology: Topology, ports: ByteArray) -> bool:
    width = max(switch.port_count for switch in topology.switches) + 1
    sources = np.unique([host.switch for host in topology.hosts])
    return Dependencies(
        np.ascontiguousarray(topology.peers[:, :width]), np.ascontiguousarray(ports.T), sources
    ).has_cycle
