"""Which ports are meant to be in which partitions, and the multicast groups that exist from the start."""

import functools
from typing import NamedTuple

import attrs

from emu.base.enums import NodeKind
from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER
from emu.fabric.groups import Group

EVERY_PORT = "ALL"
MANAGER_PORT = "SELF"
PORTS_OF_KIND = {NodeKind.HOST: "ALL_CAS", NodeKind.SWITCH: "ALL_SWITCHES", NodeKind.ROUTER: "ALL_ROUTERS"}


class Grant(NamedTuple):
    """One member of a rule in partitions.conf. It overrides any earlier grant for the same port and partition."""

    partition: int
    """The low 15 bits of a P_Key."""
    ports: int | str
    """A port GUID, or a keyword such as `ALL` or `SELF`."""
    full: bool
    first: bool = False
    """Whether the rule has `indx0`, which puts the P_Key at index 0 of the ports' tables."""


_BEFORE_ANY_RULE = (Grant(DEFAULT_PARTITION, EVERY_PORT, False), Grant(DEFAULT_PARTITION, MANAGER_PORT, True))


@attrs.frozen
class Partitions:
    """What a partitions.conf asks for."""

    grants: tuple[Grant, ...]
    names: dict[int, str]
    """Each partition's name."""
    groups: tuple[Group, ...]
    source: str = attrs.field(eq=False, repr=False)
    """What messages call the file."""
    first_lines: dict[int, int] = attrs.field(factory=dict, eq=False, repr=False)
    """By partition, the line of its first rule."""
    warnings: tuple[str, ...] = attrs.field(default=(), eq=False, repr=False)
    data: bytes = attrs.field(default=b"", eq=False, repr=False)
    """The file itself, for a real OpenSM."""

    def keys_of(self, kind: NodeKind, guid: int, manager_guid: int) -> tuple[int, ...]:
        """The P_Keys of the port with this GUID, in the order of its table."""
        words: list[int | str] = [EVERY_PORT, PORTS_OF_KIND[kind], guid]
        if guid == manager_guid:
            words.append(MANAGER_PORT)
        keys: dict[int, int] = {}
        first = DEFAULT_PARTITION
        for _, grant in sorted(each for word in words for each in self._by_ports.get(word, ())):
            keys[grant.partition] = grant.partition | FULL_MEMBER * grant.full
            if grant.first:
                first = grant.partition
            elif first == grant.partition:
                first = DEFAULT_PARTITION
        return (keys.pop(first), *keys.values())

    @functools.cached_property
    def _by_ports(self) -> dict[int | str, list[tuple[int, Grant]]]:
        """The grants for each GUID or keyword, each with its position in the file."""
        found: dict[int | str, list[tuple[int, Grant]]] = {}
        for place, grant in enumerate(_BEFORE_ANY_RULE + self.grants):
            found.setdefault(grant.ports, []).append((place, grant))
        return found
