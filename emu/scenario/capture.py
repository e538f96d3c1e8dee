"""Writing every packet of an emulation to a capture file."""

import contextlib
from collections.abc import Iterator
from typing import BinaryIO

from emu.base.errors import OutputError
from emu.base.files import PathLike, whole_file
from emu.formats import pcap
from emu.network.network import Network


class Capture:
    """One file for all the fabrics that run inside `kept()`. It is begun when the first of them starts."""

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
                self._stream = None
                self._file.close()

    def listen_to(self, network: Network) -> None:
        if self._stream is None:
            self._stream = self._file.enter_context(whole_file(self._path))
            self._write(pcap.FILE_HEADER)
        network.transit.taps.append(lambda *seen: self._write(pcap.mad_record(*seen)))
        network.datapath.taps.append(lambda *seen: self._write(pcap.record(*seen)))

    def _write(self, data: bytes) -> None:
        assert self._stream is not None
        try:
            self._stream.write(data)
        except OSError as error:
            self._broken = True
            if isinstance(error, BrokenPipeError):
                raise
            raise OutputError(f"cannot write {self._path}: {error.strerror or error}") from error
