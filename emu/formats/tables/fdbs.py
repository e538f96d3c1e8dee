"""opensm.fdbs, and ibdiagnet's .fdbs. A table lists every LID up to the highest, and has no last line."""

import re
from collections.abc import Iterator

import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ByteArray, Tables
from emu.formats.tables.destinations import DECIMAL, NO_PATH, HopCounts, every_destination, switches_of
from emu.formats.tables.scan import Entry, Heading, Line, Syntax

_ENTRY = re.compile(r"0x([0-9a-f]{1,4})\s*+:\s*+(?:(\d{1,3})\s*+(?:$|:)|UNREACHABLE)", re.IGNORECASE)
_HEADING = re.compile(r"\w*dump_ucast_routes:\s++Switch\s++0x([0-9a-f]{16})\b", re.IGNORECASE)


def _parse(line: str) -> Line:
    if match := _ENTRY.match(line):
        return Entry(int(match[1], 16), int(match[2] or NO_ROUTE))
    if match := _HEADING.match(line):
        return Heading(int(match[1], 16))
    return None


SYNTAX = Syntax(
    signature=re.compile(r"dump_ucast_routes:\s+Switch", re.IGNORECASE),
    filler=re.compile(r"$|#|LID\s*+:\s*+Port\b|PLFT_NUM:\s*+0", re.IGNORECASE),
    parse=_parse,
)


def write(fabric: Fabric, tables: Tables, hops: HopCounts) -> Iterator[str | bytes]:
    """Each entry with the fewest hops that its port allows, and whether another port allows fewer."""
    ends = [end for end in every_destination(fabric, tables) if end.lid < tables.ports.shape[1]]
    home_rows, last_hops = np.full((2, tables.ports.shape[1] - 1), -1, np.intp)
    for lid, _, node, port in ends:
        home = node.guid if node.is_switch else node.links[port].peer_guid
        home_rows[lid - 1], last_hops[lid - 1] = tables.rows.get(home, -1), not node.is_switch
    lines = [b"0x%04X : 000  : 00   : yes\n" % lid for lid in range(1, tables.ports.shape[1])]
    text = np.frombuffer(bytearray().join(lines), np.uint8).reshape(len(lines), len(b"0x0000 : 000  : 00   : yes\n"))
    for switch in switches_of(fabric, tables):
        yield f"dump_ucast_routes: Switch {switch.guid:#018x}\nLID    : Port : Hops : Optimal\n"
        ports, by_port = tables.ports[tables.rows[switch.guid], 1:], hops.by_port(switch)
        best = by_port[0].take(home_rows) + last_hops
        taken = by_port[np.minimum(ports, switch.port_count), home_rows] + last_hops
        taken = np.where(home_rows == tables.rows[switch.guid], best, taken)
        text[:, 9:12], text[:, 16:18] = DECIMAL[ports], DECIMAL[np.clip(taken, 0, 99), 1:]
        lost = (ports == NO_ROUTE) | (home_rows < 0)
        odd = np.flatnonzero(lost | (taken != best) | (taken > 99))
        best_ports = by_port[1:, home_rows[odd]].argmin(axis=0) + 1
        facts = (odd, lost[odd], ports[odd], taken[odd], best[odd], best_ports)
        yield _with_odd_lines(text, zip(*(column.tolist() for column in facts), strict=True))


def _with_odd_lines(text: ByteArray, odd: Iterator[tuple[int, ...]]) -> bytes:
    """Put in the lines that do not have the usual length: no route, a detour, or over 99 hops."""
    usual, width = text.tobytes(), text.shape[1]
    pieces, done = [], 0
    for at, lost, port, taken, best, best_port in odd:
        if lost:
            line = b"0x%04X : UNREACHABLE\n" % (at + 1)
        else:
            verdict = b"yes" if taken == best else b"No %d hop path possible via port %03d!" % (best, best_port)
            line = b"0x%04X : %03d  : %02d   : %s\n" % (at + 1, port, min(taken, NO_PATH - 1), verdict)
        pieces += [usual[done * width : at * width], line]
        done = at + 1
    return b"".join([*pieces, usual[done * width :]])
