"""Writing every packet of an emulation to a capture file."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from emu.base.errors import OutputError
from emu.base.files import PathLike, whole_file
from emu.formats import pcap

if TYPE_CHECKING:
    from emu.scenario.emulation import Emulation


class Capture:
    """One file for all the fabrics that run inside `kept()`. It is begun when the first of them starts."""

    OPENING, CLOSING = pcap.FILE_HEADER, b""

    def __init__(self, path: PathLike) -> None:
        self._path, self._file = path, contextlib.ExitStack()
        self._stream: BinaryIO | None = None
        self._depth = 0
        self._broken = False

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """The capture of a run that fails is kept, since it shows why. That of an interrupted run is not."""
        self._depth += 1
        try:
            yield
        except BaseException as error:
            if self._depth == 1 and (self._broken or not isinstance(error, Exception)):
                with contextlib.suppress(OutputError):  # the first error is the one to report
                    self._file.__exit__(type(error), error, None)
            raise
        finally:
            self._depth -= 1
            if not self._depth:
                with self._file:
                    if self._stream is not None and not self._stream.closed:
                        self._write(self.CLOSING)
                    self._stream = None

    def listen_to(self, emulation: "Emulation") -> Callable[[], None]:
        """Returns what to call when that emulation ends."""
        if self._stream is None:
            self._stream = self._file.enter_context(whole_file(self._path))
            self._write(self.OPENING)
        return self._attach(emulation)

    def _attach(self, emulation: "Emulation") -> Callable[[], None]:
        network = emulation.network
        network.transit.taps.append(lambda *seen: self._write(pcap.mad_record(*seen[:4])))
        network.datapath.taps.append(lambda *seen: self._write(pcap.record(*seen)))
        return lambda: None

    def _write(self, data: bytes) -> None:
        assert self._stream is not None
        try:
            self._stream.write(data)
        except OSError as error:
            self._broken = True
            if isinstance(error, BrokenPipeError):
                raise
            raise OutputError(f"cannot write {self._path}: {error.strerror or error}") from error
