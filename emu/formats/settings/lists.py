"""Files with an entry on each line: GUID lists, node name maps, hop weights and switch orders.

A switch order has a switch's name or GUID on each line, and `#` starts a comment. It may also have a line such as
`replies=0.2.1`. emu forces an order on a manager by holding SMP replies back and releasing them one at a time (see
`emu.scenario.orders.forcing`). Each number is the index, among the replies then held, of the next reply to release.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from emu.base.errors import InputError, UsageError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES, MAX_HOP_WEIGHT, MAX_PORTS
from emu.base.text import first_few, printable
from emu.fabric.model import End, Fabric, Node, NodeRef
from emu.formats.text import Place, c_integer, excerpt, read_text, source_name, statements, stripped_lines

_BARE_HEX = re.compile(r"[0-9a-fA-F]{16}")
_GUID_AND_NAME = re.compile(r'([^\s,;"#]++)[\s,;]*+["\u201c]?+([^"\u201d#]*+)')
_COMMENT_START = re.compile(r"\s+#")
_CHOICES = re.compile(r"replies=([0-9]{1,9}(?:\.[0-9]{1,9})*)")
_MAX_WARNINGS = 10


def read_guids(path: PathLike) -> tuple[int, ...]:
    """Each GUID once, in the file's order. What follows a GUID on its line is a comment, as it is to OpenSM."""
    guids: dict[int, None] = {}
    for words, place in statements(read_text(path, MAX_GUID_FILE_BYTES), source_name(path)):
        if (guid := _guid_of(words[0])) is None:
            raise InputError(f'"{excerpt(words[0])}" is not a GUID such as 0x0002c90300001234', *place)
        if len(words) > 1 and words[1].lower().startswith("0x"):
            raise InputError("a line holds one GUID", *place)
        guids[guid] = None
    if not guids:
        raise InputError("no GUID was found", source_name(path))
    return tuple(guids)


def write_guids(guids: Iterable[int]) -> Iterator[str]:
    return (f"{guid:#018x}\n" for guid in guids)


def read_node_names(path: PathLike) -> tuple[dict[int, str], list[str]]:
    """Read a node name map, and return the names by node GUID, and warnings.

    As in OpenSM and infiniband-diags, a name ends at a quote or `#`, and the first name for a GUID counts.
    """
    names: dict[int, str] = {}
    nameless = []
    for line, place in stripped_lines(read_text(path, MAX_GUID_FILE_BYTES), source_name(path)):
        if not line or line[0] == "#":
            continue
        match = _GUID_AND_NAME.match(line)
        if match is None or (guid := _guid_of(match[1])) is None:
            cause = f'a line is a GUID and a name, such as 0x0002c90200001234 "spine-1", not: {excerpt(line)}'
            raise InputError(cause, *place)
        if name := match[2].strip():
            names.setdefault(guid, name)
        else:
            nameless.append(f"line {place[1]}")
    warning = f"{source_name(path)}: a GUID without a name is passed over ({first_few(nameless)})"
    return names, [warning] if nameless else []


def read_hop_weights(path: PathLike, fabric: Fabric) -> tuple[dict[End, int], list[str]]:
    """The cost of leaving a switch by a port, and warnings about the lines that do not apply to this fabric."""
    source = source_name(path)
    switches = {guid: switch for switch in fabric.switches for guid in (switch.address(0).guid, switch.guid)}
    weights: dict[End, int] = {}
    warnings = []
    for words, (_, number) in statements(read_text(path, MAX_GUID_FILE_BYTES), source):
        guid, port, weight = _hop_weight(words, (source, number))
        switch = switches.get(guid)
        if switch is None:
            warnings.append(f"{source}:{number}: no switch has GUID {guid:#018x}; the line is skipped")
        elif port > switch.port_count:
            warnings.append(f"{source}:{number}: {switch.label} has no port {port}; the line is skipped")
        else:
            end = End(switch.guid, port)
            if weights.get(end, weight) != weight:
                warnings.append(f"{source}:{number}: {fabric.label(end)} already had a weight; this one replaces it")
            weights[end] = weight
    if not weights and not warnings:
        warnings.append(f"{source}: no weight was found")
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"{source}: and {len(warnings) - _MAX_WARNINGS:,} more such lines"]
    return weights, warnings


class ListedSwitches(tuple[int, ...]):
    """Switch GUIDs in order. `choices` has the numbers of the list's `replies=` line, if it had one."""

    choices: tuple[int, ...]

    def __new__(cls, guids: Iterable[int], choices: Iterable[int] = ()) -> Self:
        listed = super().__new__(cls, guids)
        listed.choices = tuple(choices)
        return listed

    @property
    def last_words(self) -> list[str]:
        """The `replies=` line that follows the switches when they are written out, if there are choices."""
        return [f"replies={'.'.join(map(str, self.choices))}"] * bool(self.choices)


class SwitchList:
    """Collects the entries of a switch order. It refuses any host, and any switch that is listed twice."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._by_label = {switch.label: switch for switch in fabric.switches}  # `Fabric.node` scans every node
        self.guids: dict[int, None] = {}
        self.choices: tuple[int, ...] = ()

    def add(self, ref: NodeRef) -> None:
        if isinstance(ref, str) and (choices := _CHOICES.fullmatch(ref)):
            self.choices = tuple(map(int, choices[1].split(".")))
            return
        node = self.find(ref)
        if not node.is_switch:
            raise UsageError(f"{node.label} is not a switch")
        if node.guid in self.guids:
            raise UsageError(f"{node.label} is listed twice")
        self.guids[node.guid] = None

    def find(self, ref: NodeRef) -> Node:
        return (isinstance(ref, str) and self._by_label.get(ref)) or self._fabric.node(ref)


def read_switches(path: PathLike, fabric: Fabric) -> ListedSwitches:
    switches = SwitchList(fabric)
    for line, place in stripped_lines(read_text(path, MAX_GUID_FILE_BYTES), source_name(path)):
        if line and not line.startswith("#"):
            try:
                switches.add(_without_comment(line, switches))
            except UsageError as error:
                raise InputError(str(error), *place) from None
    if not switches.guids:
        raise InputError("no switch is listed", source_name(path))
    return ListedSwitches(switches.guids, switches.choices)


def write_switches(names: Iterable[str], heading: Iterable[str], remarks: Mapping[str, str]) -> Iterator[str]:
    yield from (f"# {printable(line)}\n" for line in heading)
    yield from (f"{name}  # {remarks[name]}\n" if name in remarks else f"{name}\n" for name in names)


def _guid_of(word: str) -> int | None:
    """A GUID as a C literal, or as the 16 hex digits that tools print; None for anything else."""
    # Sixteen digits that do not start with 0 are a decimal literal to OpenSM.
    bare = _BARE_HEX.fullmatch(word) and (word[0] == "0" or not word.isdecimal())
    return (int(word, 16) if bare else c_integer(word)) or None


def _hop_weight(words: list[str], place: Place) -> tuple[int, int, int]:
    if len(words) != 3:
        raise InputError(f"a line is SWITCH-GUID PORT WEIGHT, not: {excerpt(' '.join(words))}", *place)
    if (guid := _guid_of(words[0])) is None:
        raise InputError(f'"{excerpt(words[0])}" is not a GUID such as 0x0002c90200001234', *place)
    if not (port := c_integer(words[1])) or port > MAX_PORTS:
        raise InputError(f'the port is a number from 1 to {MAX_PORTS}, not "{excerpt(words[1])}"', *place)
    if not (weight := c_integer(words[2])) or weight > MAX_HOP_WEIGHT:
        raise InputError(f'the weight is a number from 1 to {MAX_HOP_WEIGHT}, not "{excerpt(words[2])}"', *place)
    return guid, port, weight


def _without_comment(text: str, switches: SwitchList) -> NodeRef:
    """Cut the comment off a line. A name may itself hold ` #`, so the longest prefix that names a node wins."""
    ends = [match.start() for match in _COMMENT_START.finditer(text)][:3]  # only a few, as each try scans every node
    for end in reversed([*ends[1:], len(text)] if ends else []):
        with contextlib.suppress(UsageError):
            return switches.find(text[:end])
    return text[: ends[0]] if ends else text
