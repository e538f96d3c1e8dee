"""Asking a manager as hosts and tools do: for PathRecords from each source's own port, and for its SMInfo.

The checker needs the SL of every path. No device holds the SLs, and a large subnet has too many pairs to ask for them
all. So a *survey* first asks for a sample of pairs, each by GUID and by LID. If the answers fit a guess at all the SLs,
the guess is taken. If not, every pair is asked for. Beyond 200 host ports, the hosts of one switch are taken to have
the same SLs and only one of them is asked about, provided that the result fits the sample.

A sample would miss a single pair that is treated apart. So under a QoS policy, or if the fabric loses packets on some
SL, every pair is asked for. Beyond 200 host ports, the conclusion then says that it rests on a sample.

In names here, a *level* is a service level (SL).
"""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np

from emu.base.randomness import Stream
from emu.fabric.model import End
from emu.fabric.tables import ServiceLevels
from emu.kernel import Waiter
from emu.mad.client import Client, Limits, PathQuery, Request
from emu.network.devices.hardware import DevicePort
from emu.network.network import Network
from emu.network.snapshot import Snapshot
from emu.verify.path_records import Answer, Query, Record
from emu.wire import administration, mad, port_info
from emu.wire.attributes import SMInfo
from emu.wire.path_records import PathRecord

if TYPE_CHECKING:
    from emu.verify.access import Access

_SILENCE = "gives no answer"
"""The `refusal` in the answer to a query that got no reply. The survey ends there."""

_MOST_PAIRS_ASKED_SINGLY = 40_000
"""Beyond this, which is 200 host ports, grouping the hosts by switch is tried first."""
_MOST_PAIRS_ASKED = 1_000_000
"""If the SLs cannot be found with this many queries, they stay unknown."""
_DRAWS_FOR_EACH_PAIR = 20
"""Pairs that partitions keep apart are drawn again, up to this many draws for each pair that the sample should have."""
_LIMITS = Limits(window=16, timeout_ns=300_000_000, retries=59)
"""Enough sends to outlast a sweep, or the loss of half of all packets."""

_HostGroup: TypeAlias = Sequence[End]
"""Host ports that are taken to have the same SLs."""


@attrs.frozen(eq=False, repr=False, kw_only=True)
class PathSurvey:
    """What one manager's SA answered at one time."""

    hosts: frozenset[End]
    answers: Sequence[Answer]
    method: str
    """How the pairs were chosen, if not all were asked for."""
    is_whole: bool = False
    """Whether every pair was asked for."""
    failing_levels: Sequence[int] = ()
    """If not every pair was asked for, the SLs on which some path fails."""
    levels_known: bool = True
    levels: ServiceLevels | None = None
    """The SLs as queries by GUID give them. None means SL 0, or that SLs make no difference."""
    levels_by_lid: ServiceLevels | None = None
    """This is None unless queries by LID give other SLs."""
    digest: bytes = b""
    """The digest of what the devices held when the survey began."""

    @property
    def pairs_asked(self) -> int:
        return len({answer.query[:2] for answer in self.answers})


Surveying: TypeAlias = Generator[list[Query], list[Answer], PathSurvey]
"""A survey under way. It does no I/O: it yields queries, and is sent the answers."""


class PathSurveyor:
    def __init__(self, truth: Snapshot, access: "Access | None", seed: int) -> None:
        self._fabric = truth.fabric
        self._tables = truth.tables
        self._access = access
        self._seed = seed
        self._guids = truth.host_guids
        self._hosts = list(self._guids)

    @property
    def host_count(self) -> int:
        return len(self._hosts)

    @property
    def can_ask_for_every_pair(self) -> bool:
        return len(self._hosts) ** 2 <= _MOST_PAIRS_ASKED_SINGLY

    def survey(
        self,
        sample_size: int,
        guess: ServiceLevels | None,
        may_guess: Callable[[], bool],
        levels_matter: Callable[[], bool],
    ) -> Surveying:
        """Find the SL of every path, starting with a sample of `sample_size` pairs.

        `guess` has the SLs that are expected, or is None for SL 0 on every path. If the sample leaves some pairs out,
        it confirms the guess only if `may_guess()`. `levels_matter()` tells whether any port maps two SLs to different
        VLs. These two are functions because they are costly, and are called only if need be.
        """
        sample, method = self._sample(sample_size)
        answers = yield [Query(*path, by_guid) for path in sample for by_guid in (True, False)]
        survey = PathSurvey(hosts=frozenset(self._hosts), answers=answers, method=method, is_whole=not method)
        if answers and (answers[-1].refusal == _SILENCE or not any(answer.record for answer in answers)):
            return attrs.evolve(survey, levels_known=False)
        if self._fits(guess, answers) and (not method or may_guess()):
            return attrs.evolve(survey, levels=guess)
        if not levels_matter():
            return survey
        levels = [answer.record and answer.record.service_level for answer in answers]
        for by_guid in (True, False) if levels[::2] != levels[1::2] else (True,):
            survey = yield from self._ask_for_all_levels(survey, by_guid)
        return survey

    def _ask_for_all_levels(self, survey: PathSurvey, by_guid: bool) -> Surveying:
        known = {answer.query: answer for answer in survey.answers}
        sample = [answer for answer in survey.answers if answer.query.by_guid == by_guid]
        for sources, destinations, method in self._groupings():
            queries = [query for query, _, _ in self._queries(sources, destinations, by_guid) if query not in known]
            answers = yield queries
            known |= {answer.query: answer for answer in answers}
            survey = attrs.evolve(survey, answers=list(known.values()))
            if answers and answers[-1].refusal == _SILENCE:
                break
            if self._fits(levels := self._levels(sources, destinations, by_guid, known), sample):
                method = survey.method and f"{survey.method}, and by {'GUID' if by_guid else 'LID'} {method}"
                is_whole = len(sources) == len(destinations) == len(self._hosts)
                survey = attrs.evolve(survey, method=method, is_whole=is_whole)
                return attrs.evolve(survey, levels=levels) if by_guid else attrs.evolve(survey, levels_by_lid=levels)
        return attrs.evolve(survey, levels_known=False)

    def _sample(self, size: int) -> tuple[list[tuple[End, End, int]], str]:
        """Draw paths, each a source, a destination and a DLID. Also say how, or return "" if no path is left out.

        The hosts are shuffled, and each is paired with the next, then with the next but one, and so on. So every host
        is a source and a destination about equally often.
        """
        hosts = self._hosts
        if len(hosts) * (len(hosts) - 1) << max(self._tables.lmcs.values(), default=0) <= size:
            pairs = filter(self._may_talk, itertools.permutations(hosts, 2))
            return [(source, destination, lid) for source, destination in pairs for lid in self._lids(destination)], ""
        random = Stream(self._seed, "sampled paths")
        shuffled = random.sample(hosts, min(len(hosts), 2 * size))
        steps = range(1, len(shuffled))
        pairs_drawn = (pair for step in steps for pair in zip(shuffled, shuffled[step:] + shuffled[:step], strict=True))
        drawn = filter(self._may_talk, itertools.islice(pairs_drawn, _DRAWS_FOR_EACH_PAIR * size))
        paths = [(*pair, random.choice(self._lids(pair[1]))) for pair in itertools.islice(drawn, size)]
        return paths, f"a sample drawn from seed {self._seed}"

    def _groupings(self) -> Iterator[tuple[Sequence[_HostGroup], Sequence[_HostGroup], str]]:
        """The ways to group sources and destinations, each with its description. The cheapest comes first."""
        alone = [[end] for end in self._hosts]
        by_switch: dict[tuple[int, int], list[End]] = {}
        for end in self._hosts:
            switch_guid = self._fabric.nodes[end.guid].links[end.port].peer_guid
            by_switch.setdefault((switch_guid, self._access.kind_of(end) if self._access else 0), []).append(end)
        together = list(by_switch.values())
        ways = [
            (together, together, "the SLs between one host of each switch and one of each other"),
            (together, alone, "the SLs from one host of each switch to every host"),
            (alone, together, "the SLs from every host to one host of each switch"),
            (alone, alone, "the SL of every pair"),
        ]
        for sources, destinations, method in ways[-1:] if self.can_ask_for_every_pair else ways:
            if len(sources) * len(destinations) <= _MOST_PAIRS_ASKED:
                yield sources, destinations, method

    def _queries(
        self, sources: Sequence[_HostGroup], destinations: Sequence[_HostGroup], by_guid: bool
    ) -> Iterator[tuple[Query, int, list[int]]]:
        """Yield a query for each pair of groups, the index of its group of sources, and the DLIDs it stands for."""
        for group in destinations:
            lids = [self._lids(end) for end in group]
            for offset in range(len(lids[-1])):
                alike = [own[offset] for own in lids if offset < len(own)]
                for row, (source, *_) in enumerate(sources):
                    at = 0 if source == group[-1] else -1  # a host does not ask for a path to itself
                    if source != group[at] and offset < len(lids[at]) and self._may_talk((source, group[at])):
                        yield Query(source, group[at], lids[at][offset], by_guid), row, alike

    def _levels(
        self,
        sources: Sequence[_HostGroup],
        destinations: Sequence[_HostGroup],
        by_guid: bool,
        known: dict[Query, Answer],
    ) -> ServiceLevels:
        levels = np.zeros((len(sources), self._tables.ports.shape[1]), np.uint8)
        pathless = np.ones(levels.shape, bool)
        for query, row, lids in self._queries(sources, destinations, by_guid):
            if (record := known[query].record) is not None:
                levels[row, lids] = record.service_level
                pathless[row, lids] = False
        rows = {self._guids[end]: row for row, group in enumerate(sources) for end in group}
        return ServiceLevels(rows, levels, pathless=pathless)

    def _fits(self, levels: ServiceLevels | None, answers: Sequence[Answer]) -> bool:
        return all(
            record.service_level == (levels.level(self._guids[query.source], query.lid) if levels else 0)
            for query, record, _ in answers
            if record is not None
        )

    def _lids(self, end: End) -> list[int]:
        return self._tables.lids_at(self._guids[end])

    def _may_talk(self, pair: tuple[End, ...]) -> bool:
        return self._access is None or self._access.may_talk(*pair)


def ask_directly(network: Network, surveying: Surveying, answer: Callable[[bytes, int], bytes | None]) -> PathSurvey:
    """Hand the MADs straight to `answer`, with the asker's LID. That takes no time, and disturbs nothing."""

    def ask(query: Query) -> Answer:
        source = _port(network, query.source)
        packet = administration.path_query(0, _wanted(network, query), port_info.GID_PREFIX.read(source.info))
        reply = answer(packet, source.lid)
        return _as_answer(query, None if reply is None else mad.status_of(reply), reply or b"")

    try:
        queries = next(surveying)
        while True:
            queries = surveying.send([ask(query) for query in queries])
    except StopIteration as end:
        survey: PathSurvey = end.value
        return survey


async def ask_over_the_wire(network: Network, surveying: Surveying, manager_at: End) -> PathSurvey:
    def asker(query: Query) -> End:
        return query.source if network.devices[query.source.guid].awake else manager_at  # a hung host asks nothing

    try:
        queries = next(surveying)
        while True:
            requests = {PathQuery(_wanted(network, query)): query for query in queries}
            sends = [(asker(query), request) for request, query in requests.items()]
            finished = await _send_all(network, sends, "path records")
            answers = [
                _as_answer(query, request.status, getattr(request, "reply", b""))
                for request, query in requests.items()
                if request in finished
            ]
            queries = surveying.send(sorted(answers, key=lambda answer: answer.refusal == _SILENCE))
    except StopIteration as end:
        survey: PathSurvey = end.value
        return survey


async def ask_for_sm_info(network: Network, at: End) -> SMInfo | None:
    """Ask the manager at a port, as `sminfo` does there."""
    request = Request(b"\0", mad.GET, mad.SM_INFO, data=SMInfo().pack())
    await _send_all(network, [(at, request)], "SMInfo")
    return SMInfo.unpack(request.reply) if request.status == 0 else None


async def _send_all(network: Network, requests: Sequence[tuple[End, Request]], what: str) -> set[Request]:
    """Send a few requests at a time, each from its port, and stop if one is never answered. Return those that ended."""
    waiting = iter(requests)
    finished: set[Request] = set()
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


def _wanted(network: Network, query: Query) -> PathRecord:
    """The record that a query carries. Like a host's, a query by GUID names the DLID only if it is not the base LID."""
    source, destination = _port(network, query.source), _port(network, query.destination)
    if not query.by_guid:
        return PathRecord(source_lid=source.lid, destination_lid=query.lid)
    source_guid, destination_guid = (port.device.node.address(port.number).guid for port in (source, destination))
    return PathRecord(source_guid, destination_guid, destination_lid=0 if query.lid == destination.lid else query.lid)


def _as_answer(query: Query, status: int | None, reply: bytes) -> Answer:
    if status == 0:
        path = administration.read_path_record(reply)
        record = Record(path.source_lid, path.destination_lid, path.service_level, 128 << path.mtu, path.partition_key)
        return Answer(query, record)
    if status is None or status & mad.STATUS_BUSY:
        return Answer(query, None, _SILENCE)
    refusal = "gives no path" if status == administration.STATUS_NO_RECORDS else f"gives the status {status:#06x}"
    return Answer(query, None, refusal)


def _port(network: Network, end: End) -> DevicePort:
    return network.devices[end.guid].ports[end.port]
