"""Long messages, between two ends that are wired back to back."""

import heapq
import itertools

from hypothesis import given, strategies as st

from emu.mad.transfers import Transfers
from emu.wire import mad, rmpp

START = mad.HEADER.pack(1, mad.CLASS_ADMINISTRATION, 2, mad.GET_TABLE | mad.RESPONSE_BIT, 0, 0, 7, 0x11, 0).ljust(56)


class Wire:
    """The packets whose serial numbers are `lost` vanish."""

    def __init__(self, lost):
        self.now_ns = 0
        self.sent = []
        self.messages = []
        self._lost = lost
        self._events = []
        self._serials = itertools.count()
        self.ends = {lid: Transfers(self, self._send) for lid in (1, 2)}

    def call_at(self, time_ns, callback, argument=None):
        heapq.heappush(self._events, (time_ns, next(self._serials), callback, argument))

    def run(self):
        while self._events:
            self.now_ns, _, callback, argument = heapq.heappop(self._events)
            callback(argument)

    def _send(self, packet, lid):
        if len(self.sent) not in self._lost:
            self.call_at(self.now_ns + 1000, self._arrive, (packet, lid))
        self.sent.append(packet)

    def _arrive(self, arrival):
        packet, lid = arrival
        if rmpp.read_header(packet).type != rmpp.DATA:
            self.ends[lid].hear_acknowledgement(packet, 3 - lid)
        elif (message := self.ends[lid].hear_segment(packet, 3 - lid)) is not None:
            self.messages.append(message)


@given(st.integers(201, 20_000), st.sets(st.integers(0, 150), max_size=7))
def test_a_message_arrives_whole_whatever_few_packets_are_lost(length, lost):
    data = (bytes(range(251)) * 80)[:length]
    wire = Wire(lost)
    wire.ends[1].send(START + data, 2)
    wire.run()
    assert {message[56:] for message in wire.messages} == {data}


def test_the_lengths_are_those_of_the_specification():
    headers = [rmpp.read_header(segment) for segment in rmpp.split(START + bytes(450))]
    assert [header[2:] for header in headers] == [(3, 0, 1, 3 * 20 + 450), (1, 0, 2, 0), (5, 0, 3, 20 + 50)]


def test_a_sender_that_is_never_acknowledged_sends_only_the_first_segment_and_gives_up():
    wire = Wire(range(99))
    wire.ends[1].send(START + bytes(1000), 2)
    wire.run()
    assert [rmpp.read_header(packet).segment for packet in wire.sent] == [1] * 8
