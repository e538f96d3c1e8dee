"""Letting a program's processes run, at one instant of virtual time, until every one of them waits.

A process waits either on its link, for emu, or in the kernel, for another process: a shell for its child, or `grep`
for its pipe. The second kind shows only in /proc. Calls are served one at a time, and only while all processes wait,
in the order of the process tree. So the order does not depend on which process the machine ran first.
"""

import contextlib
import os
import select
import signal
from collections.abc import Callable, Iterator

import attrs

from emu.programs import processes
from emu.programs.build import call_names
from emu.programs.launch import Launch
from emu.programs.link import NEVER, NUMBER, Call, Frame, Link
from emu.programs.umad import Umad
from emu.programs.watchdog import LOOK_EVERY_MS, Allowance, FailedError, Failure, Watchdog, crash, runaway

_FOR_CHILDREN = frozenset({"wait4", "waitid", "rt_sigsuspend"})
"""Only a signal or the end of a child wakes a process from these."""
_FOR_OTHER_PROCESSES = _FOR_CHILDREN | {"read", "readv", "write", "writev", "splice", "openat", "flock", "fcntl"}
_REPORTED_FAILURES = (Failure.CRASH, Failure.DEADLOCK, Failure.UNSCHEDULED)


@attrs.define(eq=False)
class Process:
    """One that has a link."""

    link: Link
    umad: Umad
    frame: Frame | None = None
    """Its call, until that is served."""
    is_parked: bool = False
    """Whether it waits for its next turn."""
    may_have_children: bool = True
    deadline_ns: int = NEVER
    alarm_ns: int = NEVER
    signals: int = 0
    is_stopped: bool = False
    polls: bool = False
    unread_mail: int = 0
    virtual_pid: int | None = None

    @property
    def waits_for_emu(self) -> bool:
        return self.is_parked or self.frame is not None


class AllEndedError(Exception):
    """The last process of the program has gone."""


class Family:
    """The processes of one program."""

    def __init__(self, launch: Launch, allowance: Allowance, new_umad: Callable[[], Umad]) -> None:
        self._launch = launch
        self._keeper_pid = launch.keeper.pid
        self._allowance = allowance
        self._new_umad = new_umad
        self.members: list[Process] = []
        """In the order of the process tree."""
        self.gone: list[Process] = []
        """Those whose links have closed. Their ports are for the caller to close."""
        self._by_descriptor: dict[int, Process] = {}
        self._poller = select.poll()
        self._poller.register(launch.listener, select.POLLIN)
        self._poller.register(launch.report, select.POLLIN)
        self._resumed: Process | None = None
        self._others_stay_asleep = False
        """While this holds, only the process that was resumed can run, and /proc need not be read."""
        self._watchdog = Watchdog(self._keeper_pid, allowance)

    def begin_instant(self, now_ns: int) -> None:
        self._launch.set_time(now_ns)
        self._watchdog = Watchdog(self._keeper_pid, self._allowance)

    def pids(self) -> list[int]:
        return list(processes.tree(self._keeper_pid))[1:]

    def resume(self, process: Process, answer: bytes) -> None:
        process.frame = None
        process.is_parked = False
        self._resumed = process
        process.link.answer(answer)

    def send_real_signal(self, pid: int, number: int) -> None:
        self._others_stay_asleep = False
        for process in self.members:
            if process.link.pid == pid and number == signal.SIGKILL:  # time must stand still until it has died
                process.frame = None
                process.is_parked = False
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

    def wait_until_all_wait(self) -> None:
        """It raises `FailedError` or `AllEndedError` if they never will."""
        pause_ms = 0
        while self._resumed is not None or not self._others_stay_asleep:
            self._watchdog.look()
            if self._listen(LOOK_EVERY_MS if self._others_stay_asleep else pause_ms):
                pause_ms = 0
                continue
            pause_ms = min(pause_ms + 1, LOOK_EVERY_MS)
            if self._is_quiet(pause_ms):
                return

    def close(self) -> None:
        for process in list(self.members):
            self._drop(process)

    def _listen(self, timeout_ms: int) -> bool:
        events = self._poller.poll(timeout_ms)
        for descriptor, _ in events:
            if process := self._by_descriptor.get(descriptor):
                self._hear(process)
            elif descriptor == self._launch.listener.fileno():
                self._accept()
            elif len(events) == 1:
                raise AllEndedError
        return bool(events)

    def _accept(self) -> None:
        link = Link(self._launch.listener.accept()[0])
        self._others_stay_asleep = False
        if not processes.descends_from(link.pid, self._keeper_pid):  # any user can find an abstract socket
            link.connection.close()
            return
        process = Process(link, self._new_umad())
        self.members.append(process)
        self._by_descriptor[link.connection.fileno()] = process
        self._poller.register(link.connection, select.POLLIN)

    def _hear(self, process: Process) -> None:
        frame = process.link.receive()
        if process is self._resumed:
            self._resumed = None
        else:
            self._others_stay_asleep = False
        if frame is None:
            self._drop(process)
            return
        if frame.call == Call.FAIL:
            raise _reported_failure(process.link.pid, frame.request)
        if frame.peak_memory_bytes > self._allowance.memory_bytes:
            raise runaway(process.link.pid)
        process.frame = frame
        process.may_have_children = frame.has_forked
        if frame.has_forked:
            self._others_stay_asleep = False

    def _drop(self, process: Process) -> None:
        self._others_stay_asleep = False
        self._poller.unregister(process.link.connection)
        del self._by_descriptor[process.link.connection.fileno()]
        process.link.connection.close()
        self.members.remove(process)
        self.gone.append(process)

    def _is_quiet(self, pause_ms: int) -> bool:
        """One process may wake another while /proc is being read, so it is read twice."""
        survey = self._survey()
        if survey is None or self._listen(0) or survey != self._survey() or len(survey) == 1:
            return False
        names = call_names(self._launch.build)
        sleepers = {pid: _call_of(sleeps, names) for pid, sleeps in survey.items() if sleeps}
        del sleepers[self._keeper_pid]
        for pid in self._waiting_in_vain(sleepers, survey):
            self._watchdog.note_asleep(pid, sleepers[pid], pause_ms)
            self._others_stay_asleep = False
            return False
        if not sleepers and not self.members:  # the keeper is about to reap them
            return False
        places = {pid: place for place, pid in enumerate(survey)}
        self.members.sort(key=lambda process: places.get(process.link.pid, len(places)))
        self._resumed = None
        self._others_stay_asleep = _FOR_CHILDREN.issuperset(sleepers.values())
        return True

    def _survey(self) -> dict[int, list[processes.Sleep]] | None:
        """The threads that sleep in the kernel, by process. None if any runs."""
        with_emu = {process.link.pid: process for process in self.members if process.waits_for_emu}
        survey = {}
        for pid in processes.tree(
            self._keeper_pid, lambda pid: pid in with_emu and not with_emu[pid].may_have_children
        ):
            sleeps = [] if pid in with_emu else processes.sleeps(pid)
            if sleeps is None:
                return None
            survey[pid] = sleeps
        return survey if survey[self._keeper_pid] else None

    def _waiting_in_vain(self, sleepers: dict[int, str], survey: dict[int, list[processes.Sleep]]) -> Iterator[int]:
        """Those that no passing of virtual time can wake, the likeliest cause first."""
        has_future = any(process.waits_for_emu or process.alarm_ns != NEVER for process in self.members)
        for pid in sorted(sleepers, key=lambda pid: sleepers[pid] in _FOR_CHILDREN):
            waits_for_own_thread = len(survey[pid]) > 1 and sleepers[pid] != "write" and not processes.children(pid)
            if not has_future or waits_for_own_thread or sleepers[pid] not in _FOR_OTHER_PROCESSES:
                yield pid


def _call_of(sleeps: list[processes.Sleep], names: dict[int, str]) -> str:
    """All threads but one wait for the baton, in a futex."""
    calls = [names.get(sleep.call, "a system call") for sleep in sleeps]
    return next((call for call in calls if call != "futex"), "futex")


def _reported_failure(pid: int, request: bytes) -> FailedError:
    kind = _REPORTED_FAILURES[NUMBER.unpack_from(request)[0]]
    text = request[NUMBER.size :].partition(b"\0")[0].decode(errors="replace")
    if kind is Failure.CRASH:
        return crash(pid, int(text))
    deed = f"is deadlocked: {text}" if kind is Failure.DEADLOCK else f"{text}, which lock step cannot schedule"
    return FailedError(kind, pid, deed)
