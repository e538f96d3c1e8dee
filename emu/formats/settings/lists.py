"""OpenSM's GUID files, such as those of roots and of compute nodes: one GUID on a line."""

import re
from collections.abc import Iterable, Iterator

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES, MAX_HOP_WEIGHT, MAX_PORTS
from emu.base.text import first_few
from emu.fabric.model import End, Fabric
from emu.formats.text import c_integer, excerpt, numbered_lines, read_text, source_name, statements

# JOINED guid_list.py
_BARE_HEX = re.compile(r"[0-9a-fA-F]{16}")


def guid_of(word: str) -> int | None:
    """A GUID as a C literal, or as the 16 hex digits that tools print; None for anything else."""
    # Sixteen digits that do not start with 0 are a decimal literal to OpenSM.
    bare = _BARE_HEX.fullmatch(word) and (word[0] == "0" or not word.isdecimal())
    return (int(word, 16) if bare else c_integer(word)) or None


def read_guids(path: PathLike) -> tuple[int, ...]:
    """Each GUID once, in the file's order. What follows a GUID on its line is a remark, as it is to OpenSM."""
    guids: dict[int, None] = {}
    for number, words in statements(read_text(path, MAX_GUID_FILE_BYTES)):
        guid = guid_of(words[0])
        if guid is None:
            cause = f'"{excerpt(words[0])}" is not a GUID such as 0x0002c90300001234'
            raise InputError(cause, source_name(path), number)
        if len(words) > 1 and words[1].lower().startswith("0x"):
            raise InputError("a line holds one GUID", source_name(path), number)
        guids[guid] = None
    if not guids:
        raise InputError("no GUID was found", source_name(path))
    return tuple(guids)


def write_guids(guids: Iterable[int]) -> Iterator[str]:
    return (f"{guid:#018x}\n" for guid in guids)


# JOINED node_name_map.py
# JOINED The node name map of OpenSM and infiniband-diags: a node's GUID and a name on each line.
_LINE = re.compile(r'([^\s,;"#]++)[\s,;]*+["\u201c]?+([^"\u201d#]*+)')


def read_node_names(path: PathLike) -> tuple[dict[int, str], list[str]]:
    """The names by GUID, and warnings. As for the tools, a name ends at a quote or `#`, and a GUID's first counts."""
    names: dict[int, str] = {}
    nameless = []
    for number, line in numbered_lines(read_text(path, MAX_GUID_FILE_BYTES)):
        if not (line := line.strip()) or line[0] == "#":
            continue
        match = _LINE.match(line)
        if match is None or (guid := guid_of(match[1])) is None:
            cause = f'a line is a GUID and a name, such as 0x0002c90200001234 "spine-1", not: {excerpt(line)}'
            raise InputError(cause, source_name(path), number)
        if name := match[2].strip():
            names.setdefault(guid, name)
        else:
            nameless.append(f"line {number}")
    warning = f"{source_name(path)}: a GUID without a name is passed over ({first_few(nameless)})"
    return names, [warning] if nameless else []


# JOINED hop_weights.py
# JOINED OpenSM's hop weights file: `switch-GUID port weight` on each line.
_MAX_WARNINGS = 10


def read_hop_weights(path: PathLike, fabric: Fabric) -> tuple[dict[End, int], list[str]]:
    """The cost of leaving a switch by a port, and warnings about the lines that do not apply to this fabric."""
    source = source_name(path)
    switches = {guid: switch for switch in fabric.switches for guid in (switch.address(0).guid, switch.guid)}
    weights: dict[End, int] = {}
    warnings = []
    for number, words in statements(read_text(path, MAX_GUID_FILE_BYTES)):
        guid, port, weight = _fields(words, source, number)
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


def _fields(words: list[str], source: str, number: int) -> tuple[int, int, int]:
    if len(words) != 3:
        raise InputError(f"a line is SWITCH-GUID PORT WEIGHT, not: {excerpt(' '.join(words))}", source, number)
    guid, port, weight = guid_of(words[0]), c_integer(words[1]), c_integer(words[2])
    if guid is None:
        raise InputError(f'"{excerpt(words[0])}" is not a GUID such as 0x0002c90200001234', source, number)
    if not port or port > MAX_PORTS:
        raise InputError(f'the port is a number from 1 to {MAX_PORTS}, not "{excerpt(words[1])}"', source, number)
    if not weight or weight > MAX_HOP_WEIGHT:
        raise InputError(
            f'the weight is a number from 1 to {MAX_HOP_WEIGHT}, not "{excerpt(words[2])}"', source, number
        )
    return guid, port, weight
