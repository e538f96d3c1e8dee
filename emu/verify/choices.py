"""The ports among which each switch chooses for a data packet, and traffic that is spread evenly over them."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.fabric.model import End
from emu.fabric.tables import ByteArray, PortGroups, Tables
from emu.verify.forwarding import TableView
from emu.verify.outcome import MAX_PATH_HOPS
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, UNKNOWN_PORT, Indices, Wiring, ragged

Amounts: TypeAlias = NDArray[np.float64]


class Shares(NamedTuple):
    """One hop of many flows: how much of which flow leaves by which slot."""

    flow: Indices
    slot: Indices
    amount: Amounts


class Choices:
    """A choice is a set of one switch's slots. One with only a static port has the number of that slot.

    A switch passes over the members whose own port is not Active, and takes the static port if none is left.
    """

    def __init__(self, wiring: Wiring, tables: Tables, groups: PortGroups) -> None:
        self._wiring = wiring
        self._view = TableView(wiring, tables)
        self._numbers = groups.numbers
        self._rows = np.array([tables.rows.get(guid, 0) for guid in wiring.switch_guids], np.intp)
        self._sl_masks = np.array([groups.sl_masks.get(guid, 0) for guid in wiring.switch_guids], np.intp)
        self._is_unknown = np.array([guid in groups.unknown for guid in wiring.switch_guids], bool)
        self._choice_of = np.zeros((wiring.switch_count, len(groups.members)), np.int32)
        """By [switch, group]; 0 where the group gives no choice."""
        slot_count = wiring.switch_count * SLOTS_PER_SWITCH
        slots, sizes = list[int](), list[int]()
        for switch in np.flatnonzero(self._sl_masks).tolist():
            guid = wiring.switch_guids[switch]
            active = {port for port in wiring.fabric.nodes[guid].links if End(guid, port) not in wiring.inactive}
            for number in np.flatnonzero(np.bincount(groups.numbers[self._rows[switch]].astype(np.intp))).tolist():
                if members := [switch * SLOTS_PER_SWITCH + port for port in groups.members[number] if port in active]:
                    self._choice_of[switch, number] = slot_count + len(sizes)
                    slots += members
                    sizes.append(len(members))
        self._slots = np.concatenate([np.arange(slot_count), np.array(slots, np.intp)])
        self._sizes = np.concatenate([np.ones(slot_count, np.intp), np.array(sizes, np.intp)])
        self._starts = self._sizes.cumsum() - self._sizes

    def for_lids(self, lids: Indices, level: int) -> Indices:
        """By [switch, place in `lids`]."""
        return self._with_groups(np.arange(self._wiring.switch_count)[:, None], lids, level, self._view.entries(lids))

    def slots_of(self, choices: Indices) -> tuple[Indices, Indices]:
        """For each member of each choice: the place of its choice, and its slot."""
        place, member = ragged(self._starts.take(choices), self._sizes.take(choices))
        return place, self._slots.take(member)

    def spread(
        self, lids: Indices, levels: ByteArray, flow: Indices, switch: Indices, amount: Amounts
    ) -> Iterator[Shares]:
        """Each hop in turn, the last one too. A flow has its LID and SL, and may start at several switches."""
        wiring = self._wiring
        for _ in range(MAX_PATH_HOPS + 1):
            lid = lids.take(flow)
            choices = self._with_groups(switch, lid, levels.take(flow), self._view.ports(switch, lid))
            place, slot = self.slots_of(choices)
            shares = Shares(flow.take(place), slot, (amount / self._sizes.take(choices)).take(place))
            yield shares
            is_moving = wiring.slot_channel.take(slot) != NOWHERE
            totals = np.bincount(
                shares.flow * wiring.switch_count + wiring.slot_peer.take(slot), shares.amount * is_moving
            )
            if not len(cells := np.flatnonzero(totals)):
                return
            flow, switch = np.divmod(cells, wiring.switch_count)  # the parts that meet at a switch go on as one
            amount = totals.take(cells).astype(np.float64)

    def _with_groups(
        self, switch: Indices, lid: Indices, level: ByteArray | int, static_port: NDArray[np.unsignedinteger]
    ) -> Indices:
        static = switch * SLOTS_PER_SWITCH + static_port
        number = self._numbers[self._rows[switch], np.where(lid < self._numbers.shape[1], lid, 0)]
        group = self._choice_of[switch, number] * (self._sl_masks[switch] >> level & 1)
        choices: Indices = np.where(group > 0, group, static)
        if self._is_unknown.any():
            in_doubt = self._is_unknown[switch] & (self._wiring.slot_channel.take(static) != NOWHERE)
            choices = np.where(in_doubt, switch * SLOTS_PER_SWITCH + UNKNOWN_PORT, choices)
        return choices
