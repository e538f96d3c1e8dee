"""The one place where a file's bytes become text."""

import functools
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from emu.base.errors import InputError, LimitError
from emu.base.files import PathLike
from emu.base.limits import MAX_FABRIC_FILE_BYTES, MAX_LINE_CHARS
from emu.base.text import printable

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 20
_DESCRIPTION_BYTES = 64
_COLOURED_LINE = re.compile(r"^\x1b.*", re.MULTILINE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")
_C_INTEGER = re.compile(r"(?P<hex>0[xX][0-9a-fA-F]{1,32})|0[0-7]{0,32}|[1-9][0-9]{0,19}")


def source_name(source: PathLike) -> str:
    """What messages call a file."""
    return "standard input" if source == "-" else os.fspath(source)


def read_text(source: PathLike, limit_bytes: int = MAX_FABRIC_FILE_BYTES) -> str:
    """The text of a file, or of standard input for `-`: gzipped or not, in UTF-8, -16 or -32, with plain newlines."""
    name = source_name(source)
    try:
        data = _read_bytes(source, limit_bytes)
        if data.startswith(_GZIP_MAGIC):
            data = _gunzip(data, name, limit_bytes)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"the gzip data is damaged or cut short ({error})", name) from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", name) from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    _require_short_lines(text, name)
    return text


def without_colours(text: str) -> str:
    """Take the terminal's codes out of the lines that start with one, as a captured session has them."""
    return _COLOURED_LINE.sub(lambda line: _TERMINAL_CODE.sub("", line[0]), text) if "\x1b" in text else text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines, counted from 1, without holding them all at once."""
    start, number = 0, 1
    while start < len(text):
        stop = text.find("\n", start + _CHUNK)
        lines = text[start : None if stop < 0 else stop].split("\n")
        yield from enumerate(lines, number)
        start, number = len(text) if stop < 0 else stop + 1, number + len(lines)


def statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and words of each line that is more than a `#` comment. Commas and semicolons part words too."""
    for number, line in numbered_lines(text):
        if words := line.partition("#")[0].replace(",", " ").replace(";", " ").split():
            yield number, words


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


def _read_bytes(source: PathLike, limit_bytes: int) -> bytes:
    if source == "-":
        if sys.stdin is None:
            raise ValueError("it is closed")
        data = sys.stdin.buffer.read(limit_bytes + 1)
    else:
        with Path(source).open("rb") as stream:
            if os.fstat(stream.fileno()).st_size > limit_bytes:
                raise _too_large(source_name(source), limit_bytes)
            data = stream.read(limit_bytes + 1)
    if len(data) > limit_bytes:
        raise _too_large(source_name(source), limit_bytes)
    return data


def _gunzip(packed: bytes, name: str, limit_bytes: int) -> bytes:
    """Measure first, and keep nothing, so that a file that expands to gigabytes costs no memory."""
    with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
        size = 0
        while chunk := stream.read(_CHUNK):
            size += len(chunk)
            if size > limit_bytes:
                raise _too_large(name, limit_bytes)
        stream.seek(0)
        return stream.read(size)


def _too_large(name: str, limit_bytes: int) -> LimitError:
    limit = f"{limit_bytes >> 20:,} MiB" if limit_bytes >> 20 else f"{limit_bytes:,} bytes"
    return LimitError(f"holds more than the limit of {limit} of text", name)


def _require_short_lines(text: str, name: str) -> None:
    start = 0
    while len(text) - start > MAX_LINE_CHARS:
        newline = text.rfind("\n", start, start + MAX_LINE_CHARS + 1)
        if newline < 0:
            cause = f"the line is longer than the limit of {MAX_LINE_CHARS:,} characters"
            raise LimitError(cause, name, text.count("\n", 0, start) + 1)
        start = newline + 1
