"""Running a program against a server, and leaving nothing of it behind."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import trio

from emu.base.errors import UsageError
from emu.base.files import PathLike

_LAUNCHER = "ibsim-run"
_GRACE_S = 3.0


def client_environment(name: str, folder: str) -> dict[str, str]:
    """OpenSM's cache is moved too: the LIDs that it remembers from another fabric would change its results."""
    environment = {"OSM_CACHE_DIR": folder, "OSM_TMP_DIR": folder, **os.environ, "IBSIM_SOCKNAME": name}
    environment.pop("IBSIM_SERVER_NAME", None)  # it would send the library to the network
    return environment


def command_line(command: Sequence[PathLike | int], environment: Mapping[str, str]) -> list[str]:
    """With the launcher that preloads libumad2sim in front."""
    words = [str(word) if isinstance(word, int) else os.fspath(word) for word in command]
    if not words:
        raise UsageError("there is no command to run")
    if shutil.which(words[0]) is None:
        raise UsageError(f"cannot run {words[0]}: there is no such program")
    if Path(words[0]).name == _LAUNCHER or "libumad2sim" in environment.get("LD_PRELOAD", ""):
        return words
    if shutil.which(_LAUNCHER) is None:
        raise UsageError(f"cannot run {words[0]}: {_LAUNCHER} is not installed (on Debian it is in ibsim-utils)")
    return [_LAUNCHER, *words]


def name_of(pid: int) -> str:
    """Of the program that a process runs. Empty if it has gone."""
    try:
        return Path(f"/proc/{pid}/exe").readlink().name
    except OSError:
        return ""


@contextlib.asynccontextmanager
async def started(words: Sequence[str], **keywords: Any) -> AsyncIterator[trio.Process]:
    """At the end of the block the program is asked to stop, and then killed."""
    process = await trio.lowlevel.open_process(words, **keywords)
    try:
        yield process
    finally:
        try:
            process.terminate()
            with trio.move_on_after(_GRACE_S, shield=True):
                await process.wait()
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
            # The library keeps a stand-in for sysfs there, which only a clean exit removes.
            shutil.rmtree(Path(keywords.get("cwd") or ".") / f"sys-{process.pid}", ignore_errors=True)
