"""The ways in which an operation can fail."""

from emu.base.errors import EmuError


class TableFullError(EmuError):
    """An indexer or an index map has no room (FI_ENOMEM)."""


class QueueFullError(EmuError):
    """Too many operations are outstanding; try again when one has completed (FI_EAGAIN)."""


class TransferError(EmuError):
    """An operation was accepted, and then failed."""


class PeerUnreachableError(TransferError):
    """The retries ran out (FI_ECONNREFUSED). The operation may or may not have taken effect."""


class PeerRestartedError(TransferError):
    """The peer lost the state that the operation needed (FI_ECONNRESET). It may or may not have taken effect."""


class EndpointClosedError(TransferError):
    """The endpoint was closed, or its host went down (FI_ECANCELED)."""


class AccessError(TransferError):
    """The target refused a key, a range or a kind of access (FI_EACCES). Its memory is unchanged."""


class TruncatedError(TransferError):
    """A message was longer than the receive allowed (FI_ETRUNC). `received` is the part that fitted."""

    def __init__(self, received: bytes, length: int) -> None:
        super().__init__(received, length)
        self.received, self.length = received, length

    def __str__(self) -> str:
        return f"a message of {self.length:,} bytes met a receive of {len(self.received):,}"
