"""What a server has seen."""

import attrs


@attrs.define(kw_only=True)
class Counts:
    clients: int = 0
    """Programs that have attached."""
    refused: int = 0
    """Control requests that were turned down, such as those of other users."""
    malformed: int = 0
    mads_received: int = 0
    """From programs."""
    smps_sent: int = 0
    """Gets and Sets that programs put on the wire, resends included."""
    resent: int = 0
    """By emu in the kernel's place, or by the program itself."""
    timed_out: int = 0
    """Requests that got no answer to any send."""
    overflowed: int = 0
    """MADs dropped because their program had stopped reading."""
