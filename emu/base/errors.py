"""The errors that library calls raise, and the check for a file name given in place of a loaded object."""

from typing import Any


class EmuError(Exception):
    """The root of every error that emu raises on purpose."""


class UsageError(EmuError):
    """A call, an option or a name makes no sense for this fabric."""


class InputError(EmuError):
    """A file or a spec cannot be read."""

    def __init__(self, cause: str, source: str | None = None, line: int | None = None) -> None:
        place = ":".join(str(part) for part in (source, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)
        self.cause = cause
        self.source = source
        self.line = line

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.source, self.line)


class LimitError(InputError):
    """The input is past one of the stated limits."""


class OutputError(EmuError):
    """A result cannot be written."""


class PacketError(EmuError):
    """Bytes from the wire do not form the packet that they claim to be."""


class RequestError(EmuError):
    """A MAD was refused, or was not answered. `status` is the reply's, or None if there was no reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ProgramError(EmuError):
    """A program in virtual time crashed, hung, ran away with memory, or gave up. `log` is what it had logged."""

    def __init__(self, message: str, log: str = "", backtrace: str | None = None) -> None:
        super().__init__(message)
        self.log = log
        self.backtrace = backtrace


class CrashError(EmuError):
    """A manager from a user's file raised an error. The message holds the traceback of the user's own frames."""


class RoutingError(EmuError):
    """An engine cannot route this fabric; the message says what it lacks."""


class StuckError(EmuError):
    """Nothing can happen any more, yet tasks still wait."""


class UnsoundError(EmuError, AssertionError):
    """A fabric that was asserted to be sound is not."""


_LOADERS = {  # by name, so that a caller with no tables does not import numpy
    "Fabric": "emu.load_fabric(source) reads a file or a spec",
    "Tables": "emu.load_tables(path, fabric) reads a dump",
}


def require_loaded(kind: type, /, **arguments: object) -> None:
    """Require each argument to be a `kind`, Fabric or Tables. Other calls take file names, so users pass them here."""
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise UsageError(
                f"{name} must be an emu.{kind.__name__}, not a {type(value).__name__}; {_LOADERS[kind.__name__]}"
            )
