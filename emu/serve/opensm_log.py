"""Which engine OpenSM routed with. No device holds that, so it is read from the log that the process has open."""

import contextlib
import re
import stat
from pathlib import Path

import attrs

_STARTED = re.compile(rb"-> OpenSM \d")
_ROUTED = re.compile(rb"([\w-]+) tables configured on all switches")
_GAVE_UP = re.compile(rb"([\w-]+): cannot build (?:lid matrices|fwd tables)|setup routing engine '([\w-]+)'")
_MAX_LINE_BYTES = 4096
_START_UP_BYTES = 1 << 16


@attrs.frozen
class EngineChoice:
    used: str | None = None
    """None until the log says; OpenSM writes that line out late unless it has -d2."""
    failed: tuple[str, ...] = ()
    """The engines that were asked for, and gave up or do not exist."""


class OpensmLog:
    def __init__(self, pid: int) -> None:
        """A log is usually appended to, and may be long. This run's part begins a little way back."""
        self._read_bytes: dict[Path, int] = {}
        self._choice = EngineChoice()
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if stat.S_ISREG((status := descriptor.stat()).st_mode):
                        self._read_bytes[descriptor.readlink()] = max(0, status.st_size - _START_UP_BYTES)

    def last_choice(self) -> EngineChoice:
        for path, start in self._read_bytes.items():
            with contextlib.suppress(OSError), path.open("rb") as stream:
                stream.seek(start)
                while (line := stream.readline(_MAX_LINE_BYTES)).endswith(b"\n") or len(line) == _MAX_LINE_BYTES:
                    self._read_bytes[path] += len(line)
                    self._hear(line)
        return self._choice

    def _hear(self, line: bytes) -> None:
        # What follows a routing belongs to the next one.
        failed = () if self._choice.used else self._choice.failed
        if _STARTED.search(line):
            self._choice = EngineChoice()
        elif found := _GAVE_UP.search(line):
            self._choice = EngineChoice(None, tuple(dict.fromkeys((*failed, (found[1] or found[2]).decode()))))
        elif found := _ROUTED.search(line):
            used = found[1].decode()
            self._choice = EngineChoice(used, self._choice.failed if used == self._choice.used else failed)
