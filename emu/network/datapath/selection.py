"""Which member of a port group a packet takes: the Active one with the shortest queue.

Queues are compared in whole packets, so ties are common. The seed shuffles the members once for each destination, and
ties go round in that order. Drawing each tie afresh would send bursts down one way, which then collide further on.
"""

from collections.abc import Mapping

from emu.base.randomness import Stream
from emu.network.datapath.links import CREDIT_BYTES, Channel, Frame
from emu.network.hardware import DevicePort
from emu.wire.datagram import MAX_PAYLOAD_BYTES


class PortSelector:
    def __init__(self, channels: Mapping[DevicePort, Channel], seed: int) -> None:
        self._channels = channels
        self._random = Stream(seed, "adaptive routing")
        self._turns: dict[tuple[tuple[DevicePort, ...], int], list[DevicePort]] = {}
        """By group and LID: the members, with the one that was chosen last at the end."""

    def choose(self, group: tuple[DevicePort, ...], frame: Frame, now_ns: int) -> DevicePort | None:
        turns = self._turns.get((group, frame.lid))
        if turns is None:
            turns = self._turns[group, frame.lid] = self._random.shuffled(group)
        packet_ns = 8000 * MAX_PAYLOAD_BYTES // frame.channel.rate_mbps
        best, fewest_packets = None, 0
        for port in turns:
            if port.active:
                packets = (self._wait_ns(port, now_ns) + packet_ns // 2) // packet_ns
                if best is None or packets < fewest_packets:
                    best, fewest_packets = port, packets
                    if not packets:
                        break
        if best is not None:
            turns.remove(best)
            turns.append(best)
        return best

    def _wait_ns(self, port: DevicePort, now_ns: int) -> int:
        """Until the port has sent all that it holds, if it gets the credits."""
        channel = self._channels.get(port)
        if channel is None:
            return 0
        return max(0, channel.free_ns - now_ns) + 8000 * CREDIT_BYTES * channel.backlog // channel.rate_mbps
