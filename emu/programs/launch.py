"""Starting a command under the keeper, in surroundings that are the same on every machine."""

import contextlib
import os
import secrets
import shutil
import socket
import stat
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.programs.build import cached_build

FOLDER = "/proc/self/fd/937"
"""The name by which every program knows its own private folder."""

_PAGE = struct.Struct("=qQII")
"""The time, the seed, emu's process id, and whether the log is private."""
_TIME = struct.Struct("=q")
_INHERITED = ("HOME", "LD_LIBRARY_PATH")
_ADMINISTRATORS_PATH = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_ENVIRONMENT_STEP_BYTES = 1 << 14
_ELF_MAGIC = b"\x7fELF"
_ELF_64_BIT = 2
_INTERPRETER_SEGMENT = 3
_MAX_SCRIPT_DEPTH = 4


def search_path() -> str:
    """PATH, and then where distributions put OpenSM, which most users do not have on theirs."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *_ADMINISTRATORS_PATH])


def is_installed(name: str) -> bool:
    return shutil.which(name, path=search_path()) is not None


def checked_words(command: Sequence[PathLike | int], cwd: PathLike | None = None) -> list[str]:
    """It raises `UsageError` if the command cannot be run, or would not load the library."""
    if isinstance(command, str | os.PathLike):
        raise UsageError(f"a command is a list of words, such as {str(command).split()}")
    words = [str(word) if isinstance(word, int) else os.fspath(word) for word in command]
    if words and Path(words[0]).name == "ibsim-run":  # it would put ibsim's library in the place of ours
        del words[0]
    if not words:
        raise UsageError("there is no command to run")
    if any("\0" in word for word in words):
        raise UsageError("a command cannot hold a NUL")
    if cwd is not None and not Path(cwd).is_dir():
        raise UsageError(f"cannot run {words[0]} in {cwd}: there is no such folder")
    program = str(Path(cwd, words[0]).absolute()) if cwd is not None and os.sep in words[0] else words[0]
    found = shutil.which(program, path=search_path())
    if found is None:
        is_file = os.sep in words[0] and Path(program).is_file()
        raise UsageError(f"cannot run {words[0]}: {'it is not executable' if is_file else 'there is no such program'}")
    try:
        obstacle = _obstacle(Path(found), "it", _MAX_SCRIPT_DEPTH)
    except OSError as error:
        raise UsageError(f"cannot run {words[0]}: {error.filename}: {error.strerror}") from None
    if obstacle:
        raise UsageError(f"cannot run {words[0]} in virtual time: {obstacle}, so no library can be preloaded into it")
    return words


class Launch:
    """The keeper's process, and all that emu shares with the program. It connects to `listener`."""

    def __init__(
        self,
        words: Sequence[str],
        *,
        seed: int,
        now_ns: int,
        private_log: bool,
        files: Mapping[str, bytes],
        environment: Mapping[str, str],
        cwd: PathLike | None = None,
    ) -> None:
        self._cwd = cwd
        self.build = cached_build()
        with contextlib.ExitStack() as cleanup:
            try:
                self._prepare(cleanup, files)
                os.write(self._page, _PAGE.pack(now_ns, seed, os.getpid(), private_log))
                self.keeper = self._start_keeper(cleanup, words, environment)
            except OSError as error:
                raise UsageError(f"cannot start {words[0]}: {error}") from None
            self._cleanup = cleanup.pop_all()

    def set_time(self, now_ns: int) -> None:
        os.pwrite(self._page, _TIME.pack(now_ns), 0)

    def read_status(self) -> int:
        """Call it once `report` is readable. The status is that of the first process, as in `subprocess`."""
        report = self.report.recv(4)
        return os.waitstatus_to_exitcode(struct.unpack("=i", report)[0]) if report else self.keeper.wait()

    def end(self) -> None:
        """When it returns, no process of the program is left."""
        self.keeper.terminate()
        self.keeper.wait()

    def close(self) -> None:
        self.end()
        self._cleanup.close()

    def _prepare(self, cleanup: contextlib.ExitStack, files: Mapping[str, bytes]) -> None:
        folder = tempfile.TemporaryDirectory(prefix="emu-program-", ignore_cleanup_errors=True)
        self.folder = Path(cleanup.enter_context(folder)).absolute()
        for name, content in files.items():
            (self.folder / name).write_bytes(content)
        self._page = os.memfd_create("emu-page")
        cleanup.callback(os.close, self._page)
        self.stdout = _output_file(cleanup)
        self.stderr = _output_file(cleanup)
        self._link_name = f"emu-{secrets.token_hex(12)}"
        self.listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.bind(f"\0{self._link_name}")
        self.listener.listen(socket.SOMAXCONN)

    def _start_keeper(
        self, cleanup: contextlib.ExitStack, words: Sequence[str], extra_environment: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        # LD_PRELOAD cannot hold a path with a space or a colon, which the user's cache may have.
        library = _by_descriptor(cleanup.enter_context(self.build.library.open("rb")).fileno())
        environment = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            "PATH": search_path(),
            "LC_ALL": "C",
            "TZ": "UTC0",
            "OSM_CACHE_DIR": FOLDER,
            "OSM_TMP_DIR": FOLDER,
            "ASAN_OPTIONS": "verify_asan_link_order=0:abort_on_error=1:detect_leaks=0:quarantine_size_mb=64",
            **extra_environment,
            "EMU_FOLDER": str(self.folder),
            "EMU_LINK": self._link_name,
            "EMU_PAGE": _by_descriptor(self._page),
        }
        self.report, keepers_end = socket.socketpair()
        cleanup.enter_context(self.report)
        with keepers_end:
            return subprocess.Popen(
                [self.build.keeper, str(os.getpid()), str(keepers_end.fileno()), library, *words],
                env=_padded(environment, library),
                cwd=self._cwd,
                stdin=subprocess.DEVNULL,
                stdout=self.stdout,
                stderr=self.stderr,
                pass_fds=[keepers_end.fileno()],
                start_new_session=True,
            )


def text_of(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def _output_file(cleanup: contextlib.ExitStack) -> int:
    return cleanup.enter_context(tempfile.TemporaryFile("w+b")).fileno()


def _by_descriptor(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _padded(environment: Mapping[str, str], library: str) -> dict[str, str]:
    """The environment lies above the stack, so its size would show in every address there that the program logs."""
    missing = {f"EMU_NO_{name}": "" for name in _INHERITED if name not in environment}
    entries = {**environment, **missing}
    size = len(library) + sum(len(os.fsencode(name + value)) for name, value in entries.items())
    return {**entries, "EMU_PADDING": "." * (-size % _ENVIRONMENT_STEP_BYTES)}


def _obstacle(path: Path, subject: str, depth: int) -> str | None:
    if path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        return f"{subject} is setuid or setgid"
    with path.open("rb") as file:
        start = file.read(1 << 16)
    if start.startswith(b"#!") and depth and (words := start[2:].partition(b"\n")[0].replace(b"\t", b" ").strip(b" ")):
        interpreter = os.fsdecode(words.partition(b" ")[0])
        if interpreter.endswith("\r"):
            raise UsageError(f"cannot run {path}: its lines end in CR LF, so its first names no interpreter")
        return _obstacle(Path(interpreter), f"its interpreter {interpreter}", depth - 1)
    if not start.startswith(_ELF_MAGIC):
        return None
    try:
        table_at, entry_bytes, count = struct.unpack_from("=Q14xHH", start, 32)
        if start[4] != _ELF_64_BIT:
            return f"{subject} is not a 64-bit program"
        kinds = [struct.unpack_from("=I", start, table_at + entry_bytes * index)[0] for index in range(count)]
    except (struct.error, OverflowError):
        return f"{subject} is damaged, or is for another kind of machine"
    return None if _INTERPRETER_SEGMENT in kinds else f"{subject} is linked statically"
