"""The file to which each row is added as it finishes, and from which a study resumes.

It is JSON Lines: a header with the study's parameters, then rows in the order in which they finished.
"""

import contextlib
import json
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import attrs

from emu.base.errors import InputError, LimitError, UsageError
from emu.base.files import as_output_error
from emu.formats.text import excerpt
from emu.study.rows import Row

R = TypeVar("R", bound=Row)

SCHEMA = 1
FILE_NAME = "rows.jsonl"
_MAX_LINE_BYTES = 4 << 20
_HEADER_START = b'{"schema"'


class Ledger(Generic[R]):
    def __init__(self, stream: BinaryIO, path: Path, row_type: type[R]) -> None:
        self._stream, self._path, self._row_type = stream, path, row_type

    def resume(self, parameters: Mapping[str, Any], keys: Collection[tuple[Any, ...]]) -> list[R]:
        """The rows saved so far. Nothing is changed unless they are of this very study."""
        header = json.loads(json.dumps({"schema": SCHEMA, "parameters": parameters}))
        rows, has_header = [], False
        for number, record in self._records():
            if has_header:
                rows.append(self._row(record, number, keys))
            else:
                self._require_same(record, header, number)
                has_header = True
        if not has_header:
            self._write(json.dumps(header))
        return rows

    def add(self, row: R) -> None:
        self._write(json.dumps(attrs.asdict(row), separators=(",", ":")))

    def _write(self, line: str) -> None:
        with as_output_error(self._path):
            self._stream.write(line.encode() + b"\n")
            self._stream.flush()

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """A last line that a kill cut short is taken off the file."""
        stream, number = self._stream, 0
        stream.seek(0)
        while line := stream.readline(_MAX_LINE_BYTES + 1):
            number += 1
            if len(line) > _MAX_LINE_BYTES:
                raise LimitError(f"the line is longer than {_MAX_LINE_BYTES >> 20} MiB", str(self._path), number)
            record = _parsed(line)
            ended = line.endswith(b"\n")
            if record is not None:
                yield number, record
                if not ended:
                    self._write("")
            elif not ended and _could_be_cut_short(line, number):
                stream.seek(stream.truncate(stream.tell() - len(line)))
            elif line.strip():
                raise self._damaged("it is not a JSON object", number)

    def _require_same(self, saved: dict[str, Any], header: dict[str, Any], number: int) -> None:
        old, new = saved.get("parameters"), header["parameters"]
        if saved.get("schema", SCHEMA) != SCHEMA:
            cause = f"its format is {excerpt(json.dumps(saved['schema']))}, and this emu reads format {SCHEMA}"
            raise InputError(cause, str(self._path), number)
        if not isinstance(old, dict):
            raise InputError("this is not the header of a study", str(self._path), number)
        if changed := [name for name in {**new, **old} if old.get(name) != new.get(name)]:
            changed = ["study"] if "study" in changed else changed
            changes = (f"{name} was {json.dumps(old.get(name))}, now {json.dumps(new.get(name))}" for name in changed)
            raise UsageError(
                f"{self._path.parent} holds a study with other parameters ({'; '.join(changes)});"
                " give the same ones to resume it, or another folder"
            )

    def _row(self, record: dict[str, Any], number: int, keys: Collection[tuple[Any, ...]]) -> R:
        try:
            row = self._row_type.from_saved(record)
        except ValueError as error:
            raise self._damaged(str(error), number) from None
        if row.key not in keys:
            raise self._damaged("it is not a run of this study", number)
        return row

    def _damaged(self, cause: str, number: int) -> InputError:
        advice = "delete the line and its run will be repeated" if number > 1 else "this is not a saved study"
        return InputError(f"{cause}; {advice}", str(self._path), number)


@contextlib.contextmanager
def open_ledger(folder: Path, row_type: type[R]) -> Iterator[Ledger[R]]:
    path = folder / FILE_NAME
    with as_output_error(path):
        folder.mkdir(parents=True, exist_ok=True)
        stream = path.open("a+b")
    try:
        _lock(stream, folder)
        yield Ledger(stream, path, row_type)
    finally:
        with contextlib.suppress(OSError):  # only a write that has already failed can be left to flush
            stream.close()


def _lock(stream: BinaryIO, folder: Path) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another study is running in {folder}") from None
        except OSError:  # some cluster file systems have no locks
            pass


def _could_be_cut_short(line: bytes, number: int) -> bool:
    """Anything else may be someone's own text, and is not to be thrown away."""
    return b"\r" not in line and (number > 1 or _HEADER_START.startswith(line[: len(_HEADER_START)]))


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
