"""The requests that a port can send, each with what became of it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from emu.base.attachment import Attachment
from emu.wire import administration, mad
from emu.wire.path_records import PathRecord

OnReply: TypeAlias = Callable[[Any, bytes], None]
"""Called with the request's subject and the reply's data."""

NOT_BELIEVED = 1 << 16
"""A status that no reply can have. The owner of a request gives it to one whose answer is impossible."""


@attrs.define(eq=False, repr=False)
class Request:
    """A directed-route SMP. `on_reply` and `subject` are for whoever made it; the client leaves them alone."""

    path: bytes
    """A 0, and then the output port of each hop."""
    method: int
    attribute: int
    modifier: int = 0
    data: bytes = b""
    on_reply: OnReply | None = None
    subject: Any = None
    sends: int = 0
    sent_ns: int = attrs.field(init=False)
    status: int | None = None
    """The status of the last reply, or None while there has been none."""
    reply: bytes = attrs.field(init=False)
    """The 64 bytes of an SMP's data, or the whole of any other MAD."""

    def send(self, port: Attachment, tid: int) -> None:
        smp = mad.directed_request(self.method, self.attribute, self.modifier, self.data, self.path, tid)
        if self.attribute == mad.SM_INFO:
            port.send_directed(smp)
        else:
            port.send_to_agent(smp, self.path)

    @property
    def target(self) -> str:
        return f"directed path {mad.path_text(self.path)}"

    @property
    def failure(self) -> str:
        """What went wrong, in words."""
        what = f"{mad.METHOD_NAMES[self.method]} {mad.ATTRIBUTE_NAMES.get(self.attribute, hex(self.attribute))}"
        if self.attribute in mad.MODIFIER_NAMES:
            what += f" of {mad.MODIFIER_NAMES[self.attribute]} {self.modifier}"
        if self.status is None:
            return f"no answer to {what} at {self.target}"
        if self.status == NOT_BELIEVED:
            return f"the answer to {what} at {self.target} cannot be true"
        if self.status & mad.STATUS_BUSY:
            return f"only busy replies to {what} at {self.target}"
        return f"{what} at {self.target} was refused with {mad.status_text(self.status)}"


@attrs.define(eq=False, repr=False)
class LidRequest(Request):
    """A LID-routed SMP. Its path is empty."""

    lid: int = attrs.field(kw_only=True)

    def send(self, port: Attachment, tid: int) -> None:
        port.send_mad(mad.lid_routed_request(self.method, self.attribute, self.modifier, self.data, tid), self.lid)

    @property
    def target(self) -> str:
        return f"LID {self.lid}"


class PathQuery(Request):
    """A PathRecord query. Each try goes to the SM LID that the port holds at that moment."""

    def __init__(self, wanted: PathRecord) -> None:
        super().__init__(b"", mad.GET, mad.PATH_RECORD)
        self.wanted = wanted

    def send(self, port: Attachment, tid: int) -> None:
        if port.lid and port.manager_lid:
            port.send_mad(administration.path_query(tid, self.wanted, port.subnet_prefix), port.manager_lid)

    @property
    def target(self) -> str:
        return "the subnet administrator"


class PathsChangedReport(LidRequest):
    """The SA's report to a host that its paths are out of date."""

    def __init__(self, lid: int) -> None:
        super().__init__(b"", mad.REPORT, mad.NOTICE, lid=lid)

    def send(self, port: Attachment, tid: int) -> None:
        port.send_mad(administration.paths_changed_report(tid, port.lid), self.lid)
