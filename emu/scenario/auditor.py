"""Judging one subnet again and again, with no work done twice. It pays where a verdict follows each recovery."""

import attrs
import numpy as np

from emu.fabric.model import End
from emu.network.network import Network
from emu.network.snapshot import Snapshot, port_infos, take_snapshot
from emu.verify.checker import Checker
from emu.verify.recheck import recheck
from emu.verify.wiring import Wiring


class Auditor:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._snapshot: tuple[object, Snapshot] | None = None
        """The last, with all that its cabling and its LIDs depend on."""
        self._last: Checker | None = None

    def snapshot(self, start: End) -> Snapshot:
        state = start, self._network.changes, port_infos(self._network)
        same_ports = self._snapshot[1] if self._snapshot and self._snapshot[0] == state else None
        self._snapshot = state, take_snapshot(self._network, start, same_ports)
        return self._snapshot[1]

    def check(self, truth: Snapshot) -> Checker:
        """It has run."""
        last = self._last
        if last is None or last.wiring.fabric is not truth.fabric:
            wiring = Wiring(truth.fabric, truth.inactive)
        elif last.lanes.plain and _are_plain_and_same(last, truth):
            return last
        else:
            wiring = last.wiring
        tables = attrs.evolve(truth.tables, ports=truth.tables.ports.copy())  # the caller's own may be changed
        if last is None or (checker := recheck(last, wiring, tables)) is None:
            checker = Checker(wiring, tables)
            checker.run()
        self._last = checker
        return checker


def _are_plain_and_same(last: Checker, truth: Snapshot) -> bool:
    tables = truth.tables
    return tables.service_levels is None and not tables.sl_to_vl and np.array_equal(tables.ports, last.tables.ports)
