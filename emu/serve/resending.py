"""How often the kernel would resend a program's request.

On a real host each request says so itself, but libumad2sim does not pass that on. So emu goes by the program's name.
"""

import attrs

from emu.wire import mad

_USUAL_RETRIES = 3
_RETRY_BY_THEMSELVES = frozenset((
    "ibaddr", "ibccconfig", "ibccquery", "ibping", "ibportstate", "ibroute", "ibsysstat", "ibtracert", "perfquery",
    "saquery", "sminfo", "smpdump", "smpquery", "vendstat",
))  # fmt: skip
"""They ask the kernel for no resends. Those that use libibmad's calls try three times themselves."""
_DISCOVER_FIRST = frozenset(("dump_fts", "iblinkinfo", "ibnetdiscover", "ibqueryerrors"))
"""They ask for resends while they discover the fabric, and for none afterwards."""
_DISCOVERED = frozenset((mad.NODE_DESCRIPTION, mad.NODE_INFO, mad.SWITCH_INFO, mad.PORT_INFO, mad.VENDOR_PORT_INFO))


@attrs.frozen
class Resends:
    retries: int | None
    """For every program. None gives each what it is known to ask for."""
    timeout_ns: int
    full_timeouts: bool
    """Whether to wait out the timeout even when the emulator knows that the packet is lost."""

    def retries_for(self, program: str, request: bytes) -> int:
        if self.retries is not None:
            return self.retries
        if program in _DISCOVER_FIRST:
            discovers = request[mad.CLASS_AT] == mad.CLASS_DIRECTED and mad.attribute_of(request) in _DISCOVERED
            return _USUAL_RETRIES * discovers
        return 0 if program in _RETRY_BY_THEMSELVES else _USUAL_RETRIES
