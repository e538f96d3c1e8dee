"""The SL of each path is held in no device, so the checker asks the path service, as hosts do.

Asking for every pair is too slow on a large subnet. So a guess is tried on a sample of pairs first: the SLs that emu's
manager means to hand out, or SL 0 for any other manager. If one answer differs, the guess is dropped.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from emu.base.randomness import Stream
from emu.fabric.model import Address, End, Fabric
from emu.fabric.tables import ServiceLevels
from emu.kernel.core import NS_PER_S, Waiter
from emu.mad.client import Client, Limits
from emu.mad.requests import PathQuery
from emu.manager.sa.administration import Administrator
from emu.network.network import Network
from emu.wire import administration, mad
from emu.wire.path_records import PathRecord

_SAMPLED_PAIRS = 256
_SAMPLED_PAIRS_ON_ONE_LEVEL = 64
_MOST_PAIRS = 40_000
_LIMITS = Limits(window=32, timeout_ns=NS_PER_S, retries=3)

Pair: TypeAlias = tuple[Address, Address]
Answers: TypeAlias = Sequence[int | None]
"""The SL for each pair; None where the service has no path."""


class PathSurvey(NamedTuple):
    levels: ServiceLevels | None
    """None means SL 0 for every path."""
    pathless: Sequence[Pair] = ()
    """Those of a sample of pairs for which the service has no path."""


def ask_administrator(administrator: Administrator, fabric: Fabric) -> PathSurvey:
    """The queries are those that a host sends, but they skip the wire, so that judging disturbs nothing."""

    def ask(pairs: Sequence[Pair]) -> Answers:
        replies = (administrator.answer(administration.path_query(0, _query(pair)), pair[0].lid) for pair in pairs)
        return [_level_in(reply) for reply in replies]

    routing = administrator.routing
    guess = routing.tables.service_levels if routing else None
    sample = _sample(fabric, _SAMPLED_PAIRS if guess else _SAMPLED_PAIRS_ON_ONE_LEVEL)
    answers = ask(sample)
    pathless = [pair for pair, level in zip(sample, answers, strict=True) if level is None]
    if _agrees(guess, sample, answers):
        return PathSurvey(guess, pathless)
    hosts = _Hosts(fabric)
    return PathSurvey(hosts.levels(ask(hosts.all_pairs())), pathless)


async def ask_over_the_wire(network: Network, at: End, fabric: Fabric, *, every_pair: bool) -> PathSurvey | None:
    """Of whatever manager the port at `at` knows. None if it does not answer."""
    hosts = _Hosts(fabric)
    if not every_pair:
        sample = hosts.sample(_SAMPLED_PAIRS)
        if (answers := await _ask(network, at, sample)) is None:
            return None
        if _agrees(None, sample, answers):
            return PathSurvey(None)
    answers = await _ask(network, at, hosts.all_pairs())
    return None if answers is None else PathSurvey(hosts.levels(answers))


def uses_lanes(network: Network) -> bool:
    """Whether a path's SL can make any difference."""
    ports = (port for switch in network.switches() for port in switch.ports.values())
    return any(len(set(lanes)) > 1 for port in ports for lanes in (port.lanes, *(port.lanes_by_input or {}).values()))


def _sample(fabric: Fabric, count: int) -> list[Pair]:
    """On a large subnet whose hosts all have their LIDs, it saves listing them."""
    stream, hosts = Stream(0, "sampled paths"), fabric.hosts
    if len(hosts) > count:
        nodes = [stream.choice(hosts) for _ in range(2 * count)]
        ends = [node.address(stream.choice(sorted(node.links))) for node in nodes if node.links]
        if len(ends) == len(nodes) and all(end.lid for end in ends):
            pairs = zip(ends[:count], ends[count:], strict=True)
            return [(source, end._replace(lid=end.lid ^ stream.below(1 << end.lmc))) for source, end in pairs]
    return _Hosts(fabric).sample(count)


class _Hosts:
    """The host ports that hold a LID. Past `_MOST_PAIRS`, one host speaks for all those of its switch."""

    def __init__(self, fabric: Fabric) -> None:
        self._by_switch: dict[int, list[Address]] = collections.defaultdict(list)
        for node in fabric.hosts:
            for number, link in sorted(node.links.items()):
                if (address := node.address(number)).lid:
                    self._by_switch[link.peer_guid].append(address)
        self._all = [address for group in self._by_switch.values() for address in group]
        self._every_lid = self._all
        if any(address.lmc for address in self._all):
            self._every_lid = [each for group in _by_offset([[address] for address in self._all]) for each in group]

    def sample(self, count: int) -> list[Pair]:
        if len(self._all) * len(self._every_lid) <= count:
            return [pair for pair in itertools.product(self._all, self._every_lid) if pair[0].guid != pair[1].guid]
        choice = Stream(0, "sampled paths").choice
        return [(choice(self._all), choice(self._every_lid)) for _ in range(count)]

    def all_pairs(self) -> list[Pair]:
        return [(source[0], destination[-1]) for source, destination in itertools.product(*self._groups())]

    def levels(self, answers: Answers) -> ServiceLevels:
        sources, destinations = self._groups()
        asked = np.array([level or 0 for level in answers], np.uint8).reshape(len(sources), len(destinations))
        levels = np.zeros((len(sources), max((address.lid for address in self._every_lid), default=0) + 1), np.uint8)
        for column, group in enumerate(destinations):
            levels[:, [address.lid for address in group]] = asked[:, [column]]
        return ServiceLevels({address.guid: row for row, group in enumerate(sources) for address in group}, levels)

    def _groups(self) -> tuple[list[list[Address]], list[list[Address]]]:
        alone, together = [[address] for address in self._all], list(self._by_switch.values())
        sources = alone if len(alone) ** 2 <= _MOST_PAIRS else together
        return sources, _by_offset(alone if len(sources) * len(self._every_lid) <= _MOST_PAIRS else together)


def _by_offset(groups: list[list[Address]]) -> list[list[Address]]:
    """Each group once for each of its ports' LIDs."""
    return [
        [address._replace(lid=address.lid ^ offset) for address in group if offset < 1 << address.lmc]
        for group in groups
        for offset in range(1 << max(address.lmc for address in group))
    ]


def _query(pair: Pair) -> PathRecord:
    return PathRecord(source_lid=pair[0].lid, destination_lid=pair[1].lid)


def _level_in(reply: bytes) -> int | None:
    return None if mad.status_of(reply) else administration.read_path_record(reply).service_level


def _agrees(guess: ServiceLevels | None, pairs: Sequence[Pair], answers: Answers) -> bool:
    expected = (guess.level(source.guid, destination.lid) if guess else 0 for source, destination in pairs)
    return all(answer in (None, level) for answer, level in zip(answers, expected, strict=True))


async def _ask(network: Network, at: End, pairs: Sequence[Pair]) -> Answers | None:
    queries, waiter = [PathQuery(_query(pair)) for pair in pairs], Waiter(network.kernel, "path records", patient=True)

    def look() -> None:
        if not client.busy or any(query.status is None for query in client.finished):
            waiter.wake()
        client.finished.clear()

    client = Client(network.attach(at), network.kernel, _LIMITS, look)
    try:
        client.queue.extend(queries)
        client.send_more()
        look()
        await waiter.wait()
    finally:
        client.close()
    if all(query.status in (0, administration.STATUS_NO_RECORDS) for query in queries):
        return [_level_in(query.reply) for query in queries]
    return None
