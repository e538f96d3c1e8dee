"""What the dumps of forwarding tables have in common: a heading for each switch, then a line for each LID."""

import enum
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import LimitError
from emu.base.files import PathLike
from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.formats.tables.tool_errors import ToolErrors
from emu.formats.text import read_pieces, source_name, without_colours

MAX_TABLE_FILE_BYTES = 512 << 20
MAX_TABLE_FILE_LINES = 20_000_000
"""Or what the fabric can need, if that is more."""

_LONGEST_USUAL_LINE = 128
_REMEMBERED_LINES = 1 << 19
_FILLER, _UNREADABLE, _MARK = -1, -2, -3
_WHOLE_PORT = re.compile(r"\s*+\w++[\s:]++(?:\d{3}|UNREACHABLE)", re.IGNORECASE)

Pieces: TypeAlias = Iterable[tuple[int, str]]
"""A text in pieces of whole lines, each with the number of its first."""


class Tool(enum.Enum):
    """What printed a table. Each leaves out different things."""

    MANAGER = enum.auto()
    IBROUTE = enum.auto()
    DUMP_FTS = enum.auto()


class Entry(NamedTuple):
    lid: int
    port: int
    port_guid: int = 0
    """Of the destination, where the line names it."""


class Heading(NamedTuple):
    switch_guid: int
    switch_lid: int = 0
    first_lid: int = 0
    last_lid: int | None = None
    tool: Tool = Tool.MANAGER


class Ending(NamedTuple):
    entries: int | None = None
    """How many the table is said to hold."""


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
    claims: NDArray[np.uint32] = attrs.Factory(lambda: np.zeros(0, np.uint32))
    """For each entry, its number in the scanner's `claims`."""


def read_dump(path: PathLike, lines_needed: int) -> Iterator[tuple[int, str]]:
    """`lines_needed` is the most that a dump of the fabric at hand can have."""
    most_lines = max(MAX_TABLE_FILE_LINES, lines_needed)
    for number, piece in read_pieces(path, max(MAX_TABLE_FILE_BYTES, lines_needed * _LONGEST_USUAL_LINE)):
        if number - 1 + piece.count("\n") > most_lines:
            raise LimitError(f"holds more than the limit of {most_lines:,} lines", source_name(path))
        yield number, without_colours(piece)


class _Codes(dict[str, int]):
    """Each line as one number. The same lines recur in every switch's table, so few are ever parsed."""

    def __init__(self, syntax: Syntax, claims: dict[tuple[int, int], int]) -> None:
        self._syntax, self._claims = syntax, claims

    def __missing__(self, line: str) -> int:
        if len(self) >= _REMEMBERED_LINES:
            self.clear()
        code = self[line] = self._encode(line.strip())
        return code

    def _encode(self, line: str) -> int:
        parsed = self._syntax.parse(line)
        if parsed is None:
            return _FILLER if self._syntax.filler.match(line) else _UNREADABLE
        if not isinstance(parsed, Entry):
            return _MARK
        if parsed.lid > MAX_UNICAST_LID or parsed.port > NO_ROUTE:
            return _UNREADABLE
        claim = self._claims.setdefault((parsed.port_guid, parsed.lid), len(self._claims)) if parsed.port_guid else 0
        return claim << 24 | parsed.lid << 8 | parsed.port


class Scanner:
    """Gathers the tables of one file or of several."""

    def __init__(self) -> None:
        self.tables: list[DumpedTable] = []
        self.claims: dict[tuple[int, int], int] = {(0, 0): 0}
        """Each (port GUID, LID) that an entry names, to its number."""
        self.errors: dict[str, ToolErrors] = {}
        """By the name of the file."""
        self.warnings: list[str] = []
        self._codes: dict[Syntax, _Codes] = {}
        self._open: DumpedTable | None = None
        self._pieces: list[NDArray[np.int64]] = []
        self._first_orphan: int | None = None

    def scan(self, pieces: Pieces, source: str, syntax: Syntax) -> None:
        known, self._first_orphan = self._codes.setdefault(syntax, _Codes(syntax, self.claims)), None
        for number, piece in self.errors.setdefault(source, ToolErrors()).take_from(pieces):
            lines = piece.split("\n")
            codes = np.fromiter(map(known.__getitem__, lines), np.int64, len(lines))
            if codes[-1] >= 0 and not _WHOLE_PORT.match(lines[-1]):
                codes[-1] = _FILLER  # the file was cut within the port's number
            start = 0
            for at in np.flatnonzero(codes == _MARK).tolist():
                self._take(codes[start:at], number + start)
                self._mark(syntax.parse(lines[at].strip()), source, number + at)
                start = at + 1
            self._take(codes[start:], number + start)
        self._close()
        if self._first_orphan is not None:
            self.warnings.append(f"{source}:{self._first_orphan}: entries under no switch's heading were skipped")

    def _take(self, codes: NDArray[np.int64], number: int) -> None:
        if self._open is None:
            if self._first_orphan is None and (codes >= 0).any():
                self._first_orphan = number + int((codes >= 0).argmax())
            return
        self._pieces.append(codes[codes >= 0])
        if self._open.unreadable_line is None and (codes == _UNREADABLE).any():
            self._open.unreadable_line = number + int((codes == _UNREADABLE).argmax())

    def _mark(self, mark: Line, source: str, number: int) -> None:
        if isinstance(mark, Ending) and self._open is not None:
            self._open.ending = mark
        self._close()
        if isinstance(mark, Heading):
            if len(self.tables) >= MAX_UNICAST_LID:
                raise LimitError(f"more than the limit of {MAX_UNICAST_LID:,} tables", source, number)
            self._open = DumpedTable(source, number, mark)
            self.tables.append(self._open)

    def _close(self) -> None:
        if self._open is not None and self._pieces:
            codes = np.concatenate(self._pieces)
            claims, lids = (codes >> 24).astype(np.uint32), (codes >> 8).astype(np.uint16)
            # Most tables list the same LIDs, so an entry need take no more than its port's byte.
            last = self.tables[max(0, len(self.tables) - 2)]
            self._open.claims = last.claims if np.array_equal(claims, last.claims) else claims
            self._open.lids = last.lids if np.array_equal(lids, last.lids) else lids
            self._open.ports = codes.astype(np.uint8)
        self._open, self._pieces = None, []
