"""OpenSM's partitions.conf. A rule is `NAME=KEY, FLAG, ... : MEMBER=full, ... ;` and may go on over several lines.

OpenSM passes over a word that it does not know, and lets every port talk to every other if it cannot parse one line.
A verdict on what the author meant would then say nothing of the real fabric. So this reader forgives nothing that
OpenSM 3.3.23 does not, and works on the file's bytes: each character of the text here stands for one byte.

`_Reader` follows the grammar. It reports each flaw to `_Flaws`, whose message says what OpenSM would do: give up on the
file, or misread it. `_Leftovers` models OpenSM's line buffer, because OpenSM sometimes reads past the end of a line.
"""

import codecs
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NoReturn, TypeAlias

import attrs

from emu.base.errors import InputError, LimitError, UnsoundError, UsageError
from emu.base.files import PathLike
from emu.base.limits import DEFAULT_PARTITION, MAX_GUID_FILE_BYTES, MAX_MULTICAST_GROUPS, PARTITION_BITS
from emu.fabric import groups
from emu.fabric.groups import Group
from emu.fabric.partitions import EVERY_PORT, MANAGER_PORT, PORTS_OF_KIND, Grant, Partitions
from emu.formats.text import c_integer, excerpt, read_bytes, source_name

_Item: TypeAlias = tuple[str, str | None]
"""The `WORD` or `WORD=VALUE` between two commas."""

_BLANKS = " \t\n"
_LINE_BYTES = 4094  # the most that OpenSM reads as one line
_NAME_BYTES = 31  # the most that OpenSM keeps of a partition's name
_PORT_WORDS = (EVERY_PORT, *PORTS_OF_KIND.values(), MANAGER_PORT, "NONE")
_VIRTUAL_PORTS = "ALL_VCAS"
_MEMBERSHIPS = ("full", "limited", "both")
_GROUP_FLAGS = {
    "mtu": ("mtu", 1, 5),
    "rate": ("rate", 2, 22),
    "scope": ("scope", 1, 15),
    "sl": ("service_level", 0, 15),
    "Q_Key": ("queue_key", 0, 0xFFFFFFFF),
    "TClass": ("traffic_class", 0, 0xFF),
    "FlowLabel": ("flow_label", 0, 0xFFFFF),
}
"""Each flag's field of a `Group`, and its least and greatest value."""
_STRTOUL_NUMBER = re.compile(r"[\r\v\f \t]*+[+-]?(0[xX][0-9a-fA-F]++|0[0-7]*+|[1-9][0-9]*+)")
"""What C's strtoul accepts, which is more than `c_integer` does."""
_DELIMITER = re.compile(r"(mgid[ \t]*+)=([^,;]*+)|[,=;:]")
_NOT_PLAIN_TEXT = {
    codecs.BOM_UTF8: "starts with a byte-order mark",
    codecs.BOM_UTF16_LE: "is in UTF-16 or UTF-32, with a byte-order mark",
    codecs.BOM_UTF16_BE: "is in UTF-16, with a byte-order mark",
    b"\x1f\x8b": "is gzipped",
}
_GROUP_LEFT_OUT = "leave this group out"


class PartitionsError(InputError, UnsoundError):
    """OpenSM would not do what a partitions file says, so a fabric that runs on this file is unsound."""


class PartitionsLimitError(PartitionsError, LimitError):
    """A partitions file asks for more than the devices hold."""


def read_partitions(given: PathLike | Sequence[str], host_pairs: int | None = None, qos: bool = False) -> Partitions:
    """Read a partitions file, or a list of its lines. `host_pairs` is for messages that say who could talk.

    `qos` says that the manager is an OpenSM with QoS on. Only then does a partition's `sl=` apply to its groups.
    """
    if not isinstance(given, Sequence) or isinstance(given, str):
        if not isinstance(given, str) and not hasattr(given, "__fspath__"):
            raise UsageError(f"partitions is a file or a list of its lines, not a {type(given).__name__}")
        return _Reader(source_name(given), host_pairs, qos).read(read_bytes(given, MAX_GUID_FILE_BYTES))
    if not all(isinstance(line, str) for line in given):
        raise UsageError("partitions is a file or a list of its lines")
    return parse("".join(line.removesuffix("\n") + "\n" for line in given), "partitions", host_pairs, qos)


def parse(text: str, source: str, host_pairs: int | None = None, qos: bool = False) -> Partitions:
    return _Reader(source, host_pairs, qos).read(text.encode(errors="replace"))


class _Leftovers:
    """What OpenSM finds when it reads past the end of a line: the comment, or the tail of an earlier, longer line.

    OpenSM does that after a semicolon that has nothing before it, and after an `mgid=` that has no flags.
    """

    def __init__(self) -> None:
        self._buffer = ""
        self._start = 0

    def take(self, line: str) -> None:
        """Write a line over the start of the buffer, with a NUL wherever OpenSM splits it."""
        rule, hash_sign, comment = line.partition("#")
        split = _DELIMITER.sub(lambda found: f"{found[1] or ''}\0{found[2] or ''}", rule)
        held = f"{split}\0{comment}\0" if hash_sign else f"{split}\0"
        self._buffer = held + self._buffer[len(held) :]
        self._start = len(rule) + 1

    @property
    def text(self) -> str | None:
        """The text in the buffer after the latest line. None means uninitialised memory: no line has reached so far."""
        return self._buffer[self._start :].partition("\0")[0] if self._start < len(self._buffer) else None


class _Flaws:
    """Reports what is wrong with the current `line`, and what OpenSM would do about it."""

    def __init__(self, source: str, host_pairs: int | None) -> None:
        self.source = source
        self.line = 1
        pairs = f"all {host_pairs:,} host pairs" if host_pairs else "all hosts"
        self.fallback = f"ignore the whole file and let {pairs} talk"
        self.warnings: dict[str, str] = {}
        """The first warning of each kind."""
        self.first_misreading: PartitionsError | None = None
        """This is raised only at the end, since a later line that OpenSM cannot parse would be graver."""

    def warn(self, kind: str, text: str) -> None:
        self.warnings.setdefault(kind, f"{self.source}:{self.line}: {text}")

    def misread(self, cause: str, consequence: str) -> None:
        self.first_misreading = self.first_misreading or self.error(f"{cause}. OpenSM would {consequence}")

    def misread_word(self, word: str, what: str, choices: Collection[str]) -> None:
        cause = _unexpected(word, f"{what} is {_listed(choices)}")
        self.misread(cause, "pass it over" if word else "take it for mtu")

    def fail(self, cause: str) -> NoReturn:
        raise self.error(f"{cause}. OpenSM cannot parse line {self.line}, and would then {self.fallback}")

    def fail_or_misread(self, cause: str) -> NoReturn:
        raise self.error(f"{cause}. OpenSM may misread line {self.line}, or fail to parse it and {self.fallback}")

    def error(self, cause: str, kind: type[PartitionsError] = PartitionsError) -> PartitionsError:
        return kind(cause, self.source, self.line)


@attrs.define
class _Rule:
    """What the heading of a rule says of the members and groups that follow its colon."""

    group: Group
    """The partition, and the defaults for its multicast groups."""
    scopes: list[int] = attrs.Factory(list)
    is_full: bool = False
    """Whether `defmember=` makes the members full by default."""
    is_first: bool = False
    """Whether the rule has `indx0`."""


class _Reader:
    def __init__(self, source: str, host_pairs: int | None, qos: bool) -> None:
        self._qos = qos
        self._flaws = _Flaws(source, host_pairs)
        self._leftovers = _Leftovers()
        self._rule: _Rule | None = None
        """The rule whose semicolon has not come yet."""
        self._grants: list[Grant] = []
        self._groups: dict[int, Group] = {}
        self._names = {DEFAULT_PARTITION: "Default"}
        self._by_name = {"Default": [DEFAULT_PARTITION]}
        self._first_lines: dict[int, int] = {}
        self._made_up_keys = itertools.count(1)
        self._keyless: set[int] = set()
        """The partitions that were given a P_Key because their rule has none."""

    def read(self, data: bytes) -> Partitions:
        flaws = self._flaws
        for start, what in _NOT_PLAIN_TEXT.items():
            if data.startswith(start):
                flaws.fail_or_misread(f"the file {what}; save it as plain ASCII")
        for flaws.line, line in enumerate(io.BytesIO(data), 1):
            self._read_line(line.decode("latin-1"))
        if not self._first_lines:
            cause = "no rule was found, such as Default=0x7fff, ipoib : ALL=full ;"
            raise flaws.error(f"{cause} OpenSM would {flaws.fallback}")
        if flaws.first_misreading is not None:
            raise flaws.first_misreading
        if self._rule is not None:
            flaws.warn("cut", "the last rule has no semicolon, so the file may be cut short")
        names = {partition: _shown(name) for partition, name in self._names.items()}
        warnings = tuple(flaws.warnings.values())
        all_groups = tuple(self._groups.values())
        return Partitions(tuple(self._grants), names, all_groups, flaws.source, self._first_lines, warnings, data)

    def _read_line(self, line: str) -> None:
        if "\0" in line:
            self._flaws.fail_or_misread("it holds a NUL byte, as text in UTF-16 does; save the file as plain ASCII")
        if line[_LINE_BYTES:].strip(_BLANKS):
            self._flaws.fail_or_misread(f"it is longer than {_LINE_BYTES:,} bytes, where OpenSM cuts a line in two")
        self._leftovers.take(line[:_LINE_BYTES])
        rest = line.partition("#")[0]
        while rest.strip(_BLANKS):
            part, semicolon, rest = rest.partition(";")
            if not part.strip(_BLANKS):
                self._read_lone_semicolon(rest)
            else:
                self._read_part(part, rest if semicolon else None)
            if semicolon:
                self._rule = None

    def _read_lone_semicolon(self, rest: str) -> None:
        if self._rule is not None:
            self._require_clean_end("its semicolon stands alone", "put it after the last member", rest)
        elif ":" in rest:
            self._flaws.fail_or_misread("it has a semicolon that ends no rule")
        else:
            self._flaws.fail("it has a semicolon that ends no rule")

    def _require_clean_end(self, what: str, remedy: str, rest: str) -> None:
        """Check the text after a semicolon that makes OpenSM read too far, as OpenSM takes it for the next rule.

        `what` describes the semicolon for the message, and `rest` is what follows it on its line.
        """
        found = self._leftovers.text
        if rest.strip(_BLANKS) or found is None or ":" in found or ";" in found:
            self._flaws.fail_or_misread(f"{what}, which makes OpenSM read on past it; {remedy}")
        if found.strip(_BLANKS):
            self._flaws.fail(f'{what}, which makes OpenSM read on into the leftover text "{_shown(found)}"; {remedy}')
        warning = f"{what}, which OpenSM parses only thanks to the lengths of the lines before; {remedy}"
        self._flaws.warn("luck", warning)

    def _read_part(self, part: str, after_semicolon: str | None) -> None:
        """Read a line up to a semicolon. `after_semicolon` is the rest of the line, or None if it has no semicolon."""
        if self._rule is None:
            heading, colon, part = part.partition(":")
            if not colon:
                cause = f"a rule starts NAME=KEY: on one line, not: {_shown(heading)}"
                self._flaws.fail(_invisible_flaw(heading) or cause)
            self._rule = self._read_heading(heading)
        items = _items(part)
        for word, value in items:
            if word == "mgid":
                self._read_group(self._rule, value, list(items), after_semicolon)
            elif word or value is not None:
                self._read_member(self._rule, word, value)

    def _read_heading(self, heading: str) -> _Rule:
        items = _items(heading)
        partition = self._partition_called(*next(items))
        self._first_lines.setdefault(partition, self._flaws.line)
        rule = _Rule(Group(0, partition))
        has_ipoib = False
        for word, value in items:
            flag = word if word == "indx0" else _unabbreviated(word, (*_GROUP_FLAGS, "ipoib", "defmember"))
            if flag in _GROUP_FLAGS:
                rule.group = self._with_flag(rule.group, rule.scopes, flag, value)
            elif flag == "defmember":
                otherwise = "take it as full" if value == "" else "pass the flag over"
                rule.is_full = self._grants_full(value or "", otherwise)
            elif flag is None and (word or value is not None):
                self._flaws.misread_word(word, "a flag", (*_GROUP_FLAGS, "ipoib", "defmember", "indx0"))
            elif value is not None:
                self._flaws.misread(f"{flag} takes no value", "set the flag, whatever the value")
            has_ipoib |= flag == "ipoib"
            rule.is_first |= flag == "indx0"
        if rule.group.service_level and not self._qos:
            warning = "a partition's sl= counts only under the real OpenSM with qos on, so its groups get SL 0"
            self._flaws.warn("sl", warning)
            rule.group = rule.group._replace(service_level=0)
        if has_ipoib:
            if set(rule.scopes) - {groups.LINK_LOCAL}:
                warning = "OpenSM makes ipoib's group link-local, so scope= counts only for the mgid lines"
                self._flaws.warn("scope", warning)
            self._add_group(rule.group._replace(gid=groups.broadcast_gid(partition)), [])
        return rule

    def _partition_called(self, name: str, key: str | None) -> int:
        """The partition that a rule's `NAME=KEY` stands for. Either half may be missing."""
        if key is None and name[:1].isascii() and name[:1].isdigit():
            name, key = "", name
        number = 0 if key is None else c_integer(key)
        if number is None or number > 0xFFFF:
            cause = _unexpected(key or "", "a P_Key is a number up to 0xffff")
            if not _STRTOUL_NUMBER.fullmatch(key or ""):
                self._flaws.fail(cause)
            self._flaws.misread(cause, "take its low bits, which may be another partition's")
        partition = (number or 0) & PARTITION_BITS
        if partition in self._keyless:
            warning = f"an earlier rule without a P_Key was given {partition:#06x}, so the two are merged"
            self._flaws.warn("merged", warning)
        partition = partition or self._partition_without_key(name)
        if partition not in self._names:
            self._names[partition] = name
            self._by_name.setdefault(name[:_NAME_BYTES] or f"{partition:04x}", []).append(partition)
        return partition

    def _partition_without_key(self, name: str) -> int:
        if namesakes := self._by_name.get(name):
            if len(namesakes) > 1:
                cause = f'"{_shown(name)}" names several partitions, and has no P_Key here'
                self._flaws.misread(cause, "pick one of them")
            return namesakes[0]
        if not 0 < len(name) <= _NAME_BYTES:
            flaw = f"no P_Key, and no name of up to {_NAME_BYTES} bytes"
            self._flaws.warn("unnamed", f"this rule has {flaw}, so OpenSM gives it another P_Key at each sweep")
        partition = next(each for each in self._made_up_keys if each not in self._names)
        if partition > DEFAULT_PARTITION:
            self._flaws.fail("no P_Key is left for this partition")
        self._keyless.add(partition)
        return partition

    def _read_member(self, rule: _Rule, word: str, membership: str | None) -> None:
        ports = _unabbreviated(word, _PORT_WORDS) or self._guid(word, membership)
        is_full = rule.is_full
        if membership is not None:
            is_full = self._grants_full(membership, f"make it a {'limited' if membership else 'full'} member")
        if ports not in (None, "NONE"):
            self._grants.append(Grant(rule.group.partition, ports, is_full, rule.is_first))

    def _guid(self, word: str, membership: str | None) -> int | None:
        if word == _VIRTUAL_PORTS:
            self._flaws.warn(
                word,
                f"{word} names no port, as virtual ports are not modelled. It is NVIDIA's word: the open-source"
                f" OpenSM rejects it, and would then {self._flaws.fallback}",
            )
            return None
        if (guid := c_integer(word)) and not re.fullmatch("0[0-7]+", word):
            return guid
        cause = f'a member is a port GUID such as 0x0002c90300001234, {_listed(_PORT_WORDS)}, not "{_shown(word)}"'
        if word == "defmember":
            cause = "defmember= belongs before the colon"
        elif ":" in word + (membership or ""):
            cause = f'a rule seems to start at "{_shown(word)}", but the one before has no semicolon'
        elif guid or re.fullmatch("[0-9a-fA-F]{16}", word):
            cause = f"the GUID {word[:32]} lacks its 0x"
        cause = _invisible_flaw(word) or cause
        number = _STRTOUL_NUMBER.fullmatch(word)
        if word and (number is None or not number[1].strip("0xX")):
            self._flaws.fail(cause)
        self._flaws.misread(cause, "leave the port out, or take it for another")
        return None

    def _grants_full(self, word: str, otherwise: str) -> bool:
        """Whether a membership is `full` or `both`. `otherwise` is what OpenSM would do with an unknown word."""
        membership = _unabbreviated(word, _MEMBERSHIPS)
        if membership is None and ":" in word:
            self._flaws.misread("a rule seems to start here, but the one before has no semicolon", "join the two")
        elif membership is None:
            self._flaws.misread(_unexpected(word, f"a membership is {_listed(_MEMBERSHIPS)}"), otherwise)
        return membership != "limited"

    def _read_group(self, rule: _Rule, text: str | None, flags: list[_Item], after_semicolon: str | None) -> None:
        """Read an `mgid=`, whose flags take the rest of the line."""
        if (gid := groups.multicast_gid(text or "")) is None:
            cause = _unexpected(text or "", "an mgid is a multicast GID such as ff12::1")
            if text is None or (flags and after_semicolon is not None):
                self._flaws.fail_or_misread(cause)
            self._flaws.misread(cause, _GROUP_LEFT_OUT)
            return
        if not flags:
            self._check_group_without_flags(after_semicolon)
        group = rule.group._replace(gid=gid, traffic_class=0)  # the one flag that a group does not inherit
        scopes = list(rule.scopes)
        for word, value in flags:
            if (flag := _unabbreviated(word, _GROUP_FLAGS)) is not None:
                group = self._with_flag(group, scopes, flag, value)
            elif word or value is not None:
                self._flaws.misread_word(word, "what follows an mgid on its line", _GROUP_FLAGS)
        if groups.partition_in(gid) is not None:
            own_gid = groups.with_partition(gid, group.partition)
            if gid not in (own_gid, groups.DEFAULT_BROADCAST.gid) and (key := groups.key_in(gid)):
                cause = f"this IP group names P_Key {key:#06x}, where 0 or {groups.key_in(own_gid):#06x} belongs"
                self._flaws.misread(cause, _GROUP_LEFT_OUT)
            if (group.mtu, group.rate) != (rule.group.mtu, rule.group.rate):
                self._flaws.misread("an IP group has the mtu and the rate of its partition", _GROUP_LEFT_OUT)
            group = group._replace(gid=own_gid)
        if group.gid in self._groups:  # OpenSM makes no copies of an existing group in other scopes
            scopes = [groups.scope_of(group.gid)]
        self._add_group(group, scopes)

    def _check_group_without_flags(self, after_semicolon: str | None) -> None:
        if after_semicolon is not None:
            what = "its semicolon follows an mgid that has no flags"
            self._require_clean_end(what, "end the rule with a member or a flag", after_semicolon)
            return
        for word, value in _items(self._leftovers.text or ""):
            if value is not None and (not word or _unabbreviated(word, _GROUP_FLAGS)):
                cause = f'a comment holds "{_shown(word)}={_shown(value)}", and this mgid has no flags of its own'
                self._flaws.misread(cause, "take that for the group's flag; a comma after the GID prevents it")

    def _add_group(self, group: Group, scopes: list[int]) -> None:
        """Add a group in each of `scopes`, or else in the link-local one. The first rule for an MGID counts."""
        if groups.partition_in(group.gid) is not None:
            group = group._replace(queue_key=group.queue_key or groups.IP_QUEUE_KEY)
        for gid in (groups.with_scope(group.gid, scope) for scope in sorted(scopes) or [groups.LINK_LOCAL]):
            broadcast = groups.broadcast_group_of(gid)
            if flaw := groups.mgid_flaw(gid):
                self._flaws.misread(f"the GID {groups.gid_text(gid)} {flaw}", _GROUP_LEFT_OUT)
            elif broadcast is not None and broadcast not in self._groups:
                cause = "an IP group needs the broadcast group of its partition and scope, and no rule has made that"
                self._flaws.misread(cause, _GROUP_LEFT_OUT)
            elif self._groups.setdefault(gid, group._replace(gid=gid)).partition != group.partition:
                cause = f"{groups.gid_text(gid)} is a group of another partition already"
                self._flaws.misread(cause, f"{_GROUP_LEFT_OUT}, and can crash on it")
        if len(self._groups) > MAX_MULTICAST_GROUPS:
            cause = f"there are more groups than the {MAX_MULTICAST_GROUPS:,} that switches hold"
            raise self._flaws.error(f"{cause}. OpenSM would leave the rest out", PartitionsLimitError)

    def _with_flag(self, group: Group, scopes: list[int], flag: str, text: str | None) -> Group:
        """Apply a flag to a group. `scope=` may be repeated, so its value is added to `scopes` instead."""
        field, least, most = _GROUP_FLAGS[flag]
        value = c_integer(text or "")
        if value is None or not least <= value <= most:
            cause = _unexpected(text or "", f"{flag} is a number from {least} to {most}")
            self._flaws.misread(cause, "use some other value, or leave out the groups that have this one")
            return group
        if field == "scope":
            scopes.append(value)
            return group
        return group._replace(**{field: value})


def _items(text: str) -> Iterator[_Item]:
    for word, equals, value in (item.partition("=") for item in text.split(",")):
        yield word.strip(_BLANKS), value.strip(_BLANKS) if equals else None


def _unabbreviated(word: str, choices: Collection[str]) -> str | None:
    """The first of `choices` that starts with `word`, as OpenSM accepts abbreviations."""
    return next((choice for choice in choices if word and choice.startswith(word)), None)


def _listed(choices: Collection[str]) -> str:
    *most, last = choices
    return f"{', '.join(most)} or {last}"


def _as_unicode(text: str) -> str:
    return text.encode("latin-1").decode(errors="replace")


def _shown(text: str) -> str:
    return excerpt(_as_unicode(text))


def _unexpected(text: str, expected: str) -> str:
    return _invisible_flaw(text) or f'{expected}, not "{_shown(text)}"'


def _invisible_flaw(text: str) -> str | None:
    """Describe the first character in `text` that an editor does not show, if there is one."""
    if "\r" in text:
        return "it has a carriage return, as Windows line ends (CRLF) do; save the file with plain line feeds"
    for character in _as_unicode(text):
        if character not in _BLANKS and not character.isprintable():
            name = unicodedata.name(character, "control character").lower()
            return f"it has a {name} (U+{ord(character):04X}), which is no blank to OpenSM"
    return None
