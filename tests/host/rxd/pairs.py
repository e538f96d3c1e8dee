"""Endpoints wired back to back, with no kernel and no fabric."""

import heapq
import itertools

import attrs

from emu.host.rxd.context import RxdSettings
from emu.host.rxd.inbound import Receive
from emu.host.rxd.protocol import Rxd
from emu.wire.rxd import BASE, Kind

MS = 1_000_000
LATENCY_NS = 1_000
UDP = RxdSettings(packet_bytes=1472)


@attrs.frozen
class Seen:
    time_ns: int
    source: bytes
    destination: bytes
    packet: bytes

    @property
    def kind(self):
        return Kind(self.packet[1])

    @property
    def number(self):
        return BASE.unpack_from(self.packet)[4]


class Wire:
    """`fate` gives the delay of each copy of a packet: none loses it, two duplicate it."""

    def __init__(self, settings=UDP):
        self.settings = settings
        self.now_ns = 0
        self.log = []
        self.endpoints = {}
        self.fate = lambda seen: [LATENCY_NS]
        self.departure_ns = 0
        self._boots = {}
        self._heap = []
        self._serial = itertools.count()

    def call_at(self, time_ns, callback, argument=None):
        assert time_ns >= self.now_ns
        heapq.heappush(self._heap, (time_ns, next(self._serial), callback, argument))

    def open(self, name, settings=None):
        """Open an endpoint; if the name is in use, that is a reboot."""
        if name in self.endpoints:
            self.endpoints[name].close()
        self._boots[name] = self._boots.get(name, -1) + 1

        def transmit(destination, packet, departed):
            seen = Seen(self.now_ns, name, destination, packet)
            self.log.append(seen)
            for delay_ns in self.fate(seen):
                self.call_at(self.now_ns + self.departure_ns + delay_ns, self.deliver, seen)
            if departed:
                self.call_at(self.now_ns + self.departure_ns, departed, self.now_ns + self.departure_ns)

        self.endpoints[name] = Rxd(name, self, transmit, settings or self.settings, self._boots[name])
        return self.endpoints[name]

    def deliver(self, seen):
        if seen.destination in self.endpoints:
            self.endpoints[seen.destination].handle(seen.packet)

    def run(self, for_ns=None):
        end_ns = None if for_ns is None else self.now_ns + for_ns
        while self._heap and (end_ns is None or self._heap[0][0] <= end_ns):
            self.now_ns, _, callback, argument = heapq.heappop(self._heap)
            callback(argument)
        self.now_ns = end_ns or self.now_ns

    def lose(self, unlucky, times=None):
        left = itertools.count() if times is None else iter(range(times))
        self.fate = lambda seen: [] if unlucky(seen) and next(left, None) is not None else [LATENCY_NS]

    def mend(self):
        self.lose(lambda seen: False)

    def sent(self, source, *kinds):
        return [seen for seen in self.log if seen.source == source and (not kinds or seen.kind in kinds)]


def pair(settings=UDP, connected=True):
    """Endpoints a and b, each of which knows the other as address 0."""
    wire = Wire(settings)
    a, b = wire.open(b"a"), wire.open(b"b")
    assert a.addresses.insert(b"b") == b.addresses.insert(b"a") == 0
    if connected:
        a.connect(0, lambda outcome: None)
        wire.run()
        wire.log.clear()
    return wire, a, b


def outcome_of(start, *arguments, **options):
    """Start an operation; the list gets its outcome."""
    outcomes = []
    start(*arguments, outcomes.append, **options)
    return outcomes


def posted(endpoint, notice=False, **options):
    outcomes = []
    endpoint.post(Receive(outcomes.append, **options), notice=notice)
    return outcomes


def inbox(endpoint):
    """A list that gets the payload of every untagged message."""
    payloads = []
    endpoint.post(Receive(lambda arrival: payloads.append(getattr(arrival, "payload", None)), min_free=0))
    return payloads


def kinds_of(outcomes):
    return [type(outcome) for outcome in outcomes]
