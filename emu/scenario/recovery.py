"""What each recovery cost, and whether the tables held a loop while they were half programmed."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.fabric.tables import Tables
from emu.network.hardware import Device
from emu.network.snapshot import Snapshot


@attrs.frozen(kw_only=True)
class Recovery:
    """From a change in the fabric until the manager was idle again."""

    started_ns: int
    """When the first change happened."""
    noticed_ns: int
    finished_ns: int = 0
    sweeps: int = 0
    smps: int = 0
    blocks_sent: int = 0
    entries_changed: int = 0
    forwarding_loop: bool = False
    credit_loop: bool = False
    routing_error: str | None = None
    """Why the old tables stayed, if they did."""

    @property
    def time_ns(self) -> int:
        return self.finished_ns - self.started_ns

    def to_json(self) -> dict[str, Any]:
        return {"duration_ns": self.time_ns, **attrs.asdict(self)}


def with_writes(
    recovery: Recovery, after: Snapshot, writes: Sequence[tuple[Device, int, bytes]], former: Tables | None
) -> Recovery:
    """Add one sweep's LFT writes. `former` gives the LIDs and SLs that hosts were using meanwhile."""
    from emu.verify.changes import entries_changed
    from emu.verify.transition import check_transition

    before = attrs.evolve(after.tables, ports=after.tables.ports.copy())
    if former is not None:
        before.lids, before.service_levels = former.lids, former.service_levels
    for device, block, entries in reversed(writes):
        if (row := before.rows.get(device.node.guid)) is not None:
            target = before.ports[row, block * LFT_BLOCK_ENTRIES : (block + 1) * LFT_BLOCK_ENTRIES]
            target[:] = np.frombuffer(entries, np.uint8, len(target))
    order = [(device.node.guid, block) for device, block, _ in writes]
    transition = check_transition(after.fabric, before, after.tables, order)
    return attrs.evolve(
        recovery,
        entries_changed=recovery.entries_changed + entries_changed(before, after.tables),
        forwarding_loop=recovery.forwarding_loop or transition.forwarding_loop,
        credit_loop=recovery.credit_loop or transition.credit_loop,
    )
