"""Who may talk to whom, by the P_Keys that the devices hold, and whether that is what the partitions file says."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER, MAX_PARTITIONS_OF_A_PORT, PARTITION_BITS
from emu.base.text import counted
from emu.fabric.model import End, Fabric
from emu.fabric.partitions import Partitions
from emu.fabric.tables import Tables
from emu.verify.forwarding import TableView
from emu.verify.paths import end_json
from emu.verify.wiring import NOWHERE, Flags, Wiring

_IF_MEANT = "if that is meant, give emu the partitions file"


class PortKeys(NamedTuple):
    """The P_Key table of one port, and its partition enforcement, which only a switch's ports have."""

    keys: frozenset[int] = frozenset({DEFAULT_PARTITION | FULL_MEMBER})
    filters_inbound: bool = False
    filters_outbound: bool = False


class _Reach(NamedTuple):
    """The P_Keys of the packets that a host port can get into the fabric, and of the packets that it can receive."""

    sent: frozenset[int]
    taken: frozenset[int]


class Mismatch(NamedTuple):
    """A number of host pairs, with one of them as an example."""

    pairs: int
    source: End
    destination: End


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Access:
    """The verdict on the P_Keys.

    Pairs are ordered pairs of cabled host ports. A pair may talk if some P_Key lets a packet pass that way.
    """

    fabric: Fabric
    members: dict[int, dict[End, bool]]
    """By partition: the host ports that hold its key, each with whether it is a full member."""
    names: Mapping[int, str]
    allowed_pairs: int
    has_file: bool
    leaks: Mismatch | None
    """The pairs that may talk, though the file forbids it."""
    barriers: Mismatch | None
    """The pairs that may not talk, though the file allows it. Without a file, it allows all."""
    is_dead: bool
    """Whether no two hosts may talk, leaving aside the manager's host."""
    filtering_trunks: list[End]
    """Ports between switches that filter out a partition, if that partition's traffic meets at least one such port."""
    wrong_tables: list[End]
    """The end ports whose keys are not the file's, whether or not that changes anyone's access."""
    expects_open: bool = True
    """Without a file: whether every pair is meant to talk. It is false where a manager may have a file of its own."""
    _kinds: dict[End, int]
    """Each host port's kind: a number shared by ports with the same actual reach and the same intended reach."""
    _reaches: list[_Reach]
    """The reach of each kind."""
    _allowed: Flags
    """Whether a pair may talk, by the kinds of its source and its destination."""

    def may_talk(self, source: End, destination: End) -> bool:
        return bool(self._allowed[self._kinds[source], self._kinds[destination]])

    def kind_of(self, end: End) -> int:
        """Ports with the same number may talk to the same others."""
        return self._kinds[end]

    def passes(self, source: End, destination: End, key: int) -> bool:
        """Whether a packet of this key's partition gets through. The source sends as a full member if it is one."""
        is_full = self.members.get(key & PARTITION_BITS, {}).get(source)
        used = key & PARTITION_BITS | FULL_MEMBER * bool(is_full)
        sent = self._reaches[self._kinds[source]].sent
        taken = self._reaches[self._kinds[destination]].taken
        return used in sent and used in taken

    @property
    def pairs(self) -> int:
        return len(self._kinds) * (len(self._kinds) - 1)

    @property
    def summary(self) -> str:
        allowed = f"{self.allowed_pairs:,} of {counted(self.pairs, 'host pair')} may talk"
        return allowed + ", as the partitions file says" * (self.has_file and not self.problems)

    @property
    def problems(self) -> list[str]:
        found = []
        if self.has_file:
            found += self._described(self.leaks, "may talk, though the partitions file forbids it")
            found += self._described(self.barriers, "may not talk, though the partitions file allows it")
        elif self.is_dead:
            but = " but with the manager's" * bool(self.allowed_pairs)
            found.append(f"the P_Keys let no host talk with another{but}; {_IF_MEANT}")
        elif self.expects_open:
            found += [
                f"{told}; {_IF_MEANT}" for told in self._described(self.barriers, "may not talk, by their P_Keys")
            ]
        if trunks := self.filtering_trunks:
            ports = counted(len(trunks), "port between switches filters", "ports between switches filter")
            found.append(f"{ports} out a partition that is in use, such as {self.fabric.label(trunks[0])}")
        return found

    @property
    def warnings(self) -> list[str]:
        if self.problems:
            return []
        if not self.has_file:
            return self._described(self.barriers, "may not talk, which is not judged without the partitions file")
        found = ["the partitions file lets no host talk with another, the manager's apart"] * self.is_dead
        if wrong := self.wrong_tables:
            ports = counted(len(wrong), "port holds", "ports hold")
            found.append(f"{ports} other P_Keys than the partitions file gives, such as {self.fabric.label(wrong[0])}")
        return found

    def to_json(self) -> dict[str, Any]:
        def ports(members: dict[End, bool], full: bool) -> list[Any]:
            return [end_json(self.fabric, end) for end, is_full in members.items() if is_full == full]

        return {
            "allowed_pairs": self.allowed_pairs,
            "forbidden_pairs": self.pairs - self.allowed_pairs,
            "wrongly_allowed_pairs": (self.leaks.pairs if self.leaks else 0) if self.has_file else None,
            "wrongly_forbidden_pairs": (self.barriers.pairs if self.barriers else 0) if self.has_file else None,
            "partitions": [
                {
                    "key": f"{key:#06x}",
                    "name": self.names.get(key),
                    "full": ports(held, True),
                    "limited": ports(held, False),
                }
                for key, held in self.members.items()
            ],
        }

    def _described(self, mismatch: Mismatch | None, what: str) -> list[str]:
        if mismatch is None:
            return []
        ends = f"{self.fabric.label(mismatch.source)} to {self.fabric.label(mismatch.destination)}"
        return [f"{counted(mismatch.pairs, 'host pair')} {what}, such as {ends}"]


def check_access(
    fabric: Fabric, tables: Tables, held: Callable[[End], PortKeys], file: Partitions | None, manager: End
) -> Access:
    """`held` reads a port's P_Keys. `manager` is the port that the file calls SELF."""
    hosts = [End(host.guid, port) for host in fabric.hosts for port in sorted(host.links)]
    manager_guid = fabric.nodes[manager.guid].address(manager.port).guid
    meant = {}
    for node, port in fabric.end_ports():
        keys = file.keys_of(node.kind, node.address(port).guid, manager_guid) if file else list(PortKeys().keys)
        meant[End(node.guid, port)] = PortKeys(frozenset(keys[:MAX_PARTITIONS_OF_A_PORT]))
    numbers: dict[tuple[_Reach, _Reach], int] = {}
    reaches = ((_reach(held(end), held(fabric.cable(end).b)), _reach(meant[end], PortKeys())) for end in hosts)
    kinds = {end: numbers.setdefault(both, len(numbers)) for end, both in zip(hosts, reaches, strict=True)}
    allowed, intended = (_who_may_talk([both[side] for both in numbers]) for side in (0, 1))
    others = {end: kind for end, kind in kinds.items() if end != manager or len(kinds) == 2}
    members: dict[int, dict[End, bool]] = {}
    for end in hosts:
        for key in sorted(held(end).keys):
            members.setdefault(key & PARTITION_BITS, {})[end] = key >= FULL_MEMBER
    held_reaches = [reach for reach, _ in numbers]
    open_pairs = _pairs_among(allowed, kinds)
    return Access(
        fabric=fabric,
        members=dict(sorted(members.items())),
        names=file.names if file else {},
        allowed_pairs=open_pairs.pairs if open_pairs else 0,
        has_file=file is not None,
        leaks=_pairs_among(allowed & ~intended, kinds),
        barriers=_pairs_among(intended & ~allowed, kinds),
        is_dead=len(others) > 1 and _pairs_among(allowed, others) is None,
        filtering_trunks=_filtering_trunks(
            fabric, tables, held, {end: held_reaches[kind] for end, kind in kinds.items()}
        ),
        wrong_tables=[end for end, keys in meant.items() if file and _covered(held(end).keys) != _covered(keys.keys)],
        kinds=kinds,
        reaches=held_reaches,
        allowed=allowed,
    )


def share_a_partition(keys: Iterable[int], others: Iterable[int]) -> bool:
    """Whether two P_Key tables have a partition in common, of which at least one is a full member."""
    return not _matching(others).isdisjoint(keys)


def _matching(keys: Iterable[int]) -> frozenset[int]:
    """The packet P_Keys that a table of `keys` accepts: each full form, and the limited form of each full key."""
    return frozenset(form for key in keys for form in (key | FULL_MEMBER, key ^ FULL_MEMBER))


def _covered(keys: Iterable[int]) -> frozenset[int]:
    """The P_Keys that a holder of `keys` may send: each of the keys, and its limited form."""
    return frozenset(form for key in keys for form in (key, key & PARTITION_BITS))


def _reach(host: PortKeys, facing: PortKeys) -> _Reach:
    """`facing` is the port at the other end of the host's cable."""
    taken = _matching(host.keys)
    return _Reach(
        host.keys & _covered(facing.keys) if facing.filters_inbound else host.keys,
        taken & _matching(facing.keys) if facing.filters_outbound else taken,
    )


def _who_may_talk(reaches: list[_Reach]) -> Flags:
    """By [source, destination], both indices in `reaches`: whether the source sends a key that the other takes."""
    takers: dict[int, list[int]] = {}
    for kind, reach in enumerate(reaches):
        for key in reach.taken:
            takers.setdefault(key, []).append(kind)
    columns = {key: np.array(kinds, np.intp) for key, kinds in takers.items()}
    allowed = np.zeros((len(reaches), len(reaches)), bool)
    for row, reach in zip(allowed, reaches, strict=True):
        for key in reach.sent & columns.keys():
            row[columns[key]] = True
    return allowed


def _pairs_among(chosen: Flags, kinds: dict[End, int]) -> Mismatch | None:
    """Count the pairs of ports in `kinds` that are `chosen`, by [source's kind, destination's kind]. None for 0."""
    sizes = np.bincount(np.array(list(kinds.values()), np.intp), minlength=len(chosen))
    pairs = (sizes[:, None] * sizes - np.diag(sizes)) * chosen
    if not pairs.any():
        return None
    first, second = divmod(int((pairs > 0).argmax()), len(sizes))
    source = next(end for end, kind in kinds.items() if kind == first)
    destination = next(end for end, kind in kinds.items() if kind == second and end != source)
    return Mismatch(int(pairs.sum()), source, destination)


def _filtering_trunks(
    fabric: Fabric, tables: Tables, held: Callable[[End], PortKeys], reaches: Mapping[End, _Reach]
) -> list[End]:
    """The ports between switches that would stop a P_Key, for each P_Key whose traffic meets such a port."""
    in_use = frozenset[int]().union(*(reach.sent for reach in set(reaches.values())))
    stoppers: dict[int, dict[End, End]] = {}
    """By P_Key, and then by the port that a packet leaves by: the port, at either end of that cable, that drops it."""
    for switch in fabric.switches:
        for port, link in sorted(switch.links.items()):
            end, far = End(switch.guid, port), End(link.peer_guid, link.peer_port)
            if fabric.nodes[far.guid].is_switch:
                own = held(end)
                for key in in_use - _covered(own.keys) if own.filters_inbound else ():
                    stoppers.setdefault(key, {})[far] = end
                for key in in_use - _matching(own.keys) if own.filters_outbound else ():
                    stoppers.setdefault(key, {})[end] = end
    met = (ports for key, ports in stoppers.items() if _leaves_by(fabric, tables, reaches, key, ports))
    return sorted({end for ports in met for end in ports.values()})


def _leaves_by(fabric: Fabric, tables: Tables, reaches: Mapping[End, _Reach], key: int, ports: Iterable[End]) -> bool:
    """Whether some packet with this key, on its way to a host that takes it, leaves a switch by one of these ports."""
    if tables.multicast is not None:
        return True  # the trees may take any cable
    wiring = Wiring(fabric)
    marked = wiring.slots_of(ports)
    homes = wiring.home[np.array([key in reaches[end].sent for end in wiring.hosts]) & (wiring.home != NOWHERE)]
    hosts, targets = wiring.every_host_lid(tables)
    is_taken = np.array([key in reaches[end].taken for end in wiring.hosts])[hosts]
    batches = TableView(wiring, tables).routes_in_batches(targets.select(is_taken))
    return any(routes.meets(marked.take(routes.slot))[homes].any() for _, routes in batches)
