"""Which ports are meant to be in which partitions, and the multicast groups that exist from the start."""

import functools
from typing import NamedTuple

import attrs

from emu.base.enums import NodeKind
from emu.base.limits import DEFAULT_PARTITION, FULL_MEMBER
from emu.fabric.groups import Group

EVERY_PORT, MANAGER_PORT = "ALL", "SELF"
PORTS_OF_KIND = {NodeKind.HOST: "ALL_CAS", NodeKind.SWITCH: "ALL_SWITCHES", NodeKind.ROUTER: "ALL_ROUTERS"}


class Grant(NamedTuple):
    """It puts some ports in a partition, whatever an earlier grant has said of them there."""

    partition: int
    """The low 15 bits of a P_Key."""
    ports: int | str
    """A port GUID, or one of the words above."""
    full: bool
    first: bool = False
    """Whether the key goes to the start of those ports' tables."""


_BEFORE_ANY_RULE = (Grant(DEFAULT_PARTITION, EVERY_PORT, False), Grant(DEFAULT_PARTITION, MANAGER_PORT, True))


@attrs.frozen
class Partitions:
    grants: tuple[Grant, ...]
    names: dict[int, str]
    """By partition."""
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
        words: list[int | str] = [EVERY_PORT, PORTS_OF_KIND[kind], guid, *[MANAGER_PORT] * (guid == manager_guid)]
        keys, first = dict[int, int](), DEFAULT_PARTITION
        for _, grant in sorted(each for word in words for each in self._by_ports.get(word, ())):
            keys[grant.partition] = grant.partition | FULL_MEMBER * grant.full
            first = grant.partition if grant.first else DEFAULT_PARTITION if first == grant.partition else first
        return (keys.pop(first), *keys.values())

    @functools.cached_property
    def _by_ports(self) -> dict[int | str, list[tuple[int, Grant]]]:
        """Each grant with its place among all."""
        found: dict[int | str, list[tuple[int, Grant]]] = {}
        for place, grant in enumerate(_BEFORE_ANY_RULE + self.grants):
            found.setdefault(grant.ports, []).append((place, grant))
        return found
