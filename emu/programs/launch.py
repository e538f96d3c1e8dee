"""Starts a command for lock step (see `driver.py`), in surroundings that are the same on every machine.

The command runs under a small supervisor, the keeper (`library/keeper.c`). The keeper preloads the lock-step library,
adopts every orphaned process, and kills all the processes when emu asks or dies. A command that could not load the
library is refused beforehand.

The library and the keeper are compiled once, into the user's cache.
"""

import contextlib
import functools
import hashlib
import os
import platform
import re
import secrets
import shutil
import socket
import stat
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import platformdirs

from emu.base.errors import UsageError
from emu.base.files import PathLike

SOURCES = Path(__file__).with_name("library")
FOLDER = "/proc/self/fd/937"
"""The name by which every program knows its own private folder, whose real name differs from run to run.

The library opens the folder as descriptor 937 (FOLDER_FD in `lockstep.h`), a number that programs are unlikely to use.
"""
IBSIM_RUN = "ibsim-run"

_FLAGS = ("-std=gnu11", "-O2", "-g")
_SHARED_FLAGS = ("-shared", "-fPIC", "-Wl,-Bsymbolic-functions", "-Wl,-z,now")
_LIBRARIES = ("-ldl", "-pthread")
_KEEPER_SOURCE = "keeper.c"

_PAGE = struct.Struct("=qQII")
"""The page that emu shares with every process: the time, the seed, emu's pid, and whether the log is private."""
_TIME = struct.Struct("=q")
_INHERITED = ("HOME", "LD_LIBRARY_PATH")
_ADMINISTRATORS_PATH = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_ENVIRONMENT_STEP_BYTES = 1 << 14
"""The environment is padded to a multiple of this, which nearly any fits in."""

_ELF_MAGIC = b"\x7fELF"
_ELF_64_BIT = 2
_INTERPRETER_SEGMENT = 3
"""PT_INTERP, which only a dynamically linked program has."""
_MAX_SCRIPT_DEPTH = 4
"""How many times Linux lets an interpreter be a script itself."""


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
    build = Build(cache / _cache_key())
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
    _run_compiler(*flags, *_SHARED_FLAGS, "-o", build.library, *library_sources, *_LIBRARIES)
    _run_compiler(*flags, "-o", build.keeper, SOURCES / _KEEPER_SOURCE)
    _run_compiler("-E", "-dM", "-include", "sys/syscall.h", "-o", build.system_calls, "-x", "c", os.devnull)
    return build


def search_path() -> str:
    """PATH, and then where distributions put OpenSM, which most users do not have on theirs."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *_ADMINISTRATORS_PATH])


def is_installed(name: str) -> bool:
    return shutil.which(name, path=search_path()) is not None


def words_of(command: Sequence[PathLike | int]) -> list[str]:
    """A user's command as the arguments of exec."""
    if isinstance(command, str | os.PathLike):
        raise UsageError(f"a command is a list of words, such as {str(command).split()}")
    words = [str(word) if isinstance(word, int) else os.fspath(word) for word in command]
    if not words:
        raise UsageError("there is no command to run")
    if any("\0" in word for word in words):
        raise UsageError("a command cannot hold a NUL")
    return words


def checked_words(command: Sequence[PathLike | int], cwd: PathLike | None = None) -> list[str]:
    """The words of a command for lock step. Raise `UsageError` if it cannot be run, or would not load the library."""
    words = words_of(command)
    if Path(words[0]).name == IBSIM_RUN:  # it would put ibsim's library in the place of ours
        words = words_of(words[1:])
    if cwd is not None and not Path(cwd).is_dir():
        raise UsageError(f"cannot run {words[0]} in {cwd}: there is no such folder")
    # A relative path starts from the command's own folder, be it the program's, its interpreter's, or one on PATH.
    start = Path(cwd or "")
    folders = [""] if os.sep in words[0] else search_path().split(os.pathsep)
    candidates = [start / folder / words[0] for folder in folders]
    found = next((path for path in candidates if os.access(path, os.X_OK) and not path.is_dir()), None)
    if found is None:
        is_file = os.sep in words[0] and os.path.isfile(candidates[0])  # noqa: PTH113 - `Path.is_file` can raise
        raise UsageError(f"cannot run {words[0]}: {'it is not executable' if is_file else 'there is no such program'}")
    try:
        obstacle = _obstacle(found, start, "it", _MAX_SCRIPT_DEPTH)
    except OSError as error:
        raise UsageError(f"cannot run {words[0]}: {error.filename}: {error.strerror}") from None
    if obstacle:
        raise UsageError(f"cannot run {words[0]} in virtual time: {obstacle}, so no library can be preloaded into it")
    return words


class Launch:
    """The keeper's process, and all that emu shares with the program. Closing `cleanup` ends and removes it all."""

    def __init__(
        self,
        words: Sequence[str],
        *,
        seed: int,
        now_ns: int,
        private_log: bool,
        files: Mapping[str, bytes],
        cwd: PathLike | None,
    ) -> None:
        self.build = cached_build()
        try:
            with contextlib.ExitStack() as cleanup:
                folder = tempfile.TemporaryDirectory(prefix="emu-program-", ignore_cleanup_errors=True)
                self.folder = Path(cleanup.enter_context(folder)).absolute()
                for name, content in files.items():
                    (self.folder / name).write_bytes(content)

                self._page = cleanup.enter_context(tempfile.TemporaryFile()).fileno()  # conda's Python has no memfd
                os.write(self._page, _PAGE.pack(now_ns, seed, os.getpid(), private_log))
                self.stdout = cleanup.enter_context(tempfile.TemporaryFile()).fileno()
                self.stderr = cleanup.enter_context(tempfile.TemporaryFile()).fileno()

                self._socket_name = f"emu-{secrets.token_hex(12)}"
                self.listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
                """The abstract Unix socket to which each process connects when it first needs emu."""
                self.listener.bind(f"\0{self._socket_name}")
                self.listener.listen(socket.SOMAXCONN)

                # LD_PRELOAD cannot hold a path with a space or a colon, which the user's cache may have.
                library = _by_descriptor(cleanup.enter_context(self.build.library.open("rb")).fileno())
                self.report, keepers_end = socket.socketpair()
                cleanup.enter_context(self.report)
                with keepers_end:
                    self.keeper = self._start_keeper(words, library, keepers_end.fileno(), cwd)
                cleanup.callback(self.end)
                self.cleanup = cleanup.pop_all()
        except OSError as error:
            raise UsageError(f"cannot start {words[0]}: {error}") from None

    def set_time(self, now_ns: int) -> None:
        os.pwrite(self._page, _TIME.pack(now_ns), 0)

    def read_status(self) -> int:
        """The first process's status, as in `subprocess`. It is known once `report` is readable: when all have gone."""
        report = self.report.recv(4)
        return os.waitstatus_to_exitcode(struct.unpack("=i", report)[0]) if report else self.keeper.wait()

    def end(self) -> None:
        """Kill every process of the program, and wait until none is left."""
        self.keeper.terminate()
        self.keeper.wait()

    def _start_keeper(
        self, words: Sequence[str], library: str, report_descriptor: int, cwd: PathLike | None
    ) -> "subprocess.Popen[bytes]":
        environment = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            "PATH": search_path(),
            "LC_ALL": "C",
            "TZ": "UTC0",
            "OSM_CACHE_DIR": FOLDER,
            "OSM_TMP_DIR": FOLDER,
            "ASAN_OPTIONS": "verify_asan_link_order=0:abort_on_error=1:detect_leaks=0:quarantine_size_mb=64",
            "EMU_FOLDER": str(self.folder),
            "EMU_LINK": self._socket_name,
            "EMU_PAGE": _by_descriptor(self._page),
        }
        return subprocess.Popen(
            [self.build.keeper, str(os.getpid()), str(report_descriptor), library, *words],
            env=_padded(environment, library),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self.stdout,
            stderr=self.stderr,
            pass_fds=[report_descriptor],
            start_new_session=True,
        )


@functools.cache
def _cache_key() -> str:
    """A digest of the sources, the flags and the kind of machine, since several kinds may share one home folder."""
    digest = hashlib.sha256(repr((_FLAGS, _SHARED_FLAGS, _LIBRARIES, platform.machine(), platform.libc_ver())).encode())
    for path in sorted(SOURCES.glob("*.[ch]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def _install(build: Build) -> None:
    """Compile into the cache. Each file appears whole, so workers that start together may all do this at once."""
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
            "; on Debian, install gcc and libc6-dev"
        )
    done = subprocess.run([compiler, *words], capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines() or [f"it ended with status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise UsageError(f"{compiler} cannot build the lock-step library, which needs glibc's headers: {cause}")


def _by_descriptor(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _padded(environment: Mapping[str, str], library: str) -> dict[str, str]:
    """Pad the environment to a fixed size. It lies above the stack, so its size shows in addresses that are logged.

    The number of variables shows too, so each inherited one that the user lacks is replaced by an empty EMU_NO_<name>.
    """
    missing = {f"EMU_NO_{name}": "" for name in _INHERITED if name not in environment}
    entries = {**environment, **missing}
    size = len(library) + sum(len(os.fsencode(name + value)) for name, value in entries.items())
    return {**entries, "EMU_PADDING": "." * (-size % _ENVIRONMENT_STEP_BYTES)}


def _obstacle(path: Path, cwd: Path, subject: str, depth: int) -> str | None:
    """Why no library can be preloaded into a program, or into a script's interpreter. None if one can."""
    if path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        return f"{subject} is setuid or setgid"
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if depth and (shebang := re.match(rb"#![ \t]*([^ \t\n]+)", start)):
        interpreter = os.fsdecode(shebang[1])
        if interpreter.endswith("\r"):
            raise UsageError(f"cannot run {path}: its lines end in CR LF, so its first names no interpreter")
        return _obstacle(cwd / interpreter, cwd, f"its interpreter {interpreter}", depth - 1)
    if not start.startswith(_ELF_MAGIC):
        return None
    try:
        table_at, entry_bytes, count = struct.unpack_from("=Q14xHH", start, 32)  # e_phoff, e_phentsize, e_phnum
        if start[4] != _ELF_64_BIT:
            return f"{subject} is not a 64-bit program"
        kinds = [struct.unpack_from("=I", start, table_at + entry_bytes * index)[0] for index in range(count)]
    except (struct.error, OverflowError):
        return f"{subject} is damaged, or is for another kind of machine"
    return None if _INTERPRETER_SEGMENT in kinds else f"{subject} is linked statically"
