"""OpenSM's hop weights file: `switch-GUID port weight` on each line."""

from emu.base.errors import InputError
from emu.base.files import PathLike
from emu.base.limits import MAX_GUID_FILE_BYTES, MAX_HOP_WEIGHT, MAX_PORTS
from emu.fabric.model import End, Fabric
from emu.formats.settings.guid_list import guid_of
from emu.formats.text import c_integer, excerpt, read_text, source_name, statements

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
