"""The .mcfdbs of OpenSM and ibdiagnet: under `Switch GUID`, a row `LID : PORT PORT ...` for each group, all in hex.

The format has no place for a group's SL. emu adds a comment `# 0xC001 uses SL 3` for each group whose SL is not 0.
"""

import re

from emu.base.errors import InputError
from emu.base.limits import FIRST_MULTICAST_LID, SERVICE_LEVELS
from emu.base.text import counted, first_few
from emu.fabric.groups import Members, MulticastTables, PortsByLid
from emu.fabric.model import Fabric, Node
from emu.formats.text import excerpt, numbered_lines

_HEADING = re.compile(r"Switch\s++0x([0-9a-f]{1,16})", re.IGNORECASE)
_COLUMNS = re.compile(r"M?LID\s*+:.*", re.IGNORECASE)
_ROW = re.compile(r"0x([0-9a-f]{4})\s*+:((?:\s*+0x[0-9a-f]{3}\b)*)", re.IGNORECASE)
_LEVEL = re.compile(r"#\s*+0x([0-9a-f]{4})\s++uses\s++SL\s++([0-9]{1,2})", re.IGNORECASE)
_PERMISSIVE_LID = 0xFFFF


def parse(text: str, source: str, fabric: Fabric) -> tuple[MulticastTables, list[str]]:
    """The MFTs of the fabric's switches, and warnings. A switch that is listed without entries has an empty table."""
    switches = {switch.guid: switch for switch in fabric.switches}
    tables: dict[int, PortsByLid] = {}
    members: dict[int, Members] = {}
    guid = None
    for number, whole in numbered_lines(text):
        line = whole.partition("#")[0].strip()
        if heading := _HEADING.fullmatch(line):
            tables.setdefault(guid := int(heading[1], 16), {})
        elif (row := _ROW.fullmatch(line)) and guid is not None:
            lid = int(row[1], 16)
            ports = frozenset(int(port, 16) for port in row[2].split())
            if cause := _flaw(lid, ports, switches.get(guid), tables[guid]):
                raise InputError(cause, source, number)
            tables[guid][lid] = ports
        elif (level := _LEVEL.fullmatch(whole.strip())) and int(level[2]) < SERVICE_LEVELS:
            members[int(level[1], 16)] = Members(service_level=int(level[2]))
        elif line and not _COLUMNS.fullmatch(line):
            expected = "Switch and a GUID" + ", or a LID and its ports" * (guid is not None)
            raise InputError(f"expected {expected}, and found: {excerpt(line)}", source, number)
    strangers = [f"{guid:#018x}" for guid in tables if guid not in switches]
    skipped = f"{source}: skipped {counted(len(strangers), 'switch')} not in the fabric: {first_few(strangers)}"
    held = {guid: {lid: ports for lid, ports in rows.items() if ports} for guid, rows in tables.items()}
    found = MulticastTables({guid: rows for guid, rows in held.items() if guid in switches}, members)
    return found, [skipped] if strangers else []


def _flaw(lid: int, ports: frozenset[int], switch: Node | None, earlier: PortsByLid) -> str | None:
    if not FIRST_MULTICAST_LID <= lid < _PERMISSIVE_LID:
        return f"a multicast LID is from 0xC000 to 0xFFFE, not 0x{lid:04X}"
    if switch is not None and max(ports, default=0) > switch.port_count:
        return f"{switch.label} has no port {max(ports)}"
    return None if earlier.get(lid, ports) == ports else f"this switch already has other ports for 0x{lid:04X}"
