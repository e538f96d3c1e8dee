"""Whether the PathRecords that a manager's SA gives would take a host's packets to their destination."""

import collections
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import attrs

from emu.base.limits import DEFAULT_PARTITION, FULL_MTU_BYTES, PARTITION_BITS
from emu.base.text import counted
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables

if TYPE_CHECKING:
    from emu.verify.access import Access

_MTUS_BYTES = (256, 512, 1024, 2048, FULL_MTU_BYTES)


class Query(NamedTuple):
    """A PathRecord query, which one host port sends to the SA about another."""

    source: End
    destination: End
    lid: int
    """The destination's LID that the path is to lead to."""
    by_guid: bool
    """Whether the query names both ports by their GUIDs, as hosts do, or else by their LIDs."""


class Record(NamedTuple):
    """The fields of a PathRecord that decide whether a packet arrives."""

    source_lid: int
    destination_lid: int
    service_level: int
    mtu_bytes: int
    partition_key: int


class Answer(NamedTuple):
    query: Query
    record: Record | None
    refusal: str = ""
    """If there is no record, what the manager did instead, such as `gives no answer`."""


@attrs.frozen(kw_only=True)
class PathService:
    """The judgement of a manager's answers to path queries. Pairs are ordered pairs of host ports."""

    state: Literal["asked", "absent", "unasked"]
    """It is `absent` if no manager runs, and `unasked` if the tables fail so that no answer could work."""
    pairs: int = 0
    pairs_asked: int = 0
    method: str = ""
    """How the pairs were chosen."""
    problems: list[str] = attrs.Factory(list)
    levels_known: bool = True
    """False if no manager tells the SL of each path, and the routes would hold a credit loop with all on SL 0."""
    failing_levels: list[int] = attrs.Factory(list)
    """The SLs on which some path fails, and which the manager may give to a pair that was not asked for."""

    @property
    def caveat(self) -> str | None:
        """A clause that a conclusion of `sound` must add."""
        if not self.failing_levels:
            return None
        levels = ", ".join(map(str, self.failing_levels))
        return f"this holds if no path that was not asked for has an SL that loses packets ({levels})"

    @property
    def summary(self) -> str:
        if self.state != "asked":
            return "none, as no manager is running" if self.state == "absent" else "not asked"
        pairs = counted(self.pairs, "host pair")
        asked = f"all {pairs}" if self.pairs_asked == self.pairs else f"{self.pairs_asked:,} of {pairs}"
        if not self.method:
            return f"asked by GUID and by LID for {asked}"
        return f"asked for {asked}: by GUID and by LID {self.method}"

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


def record_problems(fabric: Fabric, tables: Tables, access: "Access | None", answers: Iterable[Answer]) -> list[str]:
    """One sentence for each way in which answers are wrong.

    The checker has already followed every LID on the SLs of these records. This judges their LIDs, MTUs and P_Keys.
    """
    counts = collections.Counter[str]()
    examples: dict[str, str] = {}
    for answer in answers:
        query = answer.query
        may_talk = access is None or access.may_talk(query.source, query.destination)
        if may_talk and (flaw := _flaw(fabric, tables, access, answer)):
            counts[flaw[0]] += 1
            asked = f"{fabric.label(query.source)} asks by {'GUID' if query.by_guid else 'LID'}"
            examples.setdefault(flaw[0], f"{asked} for {fabric.label(query.destination)}{flaw[1]}")
    return [
        f"the path service {flaw} to {counted(count, 'query', 'queries')}, such as when {examples[flaw]}"
        for flaw, count in counts.items()
    ]


def doubtful_levels(answers: Iterable[Answer], failing_levels: Sequence[int]) -> list[str]:
    """The problem, if any, with answers from which the SLs of the other paths could not be learned."""
    given = {answer.record.service_level for answer in answers if answer.record}.intersection(failing_levels)
    cause = "on which some paths fail, and there are too many pairs to ask which of them get it"
    return [f"the path service gives SL {level}, {cause}" for level in sorted(given)]


def _flaw(fabric: Fabric, tables: Tables, access: "Access | None", answer: Answer) -> tuple[str, str] | None:
    """What is wrong with an answer, if anything: the kind of flaw, and the particulars for an example."""
    query, record, refusal = answer
    if record is None:
        return refusal, ""
    sources, destinations = (tables.lids_at(fabric.nodes[guid].address(port).guid) for guid, port in query[:2])
    if record.destination_lid not in (destinations if query.by_guid and query.lid == destinations[0] else [query.lid]):
        return "gives a wrong destination LID", f": the record has {record.destination_lid}, and not {query.lid}"
    if record.source_lid not in sources:
        return "gives a wrong source LID", f": the record has {record.source_lid}, and not {sources[0]}"
    if record.mtu_bytes not in _MTUS_BYTES:
        return "gives an MTU that no port has", f": the record has {record.mtu_bytes:,} bytes"
    if not _key_passes(access, query, record.partition_key):
        return "gives a P_Key that does not get through", f": the record has {record.partition_key:#06x}"
    return None


def _key_passes(access: "Access | None", query: Query, key: int) -> bool:
    if access is None:
        return key & PARTITION_BITS == DEFAULT_PARTITION
    return access.passes(query.source, query.destination, key)
