"""The SL of each path is held in no device, so it is asked of the manager, as hosts do."""

import collections
import itertools

import numpy as np

from emu.fabric.model import Fabric
from emu.fabric.tables import ServiceLevels
from emu.kernel.core import Kernel, Waiter
from emu.network.local_port import LocalPort
from emu.wire import administration, mad
from emu.wire.administration import PathRecord

_MOST_PAIRS = 40_000
_WINDOW = 32
_TRIES = 4
_TIMEOUT_NS = 1_000_000_000
_FIRST_TID = 0xFFFF << 48  # clients' TIDs start with their number


async def ask_service_levels(port: LocalPort, kernel: Kernel, fabric: Fabric) -> ServiceLevels | None:
    """None if the manager does not answer. In a large subnet one host speaks for all the hosts of its switch."""
    ends = [(node, number) for node, number in fabric.end_ports() if number and node.address(number).lid]
    by_switch = len(ends) ** 2 > _MOST_PAIRS
    groups = collections.defaultdict(list)
    for node, number in ends:
        groups[node.links[number].peer_guid if by_switch else node.address(number).guid].append(node.address(number))
    members = list(groups.values())
    levels = np.zeros((len(members), max((node.address(number).lid for node, number in ends), default=0) + 1), np.uint8)
    pairs = itertools.product(range(len(members)), members)
    while batch := list(itertools.islice(pairs, _WINDOW)):
        queries = [PathRecord(source_lid=members[row][0].lid, destination_lid=group[-1].lid) for row, group in batch]
        if (answers := await _ask(port, kernel, queries)) is None:
            return None
        for (row, group), level in zip(batch, answers, strict=True):
            levels[row, [address.lid for address in group]] = level
    return ServiceLevels({address.guid: row for row, group in enumerate(members) for address in group}, levels)


async def _ask(port: LocalPort, kernel: Kernel, queries: list[PathRecord]) -> list[int] | None:
    tids = {_FIRST_TID | query.source_lid << 16 | query.destination_lid: query for query in queries}
    levels: dict[int, int] = {}

    def hear(packet: bytes, _: int) -> None:
        header = mad.read_header(packet)
        if header.method == mad.GET_RESPONSE and header.tid in tids and not header.status & mad.STATUS_BUSY:
            levels[header.tid] = 0 if header.status else administration.read_path_record(packet).service_level
            if len(levels) == len(tids):
                waiter.wake()

    port.listen(hear)
    try:
        for _ in range(_TRIES):
            waiter = Waiter(kernel, "path records")
            for tid in (tid for tid in tids if tid not in levels):
                port.send_mad(administration.path_query(tid, tids[tid]), port.manager_lid)
            kernel.call_at(kernel.now_ns + _TIMEOUT_NS, Waiter.wake, waiter)
            await waiter.wait()
            if len(levels) == len(tids):
                return [levels[tid] for tid in tids]
    finally:
        port.stop_listening(hear)
    return None
