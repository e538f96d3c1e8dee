"""Matching messages with receives, oldest first."""

from collections.abc import Callable

import attrs

from emu.host.rxd.context import TransferError, TruncatedError


@attrs.define
class Arrival:
    """A whole message, or the notice of a write that carried data."""

    payload: bytes
    source: bytes
    tag: int | None = None
    data: int | None = None


@attrs.define(eq=False)
class Receive:
    """A receive for one message, or with `min_free` for as many as fit."""

    on_done: Callable[[Arrival | TransferError], None]
    source: bytes | None = None
    tag: int | None = None
    """Without a tag, it takes untagged messages only."""
    ignore: int = 0
    """The bits of the tag that need not be equal."""
    max_bytes: int | None = None
    min_free: int | None = None
    """This makes it a multi-receive, which stays posted until less than this is left of `max_bytes`."""
    released: bool = False

    def matches(self, arrival: Arrival) -> bool:
        if self.source is not None and self.source != arrival.source:
            return False
        return not ((self.tag or 0) ^ (arrival.tag or 0)) & ~self.ignore

    def take(self, arrival: Arrival) -> Arrival | TransferError:
        room = self.max_bytes
        length = len(arrival.payload)
        if room is not None:
            self.max_bytes = max(room - length, 0)
        self.released = self.min_free is None or (self.max_bytes is not None and self.max_bytes < self.min_free)
        return arrival if room is None or length <= room else TruncatedError(arrival.payload[:room], length)


@attrs.define(eq=False)
class Matcher:
    """The posted receives and the unexpected messages of one class of traffic."""

    posted: list[Receive] = attrs.Factory(list)
    unexpected: list[Arrival] = attrs.Factory(list)

    def arrive(self, arrival: Arrival) -> None:
        for at, receive in enumerate(self.posted):
            if receive.matches(arrival):
                outcome = receive.take(arrival)
                if receive.released:
                    del self.posted[at]
                receive.on_done(outcome)
                return
        self.unexpected.append(arrival)

    def post(self, receive: Receive) -> None:
        while not receive.released:
            arrival = self.peek(receive, claim=True)
            if arrival is None:
                self.posted.append(receive)
                return
            receive.on_done(receive.take(arrival))

    def peek(self, receive: Receive, *, claim: bool = False) -> Arrival | None:
        """Return the message that a receive would get. Once claimed, no receive can get it."""
        for at, arrival in enumerate(self.unexpected):
            if receive.matches(arrival):
                return self.unexpected.pop(at) if claim else arrival
        return None

    def cancel(self, receive: Receive) -> bool:
        if receive not in self.posted:
            return False
        self.posted.remove(receive)
        return True

    def fail(self, error: Callable[[], TransferError]) -> None:
        self.unexpected = []
        posted, self.posted = self.posted, []
        for receive in posted:
            receive.released = True
            receive.on_done(error())
