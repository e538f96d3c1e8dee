"""What endpoints and the members of groups send and receive."""

from typing import Any

import attrs

from emu.base.errors import UsageError
from emu.fabric.model import End


@attrs.frozen
class Message:
    """A received message, with its `payload`, `source`, `tag` and `data`."""

    payload: bytes = attrs.field(repr=lambda payload: f"<{len(payload):,} bytes>")
    source: End
    tag: int | None = None
    data: int | None = None


def as_bytes(payload: Any) -> bytes:
    try:
        return payload if isinstance(payload, bytes) else memoryview(payload).tobytes()
    except TypeError:
        raise UsageError(f"a payload is bytes or another buffer, not a {type(payload).__name__}") from None
