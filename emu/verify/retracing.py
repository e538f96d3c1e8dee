"""A quick proof that no state on the way to some tables held a loop, from a check of those tables.

Go back through the writes. A path differs from what it is one write later only if it passes an entry which that write
changes. So the only turns to add are those into such an entry, and those on the path that led on from it before.
"""

import numpy as np

from emu.base.limits import NO_ROUTE
from emu.verify.checker import Checker
from emu.verify.cycles import find_cycle
from emu.verify.history import History
from emu.verify.outcome import MAX_PATH_HOPS
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Indices, Wiring, every_lid, ragged

_MOST_CHANGED_SHARE = 0.02
"""Of all entries. Beyond it, following them all is quicker."""


def rules_out_loops(final: Checker, history: History) -> bool:
    """False if in doubt. Hosts must have had the LIDs of `final` all along, and one lane."""
    wiring, verdict, changes = final.wiring, final.verdict, history.changes
    if verdict.failures or verdict.looping_entries or verdict.credit_loop:
        return False
    if len(changes.lid) > _MOST_CHANGED_SHARE * final.tables.ports.size:
        return False
    owners, lids = every_lid(wiring.all_lids(final.tables.lids), wiring.lid_counts(final.tables.lmcs))
    # The entries for a LID that no port has were not checked, but cannot loop once they are all gone.
    unheld = history.lids[~np.isin(history.lids, lids)]
    if (history.at(len(history.writes), unheld) != NO_ROUTE).any():
        return False
    to_host = np.isin(changes.lid, lids[owners < len(wiring.hosts)])

    def channels_from(switches: Indices, change: Indices) -> Indices:
        ports = history.ports(switches, changes.lid.take(change), changes.state.take(change) - 1)
        channels: Indices = wiring.slot_channel.take(switches * SLOTS_PER_SWITCH + ports)
        return channels

    first = channels_from(changes.switch, np.arange(len(changes.lid)))
    change = np.flatnonzero(first != NOWHERE)
    position, neighbours = _neighbours(wiring, changes.switch.take(change))
    beside = change.take(position)
    into = channels_from(neighbours, beside)
    leads_there = (into != NOWHERE) & (wiring.channel_peer.take(into) == changes.switch.take(beside))
    turns = [np.stack([into, first.take(beside)])[:, leads_there & to_host.take(beside)]]
    channel = first.take(change)
    while len(change):
        if len(turns) > MAX_PATH_HOPS:
            return False
        onward = channels_from(wiring.channel_peer.take(channel), change)
        moving = onward != NOWHERE
        turns.append(np.stack([channel, onward])[:, moving & to_host.take(change)])
        change, channel = change[moving], onward[moving]
    dependencies, added = final.flows.dependencies, np.hstack(turns)
    depths = dependencies.depths()
    if depths is not None and (depths.take(added[0]) < depths.take(added[1])).all():
        return True
    return find_cycle(*np.hstack([dependencies.edges(), added])) is None


def _neighbours(wiring: Wiring, switches: Indices) -> tuple[Indices, Indices]:
    """For each channel out of these switches: the position of its own, and the switch that it leads to."""
    starts = wiring.channel_switch.searchsorted(switches)
    counts = wiring.channel_switch.searchsorted(switches, "right") - starts
    position, channels = ragged(starts, counts)
    return position, wiring.channel_peer.take(channels)
