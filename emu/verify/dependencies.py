"""The channel dependency graph: which buffers wait for which."""

import numpy as np

from emu.fabric.tables import ByteArray
from emu.verify.lanes import Lanes
from emu.verify.wiring import Indices, Wiring


class Dependencies:
    """A vertex is `lane * channel_count + channel`. A turn is a channel into a switch, then a channel out of it."""

    def __init__(self, wiring: Wiring, lanes: Lanes) -> None:
        self._channel_count = wiring.channel_count
        self._vertex_count = wiring.channel_count * lanes.lane_count
        self._remapped = lanes.remapped
        degree = np.bincount(wiring.channel_switch, minlength=wiring.switch_count)
        choices = degree[wiring.channel_peer]
        self._turns_end = choices.cumsum()
        # A switch's channels have consecutive numbers, so a turn's number is this plus its second channel.
        self._turn_base = self._turns_end - degree.cumsum()[wiring.channel_peer]
        self._taken = np.zeros((lanes.lane_count, int(choices.sum())), bool)
        self._lane_changes = np.zeros(0, np.intp)

    def add(self, first: Indices, second: Indices, lanes: tuple[ByteArray, ByteArray] | None = None) -> None:
        """Record turns, with the lanes on their two channels if those are not all 0."""
        turn = self._turn_base.take(first) + second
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
