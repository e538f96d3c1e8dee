"""A test of whether a fabric works that needs no checker: real messages between a sample of its hosts."""

import itertools
from collections.abc import Iterator

import trio

from emu.base.enums import NodeKind
from emu.base.errors import UnsoundError
from emu.base.randomness import Stream
from emu.fabric.model import End
from emu.host.rxd.context import PeerRestartedError, RxdSettings, TransferError
from emu.network.snapshot import working_fabric
from emu.scenario.emulation import Emulation
from emu.scenario.endpoints.endpoint import Endpoint

_MOST_SENDERS = 128
_MOST_EARLIER_SENDERS = 6
_PAYLOAD = bytes(range(256)) * (2 * RxdSettings().packet_bytes // 256)
"""Long enough for at least one packet of the full size, which a small MTU would stop."""


async def assert_delivery(emulation: Emulation) -> None:
    await emulation.gate()
    fabric = emulation.network.fabric
    pairs = list(dict.fromkeys(_pairs(emulation)))
    endpoints = {end: Endpoint(emulation, emulation.hosts.open(end)) for pair in pairs for end in pair}
    tag = emulation.hosts.new_tag()
    errors: dict[tuple[End, End], str] = {}

    async def send(source: End, destination: End) -> None:
        try:
            try:
                await endpoints[source].send(destination, _PAYLOAD, tag=tag)
            except PeerRestartedError:  # the peer itself has answered, to tell of a reboot since they last spoke
                await endpoints[source].send(destination, _PAYLOAD, tag=tag)
            message = await endpoints[destination].peek(source=source, tag=tag, claim=True)
        except TransferError as error:
            errors[source, destination] = str(error)
        else:
            if message is None or message.payload != _PAYLOAD:
                errors[source, destination] = "the send completed, and the message is missing or damaged"

    async with trio.open_nursery() as nursery:
        for pair in pairs:
            nursery.start_soon(send, *pair)
    if first := next((pair for pair in pairs if pair in errors), None):
        raise UnsoundError(
            f"messages do not arrive: {len(errors)} of {len(pairs)} sends failed,"
            f" such as from {fabric.label(first[0])} to {fabric.label(first[1])}: {errors[first]}"
        )


def _pairs(emulation: Emulation) -> Iterator[tuple[End, End]]:
    """The pairs to try, in each subnet that has a manager.

    Each of some hosts sends to the next that it may talk to, in a random order. Added to those are all pairs among a
    few hosts that have sent before, whose cached paths may be stale.
    """
    random = Stream(emulation.seed, "delivery")
    may_talk = emulation.judge.allowed_pairs()
    working = working_fabric(emulation.network)
    used = set(emulation.hosts.used)
    for at in [managers[0].at for managers in emulation.managers.by_subnet()] or [emulation.judge.manager_at]:
        hosts = [
            End(node.guid, port)
            for node, port in working.subnet(at).end_ports()
            if node.kind is NodeKind.HOST and emulation.network.devices[node.guid].awake
        ]
        hosts = random.shuffled(hosts)
        earlier = [host for host in hosts if host in used][:_MOST_EARLIER_SENDERS]
        yield from (pair for pair in itertools.permutations(earlier, 2) if may_talk(*pair))
        for place, source in enumerate(hosts[:_MOST_SENDERS]):
            others = itertools.chain(hosts[place + 1 :], hosts[:place])
            yield from itertools.islice(((source, other) for other in others if may_talk(source, other)), 1)
