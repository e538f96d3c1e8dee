"""The writes to one entry, port or table of a device, read from the network's log of Sets.

A request that is resent travels as several *copies*. The log has a row for each copy that was lost or arrived, and
later rows for what became of that copy. The rows of one request share a transaction id, by which they are folded into
one `Write` for each copy.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs
import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.network.devices.hardware import Device
from emu.network.management.set_log import SetOutcome
from emu.network.network import Network
from emu.wire import adaptive, mad
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS

Fate: TypeAlias = Literal["applied", "lost", "busy", "refused", "ignored", "unanswered"]

_PORT_BITS = 0x3FFFFFFF  # of a PortInfo modifier, whose top two bits are flags
_FIRST_HIGH_BLOCK = 3  # of a VLArbitrationTable; the blocks before it are the low-priority table


@attrs.frozen(kw_only=True)
class Write:
    """One Set of a node's `attribute` and `modifier`: its `time_ns`, `value`, `by`, `fate` and `reply_lost`."""

    time_ns: int
    attribute: str
    modifier: int
    value: Any
    """The output port for a LID, the ports of a group, and otherwise the record as it was sent."""
    by: str
    """The port that sent it, as `NODE:PORT`."""
    fate: Fate
    """It is `ignored` if firmware acknowledged it and changed nothing."""
    reply_lost: bool = False
    group: int | None = None
    """The number of the port group that the Set gave a LID, if it let the LID adapt."""


class WriteTarget(NamedTuple):
    """An entry, port or table of a node, described by which Sets write to it. The default is the whole node."""

    attribute: int | None = None
    fits: Callable[[int, int], bool] = lambda modifier, entry_port: True
    """Whether a Set writes to the target, given its modifier and the end port that received it (0 in a switch)."""
    fields_in: Callable[[bytes], dict[str, Any]] | None = None
    """Where only a part of a block matters, this picks the Write's `value`, and any `group`, out of the block."""
    other: "WriteTarget | None" = None
    """Another attribute that writes to the same thing."""


def lft_entry(lid: int) -> WriteTarget:
    block, offset = divmod(lid, LFT_BLOCK_ENTRIES)
    target = _block(mad.LINEAR_FORWARDING_TABLE, block, lambda data: {"value": data[offset]})
    return target._replace(other=adaptive_entry(lid))


def adaptive_entry(lid: int) -> WriteTarget:
    block, offset = divmod(lid, adaptive.LIDS_PER_BLOCK)

    def fields_in(data: bytes) -> dict[str, Any]:
        state, port, group = np.frombuffer(data, adaptive.ENTRY)[offset].tolist()
        return {"value": port, "group": None if state == adaptive.STATIC else group}

    return _block(mad.AR_FORWARDING_TABLE, block, fields_in)


def port_group(number: int) -> WriteTarget:
    block, offset = divmod(number, adaptive.GROUPS_PER_BLOCK)
    return _block(mad.AR_GROUP_TABLE, block, lambda data: {"value": adaptive.unpack_groups(data)[offset]})


def _block(attribute: int, block: int, fields_in: Callable[[bytes], dict[str, Any]]) -> WriteTarget:
    return WriteTarget(attribute, lambda modifier, entry_port: modifier == block, fields_in)


def arbitration_table(port: int, is_high: bool) -> WriteTarget:
    def fits(modifier: int, entry_port: int) -> bool:
        return (entry_port or modifier & 0xFF) == port and (modifier >> 16 >= _FIRST_HIGH_BLOCK) == is_high

    return WriteTarget(mad.VL_ARBITRATION_TABLE, fits)


def port_info(port: int) -> WriteTarget:
    """The PortInfo of a port.

    In a host, which has no port 0, a modifier of 0 means the port that the SMP came in by.
    """
    return WriteTarget(mad.PORT_INFO, lambda modifier, entry_port: (modifier & _PORT_BITS or entry_port) == port)


def lane_map(input_port: int, port: int) -> WriteTarget:
    def fits(modifier: int, entry_port: int) -> bool:
        has_input = modifier & ALL_INPUT_PORTS or modifier >> 8 & 0xFF == input_port
        has_output = modifier & ALL_OUTPUT_PORTS or modifier & 0xFF == port
        return entry_port == port if entry_port else bool(has_input and has_output)

    return WriteTarget(mad.SL_TO_VL_TABLE, fits)


def pkey_table(port: int) -> WriteTarget:
    return WriteTarget(mad.PKEY_TABLE, lambda modifier, entry_port: (entry_port or modifier >> 16) == port)


def writes_to(network: Network, device: Device, target: WriteTarget) -> list[Write]:
    """The writes to a target, oldest first, including those that failed. Each resend counts as a write."""
    from emu.wire import records  # noqa: PLC0415 - importing it takes 7 ms

    log = network.transit.set_log
    assert log is not None
    entries = log.entries_of(device)
    if target.attribute is not None:
        entries = entries[entries["attribute"] == target.attribute]
    writes = writes_to(network, device, target.other) if target.other else []
    copies: dict[tuple[int, int, int], list[int]] = {}
    """Where in `writes` the copies of each request are."""
    for time_ns, requester, entry, tid, attribute, modifier, note, status, data in entries.tolist():
        if not target.fits(modifier, log.port(entry).end_port.number):
            continue
        of_request = copies.setdefault((tid, attribute, modifier), [])
        if note >= SetOutcome.IGNORED:
            _add_remark(writes, of_request, note)
            continue
        write = Write(
            time_ns=time_ns,
            attribute=mad.ATTRIBUTE_NAMES.get(attribute, hex(attribute)),
            modifier=modifier,
            by=network.fabric.label(log.port(requester).end),
            fate=_fate(note, status),
            **(target.fields_in(data) if target.fields_in else {"value": records.decode(attribute, data)}),
        )
        if note == SetOutcome.ANSWERED and (waiting := [at for at in of_request if writes[at].fate == "unanswered"]):
            writes[waiting[0]] = write
        else:
            of_request.append(len(writes))
            writes.append(write)
    return sorted(writes, key=lambda write: write.time_ns)


def _fate(note: int, status: int) -> Fate:
    if note != SetOutcome.ANSWERED:
        return "lost" if note == SetOutcome.LOST else "unanswered"
    if not status:
        return "applied"
    return "busy" if status & mad.STATUS_BUSY else "refused"


def _add_remark(writes: list[Write], copies: list[int], note: int) -> None:
    """Mark the last copy that was answered as ignored by the firmware, or as having lost its reply."""
    answered = [at for at in copies if writes[at].fate not in ("lost", "unanswered") and not writes[at].reply_lost]
    for at in answered[-1:]:
        change: dict[str, Any] = {"fate": "ignored"} if note == SetOutcome.IGNORED else {"reply_lost": True}
        writes[at] = attrs.evolve(writes[at], **change)
