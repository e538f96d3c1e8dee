"""Console lines from a terminal, a pipe, a named pipe or a file, without ever holding up the fabric."""

import os
import select
import stat
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

import trio

from emu.base.limits import MAX_LINE_CHARS
from emu.formats.text import numbered_lines, read_text

_DESCRIPTOR = 0
_NEXT_WRITER_S = 0.05


async def input_lines() -> AsyncGenerator[str, None]:
    """A named pipe never ends: it waits for its next writer."""
    if sys.stdin is None:  # it was closed, so the descriptor now belongs to whatever was opened first
        return
    try:
        mode = os.fstat(_DESCRIPTOR).st_mode
    except OSError:
        return
    if stat.S_ISREG(mode):
        for _, line in numbered_lines(read_text("-")):
            yield line
        return
    named_pipe = stat.S_ISFIFO(mode) and Path(f"/proc/self/fd/{_DESCRIPTOR}").resolve().exists()
    unfinished = b""
    while (chunk := await trio.to_thread.run_sync(_read, abandon_on_cancel=True)) or unfinished or named_pipe:
        *lines, unfinished = (unfinished[:MAX_LINE_CHARS] + (chunk or b"\n" * bool(unfinished))).split(b"\n")
        for raw in lines:
            yield raw.decode("utf-8-sig", errors="replace")
        if not chunk:
            await trio.sleep(_NEXT_WRITER_S)


def _read() -> bytes:
    try:
        select.select([_DESCRIPTOR], [], [])  # whoever shares it may have made it non-blocking
        return os.read(_DESCRIPTOR, MAX_LINE_CHARS)
    except OSError:  # such as a terminal that belongs to another job
        return b""
