"""Putting questions to a manager as hosts and tools do: path queries from the source's own port, and SMInfo."""

from collections.abc import Sequence

from emu.fabric.model import End
from emu.judge.inquiry import SILENCE, Hearing, Inquiry
from emu.judge.managers import ShortCut
from emu.kernel.core import Waiter
from emu.mad.client import Client, Limits
from emu.mad.requests import PathQuery, Request
from emu.network.devices.hardware import DevicePort
from emu.network.network import Network
from emu.verify.path_records import Answer, Query, Record
from emu.wire import administration, mad, port_info
from emu.wire.attributes import SMInfo
from emu.wire.path_records import PathRecord

_LIMITS = Limits(window=16, timeout_ns=300_000_000, retries=59)
"""Enough sends to outlast a sweep, or the loss of half of all packets."""


def hear_at_once(network: Network, inquiry: Inquiry, short_cut: ShortCut, at: End) -> Hearing:
    """The queries are those of the wire, but they take no time and disturb nothing."""
    manager_port = network.port(at)

    def answer(query: Query) -> Answer:
        source = _port(network, query.source)
        packet = administration.path_query(0, _wanted(network, query), port_info.GID_PREFIX.read(source.info))
        reply = short_cut.answer(packet, source.lid) if manager_port.device.awake else None
        return _answer(query, None if reply is None else mad.status_of(reply), reply or b"")

    try:
        queries = next(inquiry)
        while True:
            queries = inquiry.send([answer(query) for query in queries])
    except StopIteration as end:
        hearing: Hearing = end.value
        return hearing


async def hear_over_the_wire(network: Network, inquiry: Inquiry, at: End) -> Hearing:
    try:
        queries = next(inquiry)
        while True:
            requests = [(_asker(network, query, at), PathQuery(_wanted(network, query))) for query in queries]
            finished = await _send_all(network, requests, "path records")
            answers = {
                request: query for (_, request), query in zip(requests, queries, strict=True) if request in finished
            }
            found = [
                _answer(query, request.status, getattr(request, "reply", b"")) for request, query in answers.items()
            ]
            queries = inquiry.send(sorted(found, key=lambda answer: answer.refusal == SILENCE))
    except StopIteration as end:
        hearing: Hearing = end.value
        return hearing


async def poll(network: Network, at: End) -> SMInfo | None:
    """Ask the manager at a port for its SMInfo, as `sminfo` does there."""
    request = Request(b"\0", mad.GET, mad.SM_INFO, data=SMInfo().pack())
    await _send_all(network, [(at, request)], "SMInfo")
    return SMInfo.unpack(request.reply) if request.status == 0 else None


async def _send_all(network: Network, requests: Sequence[tuple[End, Request]], what: str) -> set[Request]:
    """A few at a time, each from its port. Gives those that ended, which are all unless one was never answered."""
    waiting, finished = iter(requests), set[Request]()
    clients: dict[End, Client] = {}
    waiter = Waiter(network.kernel, what, patient=True)

    def send_next() -> None:
        if (entry := next(waiting, None)) is not None:
            end, request = entry
            if end not in clients:
                clients[end] = Client(network.attach(end), network.kernel, _LIMITS, lambda: take_news(clients[end]))
            clients[end].queue.append(request)
            clients[end].send_more()

    def take_news(client: Client) -> None:
        news, client.finished = client.finished, []
        client.overdue.clear()
        for request in news:
            finished.add(request)
            if len(finished) == len(requests) or request.status is None or request.status & mad.STATUS_BUSY:
                waiter.wake()
            elif not waiter.woken:
                send_next()

    try:
        for _ in range(_LIMITS.window):
            send_next()
        if requests:
            await waiter.wait()
    finally:
        for client in clients.values():
            client.close()
    return finished


def _asker(network: Network, query: Query, manager_at: End) -> End:
    """A hung host asks nothing, so the manager's own port asks in its place."""
    return query.source if network.devices[query.source.guid].awake else manager_at


def _wanted(network: Network, query: Query) -> PathRecord:
    """A query by GUID names a LID only if it is not the base LID, as a host's does."""
    source, destination = _port(network, query.source), _port(network, query.destination)
    if not query.by_guid:
        return PathRecord(source_lid=source.lid, destination_lid=query.lid)
    source_guid, destination_guid = (port.device.node.address(port.number).guid for port in (source, destination))
    return PathRecord(source_guid, destination_guid, destination_lid=0 if query.lid == destination.lid else query.lid)


def _answer(query: Query, status: int | None, reply: bytes) -> Answer:
    if status == 0:
        path = administration.read_path_record(reply)
        record = Record(path.source_lid, path.destination_lid, path.service_level, 128 << path.mtu, path.partition_key)
        return Answer(query, record)
    if status is None or status & mad.STATUS_BUSY:
        return Answer(query, None, SILENCE)
    refusal = "gives no path" if status == administration.STATUS_NO_RECORDS else f"gives the status {status:#06x}"
    return Answer(query, None, refusal)


def _port(network: Network, end: End) -> DevicePort:
    return network.devices[end.guid].ports[end.port]
