"""Compiles the preload library and the keeper, once, into the user's cache."""

import functools
import hashlib
import os
import platform
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import attrs
import platformdirs

from emu.base.errors import UsageError

SOURCES = Path(__file__).with_name("library")

_FLAGS = ("-std=gnu11", "-O2", "-g")
_KEEPER_SOURCE = "keeper.c"


@attrs.frozen
class Build:
    folder: Path

    @property
    def library(self) -> Path:
        return self.folder / "libemu-lockstep.so"

    @property
    def keeper(self) -> Path:
        return self.folder / "emu-keeper"

    @property
    def system_calls(self) -> Path:
        """The preprocessor's list of system calls, whose numbers differ between processors."""
        return self.folder / "system-calls.h"


@functools.cache
def call_names(build: Build) -> dict[int, str]:
    definitions = re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", build.system_calls.read_text())
    return {int(number): name for name, number in definitions}


def cached_build() -> Build:
    """The build for these sources, compiled first if need be. Raise `UsageError` where lock step cannot work."""
    if sys.platform != "linux":
        raise UsageError(f"running a program in virtual time needs Linux, and this is {platform.system()}")
    if not Path("/proc/thread-self/children").exists():
        raise UsageError("running a program in virtual time needs /proc, and a kernel with CONFIG_PROC_CHILDREN")
    cache = platformdirs.user_cache_path("emu") / "lockstep"
    build = Build(cache / _key())
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = cache.stat()
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise UsageError(f"other users can write to {cache}, so emu runs no code from there; set XDG_CACHE_HOME")
        if not all(path.exists() for path in (build.library, build.keeper, build.system_calls)):
            _install(build)
    except OSError as error:
        raise UsageError(
            f"cannot keep the lock-step library in {cache}: {error.strerror}; set XDG_CACHE_HOME"
        ) from None
    return build


def compile_into(folder: Path, extra_flags: Sequence[str] = ()) -> Build:
    build = Build(folder)
    library_sources = [path for path in sorted(SOURCES.glob("*.c")) if path.name != _KEEPER_SOURCE]
    flags = [*_FLAGS, *extra_flags]
    shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic-functions", "-Wl,-z,now"]
    _run_compiler(*flags, *shared, "-o", build.library, *library_sources, "-ldl", "-pthread")
    _run_compiler(*flags, "-o", build.keeper, SOURCES / _KEEPER_SOURCE)
    _run_compiler("-E", "-dM", "-include", "sys/syscall.h", "-o", build.system_calls, "-x", "c", os.devnull)
    return build


@functools.cache
def _key() -> str:
    """A digest of the sources and the kind of machine, since machines of several kinds may share one home folder."""
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for path in sorted(SOURCES.glob("*.[ch]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _install(build: Build) -> None:
    """Each file appears whole, so workers that start together may all do this at once."""
    with tempfile.TemporaryDirectory(prefix="draft-", dir=build.folder.parent) as draft:
        compile_into(Path(draft))
        build.folder.mkdir(mode=0o700, exist_ok=True)
        for path in Path(draft).iterdir():
            path.replace(build.folder / path.name)


def _run_compiler(*words: str | Path) -> None:
    compiler = shutil.which("cc")
    if compiler is None:
        raise UsageError(
            "running a program in virtual time needs a C compiler, and there is no `cc` on PATH"
            " (on Debian, install gcc and libc6-dev)"
        )
    done = subprocess.run([compiler, *words], capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines() or [f"it ended with status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise UsageError(f"{compiler} cannot build the lock-step library, which needs glibc's headers: {cause}")
