"""The port on which a manager, or a script, sends MADs and hears them.

Beneath a `Port` lies a `PortDriver`, with the client that sends its requests and the inbox for what it hears. emu's own
manager works at that level, since it queues thousands of requests at once and takes their replies in batches.
"""

import operator
from collections.abc import Sequence
from typing import Any

import attrs

from emu.base.attachment import Attachment
from emu.base.errors import RequestError, UsageError
from emu.base.limits import MAX_DIRECTED_HOPS, MAX_UNICAST_LID
from emu.kernel import Kernel, Mailbox, Waiter
from emu.mad.client import Client, LidRequest, Limits, PathQuery, Request
from emu.mad.transfers import Transfers
from emu.wire import administration, mad, rmpp
from emu.wire.path_records import PathRecord

_SA_ATTRIBUTES = (mad.PATH_RECORD, mad.MULTICAST_MEMBER_RECORD)
_SMP_ATTRIBUTES = {name: code for code, name in mad.ATTRIBUTE_NAMES.items() if code not in _SA_ATTRIBUTES}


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
        from emu.wire.records import record_in  # noqa: PLC0415 - importing it takes 7 ms

        return record_in(self.data)

    def __repr__(self) -> str:
        return f"<{self.method} {self.attribute} from LID {self.source_lid}>"


class Nudge:
    """An item in the inbox that carries nothing, and only wakes the task that reads the inbox."""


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
        """Wake the tasks whose requests have finished. A `Port` stores the task's `Waiter` as the request's subject."""
        for request in self.client.finished:
            request.subject.wake()
        self.client.finished.clear()
        self.client.overdue.clear()

    def _hear(self, packet: bytes, source_lid: int) -> None:
        if rmpp.is_active(packet) and rmpp.read_header(packet).type != rmpp.DATA:
            self._transfers.hear_acknowledgement(packet, source_lid)
        elif packet[mad.METHOD_AT] != mad.TRAP_REPRESS:
            self.inbox.put(Incoming(packet, source_lid))


class Port:
    """Sends SMPs and receives traps. It is made by `Subnet.port`, or given to a manager.

    Several tasks can ask at once; they share its window."""

    def __init__(self, driver: PortDriver, priority: int = 0) -> None:
        self._driver = driver
        self._priority = priority

    @property
    def priority(self) -> int:
        """The priority that this port's manager was started with, for its SMInfo."""
        return self._priority

    @property
    def guid(self) -> int:
        return self._driver.attachment.guid

    @property
    def lid(self) -> int:
        """The port's LID, which is 0 until a manager has given it one."""
        return self._driver.attachment.lid

    @property
    def sm_lid(self) -> int:
        return self._driver.attachment.sm_lid

    @property
    def window(self) -> int:
        """How many requests can be outstanding. The rest wait their turn."""
        return self._driver.client.limits.window

    async def get(
        self, attribute: str | int, *, path: Sequence[int] | None = None, lid: int | None = None, modifier: int = 0
    ) -> Any:
        """Read an attribute of the node at the end of a directed `path`, or at a `lid`. Returns its record."""
        return await self._smp(mad.GET, _attribute_id(attribute), b"", path, lid, modifier)

    async def set(
        self,
        attribute: str | int,
        record: Any,
        *,
        path: Sequence[int] | None = None,
        lid: int | None = None,
        modifier: int = 0,
    ) -> Any:
        """Write a record, or 64 bytes. Returns the record in the reply."""
        from emu.wire.records import PortInfo, encode  # noqa: PLC0415 - importing it takes 7 ms

        code = _attribute_id(attribute)
        data = encode(code, record.for_set() if isinstance(record, PortInfo) else record)
        return await self._smp(mad.SET, code, data, path, lid, modifier)

    async def path_record(self, destination_lid: int, *, source_lid: int | None = None) -> PathRecord:
        """Ask the subnet administrator for a path, by default from this port."""
        source_lid = self.lid if source_lid is None else _in_range(source_lid, "source_lid", 1, MAX_UNICAST_LID)
        destination_lid = _in_range(destination_lid, "destination_lid", 1, MAX_UNICAST_LID)
        reply = await self._ask(PathQuery(PathRecord(source_lid=source_lid, destination_lid=destination_lid)))
        return administration.read_path_record(reply)

    async def receive(self) -> Incoming:
        """The next trap or query. `async for incoming in port` does the same."""
        while isinstance(incoming := await self._driver.inbox.receive_passively("a trap or a query"), Nudge):
            pass
        return incoming

    async def reply(self, incoming: Incoming, record: Any = None, *, status: int = 0) -> None:
        """Repress a trap, or answer a query. A path query that is given no record is told that there is no path."""
        status = _in_range(status, "status", 0, 0x7FFF)
        response = _response(incoming.data, record, status, self._driver.attachment.subnet_prefix)
        await self._gate()
        self._driver.respond(incoming, response)

    def __aiter__(self) -> "Port":
        return self

    __anext__ = receive

    async def _smp(
        self, method: int, attribute: int, data: bytes, path: Sequence[int] | None, lid: int | None, modifier: int
    ) -> Any:
        from emu.wire.records import decode  # noqa: PLC0415 - importing it takes 8 ms

        modifier = _in_range(modifier, "modifier", 0, 0xFFFFFFFF)
        if path is not None and lid is None:
            request = Request(_as_path(path), method, attribute, modifier, data)
        elif lid is not None and path is None:
            request = LidRequest(b"", method, attribute, modifier, data, lid=_in_range(lid, "lid", 1, MAX_UNICAST_LID))
        else:
            raise UsageError("give either a path, such as (0,) for this port's own node, or a lid")
        return decode(attribute, await self._ask(request))

    async def _ask(self, request: Request) -> bytes:
        await self._gate()
        request.subject = waiter = Waiter(self._driver.kernel, f"a reply from {request.target}", patient=True)
        client = self._driver.client
        client.queue.append(request)
        client.send_more()
        try:
            await waiter.wait()
        finally:
            if not request.sends and request in client.queue:  # cancelled before it was sent
                client.queue.remove(request)
        if request.status != 0:
            raise RequestError(request.failure, request.status)
        return request.reply

    async def _gate(self) -> None:
        await self._driver.kernel.gate()
        if self._driver.closed:
            raise UsageError("this port is closed: its manager or its subnet has stopped")


def driver_of(port: Port) -> PortDriver:
    """Return a port's driver. This is not a member of `Port`, to keep it out of the public API."""
    return port._driver


def _response(query: bytes, record: Any, status: int, subnet_prefix: int) -> bytes:
    """Build the MAD that `Port.reply` sends."""
    from emu.wire.records import check_path_record, encode  # noqa: PLC0415 - importing it takes 8 ms

    header = mad.read_header(query)
    if header.method == mad.TRAP:
        return mad.with_method(query, mad.TRAP_REPRESS)
    if header.method == mad.REPORT:
        return mad.with_method(query, mad.REPORT_RESPONSE)
    if mad.is_smp(query):
        if record is None:
            return mad.smp_response(query, status or mad.STATUS_BAD_ATTRIBUTE, b"")
        return mad.smp_response(query, status, encode(header.attribute, record))
    if status or not administration.is_about_paths(query):
        return administration.refusal(query, status or mad.STATUS_BAD_ATTRIBUTE)
    if record is not None:
        if not isinstance(record, PathRecord):
            raise UsageError(f"a path query is answered with its own record, filled in; not a {type(record).__name__}")
        check_path_record(record)
    return administration.path_response(query, record, subnet_prefix)


def _attribute_id(attribute: str | int) -> int:
    if not isinstance(attribute, str):
        return _in_range(attribute, "an attribute's number", 0, 0xFFFF)
    if attribute not in _SMP_ATTRIBUTES:
        raise UsageError(f"an attribute is a number, or one of {', '.join(_SMP_ATTRIBUTES)}; not {attribute!r}")
    return _SMP_ATTRIBUTES[attribute]


def _as_path(path: Sequence[int]) -> bytes:
    try:
        steps = bytes(list(path))
    except (TypeError, ValueError):
        steps = b""
    if not steps.startswith(b"\0") or len(steps) > MAX_DIRECTED_HOPS + 1:
        raise UsageError(f"a path is 0 and then up to {MAX_DIRECTED_HOPS} port numbers, such as (0, 1); not {path!r}")
    return steps


def _in_range(value: int, name: str, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise UsageError(f"{name} is a whole number from {least} to {most}, not {value!r}")
    return operator.index(value)
