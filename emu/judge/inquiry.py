"""Which path queries to put to a manager, and what its answers tell of the SL of every path.

No device holds the SLs, and a large subnet has too many pairs to ask for them all. So a sample of pairs is asked for
first, each by GUID and by LID. If the answers fit a guess at all the SLs, the guess is taken. If not, every pair is
asked for, or on a large subnet one host speaks for the others of its switch, as long as that too fits the sample.
"""

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np

from emu.base.randomness import Stream
from emu.fabric.model import End
from emu.fabric.tables import ServiceLevels
from emu.network.snapshot import Snapshot
from emu.verify.path_records import Answer, Query

if TYPE_CHECKING:
    from emu.verify.access import Access

SILENCE = "gives no answer"
"""The refusal of a query that got no reply. Nothing is asked after it."""

_MOST_PAIRS_ASKED_SINGLY = 40_000
_MOST_PAIRS_ASKED = 1_000_000
_DRAWS_FOR_EACH_PAIR = 20
"""Where partitions keep most hosts apart, a sample may fall short after this many."""

Group: TypeAlias = Sequence[End]
"""Host ports that are taken to have the same SLs."""


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Hearing:
    """What one manager's path service answered at one time."""

    hosts: frozenset[End]
    answers: Sequence[Answer]
    method: str
    """How the pairs were chosen, if not all were asked for."""
    levels_known: bool = True
    levels: ServiceLevels | None = None
    """As queries by GUID give them. None means SL 0, or that SLs make no difference."""
    levels_by_lid: ServiceLevels | None = None
    """None unless queries by LID give other SLs."""
    digest: bytes = b""
    """Of what the devices held meanwhile."""

    @property
    def pairs_asked(self) -> int:
        return len({answer.query[:2] for answer in self.answers})


Inquiry: TypeAlias = Generator[list[Query], list[Answer], Hearing]
"""It does no I/O: it yields queries, and is sent the answers."""


class Inquirer:
    def __init__(self, truth: Snapshot, access: "Access | None", seed: int) -> None:
        self._fabric = truth.fabric
        self._tables = truth.tables
        self._access = access
        self._seed = seed
        ends = ((host, port) for host in truth.fabric.hosts for port in sorted(host.links))
        self._guids = {End(host.guid, port): address.guid for host, port in ends if (address := host.address(port)).lid}
        self._hosts = list(self._guids)

    @property
    def host_count(self) -> int:
        return len(self._hosts)

    def inquire(
        self,
        sample_size: int,
        guess: ServiceLevels | None,
        may_guess: Callable[[], bool],
        levels_matter: Callable[[], bool],
    ) -> Inquiry:
        """`guess` is None for SL 0 on every path. The two functions are costly, and are called only if need be."""
        sample, method = self._sample(sample_size)
        answers = yield [Query(*path, by_guid) for path in sample for by_guid in (True, False)]
        hearing = Hearing(hosts=frozenset(self._hosts), answers=answers, method=method)
        if answers and (answers[-1].refusal == SILENCE or not any(answer.record for answer in answers)):
            return attrs.evolve(hearing, levels_known=False)
        if self._fits(guess, answers) and (not method or may_guess()):
            return attrs.evolve(hearing, levels=guess)
        if not levels_matter():
            return hearing
        levels = [answer.record and answer.record.service_level for answer in answers]
        for by_guid in (True, False) if levels[::2] != levels[1::2] else (True,):
            hearing = yield from self._ask_for_all_levels(hearing, by_guid)
        return hearing

    def _ask_for_all_levels(self, hearing: Hearing, by_guid: bool) -> Inquiry:
        known = {answer.query: answer for answer in hearing.answers}
        sample = [answer for answer in hearing.answers if answer.query.by_guid == by_guid]
        for sources, destinations, method in self._groupings():
            queries = [query for query, _, _ in self._queries(sources, destinations, by_guid) if query not in known]
            answers = yield queries
            known |= {answer.query: answer for answer in answers}
            hearing = attrs.evolve(hearing, answers=list(known.values()))
            if answers and answers[-1].refusal == SILENCE:
                break
            if self._fits(levels := self._levels(sources, destinations, by_guid, known), sample):
                hearing = attrs.evolve(hearing, method=hearing.method and f"{hearing.method}, and {method}")
                return attrs.evolve(hearing, levels=levels) if by_guid else attrs.evolve(hearing, levels_by_lid=levels)
        return attrs.evolve(hearing, levels_known=False)

    def _sample(self, size: int) -> tuple[list[tuple[End, End, int]], str]:
        """Paths, each a source, a destination and its LID. Every host takes both parts before any does again."""
        hosts = self._hosts
        if len(hosts) * (len(hosts) - 1) << max(self._tables.lmcs.values(), default=0) <= size:
            pairs = filter(self._may_talk, itertools.permutations(hosts, 2))
            return [(source, destination, lid) for source, destination in pairs for lid in self._lids(destination)], ""
        random = Stream(self._seed, "sampled paths")
        ring = random.sample(hosts, min(len(hosts), 2 * size))
        steps = range(1, len(ring))
        pairs_drawn = (pair for step in steps for pair in zip(ring, ring[step:] + ring[:step], strict=True))
        drawn = filter(self._may_talk, itertools.islice(pairs_drawn, _DRAWS_FOR_EACH_PAIR * size))
        paths = [(*pair, random.choice(self._lids(pair[1]))) for pair in itertools.islice(drawn, size)]
        return paths, f"a sample drawn from seed {self._seed}"

    def _groupings(self) -> Iterator[tuple[Sequence[Group], Sequence[Group], str]]:
        """The ways to group sources and destinations, the cheapest first."""
        alone = [[end] for end in self._hosts]
        by_switch: dict[tuple[int, int], list[End]] = {}
        for end in self._hosts:
            switch_guid = self._fabric.nodes[end.guid].links[end.port].peer_guid
            by_switch.setdefault((switch_guid, self._access.kind_of(end) if self._access else 0), []).append(end)
        together = list(by_switch.values())
        ways = [
            (together, together, "the SLs between one host of each switch and one of each other"),
            (together, alone, "the SLs from one host of each switch to every host"),
            (alone, alone, "the SL of every pair"),
        ]
        for sources, destinations, method in ways if len(alone) ** 2 > _MOST_PAIRS_ASKED_SINGLY else ways[-1:]:
            if len(sources) * len(destinations) <= _MOST_PAIRS_ASKED:
                yield sources, destinations, method

    def _queries(
        self, sources: Sequence[Group], destinations: Sequence[Group], by_guid: bool
    ) -> Iterator[tuple[Query, int, list[int]]]:
        """Each with the number of its group of sources, and the LIDs that its answer is to stand for."""
        for group in destinations:
            lids = [self._lids(end) for end in group]
            for offset, lid in enumerate(lids[-1]):
                alike = [own[offset] for own in lids if offset < len(own)]
                for row, (source, *_) in enumerate(sources):
                    if source != group[-1] and self._may_talk((source, group[-1])):
                        yield Query(source, group[-1], lid, by_guid), row, alike

    def _levels(
        self, sources: Sequence[Group], destinations: Sequence[Group], by_guid: bool, known: dict[Query, Answer]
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
