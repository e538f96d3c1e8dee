"""The payloads of a traffic run, and the check of what arrives against what was sent."""

from emu.base.randomness import Stream

_PERIOD_BYTES = 65_521  # a prime, so that bytes in the wrong place do not look right
_STRIDE_BYTES = 4_099
_COMPLETED, _DELIVERED = 1, 2


class Ledger:
    """A flow is the messages from one host to another, numbered from 0 in the order in which they are sent."""

    def __init__(self, seed: int, message_bytes: int, flows: int, messages: int) -> None:
        period = Stream(seed, "payloads").bits(8 * _PERIOD_BYTES).to_bytes(_PERIOD_BYTES)
        self._pool = period * (2 + message_bytes // _PERIOD_BYTES)
        self._message_bytes, self._messages = message_bytes, messages
        self._marks = bytearray(flows * messages)
        self._highest = [-1] * flows
        self.sent = self.failed = self.delivered = self.delivered_twice = self.out_of_order = self.damaged = 0

    @property
    def lost(self) -> int:
        """Sends that completed, though their message never arrived whole."""
        return self._marks.count(_COMPLETED)

    def serial(self, flow: int, number: int) -> int:
        return flow * self._messages + number

    def send(self, serial: int) -> memoryview:
        self.sent += 1
        start = self._start(serial)
        return memoryview(self._pool)[start : start + self._message_bytes]

    def complete(self, serial: int, succeeded: bool) -> None:
        if succeeded:
            self._marks[serial] |= _COMPLETED
        else:
            self.failed += 1

    def arrive(self, serial: int, payload: bytes, *, right_ends: bool = True) -> bool:
        """Whether this is the first whole arrival of the message."""
        whole = len(payload) == self._message_bytes and self._pool.startswith(payload, self._start(serial))
        if not (whole and right_ends and serial < len(self._marks)):
            self.damaged += 1
            return False
        if self._marks[serial] & _DELIVERED:
            self.delivered_twice += 1
            return False
        self._marks[serial] |= _DELIVERED
        self.delivered += 1
        flow, number = divmod(serial, self._messages)
        self.out_of_order += number < self._highest[flow]
        self._highest[flow] = max(number, self._highest[flow])
        return True

    @staticmethod
    def _start(serial: int) -> int:
        return serial * _STRIDE_BYTES % _PERIOD_BYTES
