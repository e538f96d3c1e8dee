"""Putting a batch of requests through the manager's port, and acting on the replies in the manager's task."""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import NamedTuple, TypeAlias, TypeVar

from emu.mad.client import Client
from emu.mad.requests import NOT_BELIEVED, Request
from emu.routing.contract import Routing
from emu.wire.mad import AR_FORWARDING_TABLE, AR_GROUP_TABLE, LINEAR_FORWARDING_TABLE, SET, STATUS_BUSY

T = TypeVar("T")

_ROUTE_TABLES = (LINEAR_FORWARDING_TABLE, AR_FORWARDING_TABLE, AR_GROUP_TABLE)
_QUEUED_AT_ONCE = 4096
_FEWEST_ROUNDS = 3
_FEWEST_SENDS_UNDER_LOSS = 48
_MARGIN_UNDER_LOSS = 4
_SENDS_OF_A_LONG_SILENCE = 64
_MOST_GIVEN_UP_IN_A_ROW = 3


class ImpossibleReplyError(Exception):
    """Raised by a reply's handler, before it has changed anything. The request then counts as refused."""


class Batch(NamedTuple):
    """Requests that must all be answered, or given up, before the manager goes on."""

    requests: Iterable[Request]
    harmless_refusal: Callable[[Request], bool] | None = None
    """Says whether a reply with an error status will do all the same."""
    silent_nodes_to_give_up: int | None = 3
    """After a long silence from this many nodes, the paths are taken to be out of date. None where silence is news."""


class RoundEnd(NamedTuple):
    """One round of an update has landed."""

    clears: bool
    wait_ns: int
    """For the packets that are still on the old paths."""


class Pause(NamedTuple):
    wait_ns: int


class InterimPaths(NamedTuple):
    """The path service is to answer from this routing until the sweep ends."""

    routing: Routing
    wait_ns: int
    """For the hosts that have asked for paths to ask again."""


Steps: TypeAlias = Generator[Batch | RoundEnd | Pause | InterimPaths | str, list[Request], T]
"""Work that does no I/O. It yields batches, and is sent the requests that failed. A string names a new phase."""


class BatchRunner:
    """What is unanswered at the end of a batch gets more rounds: two, or many more while packets are being lost."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.failed: list[Request] = []
        self.blocks_written = 0
        self.gave_more_rounds = False
        self._most_sends_needed = 1
        """Of late, by any request that was answered in the end."""
        self._given_up_in_a_row = 0
        self.start(Batch(()))

    def start(self, batch: Batch) -> None:
        self._source, self._harmless_refusal = iter(batch.requests), batch.harmless_refusal
        self.failed, self._silent_nodes_to_give_up = [], batch.silent_nodes_to_give_up
        self._unanswered_in_a_row: list[Request] = []

    @property
    def has_gone_silent(self) -> bool:
        """A break whose trap was lost. Trying each request to the end would take minutes."""
        silent, nodes = self._unanswered_in_a_row, self._silent_nodes_to_give_up
        if nodes is None or len(silent) * (self._client.limits.retries + 1) < _SENDS_OF_A_LONG_SILENCE:
            return False
        return len({request.path for request in silent}) >= nodes

    def advance(self) -> bool:
        """Act on the replies that have come, and queue more requests. False when the batch is over."""
        client = self._client
        self._take_replies()
        client.queue.extend(islice(self._source, max(0, _QUEUED_AT_ONCE - len(client.queue))))
        if not client.busy:
            client.queue.extend(request for request in self.failed if self._deserves_a_round(request))
            self.failed = [request for request in self.failed if not self._deserves_a_round(request)]
        client.send_more()
        return client.busy

    def abandon(self) -> None:
        self._client.abandon()
        self._source = iter(())

    @property
    def may_give_up(self) -> bool:
        """A link that keeps flapping must not stop all healing."""
        return self._given_up_in_a_row < _MOST_GIVEN_UP_IN_A_ROW

    def give_up(self) -> None:
        """Abandon the batch, and with it the sweep or read-back that it belongs to."""
        self.abandon()
        self._given_up_in_a_row += 1

    def note_finished(self) -> None:
        """A sweep or read-back has run to its end."""
        self._given_up_in_a_row = 0

    def expect_less_loss(self) -> None:
        self._most_sends_needed = max(1, self._most_sends_needed // 2)

    def _take_replies(self) -> None:
        finished, self._client.finished = self._client.finished, []
        for request in finished:
            if request.status != 0 and not self._is_harmless(request):
                self.failed.append(request)
                if request.status is None and request.sends <= self._client.limits.retries + 1:
                    self._unanswered_in_a_row.append(request)
                continue
            if self._unanswered_in_a_row:
                self._unanswered_in_a_row = []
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
        return was_refused(request) and self._harmless_refusal is not None and self._harmless_refusal(request)

    def _deserves_a_round(self, request: Request) -> bool:
        if was_refused(request):
            return request.sends < _FEWEST_ROUNDS
        patience = _FEWEST_ROUNDS * (self._client.limits.retries + 1)
        if self._most_sends_needed > 1:
            self.gave_more_rounds |= request.sends >= patience
            patience = max(patience, _FEWEST_SENDS_UNDER_LOSS, _MARGIN_UNDER_LOSS * self._most_sends_needed)
        return request.sends < patience


def was_refused(request: Request) -> bool:
    return bool(request.status and not request.status & STATUS_BUSY)
