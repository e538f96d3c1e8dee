"""Memory that peers may read and write."""

from collections.abc import Sequence
from typing import Any

import attrs

from emu.base.errors import UsageError
from emu.wire.rxd import Span

_KEYS_PER_BOOT_BITS = 32


@attrs.frozen
class _Region:
    view: memoryview
    readable: bool
    writable: bool


class Memory:
    """Registered buffers by key. No key is used twice, even across boots, so a stale one is refused."""

    __slots__ = ("_last_key", "_regions")

    def __init__(self, boot: int) -> None:
        self._regions: dict[int, _Region] = {}
        self._last_key = boot << _KEYS_PER_BOOT_BITS

    def register(self, buffer: Any, *, readable: bool = True, writable: bool = True) -> int:
        """Open a buffer, such as a bytearray or a numpy array, to peers. Returns its key."""
        try:
            view = memoryview(buffer).cast("B")
        except (TypeError, ValueError):
            raise UsageError(f"only a contiguous buffer can be registered, not this {type(buffer).__name__}") from None
        if writable and view.readonly:
            raise UsageError("this buffer is read-only: register it with writable=False")
        self._last_key += 1
        self._regions[self._last_key] = _Region(view, readable, writable)
        return self._last_key

    def deregister(self, key: int) -> None:
        if self._regions.pop(key, None) is None:
            raise UsageError(f"no memory is registered under key {key}")

    def resolve(self, spans: Sequence[Span], *, read: bool, write: bool) -> list[memoryview] | None:
        """The bytes that the spans name, or None if any of them is not allowed."""
        views = []
        for offset, length, key in spans:
            region = self._regions.get(key)
            if region is None or offset + length > len(region.view):
                return None
            if (read and not region.readable) or (write and not region.writable):
                return None
            views.append(region.view[offset : offset + length])
        return views


def scatter(payload: bytes, views: Sequence[memoryview]) -> None:
    at = 0
    for view in views:
        view[:] = payload[at : at + len(view)]
        at += len(view)
