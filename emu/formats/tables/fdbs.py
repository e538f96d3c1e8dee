"""opensm.fdbs, and ibdiagnet's .fdbs. A table lists every LID up to the highest, and has no last line."""

import re

from emu.base.limits import NO_ROUTE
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
