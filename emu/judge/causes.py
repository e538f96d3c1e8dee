"""Why a subnet is not sound: the table entry, the port's field or the SA's answer at fault, and how it came to be so.

The verdict's first problem points to a few *suspects*, such as the LFT entry at which a packet was dropped. Each is
shown with its value, and with a timeline of its last writes and of the faults around them. A suspect has *missed* a
write if no Set of it has arrived since its node last lost power, or if the last Set failed. A suspect that has missed a
write is the likeliest cause.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.base.enums import PortState
from emu.base.events import Event
from emu.base.limits import NO_ROUTE
from emu.base.text import counted, first_few
from emu.fabric.model import End
from emu.judge import history
from emu.judge.history import Write, WriteTarget
from emu.judge.judge import Judge, Judged
from emu.judge.managers import RunningManager
from emu.network.devices.hardware import DevicePort
from emu.network.devices.switch import Switch
from emu.network.devices.tables import pkey_table
from emu.verify.path_records import Answer, record_problems
from emu.verify.paths import Outcome, Path
from emu.verify.verdict import Channel
from emu.wire import mad
from emu.wire.adaptive import ENTRY
from emu.wire.attributes import ManagerControl
from emu.wire.port_info import DATA_LANES

if TYPE_CHECKING:
    from emu.wire.records import PortInfo

CAUSE = "Cause:"
"""The start of a line that names what is at fault."""

# These keep an explanation to about a screenful.
_MOST_SUSPECTS = 4
_MOST_WRITES = 4
_MOST_FAULTS = 8

_UNCHANGED = "no change"
"""The value of a field in a Set that leaves the field as it is."""
_MISROUTED = (Outcome.LOOP, Outcome.TOO_LONG, Outcome.WRONG_PORT, Outcome.NO_ENTRY, Outcome.UNCABLED_PORT)
_FAILURES = {
    "lost": "was lost on its way",
    "busy": "got a busy reply",
    "refused": "was refused",
    "ignored": "was acknowledged, but not applied",
    "unanswered": "arrived, but was not answered",
}
_PORT_FIELDS: dict[str, Callable[["PortInfo"], object]] = {
    "LID": lambda info: f"{info.lid} with LMC {info.lmc}" if info.lmc else info.lid,
    "MasterSMLID": lambda info: info.sm_lid,
    "PortState": lambda info: _name_in(PortState, info.state) if info.state else _UNCHANGED,
    "NeighborMTU": lambda info: f"{128 << info.neighbour_mtu:,} bytes",
    "OperationalVLs": lambda info: (
        counted(DATA_LANES.get(info.operational_vls, 0), "lane") if info.operational_vls else _UNCHANGED
    ),
}


class _Suspect(NamedTuple):
    """One field of one device."""

    guid: int
    name: str
    held: object
    target: WriteTarget
    value_in: Callable[[Write], object]
    """This gives the value that a write carried, in the same form as `held`."""


def causes(judge: Judge, judged: Judged) -> list[str]:
    """Lines that explain the first thing that is wrong in one subnet.

    There are none if the network keeps no log of Sets, or if no field can be blamed, as for a problem of multicast.
    """
    return [] if judge.network.transit.set_log is None else list(_Diagnosis(judge, judged).lines())


def election_causes(judge: Judge, managers: Sequence[RunningManager]) -> list[str]:
    """What each manager of a subnet says of itself, and the Sets of SMInfo that other managers sent to it."""
    if judge.network.transit.set_log is None:
        return []
    lines: list[str] = []
    for manager in managers[:_MOST_SUSPECTS]:
        info = manager.sm_info
        answer = f"gives SMState {manager.state} and Priority {info.priority}" if info else "gives no answer"
        writes = history.writes_to(judge.network, judge.network.devices[manager.at.guid], WriteTarget(mad.SM_INFO))
        told = _write_lines(writes, lambda write: _name_in(ManagerControl, write.modifier), "SMInfo")
        faults = [] if lines else _fault_lines(judge, 0)
        lines += [f"{CAUSE} {_named(judge, manager)}, asked Get SMInfo, {answer}", *_timeline(told + faults)]
        if not writes and len(managers) > 1:
            lines.append("  no Set of SMInfo has reached it, and none was lost")
    return lines


class _Diagnosis:
    def __init__(self, judge: Judge, judged: Judged) -> None:
        self._judge = judge
        self._network = judge.network
        self._judged = judged
        self._fabric = judged.truth.fabric
        self._tables = judged.truth.tables
        self._label = judge.network.fabric.label

    def lines(self) -> Iterator[str]:
        verdict = self._judged.verdict
        manager = self._judged.manager
        with_wrong_sm_lid = None
        if manager is not None and self._fabric.cable_count:
            with_wrong_sm_lid = self._judge.port_with_wrong_sm_lid(self._fabric, manager.at, hosts_only=True)
            with_wrong_sm_lid = with_wrong_sm_lid or self._judge.port_with_wrong_sm_lid(self._fabric, manager.at)
        if verdict.failures:
            yield from self._explain_path(verdict.failures[0].examples[0])
        elif verdict.shared_lids:
            yield from self._explain(self._port_field(end, "LID") for end in next(iter(verdict.shared_lids.values())))
        elif with_wrong_sm_lid is not None:
            yield from self._explain([self._port_field(with_wrong_sm_lid, "MasterSMLID")])
        elif verdict.access is not None and verdict.access.wrong_tables:
            yield from self._explain([self._p_key_table(verdict.access.wrong_tables[0])])
        elif answer := self._first_wrong_answer():
            yield f"{CAUSE} {self._answer_in_words(answer)}"
            yield from _timeline(_fault_lines(self._judge, 0))
        elif verdict.credit_loop:
            yield from self._explain_credit_loop(verdict.credit_loop)
        elif self._judged.truth.inactive:
            yield from self._explain([self._port_field(min(self._judged.truth.inactive), "PortState")])

    def _explain_path(self, path: Path) -> Iterator[str]:
        at = path.cables[-1].b if path.cables else path.source
        way = " -> ".join([*(self._label(cable.a) for cable in path.cables), self._fabric.nodes[at.guid].label])
        level = f" on SL {path.service_level}" * bool(path.service_level)
        yield f"Path: {way} is as far as a packet for {self._label(path.destination)} gets{level}"
        passed = dict.fromkeys(end.guid for end in (path.source, *(cable.b for cable in path.cables)))
        entries = [
            self._lft_entry(guid, path.lid) for guid in reversed(passed) if guid in self._tables.rows and path.lid
        ]
        lid = self._port_field(path.destination, "LID")
        obstacles = self._obstacles(path, at, entries, lid)
        exits = [*(cable.a for cable in path.cables), *filter(None, [path.stopped_at])]
        adaptive_choices = [each for end in exits for each in self._adaptive_choice(end, path.lid, path.service_level)]
        if adaptive_choices and path.outcome in _MISROUTED:
            # The checker gives an adaptive path as its example only if the static path works, so a choice is at fault.
            obstacles = self._likeliest_first(adaptive_choices)[:2] + obstacles[:1]
        yield from self._explain(obstacles, [lid, *entries, *adaptive_choices])

    def _adaptive_choice(self, out: End, lid: int, level: int) -> list[_Suspect]:
        """The port group and the adaptive entry that let a switch send a LID by the port `out`.

        The list is empty if `out` is the LID's static port (its LFT entry), or is not in the LID's group.
        """
        if out.port == self._tables.port(out.guid, lid) or out.port not in self._tables.group(out.guid, lid, level):
            return []
        switch = self._network.devices[out.guid]
        assert isinstance(switch, Switch)
        number = int(np.frombuffer(bytes(switch.ar_lft), ENTRY)["group"][lid])
        return [self._group(switch, number), self._adaptive_entry(switch, lid, number)]

    def _likeliest_first(self, suspects: list[_Suspect]) -> list[_Suspect]:
        """Put first the suspects that have missed a write, and among equals the one that was written last."""

        def suspicion(suspect: _Suspect) -> tuple[bool, int]:
            return self._was_missed(suspect), max((write.time_ns for write in self._writes(suspect)), default=0)

        return sorted(suspects, key=suspicion, reverse=True)

    def _obstacles(self, path: Path, at: End, entries: list[_Suspect], lid: _Suspect) -> list[_Suspect]:
        """What stops a packet that has come as far as `at`. `entries` are the LFT entries of its path, last first."""
        out = path.stopped_at or at
        holders = self._judged.verdict.shared_lids.get(path.lid, [])
        match path.outcome:
            case Outcome.NO_LID:
                return [lid]
            case Outcome.ABOVE_TOP:
                return [self._top(at.guid)]
            case Outcome.INACTIVE_CABLE:
                ends = out, self._fabric.cable(out).b
                return [self._port_field(end, "PortState") for end in ends if end in self._judged.truth.inactive]
            case Outcome.DROPPED:
                return [self._sl_to_vl(at.port, out)]
            case Outcome.LANE_OFF:
                return [self._port_field(out, "OperationalVLs"), self._sl_to_vl(at.port, out)]
            case Outcome.NO_WEIGHT:
                return [*(self._weights(out, is_high) for is_high in (False, True)), self._sl_to_vl(at.port, out)]
            case Outcome.TOO_LARGE:
                return [self._port_field(out, "NeighborMTU")]
            case Outcome.LOOP | Outcome.TOO_LONG:
                return entries
        return [self._port_field(end, "LID") for end in holders] or entries[:1] or [lid]

    def _explain_credit_loop(self, loop: list[Channel]) -> Iterator[str]:
        """No single write makes a credit loop, so these causes are tried in turn.

        1. The SA gives one path different SLs when it is asked by GUID and by LID.
        2. An SL-to-VL map, an LFT entry or a port group on the loop has missed a write.
        3. Failing those, show one map that puts all the SLs in use on one VL, if any does, and one route on the loop.
        """
        answers = {each.query: each for each in self._judged.answers if each.record}
        levels = {query: each.record.service_level for query, each in answers.items() if each.record}
        for query, level in levels.items():
            if levels.get(by_lid := query._replace(by_guid=False), level) != level:
                yield from (f"{CAUSE} {self._answer_in_words(answers[each])}" for each in (query, by_lid))
                return
        sls_in_use = sorted(set(levels.values()))
        if sls_in_use and self._judged.manager:
            given = ", ".join(map(str, sls_in_use))
            yield f"Paths: {_named(self._judge, self._judged.manager)} answers Get PathRecord with SL {given}"
        entries: list[_Suspect] = []
        adaptive_choices: list[_Suspect] = []
        maps_to_one_vl: list[_Suspect] = []
        for first, second in zip(loop, [*loop[1:], loop[0]], strict=True):
            lids_over_both = np.flatnonzero(self._may_take(first.sender) & self._may_take(second.sender))
            if lids_over_both.size:
                lid = int(lids_over_both[0])
                choices = (self._adaptive_choice(second.sender, lid, level) for level in sls_in_use or [0])
                if choice := next(filter(None, choices), None):
                    adaptive_choices += choice
                else:
                    entries.append(self._lft_entry(second.sender.guid, lid))
            lanes = self._port(second.sender).lanes_from(first.receiver.port)
            if len(sls_in_use) > 1 and len({lanes[level] for level in sls_in_use}) == 1:
                maps_to_one_vl.append(self._sl_to_vl(first.receiver.port, second.sender))
        missed = [each for each in (*maps_to_one_vl, *entries, *adaptive_choices) if self._was_missed(each)]
        routes = self._likeliest_first(adaptive_choices + entries) if adaptive_choices else entries
        yield from self._explain(missed or [*maps_to_one_vl[:1], *routes[:1]])

    def _may_take(self, out: End) -> NDArray[np.bool_]:
        """For each LID, whether a switch may send it by this port."""
        row = self._tables.rows[out.guid]
        groups = self._tables.groups
        takes: NDArray[np.bool_] = self._tables.ports[row] == out.port
        if groups is not None and groups.sl_masks.get(out.guid):
            takes |= np.array([out.port in ports for ports in groups.members]).take(groups.numbers[row])
        return takes

    def _explain(self, suspects: Iterable[_Suspect], others: Iterable[_Suspect] = ()) -> Iterator[str]:
        """Yield the lines about each suspect. Any of `others` that has missed a write is a suspect too."""
        by_name = {each.name: each for each in itertools.chain(suspects, filter(self._was_missed, others))}
        for number, suspect in enumerate(list(by_name.values())[:_MOST_SUSPECTS]):
            writes = self._writes(suspect)
            lines = _write_lines(writes, suspect.value_in, "it")
            faults = [] if number else _fault_lines(self._judge, lines[0][0] if lines else 0)
            yield f"{'Also:' if number else CAUSE} {suspect.name} is {suspect.held}"
            yield from _timeline(lines + faults)
            lost_power_ns = self._lost_power_ns(suspect)
            if not any(write.time_ns >= lost_power_ns for write in writes):
                device = self._network.devices[suspect.guid]
                anything = writes or history.writes_to(self._network, device, WriteTarget())
                since = " since it lost power" * (lost_power_ns >= 0)
                what = "of it" if anything else "of anything"
                yield f"  no Set {what} has reached {device.node.label}{since}, and none was lost"

    def _writes(self, suspect: _Suspect) -> list[Write]:
        writes = history.writes_to(self._network, self._network.devices[suspect.guid], suspect.target)
        return [write for write in writes if suspect.value_in(write) != _UNCHANGED]

    def _lost_power_ns(self, suspect: _Suspect) -> int:
        log = self._network.transit.set_log
        return log.power_lost_ns.get(suspect.guid, -1) if log else -1

    def _was_missed(self, suspect: _Suspect) -> bool:
        writes = self._writes(suspect)
        if not writes or writes[-1].time_ns < self._lost_power_ns(suspect):
            return True
        return writes[-1].fate != "applied" and suspect.value_in(writes[-1]) != suspect.held

    def _first_wrong_answer(self) -> Answer | None:
        verdict = self._judged.verdict
        if verdict.path_service is None or verdict.path_service.state != "asked" or not verdict.path_service.problems:
            return None
        wrong = (
            each for each in self._judged.answers if record_problems(self._fabric, self._tables, verdict.access, [each])
        )
        return next(wrong, None)

    def _answer_in_words(self, answer: Answer) -> str:
        assert self._judged.manager is not None
        query, record, refusal = answer
        ends = f"from {self._label(query.source)} to {self._label(query.destination)} (LID {query.lid})"
        way = "GUID" if query.by_guid else "LID"
        asked = f"{_named(self._judge, self._judged.manager)}, asked Get PathRecord by {way}"
        if record is None:
            return f"{asked} {ends}, {refusal}"
        lids = f"SLID {record.source_lid}, DLID {record.destination_lid}"
        rest = f"SL {record.service_level}, MTU {record.mtu_bytes:,} and P_Key {record.partition_key:#06x}"
        return f"{asked} {ends}, gives {lids}, {rest}"

    # The suspects

    def _port(self, end: End) -> DevicePort:
        return self._network.devices[end.guid].ports[end.port]

    def _port_field(self, end: End, field: str) -> _Suspect:
        from emu.wire.records import PortInfo  # noqa: PLC0415 - importing it takes 7 ms

        read = _PORT_FIELDS[field]
        name = f"the {field} of {self._label(end)}"
        held = read(PortInfo.unpack(self._port(end).info))
        return _Suspect(end.guid, name, held, history.port_info(end.port), lambda write: read(write.value))

    def _lft_entry(self, guid: int, lid: int) -> _Suspect:
        def text(port: int) -> str:
            return "no route" if port == NO_ROUTE else f"port {port}"

        name = f"the LFT entry of {self._fabric.nodes[guid].label} for LID {lid}"
        held = text(self._tables.port(guid, lid))
        return _Suspect(guid, name, held, history.lft_entry(lid), lambda write: text(write.value))

    def _group(self, switch: Switch, number: int) -> _Suspect:
        def text(ports: Iterable[int]) -> str:
            listed = ",".join(map(str, ports))
            return f"ports {listed}" if listed else "no port"

        name = f"port group {number} of {switch.node.label}"
        held = text(port.number for port in switch.groups[number])
        return _Suspect(switch.node.guid, name, held, history.port_group(number), lambda write: text(write.value))

    def _adaptive_entry(self, switch: Switch, lid: int, number: int) -> _Suspect:
        def text(group: int | None) -> str:
            return "static" if group is None else f"group {group}"

        name = f"the adaptive entry of {switch.node.label} for LID {lid}"
        target = history.adaptive_entry(lid)
        return _Suspect(switch.node.guid, name, text(number), target, lambda write: text(write.group))

    def _weights(self, out: End, is_high: bool) -> _Suspect:
        tables = self._port(out).arbitration
        assert tables is not None
        held = tables.high if is_high else tables.low

        def text(entries: Iterable[tuple[int, int]]) -> str:
            return ",".join(f"{lane & 0xF}:{weight}" for lane, weight in entries if weight) or "without weight"

        def value_in(write: Write) -> str:
            return text(struct.iter_unpack("BB", write.value.data[: 2 * len(held)]))

        name = f"the {'high' if is_high else 'low'}-priority VLArbitrationTable of {self._label(out)}"
        return _Suspect(out.guid, name, text(held), history.arbitration_table(out.port, is_high), value_in)

    def _top(self, guid: int) -> _Suspect:
        switch = self._network.devices[guid]
        assert isinstance(switch, Switch)
        name = f"the LinearFDBTop of {switch.node.label}"
        held = switch.switch_info.linear_top
        return _Suspect(guid, name, held, WriteTarget(mad.SWITCH_INFO), lambda write: write.value.linear_top)

    def _sl_to_vl(self, input_port: int, out: End) -> _Suspect:
        def text(lanes: bytes) -> str:
            return ",".join(map(str, lanes))

        port = self._port(out)
        name = f"the SL-to-VL map of {self._label(out)}" + f" for input port {input_port}" * port.device.is_switch
        target = history.lane_map(input_port, out.port)
        return _Suspect(
            out.guid, name, text(port.lanes_from(input_port)), target, lambda write: text(write.value.lanes)
        )

    def _p_key_table(self, end: End) -> _Suspect:
        def text(table: bytes) -> str:
            return first_few([f"{key:#06x}" for key in np.frombuffer(table, ">u2").tolist() if key]) or "empty"

        name = f"the P_Key table of {self._label(end)}"
        held = text(pkey_table(self._port(end)))
        return _Suspect(end.guid, name, held, history.pkey_table(end.port), lambda write: text(write.value.data))


def _named(judge: Judge, manager: RunningManager) -> str:
    return f"the manager at {judge.network.fabric.label(manager.at)}"


def _name_in(names: Any, number: int) -> str:
    return next((each.name.title() for each in names if each == number), str(number))


def _write_lines(writes: Sequence[Write], value_in: Callable[[Write], object], what: str) -> list[tuple[int, str]]:
    """The last few writes in words, each with its time. Consecutive writes that are the same share a line."""
    lines = []
    for (by, value, fate, reply_lost), group in itertools.groupby(
        writes, lambda write: (write.by, value_in(write), write.fate, write.reply_lost)
    ):
        first, *others = group
        if fate == "applied":
            text = f"{by} set {what} to {value}, and the reply {'was lost' if reply_lost else 'arrived'}"
        else:
            text = f"{by} tried to set {what} to {value}, and the Set {_FAILURES[fate]}"
        again = f" ({len(others) + 1:,} times, until {_seconds(others[-1].time_ns)})" if others else ""
        lines.append((first.time_ns, text + again))
    return lines[-_MOST_WRITES:]


def _fault_lines(judge: Judge, since_ns: int) -> list[tuple[int, str]]:
    """The faults since the write at `since_ns`, and the last fault before it, which may have prompted that write.

    Faults of one kind that struck at the same time share a line.
    """
    faults = [event for event in judge.journal.events if event.kind == "fault"]
    faults = faults[max(0, sum(event.time_ns < since_ns for event in faults) - 1) :]
    lines = []
    for (time_ns, action), group in itertools.groupby(faults, lambda event: (event.time_ns, event.details["action"])):
        particulars = first_few([_particulars(event) for event in group], 3)
        lines.append((time_ns, f"fault: {action.replace('_', ' ')} {particulars}"))
    if len(lines) > _MOST_FAULTS:
        lines[:-_MOST_FAULTS] = [(lines[0][0], "more faults from here on")]
    return lines


def _particulars(fault: Event) -> str:
    details = {name: value for name, value in fault.details.items() if name != "action"}
    words = []
    for name, value in details.items():
        text = " and ".join(map(str, value)) if isinstance(value, list) else str(value)
        words.append(text if len(details) == 1 and isinstance(value, str | list) else f"{name}={text}")
    return " ".join(words)


def _timeline(lines: Iterable[tuple[int, str]]) -> list[str]:
    return [f"  {_seconds(time_ns)}  {text}" for time_ns, text in sorted(lines, key=lambda line: line[0])]


def _seconds(time_ns: int) -> str:
    return f"{time_ns / 1e9:.6f} s"
