"""opensm-lfts.dump, and the output of ibroute and dump_fts, on which it is modelled."""

import re

from emu.formats.tables.scan import Ending, Entry, Heading, Line, Syntax

_NUMBER = r"(0x[0-9a-f]{1,4}|\d{1,5})"
_ENTRY = re.compile(
    r"0x([0-9a-f]{1,4})\s++(\d{1,3})(?:$|\s*+[:#](?:[^']*?portguid\s++0x([0-9a-f]{16})\b)?)", re.IGNORECASE
)
_HEADING = re.compile(
    rf"Unicast\s++lids\s++\[{_NUMBER}-{_NUMBER}\]\s++of\s++switch\s++(?:Lid\s++{_NUMBER}\s)?"
    r".*?\bguid\s++0x([0-9a-f]{1,16})[\s:(]",
    re.IGNORECASE,
)
_ENDING = re.compile(r"(\d{1,9})\s++(valid\s++)?lids\s++dumped", re.IGNORECASE)


def _parse(line: str) -> Line:
    if match := _ENTRY.match(line):
        return Entry(int(match[1], 16), int(match[2]), int(match[3] or "0", 16))
    if match := _HEADING.match(line):
        first, last, own = (int(text, 16 if "x" in text.lower() else 10) for text in match.groups("0")[:3])
        return Heading(int(match[4], 16), own, first, last)
    if match := _ENDING.match(line):
        # Without "valid", OpenSM gives the highest LID here, and not the number of entries.
        return Ending(int(match[1]) if match[2] else None)
    return None


SYNTAX = Syntax(
    signature=re.compile(r"Unicast\s+lids\s+\[", re.IGNORECASE),
    filler=re.compile(r"$|#|Lid\s++Out\b|Port\s++Info\b", re.IGNORECASE),
    parse=_parse,
)
