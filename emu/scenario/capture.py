"""Writing every packet of an emulation to a capture file."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from emu.base.files import PathLike, failure_to_write, whole_file
from emu.formats import pcap

if TYPE_CHECKING:
    from emu.scenario.emulation import Emulation


class Capture:
    """One file for all the fabrics that run inside `kept()`. It is begun when the first of them starts."""

    OPENING, CLOSING = pcap.FILE_HEADER, b""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._file = contextlib.ExitStack()
        self._stream: BinaryIO | None = None
        self._depth = 0
        self._failure: Exception | None = None

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """The capture of a run that fails is kept, since it shows why. That of an interrupted run is not."""
        self._depth += 1
        try:
            yield
        except BaseException as error:
            if self._depth == 1 and not isinstance(error, Exception):
                self._stream = None
                self._file.__exit__(type(error), error, None)
            raise
        finally:
            self._depth -= 1
            if not self._depth and self._stream is not None:
                self._finish()

    def _finish(self) -> None:
        """A write that failed is the run's error, whatever the task in which it failed has made of it."""
        with self._file:
            try:
                self._write(self.CLOSING)
            finally:
                self._stream = None
            if self._failure is not None:
                raise self._failure

    def listen_to(self, emulation: "Emulation") -> Callable[[], None]:
        """Returns what to call when that emulation ends."""
        if self._stream is None:
            self._stream = self._file.enter_context(whole_file(self.path))
            self._write(self.OPENING)
        return self._attach(emulation)

    def _attach(self, emulation: "Emulation") -> Callable[[], None]:
        network = emulation.network
        network.transit.taps.append(lambda *seen: self._write(pcap.mad_record(*seen[:4])))
        network.datapath.taps.append(lambda *seen: self._write(pcap.record(*seen)))
        return lambda: None

    def _write(self, data: bytes) -> None:
        """Only the first failure raises. The run writes on while it ends, and must be able to end."""
        if self._stream is None or self._failure is not None:
            return
        try:
            self._stream.write(data)
        except OSError as error:
            self._failure = failure_to_write(self.path, error)
            raise self._failure from None
