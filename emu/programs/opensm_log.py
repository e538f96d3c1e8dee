"""Which engine OpenSM routed with. No device holds that, so it is read from its log."""

import contextlib
import functools
import re
import stat
from pathlib import Path

import attrs

from emu.formats.settings.opensm_conf import ENGINES

_STARTED = re.compile(rb"-> OpenSM \d")
_ROUTED = re.compile(rb"([\w-]+) tables configured on all switches")
_GAVE_UP = re.compile(rb"([\w-]+): cannot build (?:lid matrices|fwd tables)|setup routing engine '([\w-]+)'")
_MAX_LINE_BYTES = 4096
_START_UP_BYTES = 1 << 16


@attrs.frozen
class EngineChoice:
    used: str | None = None
    """The engine that last routed. None until the log says, and OpenSM flushes that line late unless it has -d2."""
    failed: tuple[str, ...] = ()
    """The engines that were asked for, and gave up or do not exist."""

    @property
    def warnings(self) -> list[str]:
        instead = f"fell back to {self.used}" if self.used else "fell back to another engine, or has no routes"
        if self.used not in (None, "minhop") and not any(name in ENGINES for name in self.failed):
            instead = f"used {self.used}"  # an unknown engine is logged at the start, wherever it is in the list
        return [f"OpenSM could not route with {' or '.join(self.failed)}, and {instead}"] * bool(self.failed)

    def after(self, line: bytes) -> "EngineChoice":
        """The choice as it stands after one more line of the log."""
        failed = () if self.used else self.failed  # what follows a routing belongs to the next one
        if _STARTED.search(line):
            return EngineChoice()
        if (found := _GAVE_UP.search(line)) and found[2] != b"no_fallback":  # OpenSM logs that word as a failed engine
            return EngineChoice(None, tuple(dict.fromkeys((*failed, (found[1] or found[2]).decode()))))
        if found := _ROUTED.search(line):
            used = found[1].decode()
            return EngineChoice(used, self.failed if used == self.used else failed)
        return self


def engine_choice(log: str) -> EngineChoice:
    return functools.reduce(EngineChoice.after, log.encode().splitlines(), EngineChoice())


class OpensmLog:
    """Follows the log of a running OpenSM. The log's name is unknown, so every regular file that is open is read."""

    def __init__(self, pid: int) -> None:
        """A log is usually appended to, and may be long, so reading starts only `_START_UP_BYTES` before its end."""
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
                    self._choice = self._choice.after(line)
        return self._choice
