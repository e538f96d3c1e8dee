"""Batches of SMPs: what a sweep yields to the manager's task, and how that task runs a batch to its end.

The port's client keeps a window of requests outstanding, and resends each a few times. Those sends are one *attempt*.
When no request of the batch is left outstanding, the requests that failed get further attempts: two, or many more while
the fabric is losing packets. The replies' handlers run here, in the manager's task, and may queue more requests for the
same batch.
"""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import NamedTuple, TypeAlias, TypeVar

from emu.mad.client import NOT_BELIEVED, Client, Request
from emu.routing.contract import Routing
from emu.wire.mad import AR_FORWARDING_TABLE, AR_GROUP_TABLE, LINEAR_FORWARDING_TABLE, SET, STATUS_BUSY

T = TypeVar("T")

_ROUTE_TABLES = (LINEAR_FORWARDING_TABLE, AR_FORWARDING_TABLE, AR_GROUP_TABLE)
_QUEUED_AT_ONCE = 4096  # a batch may hold millions of requests, which are made only as they are needed
_FEWEST_ATTEMPTS = 3
_FEWEST_SENDS_UNDER_LOSS = 48
"""While the fabric is losing packets, a request is sent at least this often before it is given up."""
_MARGIN_UNDER_LOSS = 4
"""It is also sent this many times as often as any answered request has needed."""
_SENDS_OF_A_LONG_SILENCE = 64
"""So many sends in a row without any reply are taken for a break in the fabric, and not for chance loss."""


class ImpossibleReplyError(Exception):
    """A reply's handler raises this before it has changed anything. The request then counts as refused."""


class ChangeSeenError(Exception):
    """A reply's handler raises this to abandon the batch, whose other requests might go over a link that is down."""


class Batch(NamedTuple):
    """Requests that must all be answered, or given up, before the manager goes on."""

    requests: Iterable[Request]
    harmless_refusal: Callable[[Request], bool] | None = None
    """Tells whether a reply with an error status is as good as a success."""
    silent_nodes_to_give_up: int | None = 3
    """After a long silence from this many nodes, the directed paths are taken to be out of date. None means never."""


class Pause(NamedTuple):
    """The manager is to wait, for packets that are still on old paths."""

    wait_ns: int


class RoundEnd(NamedTuple):
    """A round of an update (see `configure/updating.py`) is written. The manager is to announce that, and then wait."""

    clears: bool
    """Whether the round took working routes away."""
    wait_ns: int


class InterimPaths(NamedTuple):
    """The SA is to answer from this routing until the sweep ends. The manager waits for hosts to renew their paths."""

    routing: Routing
    wait_ns: int


Interlude: TypeAlias = Pause | RoundEnd | InterimPaths | str
"""What may come between two batches. A string names the phase that begins."""
Steps: TypeAlias = Generator[Batch | Interlude, list[Request], T]
"""A generator that does no I/O. Each `yield` of a batch evaluates to the requests of that batch that failed."""


class BatchRunner:
    """Call `start`, and then `advance` whenever the client has news, until it returns False."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.blocks_written = 0
        """How many blocks of LFTs and of adaptive routing tables the switches have acknowledged."""
        self.retried_for_loss = False
        self._most_sends_needed = 1
        """The most sends that any recent request has needed to get its reply."""
        self.start(Batch(()))

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._unqueued = iter(batch.requests)
        self._unanswered_in_a_row: list[Request] = []
        self.failed: list[Request] = []

    def advance(self) -> bool:
        """Act on the replies that have come, and queue more requests. Return False when the batch is over."""
        client = self._client
        self._take_replies()
        client.queue.extend(islice(self._unqueued, max(0, _QUEUED_AT_ONCE - len(client.queue))))
        if not client.busy:
            client.queue.extend(request for request in self.failed if self._deserves_attempt(request))
            self.failed = [request for request in self.failed if not self._deserves_attempt(request)]
        client.send_more()
        return client.busy

    def abandon(self) -> None:
        self._client.abandon()
        self._unqueued = iter(())

    @property
    def has_gone_silent(self) -> bool:
        """Whether a link seems to be down whose trap was lost. To time out on every request would take minutes."""
        silent = self._unanswered_in_a_row
        limit = self._batch.silent_nodes_to_give_up
        if limit is None or len(silent) * self._sends_per_attempt < _SENDS_OF_A_LONG_SILENCE:
            return False
        return len({request.path for request in silent}) >= limit

    def expect_less_loss(self) -> None:
        self._most_sends_needed = max(1, self._most_sends_needed // 2)

    @property
    def _sends_per_attempt(self) -> int:
        return self._client.limits.retries + 1

    def _take_replies(self) -> None:
        finished, self._client.finished = self._client.finished, []
        silent = self._unanswered_in_a_row
        for request in finished:
            if request.status != 0 and not self._is_harmless(request):
                self.failed.append(request)
                if request.status is None and request.sends <= self._sends_per_attempt:
                    silent.append(request)
                continue
            if silent:
                silent.clear()
            if request.sends > self._most_sends_needed:
                self._most_sends_needed = request.sends
            if (on_reply := request.on_reply) is not None:
                try:
                    on_reply(request.subject, request.reply)
                except ImpossibleReplyError:
                    request.status = NOT_BELIEVED
                    self.failed.append(request)
            elif request.attribute in _ROUTE_TABLES and request.method == SET:
                self.blocks_written += 1

    def _is_harmless(self, request: Request) -> bool:
        is_harmless = self._batch.harmless_refusal
        return was_refused(request) and is_harmless is not None and is_harmless(request)

    def _deserves_attempt(self, request: Request) -> bool:
        if was_refused(request):
            return request.sends < _FEWEST_ATTEMPTS
        most_sends = _FEWEST_ATTEMPTS * self._sends_per_attempt
        if self._most_sends_needed > 1:
            self.retried_for_loss |= request.sends >= most_sends
            most_sends = max(most_sends, _FEWEST_SENDS_UNDER_LOSS, _MARGIN_UNDER_LOSS * self._most_sends_needed)
        return request.sends < most_sends


def was_refused(request: Request) -> bool:
    return bool(request.status and not request.status & STATUS_BUSY)
