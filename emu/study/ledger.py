"""The ledger, rows.jsonl: the file to which a study adds each row as it finishes, and from which it resumes.

It is JSON Lines: a header with the study's parameters and notes, then rows in the order in which they finished, each
with its position in the plan. A kill can only cut the last line short, and that line is then dropped.
"""

import contextlib
import json
import shlex
import sys
from collections.abc import Collection, Container, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Generic, NoReturn, TypeAlias, TypeVar

import attrs

from emu.base.errors import InputError, LimitError, UsageError
from emu.base.files import as_output_error, note_inputs, refuse_inputs
from emu.base.version import VERSION
from emu.formats.text import excerpt
from emu.study.rows import Row

R = TypeVar("R", bound=Row)
_Records: TypeAlias = Iterator[tuple[int, dict[str, Any]]]

SCHEMA = 1
ROW_FORMAT = 2
"""Raise this when rows gain columns. Release 0.2.0 wrote format 1, and did not name it in the header."""
FILE_NAME = "rows.jsonl"
_MAX_LINE_BYTES = 4 << 20
_POSITION = "position"
_HEADER_START = b'{"schema"'
_FREE_TO_CHANGE = ("trace_digest", "warnings")
"""The fields of a row that are not measurements, and so may differ when a newer release repeats the run."""


@attrs.define
class Ledger(Generic[R]):
    """A ledger that is open for writing, and locked. Call `resume`, then `mend`, and then `add` for each new row."""

    _stream: BinaryIO
    _path: Path
    _row_type: type[R]
    other_release: str | None = None
    """The version of emu that began the study, if it or its row format is not the present one."""
    _saved_fields: dict[tuple[Any, ...], list[str]] = attrs.Factory(dict)
    """For each row that the other release saved, by its key, the names of the saved fields."""

    def resume(
        self, parameters: Mapping[str, Any], notes: Mapping[str, Any], keys: Collection[tuple[Any, ...]]
    ) -> list[R]:
        """Return the rows saved so far, or start the file afresh if it has none. Raises for another study's rows."""
        rows: list[R] = []
        saved_header, records = _header_and_records(self._stream, self._path)
        for number, record in records:
            if not rows:
                self._require_same_study(saved_header, json.loads(json.dumps(parameters)))
            row = _row(self._row_type, record, self._path, number, of_this_release=not self.other_release)
            if row.key not in keys:
                raise _damaged("it is not a run of this study", self._path, number)
            if self.other_release:
                self._saved_fields[row.key] = list(record)
            rows.append(row)
        if not rows:
            with as_output_error(self._path):
                self._stream.truncate(0)
            header = {"schema": SCHEMA, "row_format": ROW_FORMAT, "parameters": parameters, "notes": notes}
            _write(self._stream, self._path, json.dumps(header))
        return rows

    def mend(self) -> None:
        """Repair a last line that a kill cut short. Call this only when the study is sure to resume."""
        for _ in _records(self._stream, self._path, mend=True):
            pass

    def add(self, row: R, position: int) -> None:
        _write(self._stream, self._path, json.dumps({_POSITION: position, **attrs.asdict(row)}, separators=(",", ":")))

    def require_same_row(self, saved: R, repeated: R) -> None:
        """Refuse to resume unless this release gives the figures that the other one saved."""
        for name in self._saved_fields[saved.key]:
            old, new = (getattr(row, name, None) for row in (saved, repeated))
            if old != new and name not in _FREE_TO_CHANGE:
                self._refuse_release(f"a saved run had {name} {excerpt(str(old))}, and now has {excerpt(str(new))}")

    def _require_same_study(self, header: dict[str, Any], new: dict[str, Any]) -> None:
        old = header["parameters"]
        if old.get("emu") != new["emu"] or header.get("row_format") != ROW_FORMAT:
            self.other_release = excerpt(str(old.get("emu")))
            if "notes" not in header:
                self._refuse_release("its runs differ")
            if old.get("study") == new["study"] and old.get("bandwidth_figure") != new.get("bandwidth_figure"):
                self._refuse_release("its rows measure bandwidth in another way")
            # An option that the other release lacked does not count while it is off.
            new = {name: value for name, value in new.items() if name in old or value} | {"emu": old.get("emu")}
        if changed := [name for name in {**new, **old} if old.get(name) != new.get(name)]:
            changed = ["study"] if "study" in changed else changed
            changes = (f"{name} was {json.dumps(old.get(name))}, now {json.dumps(new.get(name))}" for name in changed)
            cause = f"other parameters ({'; '.join(changes)})"
            if self.other_release:
                self._refuse_release(f"it has {cause}")
            raise UsageError(
                f"{self._path.parent} holds a study with {cause}; give the same ones to resume it, or another folder"
            )

    def _refuse_release(self, cause: str) -> NoReturn:
        folder = self._path.parent
        raise UsageError(
            f"{folder} holds a study that emu {self.other_release} made, which emu {VERSION} cannot resume, as {cause};"
            f" `{shlex.join(['emu', 'study', 'show', str(folder)])}` opens it, and a new study needs another folder"
        )


@contextlib.contextmanager
def open_ledger(folder: Path, row_type: type[R]) -> Iterator[Ledger[R]]:
    path = folder / FILE_NAME
    refuse_inputs([path])
    with as_output_error(path):
        folder.mkdir(parents=True, exist_ok=True)
        stream = path.open("a+b")
    try:
        _lock(stream, folder)
        yield Ledger(stream, path, row_type)
    finally:
        with contextlib.suppress(OSError):  # closing fails only after a write has, and that was reported
            stream.close()


def _lock(stream: BinaryIO, folder: Path) -> None:
    if sys.platform != "win32":
        import fcntl  # noqa: PLC0415 - not every system has it

        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another study is running in {folder}") from None
        except OSError:  # some cluster file systems have no locks
            pass


def read(path: Path, row_types: Mapping[str, type[Row]]) -> tuple[dict[str, Any], list[Row]]:
    """Read the header, and the rows in the order of the plan. The study may still be running."""
    note_inputs([path])
    placed: dict[tuple[Any, ...], tuple[int, Row]] = {}
    try:
        with path.open("rb") as stream:
            header, records = _header_and_records(stream, path, kinds=row_types)
            for number, record in records:
                position = record.get(_POSITION)
                row = _row(row_types[header["parameters"]["study"]], record, path, number, of_this_release=False)
                placed[row.key] = position if isinstance(position, int) else number, row
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", str(path)) from None
    return header, [row for _, row in sorted(placed.values(), key=lambda each: each[0])]


def _write(stream: BinaryIO, path: Path, line: str) -> None:
    with as_output_error(path):
        stream.write(line.encode() + b"\n")
        stream.flush()


def _header_and_records(stream: BinaryIO, path: Path, kinds: Container[str] = ()) -> tuple[dict[str, Any], _Records]:
    """The header is empty if the file is. If `kinds` are given, it must be of one of those kinds of study."""
    records = _records(stream, path)
    if (first := next(records, None)) is None:
        return {}, records
    number, header = first
    if header.get("schema", SCHEMA) != SCHEMA:
        cause = f"its format is {excerpt(json.dumps(header['schema']))}, and this emu reads format {SCHEMA}"
        raise InputError(cause, str(path), number)
    if not isinstance(parameters := header.get("parameters"), dict):
        raise InputError("this is not the header of a study", str(path), number)
    if kinds and (kind := str(parameters.get("study"))) not in kinds:
        raise InputError(f"this emu knows no study of the kind {excerpt(kind)}", str(path), number)
    return header, records


def _records(stream: BinaryIO, path: Path, *, mend: bool = False) -> _Records:
    """Yield each line's number and object. A last line that was cut short is skipped, and with `mend` removed."""
    stream.seek(0)
    number = 0
    while line := stream.readline(_MAX_LINE_BYTES + 1):
        number += 1
        if len(line) > _MAX_LINE_BYTES:
            raise LimitError(f"the line is longer than {_MAX_LINE_BYTES >> 20} MiB", str(path), number)
        record = _parsed(line)
        ended = line.endswith(b"\n")
        if record is not None:
            yield number, record
            if mend and not ended:
                _write(stream, path, "")
        elif not ended and _could_be_cut_short(line, number):
            if mend:
                stream.seek(stream.truncate(stream.tell() - len(line)))
            return
        elif line.strip():
            raise _damaged("it is not a JSON object", path, number)


def _row(row_type: type[R], record: dict[str, Any], path: Path, number: int, *, of_this_release: bool) -> R:
    record.pop(_POSITION, None)
    try:
        return row_type.from_saved(record, of_this_release=of_this_release)
    except ValueError as error:
        raise _damaged(str(error), path, number) from None


def _damaged(cause: str, path: Path, number: int) -> InputError:
    advice = "delete the line and its run will be repeated" if number > 1 else "this is not a saved study"
    return InputError(f"{cause}; {advice}", str(path), number)


def _could_be_cut_short(line: bytes, number: int) -> bool:
    """Whether emu could have begun this line. If not, it may be a user's own text, and must not be removed."""
    return b"\r" not in line and (number > 1 or _HEADER_START.startswith(line[: len(_HEADER_START)]))


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
