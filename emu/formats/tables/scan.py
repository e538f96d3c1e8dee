"""The scanner for dumps of LFTs, all of which have a heading for each switch, and then a line for each LID.

It reads opensm-lfts.dump, the similar output of ibroute and dump_fts, and the .fdbs of OpenSM and
ibdiagnet. It records what the file says, and leaves it to `damage` to judge how much of that can be believed.

A dump can have hundreds of millions of lines, but the same ones recur in every switch's table. So each distinct line is
parsed once, into an integer code, and numpy then takes whole runs of entries at a time.
"""

import enum
import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import LimitError
from emu.base.files import PathLike
from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.formats.text import Pieces, read_pieces, source_name, without_colours

MAX_TABLE_FILE_BYTES = 512 << 20
MAX_TABLE_FILE_LINES = 20_000_000
"""Both limits are raised for a fabric whose dump can be larger."""

Codes: TypeAlias = NDArray[np.int64]
"""A code for each line. An entry's code is `tag << 24 | LID << 8 | port`, and other lines have negative codes.

The tag is a number of the reader's choosing. `Scanner` uses it for the port that owns the LID.
"""

MARK = -1
"""The code of a line that must be looked at alone, such as a heading."""
_FILLER = -2
_UNREADABLE = -3

_LONGEST_USUAL_LINE = 128  # bytes
_REMEMBERED_LINES = 1 << 19
_WHOLE_PORT = re.compile(r"\s*+\w++[\s:]++(?:\d{3}|UNREACHABLE)", re.IGNORECASE)

_NUMBER = r"(0x[0-9a-f]{1,4}|\d{1,5})"
_LFTS_ENTRY = re.compile(
    r"0x([0-9a-f]{1,4})\s++(\d{1,3})(?:$|\s*+[:#](?:[^']*?portguid\s++0x([0-9a-f]{16})\b)?)", re.IGNORECASE
)
_LFTS_HEADING = re.compile(
    rf"Unicast\s++lids\s++\[{_NUMBER}-{_NUMBER}\]\s++of\s++switch\s++(?:Lid\s++{_NUMBER}\s)?"
    r".*?\bguid\s++0x([0-9a-f]{1,16})[\s:(]",
    re.IGNORECASE,
)
_PATH_OF_IBROUTE = re.compile(r"slid\s++65535;", re.IGNORECASE)  # dump_fts leaves the LIDs of a directed route at 0
_LFTS_ENDING = re.compile(r"(\d{1,9})\s++(valid\s++)?lids\s++dumped", re.IGNORECASE)
_FDBS_ENTRY = re.compile(r"0x([0-9a-f]{1,4})\s*+:\s*+(?:(\d{1,3})\s*+(?:$|:)|UNREACHABLE)", re.IGNORECASE)
_FDBS_HEADING = re.compile(r"\w*dump_ucast_routes:\s++Switch\s++0x([0-9a-f]{16})\b", re.IGNORECASE)

# The tools' error messages.
_MESSAGES = re.compile(r"(?:(?:ibwarn: \[\d++\] |SubnGet\(\w*+\) failed).*+\n)+")
_FAILED_READ = re.compile(r"SubnGet\(LFT\) failed .*Node GUID 0x([0-9a-f]{1,16}) .* AM 0x([0-9a-f]{1,3})")
_FAILED_IN_DISCOVERY = re.compile(r" Attr 0x([0-9a-f]{1,4}):\d++\) bad status")
_SWITCH_INFO = "12"  # the attribute id, in hex
_COMMAND_WITH_STDERR = re.compile(r"^\++ .*\bdump_l?fts\b|\bdump_l?fts\b.*2>&1", re.MULTILINE)
"""Shows that the dump includes standard error: a `2>&1`, or the shell's trace of the command, which goes there too."""


class Tool(enum.Enum):
    """What printed a table. Each leaves out different things."""

    MANAGER = enum.auto()
    IBROUTE = enum.auto()
    DUMP_FTS = enum.auto()


class Entry(NamedTuple):
    lid: int
    port: int
    port_guid: int = 0
    """The GUID of the port that has the LID, if the line names it."""


class Heading(NamedTuple):
    """The line that opens a switch's table, with the range of LIDs that it claims to cover."""

    switch_guid: int
    switch_lid: int = 0
    first_lid: int = 0
    last_lid: int | None = None
    tool: Tool = Tool.MANAGER


class Ending(NamedTuple):
    """The line that closes a switch's table."""

    entries: int | None = None
    """How many entries the table is said to hold."""


Line: TypeAlias = Entry | Heading | Ending | None


class Syntax(NamedTuple):
    signature: re.Pattern[str]
    filler: re.Pattern[str]
    """Matches the start of a line that says nothing, such as the titles of the columns."""
    parse: Callable[[str], Line]


@attrs.define
class DumpedTable:
    """One switch's table, as the file has it."""

    source: str
    line: int
    heading: Heading
    ending: Ending | None = None
    unreadable_line: int | None = None
    lids: NDArray[np.uint16] = attrs.Factory(lambda: np.zeros(0, np.uint16))
    ports: NDArray[np.uint8] = attrs.Factory(lambda: np.zeros(0, np.uint8))
    owners: NDArray[np.uint32] = attrs.Factory(lambda: np.zeros(0, np.uint32))
    """For each entry, the number in `Scanner.owners` of the port that has its LID, or 0 if the line names none."""


def _parse_lfts_line(line: str) -> Line:
    if match := _LFTS_ENTRY.match(line):
        return Entry(int(match[1], 16), int(match[2]), int(match[3] or "0", 16))
    if match := _LFTS_HEADING.match(line):
        first, last, own = (int(text, 16 if "x" in text.lower() else 10) for text in match.groups("0")[:3])
        # OpenSM prints the range in decimal, or else it puts the description in quotes.
        if not match[2].lower().startswith("0x") or "('" in line[match.end() - 1 :][:3]:
            tool = Tool.MANAGER
        else:
            tool = Tool.IBROUTE if match[3] or _PATH_OF_IBROUTE.search(match[0]) else Tool.DUMP_FTS
        return Heading(int(match[4], 16), own, first, last, tool)
    if match := _LFTS_ENDING.match(line):
        # Without "valid", OpenSM gives the highest LID here, and not the number of entries.
        return Ending(int(match[1]) if match[2] else None)
    return None


def _parse_fdbs_line(line: str) -> Line:
    """A table in a .fdbs lists every LID up to the highest, and has no closing line."""
    if match := _FDBS_ENTRY.match(line):
        return Entry(int(match[1], 16), int(match[2] or NO_ROUTE))
    if match := _FDBS_HEADING.match(line):
        return Heading(int(match[1], 16))
    return None


SYNTAXES = (
    Syntax(
        signature=re.compile(r"Unicast\s+lids\s+\[", re.IGNORECASE),
        filler=re.compile(r"$|#|Lid\s++Out\b|Port\s++Info\b", re.IGNORECASE),
        parse=_parse_lfts_line,
    ),
    Syntax(
        signature=re.compile(r"dump_ucast_routes:\s+Switch", re.IGNORECASE),
        filler=re.compile(r"$|#|LID\s*+:\s*+Port\b|PLFT_NUM:\s*+0", re.IGNORECASE),
        parse=_parse_fdbs_line,
    ),
)


def read_dump(path: PathLike, lines_needed: int) -> Iterator[tuple[int, str]]:
    """Read a dump in pieces, within the limits. `lines_needed` is the most that a dump of this fabric can have."""
    most_lines = max(MAX_TABLE_FILE_LINES, lines_needed)
    for number, piece in read_pieces(path, max(MAX_TABLE_FILE_BYTES, lines_needed * _LONGEST_USUAL_LINE)):
        if number - 1 + piece.count("\n") > most_lines:
            raise LimitError(f"holds more than the limit of {most_lines:,} lines", source_name(path))
        yield number, without_colours(piece)


def require_room_for_a_table(count: int, source: str, number: int) -> None:
    if count >= MAX_UNICAST_LID:
        raise LimitError(f"more than the limit of {MAX_UNICAST_LID:,} tables", source, number)


class LineCodes(dict[str, int]):
    """A cache of each line's code, which is emptied when it grows too large."""

    def __init__(self, encode: Callable[[str], int]) -> None:
        self._encode = encode

    def __missing__(self, line: str) -> int:
        if len(self) >= _REMEMBERED_LINES:
            self.clear()
        code = self[line] = self._encode(line.strip())
        return code

    def of(self, lines: list[str]) -> Codes:
        return np.fromiter(map(self.__getitem__, lines), np.int64, len(lines))


def split_at_marks(lines: list[str], codes: Codes, first: int) -> Iterator[tuple[int, Codes, str | None]]:
    """Each run of lines between marks: the number of its first line, its codes, and the mark after it, if any."""
    start = 0
    for at in np.flatnonzero(codes == MARK).tolist():
        yield first + start, codes[start:at], lines[at].strip()
        start = at + 1
    yield first + start, codes[start:], None


def _encode(syntax: Syntax, owners: dict[tuple[int, int], int], line: str) -> int:
    parsed = syntax.parse(line)
    if parsed is None:
        return _FILLER if syntax.filler.match(line) else _UNREADABLE
    if not isinstance(parsed, Entry):
        return MARK
    if parsed.lid > MAX_UNICAST_LID or parsed.port > NO_ROUTE:
        return _UNREADABLE
    owner = owners.setdefault((parsed.port_guid, parsed.lid), len(owners)) if parsed.port_guid else 0
    return owner << 24 | parsed.lid << 8 | parsed.port


class Scanner:
    """Gathers the tables of one file or of several."""

    def __init__(self) -> None:
        self.tables: list[DumpedTable] = []
        self.owners: dict[tuple[int, int], int] = {(0, 0): 0}
        """A serial number for each (port GUID, LID) that an entry names. It is the tag in the entry's code."""
        self.errors: dict[str, ToolErrors] = {}
        """The tool's error messages, by the name of the file."""
        self.warnings: list[str] = []
        self._codes: dict[Syntax, LineCodes] = {}
        self._open: DumpedTable | None = None
        self._runs: list[Codes] = []
        """The entries of the open table so far."""
        self._first_orphan: int | None = None
        """The line of the first entry in this file that stands under no heading."""

    def scan(self, pieces: Pieces, source: str, syntax: Syntax) -> None:
        known = self._codes.setdefault(syntax, LineCodes(functools.partial(_encode, syntax, self.owners)))
        self._first_orphan = None
        for first, piece in self.errors.setdefault(source, ToolErrors()).take_from(pieces):
            lines = piece.split("\n")
            codes = known.of(lines)
            if codes[-1] >= 0 and not _WHOLE_PORT.match(lines[-1]):
                codes[-1] = _FILLER  # the file was cut within the port's number
            for number, run, mark in split_at_marks(lines, codes, first):
                self._take(run, number)
                if mark is not None:
                    self._mark(syntax.parse(mark), source, number + len(run))
        self._close()
        if self._first_orphan is not None:
            self.warnings.append(f"{source}:{self._first_orphan}: entries under no switch's heading were skipped")

    def _take(self, codes: Codes, number: int) -> None:
        if self._open is None:
            if self._first_orphan is None and (codes >= 0).any():
                self._first_orphan = number + int((codes >= 0).argmax())
            return
        self._runs.append(codes[codes >= 0])
        if self._open.unreadable_line is None and (codes == _UNREADABLE).any():
            self._open.unreadable_line = number + int((codes == _UNREADABLE).argmax())

    def _mark(self, mark: Line, source: str, number: int) -> None:
        if isinstance(mark, Ending) and self._open is not None:
            self._open.ending = mark
        self._close()
        if isinstance(mark, Heading):
            require_room_for_a_table(len(self.tables), source, number)
            self._open = DumpedTable(source, number, mark)
            self.tables.append(self._open)

    def _close(self) -> None:
        if self._open is not None and self._runs:
            codes = np.concatenate(self._runs)
            owners = (codes >> 24).astype(np.uint32)
            lids = (codes >> 8).astype(np.uint16)
            # Most tables list the same LIDs. If they share those arrays, an entry takes only its port's byte.
            last = self.tables[max(0, len(self.tables) - 2)]
            self._open.owners = last.owners if np.array_equal(owners, last.owners) else owners
            self._open.lids = last.lids if np.array_equal(lids, last.lids) else lids
            self._open.ports = codes.astype(np.uint8)
        self._open = None
        self._runs = []


@attrs.define
class ToolErrors:
    """What dump_fts or ibroute wrote to standard error, as far as one dump includes it."""

    are_kept: bool = False
    """Whether the dump is known to include standard error. If so, a read that left no message did not fail."""
    switch_info_failed: bool = False
    failed_blocks: dict[int, set[int]] = attrs.Factory(dict)
    """The blocks of 64 LIDs that dump_fts says it could not read, by the switch's GUID."""

    def take_from(self, pieces: Pieces) -> Pieces:
        """Note the messages, and pass the text on with a blank line in the place of each.

        Output to a file is buffered and errors are not, so a message usually stands in the middle of an entry. The
        entry's halves are joined again.
        """
        half_line = ""
        for number, piece in pieces:
            self._note(piece)
            text = half_line + piece
            half_line = ""
            if "ibwarn: " in text or "SubnGet(" in text:
                text, half_line = _without_messages(text)
            yield number, text

    def _note(self, piece: str) -> None:
        for guid, block in _FAILED_READ.findall(piece):
            self.failed_blocks.setdefault(int(guid, 16), set()).add(int(block, 16))
        failed_attributes = _FAILED_IN_DISCOVERY.findall(piece)
        self.switch_info_failed |= _SWITCH_INFO in failed_attributes
        has_command = "dump_" in piece and _COMMAND_WITH_STDERR.search(piece)
        if failed_attributes or has_command or self.failed_blocks or "ibwarn: [" in piece:
            self.are_kept = True


def _without_messages(text: str) -> tuple[str, str]:
    """Return the text without its messages, and the first half of any line that goes on in the next piece."""
    parts = []
    half_line = ""
    start = 0
    for messages in _MESSAGES.finditer(text):
        lines, newline, half_line = (half_line + text[start : messages.start()]).rpartition("\n")
        parts += [lines, newline, "\n" * messages[0].count("\n")]
        start = messages.end()
    if start == len(text):
        return "".join(parts), half_line
    return "".join([*parts, half_line, text[start:]]), ""
