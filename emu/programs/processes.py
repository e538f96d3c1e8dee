"""The processes of one program: the connection to each, and letting them run until every one of them waits.

A process waits either for emu, on its connection (a Unix socket), or in Linux, for another process: a shell for its
child, or `grep` for its pipe. The first kind of wait announces itself with a call. The second shows only in /proc,
which is slow to read. So /proc is skipped while all such processes wait for children, and nothing has happened that
could wake them.

The other end of the connection, with the same layouts, is `library/link.c`.
"""

import contextlib
import enum
import os
import select
import signal
import socket
import struct
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import attrs

from emu.programs import procfs
from emu.programs.launch import Launch, call_names
from emu.programs.umad import Umad
from emu.programs.watchdog import LOOK_EVERY_MS, FailedError, Failure, ResourceLimits, Watchdog, crash, runaway

NEVER = (1 << 63) - 1
INT32 = struct.Struct("=i")

_UINT64 = struct.Struct("=Q")
_FRAME_HEADER = struct.Struct("=IIQ")
"""The frame's size; whether the process has forked; its peak memory in KiB."""
_MESSAGE_HEADER = struct.Struct("=II")
"""The `Call`, or 0 for a MAD; the length. The content follows, padded to a multiple of 8."""
_CREDENTIALS = struct.Struct("=iII")
_CHUNK_BYTES = 1 << 16
_REPORTED_FAILURES = (Failure.CRASH, Failure.DEADLOCK, Failure.UNSCHEDULED)

_WAITS_FOR_CHILDREN = frozenset({"wait4", "waitid", "rt_sigsuspend"})
"""Only a signal or the end of a child wakes a process from these system calls."""
_WAITS_FOR_PROCESSES = _WAITS_FOR_CHILDREN | {"read", "readv", "write", "writev", "splice", "openat", "flock", "fcntl"}

_Survey: TypeAlias = dict[int, list[procfs.Sleep]]
"""For each process, in the order of the tree, its threads that sleep in Linux. None do if it waits for emu."""


class Call(enum.IntEnum):
    """What a process asks of emu. `library/lockstep.h` says what each means."""

    WAIT = 1
    FLUSH = 2
    FAIL = 3
    PID = 4
    KILL = 5
    ALARM = 6
    LOG = 7
    PORT = 8
    REGISTER = 9
    UNREGISTER = 10
    CLAIM = 11


class Frame(NamedTuple):
    """One call, with the MADs that the process has sent since its previous call."""

    sends: list[bytes]
    call: int
    request: bytes
    has_forked: bool
    peak_memory_bytes: int


@attrs.define(eq=False)
class Process:
    """A process that has connected to emu. Shells and their helpers mostly never do."""

    pid: int
    connection: socket.socket
    umad: Umad
    frame: Frame | None = None
    """Its call, until that is served."""
    is_parked: bool = False
    """Whether it waits for its next turn."""
    is_stopped: bool = False
    """Whether SIGSTOP or the like keeps it from having turns."""
    may_have_children: bool = True
    polls: bool = False
    """Whether one of its threads waits in `poll` or the like, for what another process may do."""
    deadline_ns: int = NEVER
    alarm_ns: int = NEVER
    pending_signals: int = 0
    """Bit 0 is signal 1."""
    virtual_pid: int | None = None

    @property
    def waits_for_emu(self) -> bool:
        return self.is_parked or self.frame is not None

    @property
    def can_take_a_turn(self) -> bool:
        return self.is_parked and not self.is_stopped

    def note_running(self) -> None:
        self.frame = None
        self.is_parked = False


class AllEndedError(Exception):
    """The last process of the program has gone."""


class ProcessTree:
    """All the descendants of one keeper (see `launch.py`)."""

    def __init__(self, launch: Launch, limits: ResourceLimits, new_umad: Callable[[], Umad]) -> None:
        self._launch = launch
        self._keeper_pid = launch.keeper.pid
        self._limits = limits
        self._new_umad = new_umad
        self.connected: list[Process] = []
        """The processes that have connected to emu, in the order of the tree."""
        self.gone: list[Process] = []
        """The processes whose connections have closed. The caller must close their `umad`."""
        self._by_descriptor: dict[int, Process] = {}
        self._poller = select.poll()
        self._poller.register(launch.listener, select.POLLIN)
        self._poller.register(launch.report, select.POLLIN)
        self._resumed: Process | None = None
        self._others_stay_asleep = False
        """While this holds, only the process that was resumed can run, and /proc need not be read."""
        self._watchdog = Watchdog(self._keeper_pid, limits)

    def begin_instant(self, now_ns: int) -> None:
        self._launch.set_time(now_ns)
        self._watchdog = Watchdog(self._keeper_pid, self._limits)

    def pids(self) -> list[int]:
        """Every process but the keeper, connected or not."""
        return list(procfs.tree(self._keeper_pid))[1:]

    def resume(self, process: Process, answer: bytes) -> None:
        """Answer a process's call, which lets it run."""
        process.note_running()
        self._resumed = process
        with contextlib.suppress(ConnectionError):  # the next read will tell
            process.connection.sendall(_UINT64.pack(_UINT64.size + len(answer)) + answer, socket.MSG_NOSIGNAL)

    def give_turn(self, process: Process) -> None:
        """Answer a parked process's WAIT, with the signals and the MADs that have arrived since."""
        self.resume(process, _UINT64.pack(process.pending_signals) + b"".join(process.umad.received))
        process.pending_signals = 0
        process.umad.received = []

    def send_real_signal(self, pid: int, number: int) -> None:
        self._others_stay_asleep = False
        for process in self.connected:
            if process.pid == pid and number == signal.SIGKILL:  # time must stand still until it has died
                process.note_running()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def wait_until_all_wait(self) -> None:
        """Block until no process can run without emu. Raise `FailedError` or `AllEndedError` if that cannot happen."""
        pause_ms = 0
        while self._resumed is not None or not self._others_stay_asleep:
            self._watchdog.check()
            if self._poll(LOOK_EVERY_MS if self._others_stay_asleep else pause_ms):
                pause_ms = 0
                continue
            pause_ms = min(pause_ms + 1, LOOK_EVERY_MS)
            if self._all_wait(pause_ms):
                return

    def close(self) -> None:
        for process in list(self.connected):
            self._drop(process)

    def _poll(self, timeout_ms: int) -> bool:
        """Take in calls and new connections, and return whether there were any."""
        events = self._poller.poll(timeout_ms)
        for descriptor, _ in events:
            if process := self._by_descriptor.get(descriptor):
                self._read_call(process)
            elif descriptor == self._launch.listener.fileno():
                self._accept()
            elif len(events) == 1:  # the keeper's report counts only once all connections are drained
                raise AllEndedError
        return bool(events)

    def _accept(self) -> None:
        connection, _ = self._launch.listener.accept()
        pid, _, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        self._others_stay_asleep = False
        if not procfs.descends_from(pid, self._keeper_pid):  # any user can find an abstract socket
            connection.close()
            return
        process = Process(pid, connection, self._new_umad())
        self.connected.append(process)
        self._by_descriptor[connection.fileno()] = process
        self._poller.register(connection, select.POLLIN)

    def _read_call(self, process: Process) -> None:
        frame = _read_frame(process.connection)
        if process is self._resumed:
            self._resumed = None
        else:
            self._others_stay_asleep = False
        if frame is None:
            self._drop(process)
            return
        if frame.call == Call.FAIL:
            raise _reported_failure(process.pid, frame.request)
        if frame.peak_memory_bytes > self._limits.memory_bytes:
            raise runaway(process.pid)
        process.frame = frame
        process.may_have_children = frame.has_forked
        if frame.has_forked:
            self._others_stay_asleep = False

    def _drop(self, process: Process) -> None:
        self._others_stay_asleep = False
        self._poller.unregister(process.connection)
        del self._by_descriptor[process.connection.fileno()]
        process.connection.close()
        self.connected.remove(process)
        self.gone.append(process)

    def _all_wait(self, pause_ms: int) -> bool:
        """Ask /proc whether every process waits. One may wake another while it is being read, so it is read twice."""
        survey = self._survey()
        if survey is None or self._poll(0) or survey != self._survey() or len(survey) == 1:
            return False
        names = call_names(self._launch.build)
        sleepers = {pid: _system_call_of(sleeps, names) for pid, sleeps in survey.items() if sleeps}
        del sleepers[self._keeper_pid]
        if (stuck := self._waiting_outside_lock_step(sleepers, survey)) is not None:
            self._watchdog.note_asleep(stuck, sleepers[stuck], pause_ms)
            self._others_stay_asleep = False
            return False
        if not sleepers and not self.connected:  # the keeper is about to reap them
            return False
        ranks = {pid: rank for rank, pid in enumerate(survey)}
        self.connected.sort(key=lambda process: ranks.get(process.pid, len(ranks)))
        self._resumed = None
        self._others_stay_asleep = _WAITS_FOR_CHILDREN.issuperset(sleepers.values())
        return True

    def _survey(self) -> _Survey | None:
        """How every process waits, or None if any thread runs."""
        waiting = {process.pid: process for process in self.connected if process.waits_for_emu}
        childless = {pid for pid, process in waiting.items() if not process.may_have_children}
        survey = {}
        for pid in procfs.tree(self._keeper_pid, childless):
            sleeps = [] if pid in waiting else procfs.sleeps(pid)
            if sleeps is None:
                return None
            survey[pid] = sleeps
        return survey if survey[self._keeper_pid] else None

    def _waiting_outside_lock_step(self, sleepers: dict[int, str], survey: _Survey) -> int | None:
        """A process that no passing of virtual time can wake. One that only waits for a child is the last choice."""
        time_can_help = any(process.waits_for_emu or process.alarm_ns != NEVER for process in self.connected)
        for pid in sorted(sleepers, key=lambda pid: sleepers[pid] in _WAITS_FOR_CHILDREN):
            waits_for_own_thread = len(survey[pid]) > 1 and sleepers[pid] != "write" and not procfs.children(pid)
            if not time_can_help or waits_for_own_thread or sleepers[pid] not in _WAITS_FOR_PROCESSES:
                return pid
        return None


def _read_frame(connection: socket.socket) -> Frame | None:
    """Read from a connection that is readable. None means that the process has gone."""
    try:
        data = connection.recv(_CHUNK_BYTES)
        size, has_forked, peak_memory_kb = _FRAME_HEADER.unpack_from(data)
        while len(data) < size:
            if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
                return None
            data += more
    except (ConnectionError, struct.error):
        return None
    sends: list[bytes] = []
    at = _FRAME_HEADER.size
    while True:
        call, length = _MESSAGE_HEADER.unpack_from(data, at)
        at += _MESSAGE_HEADER.size
        if call:
            return Frame(sends, call, data[at : at + length], has_forked, peak_memory_kb << 10)
        sends.append(data[at : at + length])
        at += length + -length % 8


def _system_call_of(sleeps: list[procfs.Sleep], names: dict[int, str]) -> str:
    """The system call in which a process waits. All its threads but one wait in a futex, to be scheduled."""
    calls = [names.get(sleep.call, "a system call") for sleep in sleeps]
    return next((call for call in calls if call != "futex"), "futex")


def _reported_failure(pid: int, request: bytes) -> FailedError:
    kind = _REPORTED_FAILURES[INT32.unpack_from(request)[0]]
    text = request[INT32.size :].partition(b"\0")[0].decode(errors="replace")
    if kind is Failure.CRASH:
        return crash(pid, int(text))
    what = f"is deadlocked: {text}" if kind is Failure.DEADLOCK else f"{text}, which lock step cannot schedule"
    return FailedError(kind, pid, what)
