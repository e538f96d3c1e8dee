"""What all the peers of one endpoint share: settings, counters, timers, the datagram transport, and the errors."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from emu.base.attachment import Timers
from emu.base.errors import EmuError, UsageError

Departure: TypeAlias = Callable[[int], None]
"""Called once, with the time at which a packet has left the host or was dropped in it."""

Transmit: TypeAlias = Callable[[bytes, bytes, Departure | None], None]
"""Sends a datagram. It takes a peer's name, a packet and a `Departure`, and never delivers a packet during the call."""


def _between(low: int, high: int) -> Callable[[object, "attrs.Attribute[Any]", int], None]:
    def validate(_: object, field: "attrs.Attribute[Any]", value: int) -> None:
        if not isinstance(value, int) or not low <= value <= high:
            raise UsageError(f"{field.name} is a whole number from {low:,} to {high:,}, not {value!r}")

    return validate


@attrs.frozen(kw_only=True)
class RxdSettings:
    """An endpoint's window, queues and timeouts.

    The defaults are libfabric's, over verbs with an MTU of 4096.
    """

    packet_bytes: int = attrs.field(default=4056, validator=_between(216, 4096))
    window: int = attrs.field(default=128, validator=_between(1, 0xFFFF))
    """How many packets a peer may send here before it waits for an ACK."""
    queue_size: int = attrs.field(default=1024, validator=_between(1, 1 << 20))
    """How many operations can be outstanding in each class: sends, receives, and RMA with atomics."""
    retry: bool = True
    """If this is False, there are no timers: the datagram transport is trusted to lose nothing."""
    max_retries: int = attrs.field(default=51, validator=_between(1, 1000))
    first_timeout_ns: int = attrs.field(default=1_000_000, validator=_between(1, 10**12))
    longest_timeout_ns: int = attrs.field(default=4_000_000_000, validator=_between(1, 10**12))

    def timeout_ns(self, retries: int) -> int:
        return min(self.first_timeout_ns << retries, self.longest_timeout_ns)


@attrs.define
class RxdStatistics:
    """Counts since the endpoint was opened."""

    completed: int = 0
    """Sends, RMA and atomics that succeeded."""
    failed: int = 0
    messages_received: int = 0
    packets_sent: int = 0
    """Packets with a sequence number, not counting retransmissions."""
    retransmits: int = 0
    acks_sent: int = 0
    probes: int = 0
    """RTS packets that were sent after timeouts, to find out whether the peer has restarted."""
    duplicates: int = 0
    out_of_order: int = 0
    stale: int = 0
    """Packets from before a restart, or ahead of the handshake."""
    malformed: int = 0
    peer_restarts: int = 0


@attrs.define
class Context:
    name: bytes
    settings: RxdSettings
    timers: Timers
    transmit: Transmit
    counts: RxdStatistics = attrs.Factory(RxdStatistics)


class TableFullError(EmuError):
    """An indexer or an index map has no room (FI_ENOMEM)."""


class QueueFullError(EmuError):
    """Too many operations are outstanding; try again when one has completed (FI_EAGAIN)."""


class TransferError(EmuError):
    """An operation was accepted, and then failed."""


class PeerUnreachableError(TransferError):
    """The retries ran out (FI_ECONNREFUSED). The operation may or may not have taken effect."""


class PeerRestartedError(TransferError):
    """The peer lost the state that the operation needed (FI_ECONNRESET). It may or may not have taken effect."""


class EndpointClosedError(TransferError):
    """The endpoint was closed, or its host went down (FI_ECANCELED)."""


class AccessError(TransferError):
    """The target refused a key, a range or a kind of access (FI_EACCES). Its memory is unchanged."""


class TruncatedError(TransferError):
    """A message was longer than the receive allowed (FI_ETRUNC). `received` is the part that fitted."""

    def __init__(self, received: bytes, length: int) -> None:
        super().__init__(received, length)
        self.received = received
        self.length = length

    def __str__(self) -> str:
        return f"a message of {self.length:,} bytes met a receive of {len(self.received):,}"
