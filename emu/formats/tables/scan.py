"""What the dumps of forwarding tables have in common: a heading for each switch, then a line for each LID."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import LimitError
from emu.base.files import PathLike
from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.formats.text import read_text, source_name, without_colours

MAX_TABLE_FILE_BYTES = 512 << 20
MAX_TABLE_FILE_LINES = 20_000_000

_CHUNK_CHARS = 1 << 20
_REMEMBERED_LINES = 1 << 19
_FILLER, _UNREADABLE, _MARK = -1, -2, -3
_WHOLE_PORT = re.compile(r"\s*+\w++[\s:]++(?:\d{3}|UNREACHABLE)", re.IGNORECASE)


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


def read_dump(path: PathLike) -> str:
    text = read_text(path, MAX_TABLE_FILE_BYTES)
    if text.count("\n") > MAX_TABLE_FILE_LINES:
        raise LimitError(f"holds more than the limit of {MAX_TABLE_FILE_LINES:,} lines", source_name(path))
    return without_colours(text)


def whole_lines(text: str) -> Iterator[tuple[int, str]]:
    """Pieces of the text that end where a line does, each with the number of its first line."""
    start, number = 0, 1
    while start < len(text):
        stop = text.find("\n", start + _CHUNK_CHARS)
        piece = text[start : None if stop < 0 else stop]
        yield number, piece
        start, number = start + len(piece) + 1, number + piece.count("\n") + 1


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
        self.warnings: list[str] = []
        self._codes: dict[Syntax, _Codes] = {}
        self._open: DumpedTable | None = None
        self._pieces: list[NDArray[np.int64]] = []
        self._first_orphan: int | None = None

    def scan(self, text: str, source: str, syntax: Syntax) -> None:
        known, self._first_orphan = self._codes.setdefault(syntax, _Codes(syntax, self.claims)), None
        last_line = text.count("\n") + 1
        for number, piece in whole_lines(text):
            lines = piece.split("\n")
            codes = np.fromiter(map(known.__getitem__, lines), np.int64, len(lines))
            if number + len(lines) - 1 == last_line and codes[-1] >= 0 and not _WHOLE_PORT.match(lines[-1]):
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
            self._open.claims = (codes >> 24).astype(np.uint32)
            self._open.lids, self._open.ports = (codes >> 8).astype(np.uint16), codes.astype(np.uint8)
        self._open, self._pieces = None, []
