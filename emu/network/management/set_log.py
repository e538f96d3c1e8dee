"""The log behind `net.history`: every SMP Set, and its outcome. A network keeps this log only if it is asked to.

Logging a Set costs one append to a flat list. Each batch of 1,024 entries is then packed into an array and compressed,
which leaves a few bytes for each entry. A Set's target is its attribute, its modifier and the port that it came in by.
Once there are many more entries than targets, the oldest entries of each target are dropped.
"""

import enum
import itertools
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from emu.base.limits import LFT_BLOCK_ENTRIES
from emu.kernel import Kernel
from emu.network.devices.hardware import Device, DevicePort
from emu.wire import mad

Entries: TypeAlias = NDArray[Any]

CHANGES_KEPT = 8
"""For each target, the log keeps at least this many of the latest changes: Sets that differ from the Set before."""

_ENTRY = np.dtype([
    ("time_ns", "i8"), ("requester", "u4"), ("entry", "u4"), ("tid", "u8"), ("attribute", "u2"), ("modifier", "u4"),
    ("note", "u1"), ("status", "u2"), ("data", "V64"),
])  # fmt: skip
_IN_A_MAD = np.dtype({
    "names": ["status", "tid", "attribute", "modifier", "data"], "formats": [">u2", ">u8", ">u2", ">u4", "V64"],
    "offsets": [4, mad.TID.start, 16, 20, mad.SMP_DATA.start], "itemsize": mad.MAD_BYTES,
})  # fmt: skip
_BATCH = 1024
_FIELDS_OF_A_NOTE = 6  # how many items `add` appends to `_fresh`
_FEWEST_BEFORE_TRIMMING = 50_000


class SetOutcome(enum.IntEnum):
    ANSWERED = 0
    """The reply's status tells whether the Set was applied."""
    LOST = 1
    QUEUED = 2
    """A hung switch or a user's firmware holds the Set, and may yet answer."""
    # The outcomes from here on are remarks: each amends an earlier entry with the same TID.
    IGNORED = 3
    """A user's firmware acknowledged the last Set with this TID, but did not apply it."""
    REPLY_LOST = 4
    """The reply to the last request with this TID was lost."""


class _PortNumbering(dict[DevicePort, int]):
    """Gives each port the next number when it is first looked up."""

    def __missing__(self, port: DevicePort) -> int:
        self[port] = len(self)
        return self[port]


class SetLog:
    def __init__(self, kernel: Kernel, devices: Mapping[int, Device]) -> None:
        self._kernel = kernel
        self._devices = devices
        self._numbers = _PortNumbering()
        self._ports: list[DevicePort] = []
        self._fresh: list[Any] = []
        """The entries that are not packed yet, as one flat list."""
        self._batches: list[tuple[NDArray[np.uint32], bytes]] = []
        """For each batch, the numbers of the entry ports that occur in it, and its compressed array."""
        self._packed = 0
        ports = sum(len(device.ports) for device in devices.values())
        blocks = sum(device.is_switch for device in devices.values()) * (len(devices) // LFT_BLOCK_ENTRIES + 1)
        self._limit = max(_FEWEST_BEFORE_TRIMMING, CHANGES_KEPT * ports + 2 * blocks)
        self.power_lost_ns: dict[int, int] = {}
        """When each device last lost power, and so lost all that was written to it, by node GUID."""

    def add(self, note: int, requester: DevicePort, entry: DevicePort, request: bytes, reply: bytes) -> None:
        """Log a Set. `note` is a `SetOutcome`, and `entry` is the port by which the Set came in, or would have.

        If there is no reply, pass the request as `reply` too.
        """
        fresh = self._fresh
        fresh += (self._kernel.now_ns, note, requester, entry, request, reply)
        if len(fresh) >= _BATCH * _FIELDS_OF_A_NOTE:
            self._pack(self._fresh_entries())
            fresh.clear()
            if self._packed > self._limit:
                self._trim()

    def add_loss(self, sender: DevicePort, smp: bytes, destination_lid: int) -> None:
        """Log a lost SMP, if it is a Set or a reply.

        Any reply is logged, since it does not show if it answers a Set.
        """
        if smp[mad.METHOD_AT] == mad.GET_RESPONSE:
            self.add(SetOutcome.REPLY_LOST, sender, sender, smp, smp)
        elif smp[mad.METHOD_AT] == mad.SET and (entry := self._intended_entry(sender, smp, destination_lid)):
            self.add(SetOutcome.LOST, sender, entry, smp, smp)

    def note_power_change(self, device: Device) -> None:
        if not device.powered:
            self.power_lost_ns[device.node.guid] = self._kernel.now_ns

    def entries_of(self, device: Device) -> Entries:
        """Return the entries for a device, oldest first. Their `requester` and `entry` are numbers for `port()`."""
        fresh = self._fresh_entries()
        is_own = np.zeros(len(self._numbers), bool)
        is_own[[self._numbers[port] for port in device.ports.values() if port in self._numbers]] = True
        batches = (_unpacked(data) for numbers, data in self._batches if is_own[numbers].any())
        return np.concatenate([each[is_own[each["entry"]]] for each in itertools.chain(batches, [fresh])])

    def port(self, number: int) -> DevicePort:
        if number >= len(self._ports):
            self._ports = list(self._numbers)
        return self._ports[number]

    def _intended_entry(self, sender: DevicePort, smp: bytes, lid: int) -> DevicePort | None:
        """Find the port at which a lost Set would have come in. Cables are followed even if they are down."""
        if smp[mad.CLASS_AT] != mad.CLASS_DIRECTED:
            ports = (port for device in self._devices.values() for port in device.ports.values())
            return next((port for port in ports if port.end_port is port and port.answers_to(lid)), None)
        at = sender
        for hop, number in enumerate(mad.directed_path(smp)[1:]):
            output = at.device.ports.get(number) if at.device.is_switch or not hop else None
            if output is None or output.wire is None:
                return None
            at = output.wire.other_end(output)
        return at

    def _fresh_entries(self) -> Entries:
        times_ns, notes, requesters, ports, requests, replies = (
            self._fresh[at::_FIELDS_OF_A_NOTE] for at in range(_FIELDS_OF_A_NOTE)
        )
        entries = np.empty(len(notes), _ENTRY)
        entries["time_ns"] = times_ns
        entries["note"] = np.frombuffer(bytes(notes), np.uint8)
        entries["requester"] = list(map(self._numbers.__getitem__, requesters))
        entries["entry"] = list(map(self._numbers.__getitem__, ports))
        entries["status"] = _fields_of(replies)["status"] & mad.DIRECTION_BIT - 1
        sent = _fields_of(requests)
        for name in ("tid", "attribute", "modifier", "data"):
            entries[name] = sent[name]
        return entries

    def _pack(self, entries: Entries) -> None:
        self._batches.append((np.unique(entries["entry"]), zlib.compress(entries.tobytes(), 1)))
        self._packed += len(entries)

    def _trim(self) -> None:
        entries = np.concatenate([_unpacked(data) for _, data in self._batches])
        entries = entries[_worth_keeping(entries)]
        self._batches.clear()
        self._packed = 0
        for start in range(0, len(entries), _BATCH):
            self._pack(entries[start : start + _BATCH])
        self._limit = max(self._limit, 2 * self._packed)


def _fields_of(mads: Iterable[bytes]) -> Entries:
    return np.frombuffer(b"".join(mads), _IN_A_MAD)


def _unpacked(data: bytes) -> Entries:
    return np.frombuffer(zlib.decompress(data), _ENTRY)


def _worth_keeping(entries: Entries) -> NDArray[np.bool_]:
    """Return a mask that keeps each target's last Set, its last `CHANGES_KEPT` changes, and the remarks on those.

    Only changes count, so a manager that repeats the same Set does not push older values out of the log.
    """
    is_remark = entries["note"] >= SetOutcome.IGNORED
    sets = np.flatnonzero(~is_remark)
    order = sets[np.lexsort([entries[name][sets] for name in ("modifier", "attribute", "entry")])]

    def differs(*names: str) -> NDArray[np.bool_]:
        """Tell for each Set, in `order`, whether these fields differ from those of the Set before."""
        fields = entries[list(names)][order]
        return np.concatenate([[True], fields[1:] != fields[:-1]])[: len(order)]

    is_first = differs("entry", "attribute", "modifier")
    is_change = is_first | differs("requester", "note", "status", "data")
    is_last = np.roll(is_first, -1)
    changes_so_far = np.cumsum(is_change)
    target_numbers = np.cumsum(is_first) - 1
    changes_to_come = changes_so_far[is_last][target_numbers] - changes_so_far
    kept = np.zeros(len(entries), bool)
    kept[order[is_last | (is_change & (changes_to_come < CHANGES_KEPT))]] = True
    return kept | (is_remark & np.isin(entries["tid"], entries["tid"][kept]))
