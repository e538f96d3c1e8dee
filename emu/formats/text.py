"""The one place where a file's bytes become text, and the small tools with which readers take that text apart."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, cast

from emu.base.errors import InputError, LimitError
from emu.base.files import PathLike, note_inputs
from emu.base.limits import MAX_FABRIC_FILE_BYTES, MAX_LINE_CHARS
from emu.base.text import printable

Place: TypeAlias = tuple[str, int]
"""A file's name and a line number, for messages."""

Pieces: TypeAlias = Iterable[tuple[int, str]]
"""A text in pieces of whole lines, each with the number of its first line."""

STANDARD_INPUT = "/dev/stdin"
"""If the shell has redirected a file to standard input, this path leads to that file."""

_GZIP_FIRST_BYTE = b"\x1f"  # one byte must do, as a pipe may not hold two yet; no text starts with this one
_CHUNK = 1 << 20
_DESCRIPTION_BYTES = 64
_COLOURED_LINE = re.compile(r"^[^\S\n]*+\x1b.*", re.MULTILINE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")
_C_INTEGER = re.compile(r"(?P<hex>0[xX][0-9a-fA-F]{1,32})|0[0-7]{0,32}|[1-9][0-9]{0,19}")


def source_name(source: PathLike) -> str:
    """What messages call a file."""
    return "standard input" if source == "-" else os.fspath(source)


def read_text(source: PathLike, limit_bytes: int = MAX_FABRIC_FILE_BYTES) -> str:
    """The text of a file, or of standard input for `-`: gzipped or not, in UTF-8, -16 or -32, with plain newlines."""
    return "".join([piece for _, piece in read_pieces(source, limit_bytes)])


def read_bytes(source: PathLike, limit_bytes: int) -> bytes:
    """A file's bytes, neither unzipped nor decoded, for a file that must be read exactly as OpenSM would read it."""
    try:
        return b"".join(_chunks(source, limit_bytes, unzip=False))
    except (OSError, ValueError) as error:
        raise _unreadable(source_name(source), error) from None


def read_pieces(source: PathLike, limit_bytes: int) -> Iterator[tuple[int, str]]:
    """Read a file that may be too large to hold, as `Pieces` of about 1 MiB."""
    name = source_name(source)
    number = 1
    rest = ""
    try:
        chunks = _chunks(source, limit_bytes)
        first = next(chunks, b"")
        for text in codecs.iterdecode(itertools.chain([first], chunks), json.detect_encoding(first), "replace"):
            text = rest + text
            # Up to two final CRs are held back, as the LF of a CR LF or a CR CR LF may be in the next chunk.
            whole = text.rstrip("\r")
            returns = text[len(whole) :]
            whole = _with_plain_newlines(whole + returns[:-2])
            _require_short_lines(whole, name, number)
            stop = whole.rfind("\n") + 1
            rest = whole[stop:] + returns[-2:]
            if stop:
                yield number, whole[:stop]
                number += whole.count("\n")
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"the gzip data is damaged or cut short ({error})", name) from None
    except (OSError, ValueError) as error:
        raise _unreadable(name, error) from None
    if rest:
        yield number, _with_plain_newlines(rest)


def without_colours(text: str) -> str:
    """Remove the escape codes from each line that starts with one, as lines captured from a terminal do."""
    return _COLOURED_LINE.sub(lambda line: _TERMINAL_CODE.sub("", line[0]), text) if "\x1b" in text else text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines, counted from 1, without holding them all at once."""
    start = 0
    number = 1
    while start < len(text):
        stop = text.find("\n", start + _CHUNK)
        lines = text[start : None if stop < 0 else stop].split("\n")
        yield from enumerate(lines, number)
        start = len(text) if stop < 0 else stop + 1
        number += len(lines)


def stripped_lines(text: str, source: str) -> Iterator[tuple[str, Place]]:
    """Each line without the blanks around it, and its place."""
    return ((line.strip(), (source, number)) for number, line in numbered_lines(text))


def unended_line(text: str) -> str:
    """The last line if no newline ends it, stripped. Tools end every line, so it hints at a truncated file."""
    return text[text.rfind("\n") + 1 :].strip()


def statements(text: str, source: str) -> Iterator[tuple[list[str], Place]]:
    """The words of each line that is more than a `#` comment. Commas and semicolons separate words too."""
    for number, line in numbered_lines(text):
        if words := line.partition("#")[0].replace(",", " ").replace(";", " ").split():
            yield words, (source, number)


def csv_cells(line: str, delimiter: str = ",") -> list[str]:
    import csv  # noqa: PLC0415 - importing it takes 1 ms

    return next(csv.reader([line.replace("\r", " ")], delimiter=delimiter, skipinitialspace=True), [])


@functools.lru_cache(maxsize=64)
def c_integer(text: str) -> int | None:
    """The value of a C literal (decimal, `0x` hex or `0` octal) of at most 64 bits, or None."""
    match = _C_INTEGER.fullmatch(text)
    if match is None:
        return None
    value = int(text, 16 if match["hex"] else 8 if text[0] == "0" else 10)
    return value if value < 1 << 64 else None


def excerpt(text: str) -> str:
    """A piece of a file, short enough for a message."""
    text = " ".join(text.split())
    return printable(text if len(text) <= 60 else text[:57] + "...")


def description(name: str) -> str:
    """A name as dump files hold it: on one line, and within the 64 bytes of a NodeDescription."""
    return printable(name).encode()[:_DESCRIPTION_BYTES].decode(errors="ignore")


def _chunks(source: PathLike, limit_bytes: int, unzip: bool = True) -> Iterator[bytes]:
    note_inputs([STANDARD_INPUT if source == "-" else source])
    with contextlib.ExitStack() as files:
        stream: Any
        if source != "-":
            stream = files.enter_context(Path(source).open("rb"))
            if os.fstat(stream.fileno()).st_size > limit_bytes:
                raise _too_large(source_name(source), limit_bytes)
        elif sys.stdin is None:
            raise ValueError("it is closed")
        else:
            stream = io.BufferedReader(cast(io.RawIOBase, sys.stdin.buffer))
            files.callback(stream.detach)
        if unzip and stream.peek(1).startswith(_GZIP_FIRST_BYTE):
            stream = gzip.GzipFile(fileobj=stream)
        size = 0
        while chunk := stream.read(_CHUNK):
            if (size := size + len(chunk)) > limit_bytes:
                raise _too_large(source_name(source), limit_bytes)
            yield chunk


def _with_plain_newlines(text: str) -> str:
    """CR CR LF, which a second conversion for Windows leaves, is one newline too."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _unreadable(name: str, error: Exception) -> InputError:
    return InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", name)


def _too_large(name: str, limit_bytes: int) -> LimitError:
    limit = f"{limit_bytes >> 20:,} MiB" if limit_bytes >> 20 else f"{limit_bytes:,} bytes"
    return LimitError(f"holds more than the limit of {limit} of text", name)


def _require_short_lines(text: str, name: str, first_number: int) -> None:
    start = 0
    while len(text) - start > MAX_LINE_CHARS:
        newline = text.rfind("\n", start, start + MAX_LINE_CHARS + 1)
        if newline < 0:
            cause = f"the line is longer than the limit of {MAX_LINE_CHARS:,} characters"
            raise LimitError(cause, name, first_number + text.count("\n", 0, start))
        start = newline + 1
