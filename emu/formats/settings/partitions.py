"""OpenSM's partitions.conf. A rule is `NAME=KEY, FLAG, ... : MEMBER=full, ... ;` and may go on over several lines.

OpenSM passes over a word that it does not know, and opens the whole fabric if it cannot parse a line. Either would
give an access that the file's author did not mean, so here both are errors.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NoReturn

from emu.base.errors import InputError, LimitError, UsageError
from emu.base.files import PathLike
from emu.base.limits import DEFAULT_PARTITION, MAX_GUID_FILE_BYTES, MAX_MULTICAST_GROUPS
from emu.fabric import groups
from emu.fabric.groups import Group
from emu.fabric.partitions import EVERY_PORT, MANAGER_PORT, PORTS_OF_KIND, Grant, Partitions
from emu.formats.settings.guid_list import guid_of
from emu.formats.text import c_integer, excerpt, numbered_lines, read_text, source_name

_PORT_WORDS = (EVERY_PORT, *PORTS_OF_KIND.values(), MANAGER_PORT, "NONE")
_MEMBERSHIPS = ("full", "limited", "both")
_GROUP_FLAGS = {
    "mtu": ("mtu", 1, 5),
    "rate": ("rate", 2, 24),
    "sl": ("service_level", 0, 15),
    "scope": ("scope", 1, 15),
    "Q_Key": ("queue_key", 0, 0xFFFFFFFF),
    "TClass": ("traffic_class", 0, 0xFF),
    "FlowLabel": ("flow_label", 0, 0xFFFFF),
}
"""Each with its field of a `Group`, and its least and greatest value."""
_LATE_DEFAULT = re.compile(r"\s*+(defmember\s*+=\s*+\w++)\s*+:")  # OpenSM's manual has this after the first colon


def read_partitions(given: PathLike | Sequence[str]) -> Partitions:
    """From a file, or from a list of its lines."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        if not isinstance(given, str) and not hasattr(given, "__fspath__"):
            raise UsageError(f"partitions is a file or a list of its lines, not a {type(given).__name__}")
        return parse(read_text(given, MAX_GUID_FILE_BYTES), source_name(given))
    if not all(isinstance(line, str) for line in given):
        raise UsageError("partitions is a file or a list of its lines")
    return parse("\n".join(given), "partitions")


def parse(text: str, source: str) -> Partitions:
    reader = _Reader(source)
    for reader.line, line in numbered_lines(text):
        *ended, rest = line.partition("#")[0].split(";")
        for part in ended:
            reader.read(part)
            reader.partition = None
        reader.read(rest)
    if not reader.has_rules:
        raise InputError("no rule was found, such as Default=0x7fff, ipoib : ALL=full ;", source)
    return Partitions(tuple(reader.grants), reader.names, tuple(reader.groups.values()), source)


class _Reader:
    def __init__(self, source: str) -> None:
        self._source, self.line, self.has_rules = source, 0, False
        self.grants: list[Grant] = []
        self.names = {DEFAULT_PARTITION: "Default"}
        self.groups: dict[int, Group] = {}
        self.partition: int | None = None
        """That of the rule that is open."""
        self._by_name = {"Default": DEFAULT_PARTITION}
        self._made_up_keys = itertools.count(1)

    def read(self, part: str) -> None:
        """A piece of one line, with no semicolon in it."""
        if not part.strip():
            return
        if self.partition is None:
            heading, colon, part = part.partition(":")
            if not colon:
                self._fail(f"a rule starts NAME=KEY: on one line, not: {excerpt(heading)}")
            if late := _LATE_DEFAULT.match(part):
                heading, part = f"{heading},{late[1]}", part[late.end() :]
            self._open(heading)
        items = _items(part)
        for word, value in items:
            if word == "mgid":  # its flags take the rest of the line
                self._read_group(value, items)
            elif ":" in word + (value or ""):
                self._fail(f"a rule seems to start here, but the one before has no semicolon: {excerpt(part)}")
            elif word or value is not None:
                self._read_member(word, value)

    def _open(self, heading: str) -> None:
        items = _items(heading)
        self.partition, self.has_rules = self._partition_called(*next(items)), True
        self._full = self._first = ipoib = False
        self._usual, self._scopes = Group(0, self.partition), list[int]()
        for word, value in items:
            flag = self._one_of((*_GROUP_FLAGS, "ipoib", "defmember", "indx0"), word, "a flag") if word else None
            if flag == "defmember":
                self._full = self._is_full(value or "")
            elif flag in _GROUP_FLAGS:
                self._usual = self._with_flag(self._usual, self._scopes, flag, value)
            elif value is not None:
                self._fail(f'"{excerpt(word)}" takes no value')
            ipoib, self._first = ipoib or flag == "ipoib", self._first or flag == "indx0"
        if ipoib:
            self._add_group(self._usual._replace(gid=groups.broadcast_gid(self.partition)), self._scopes)

    def _partition_called(self, name: str, key: str | None) -> int:
        if key is None and name[:1].isdigit():
            name, key = "", name
        number = 0 if key is None else c_integer(key)
        if number is None or number > 0xFFFF:
            self._fail(f'a P_Key is a number up to 0xffff, not "{excerpt(key or "")}"')
        partition = number & DEFAULT_PARTITION or self._by_name.get(name)
        partition = partition or next(each for each in self._made_up_keys if each not in self.names)
        if partition > DEFAULT_PARTITION:
            self._fail("no P_Key is left for this partition")
        if partition not in self.names and name:
            self._by_name.setdefault(name, partition)
        self.names.setdefault(partition, excerpt(name))
        return partition

    def _read_member(self, word: str, membership: str | None) -> None:
        assert self.partition is not None
        ports = guid_of(word) or self._one_of(_PORT_WORDS, word, "a member", "a port GUID such as 0x0002c90300001234, ")
        full = self._full if membership is None else self._is_full(membership)
        if ports != "NONE":
            self.grants.append(Grant(self.partition, ports, full, self._first))

    def _read_group(self, text: str | None, flags: Iterator[tuple[str, str | None]]) -> None:
        if (gid := groups.multicast_gid(text or "")) is None:
            self._fail(f'an mgid is a multicast GID such as ff12::1, not "{excerpt(text or "")}"')
        group, scopes = self._usual._replace(gid=gid), list(self._scopes)
        for word, value in flags:
            if word or value is not None:
                group = self._with_flag(group, scopes, self._one_of(_GROUP_FLAGS, word, "a group's flag"), value)
        if (named := groups.partition_in(gid)) is not None:
            if named not in (0, group.partition) and gid != groups.broadcast_gid(DEFAULT_PARTITION):
                self._fail(f"this IP group names P_Key {named:#06x}, and is in partition {group.partition:#06x}")
            if (group.mtu, group.rate) != (self._usual.mtu, self._usual.rate):
                self._fail("an IP group has the mtu and the rate of its partition")
        self._add_group(group, scopes)

    def _add_group(self, group: Group, scopes: list[int]) -> None:
        if groups.partition_in(group.gid) is not None:
            gid = groups.with_partition(group.gid, group.partition)
            group = group._replace(gid=gid, queue_key=group.queue_key or groups.IP_QUEUE_KEY)
        for gid in (groups.with_scope(group.gid, scope) for scope in scopes or [groups.LINK_LOCAL]):
            self.groups.setdefault(gid, group._replace(gid=gid))
        if len(self.groups) > MAX_MULTICAST_GROUPS:
            raise LimitError(
                f"there are more groups than the limit of {MAX_MULTICAST_GROUPS:,}", self._source, self.line
            )

    def _with_flag(self, group: Group, scopes: list[int], flag: str, text: str | None) -> Group:
        (field, least, most), value = _GROUP_FLAGS[flag], c_integer(text or "")
        if value is None or not least <= value <= most:
            self._fail(f'{flag} is a number from {least} to {most}, not "{excerpt(text or "")}"')
        if field == "scope":
            scopes.append(value)
            return group
        return group._replace(**{field: value})

    def _is_full(self, word: str) -> bool:
        """A port that is both can do all that a full member can."""
        return self._one_of(_MEMBERSHIPS, word, "a membership") != "limited"

    def _one_of(self, choices: Collection[str], word: str, what: str, others: str = "") -> str:
        """As in OpenSM, the start of a word will do."""
        found = next((choice for choice in choices if word and choice.startswith(word)), None)
        if found is None:
            *most, last = choices
            self._fail(f'{what} is {others}{", ".join(most)} or {last}, not "{excerpt(word)}"')
        return found

    def _fail(self, cause: str) -> NoReturn:
        raise InputError(cause, self._source, self.line)


def _items(text: str) -> Iterator[tuple[str, str | None]]:
    """The `WORD` or `WORD=VALUE` between each two commas."""
    for word, equals, value in (item.partition("=") for item in text.split(",")):
        yield word.strip(), value.strip() if equals else None
