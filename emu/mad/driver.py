"""What lies beneath a `Port`: the client that sends its requests, and the inbox for what it hears.

emu's own manager works at this level, since it queues thousands of requests at once and takes their replies in batches.
"""

from typing import Any

import attrs

from emu.base.attachment import Attachment
from emu.kernel.core import Kernel, Mailbox
from emu.mad.client import Client, Limits
from emu.mad.transfers import Transfers
from emu.wire import mad, rmpp


@attrs.frozen(repr=False)
class Incoming:
    """A trap or a query that has reached a port."""

    data: bytes
    source_lid: int

    @property
    def method(self) -> str:
        return mad.method_name(self.data)

    @property
    def attribute(self) -> str:
        return mad.attribute_name(self.data)

    @property
    def modifier(self) -> int:
        return mad.read_header(self.data).modifier

    @property
    def record(self) -> Any:
        from emu.wire.records import record_in  # noqa: PLC0415 - it takes 7 ms

        return record_in(self.data)

    def __repr__(self) -> str:
        return f"<{self.method} {self.attribute} from LID {self.source_lid}>"


class Nudge:
    """An empty letter, which wakes the task that reads the inbox."""


class PortDriver:
    def __init__(self, attachment: Attachment, kernel: Kernel, limits: Limits) -> None:
        self.attachment = attachment
        self.kernel = kernel
        self.client = Client(attachment, kernel, limits, self._wake_requesters)
        self.client.on_request = self._hear
        self.inbox: Mailbox[Incoming | Nudge] = Mailbox(kernel)
        self._transfers = Transfers(kernel, attachment.send_mad)
        self.closed = False

    def nudge(self) -> None:
        """Wake the task that reads the inbox, so that it looks at its replies and timers."""
        if not self.inbox.letters:
            self.inbox.put(Nudge())

    def respond(self, incoming: Incoming, response: bytes) -> None:
        if response[mad.CLASS_AT] == mad.CLASS_DIRECTED:
            self.attachment.send_directed(response)
        elif len(response) > mad.MAD_BYTES:
            self._transfers.send(response, incoming.source_lid)
        else:
            self.attachment.send_mad(response, incoming.source_lid)

    def close(self) -> None:
        self.closed = True
        self.client.close()
        self._transfers.close()

    def _wake_requesters(self) -> None:
        """The subject of each request that a `Port` makes is the `Waiter` of the task that asked."""
        for request in self.client.finished:
            request.subject.wake()
        self.client.finished.clear()
        self.client.overdue.clear()

    def _hear(self, packet: bytes, source_lid: int) -> None:
        if rmpp.is_active(packet) and rmpp.read_header(packet).type != rmpp.DATA:
            self._transfers.hear_acknowledgement(packet, source_lid)
        elif packet[mad.METHOD_AT] != mad.TRAP_REPRESS:
            self.inbox.put(Incoming(packet, source_lid))
