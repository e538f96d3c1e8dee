"""The channel dependency graph: which buffers wait for which."""

import numpy as np

from emu.fabric.tables import ByteArray
from emu.verify.cycles import depths_of, find_cycle
from emu.verify.lanes import Lanes
from emu.verify.wiring import Flags, Indices, Wiring


class Dependencies:
    """A vertex is `lane * channel_count + channel`. A turn is a channel into a switch, then a channel out of it."""

    def __init__(self, wiring: Wiring, lanes: Lanes) -> None:
        self._wiring, self._channel_count = wiring, wiring.channel_count
        self._vertex_count = wiring.channel_count * lanes.lane_count
        self._remapped = lanes.remapped
        degree = np.bincount(wiring.channel_switch, minlength=wiring.switch_count)
        choices = degree[wiring.channel_peer]
        self._turns_end = choices.cumsum()
        # A switch's channels have consecutive numbers, so a turn's number is this plus its second channel.
        self._turn_base = self._turns_end - degree.cumsum()[wiring.channel_peer]
        self._taken = np.zeros((lanes.lane_count, int(choices.sum())), bool)
        self._lane_changes = np.zeros(0, np.intp)
        self._depths: Indices | None = None
        """By channel, on one lane: numbers that rise along every turn, and so show that there is no cycle."""

    def inherit(self, earlier: "Dependencies", is_left: Flags) -> None:
        """Start from the turns of a wiring on one lane, of whose channels those in `is_left` are this one's."""
        old, stays = earlier._wiring, np.ones(earlier._taken.shape[1], bool)
        for lost in np.flatnonzero(~is_left).tolist():
            stays[earlier._turns_end[lost - 1] if lost else 0 : earlier._turns_end[lost]] = False
            stays[earlier._turn_base[old.channel_peer == old.channel_switch[lost]] + lost] = False
        self._taken[0] = earlier._taken[0][stays]
        self._depths = None if (depths := earlier.depths()) is None else depths[is_left]

    def depths(self) -> Indices | None:
        """None if there is a cycle."""
        if self._depths is None:
            self._depths = depths_of(*self.edges(), self._vertex_count)
        return self._depths

    def cycle(self) -> list[int] | None:
        return find_cycle(*self.edges()) if self._depths is None else None

    def add(self, first: Indices, second: Indices, lanes: tuple[ByteArray, ByteArray] | None = None) -> None:
        """Record turns, with the lanes on their two channels if those are not all 0."""
        turn = self._turn_base.take(first) + second
        if self._depths is not None and (self._depths.take(first) >= self._depths.take(second)).any():
            self._depths = None
        if lanes is None:
            self._taken[0][turn] = True
        elif not self._remapped:
            self._taken[lanes[0], turn] = True
        else:
            same = lanes[0] == lanes[1]
            self._taken[lanes[0][same], turn[same]] = True
            tails, heads = self._vertex(first, lanes[0])[~same], self._vertex(second, lanes[1])[~same]
            self._lane_changes = np.union1d(self._lane_changes, tails * self._vertex_count + heads)

    def edges(self) -> tuple[Indices, Indices]:
        tails, heads = ([part] for part in np.divmod(self._lane_changes, max(1, self._vertex_count)))
        for lane, taken in enumerate(self._taken):
            turn = np.flatnonzero(taken)
            first = self._turns_end.searchsorted(turn, side="right")
            turn -= self._turn_base.take(first)
            for vertices, channels in ((tails, first), (heads, turn)):
                channels += lane * self._channel_count
                vertices.append(channels)
        return np.concatenate(tails), np.concatenate(heads)

    def _vertex(self, channel: Indices, lane: ByteArray) -> Indices:
        return lane.astype(np.intp) * self._channel_count + channel
