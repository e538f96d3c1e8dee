"""The lock-step driver: it runs an unmodified program, such as OpenSM, at a port of the fabric and in virtual time.

The program and the emulation never run at once. A preloaded library (see `library/lockstep.h`) replaces libibumad and
every call that waits or tells the time, and lets one thread run at a time, chosen by the seed. When all the threads of
a process wait, it sends emu a WAIT call with their earliest deadline, and is then *parked*.

`Program._run` is an event of emu's kernel. It is due at the earliest such deadline, or soon after a MAD or a signal has
arrived for the program. It holds virtual time still, and repeats two things:

1. It waits, on the wall clock, until every process of the program waits (`processes.py`).
2. It takes one step, the first of these that it can: it serves a call, and puts the MADs that came with it on the wire
   (`umad.py`); it sends a signal; or it gives a *turn* to a parked process whose deadline, MAD or signal has come.

When no step is left, it sets its next event and returns, and the fabric runs on. Steps are taken only while nothing
runs, and in the order of the process tree, so the machine's own scheduling has no effect on the result. If the
processes never all wait, `watchdog.py` says why, and the program is ended.
"""

import itertools
import os
import signal
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from emu.base.attachment import Alarm
from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.randomness import Stream
from emu.base.text import printable
from emu.fabric.model import End
from emu.network.devices.hardware import Device
from emu.network.network import Network
from emu.programs import procfs
from emu.programs.launch import FOLDER, Launch, checked_words
from emu.programs.mad_layer import GATHER_NS
from emu.programs.processes import INT32, NEVER, AllEndedError, Call, Frame, Process, ProcessTree
from emu.programs.umad import MAX_PORT_NUMBER, Umad
from emu.programs.watchdog import Ending, FailedError, IdleTurns, ResourceLimits, crash, signal_name

_INT64 = struct.Struct("=q")
_KILL_REQUEST = struct.Struct("=ii")
"""The pid, or minus the process group's id; the signal."""
_WAIT_REQUEST = struct.Struct("=qII")
"""The deadline; whether any thread ran in this turn; whether any polls descriptors."""

_FIRST_VIRTUAL_PID = 5_000_001
"""Programs see pids that are the same in every run. They cannot clash with real pids, which stay under 4,194,304."""
_STOPPING_SIGNALS = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU")  # by name, since not every system has them


class _Output(NamedTuple):
    stdout: str
    stderr: str
    log: str


class Program:
    """A running command. It has its first turn at the instant of its creation, and is frozen while its node is hung.

    The callbacks run inline and must not wait. They may call any method. `close` must be called in the end.
    """

    def __init__(
        self,
        network: Network,
        at: End,
        command: Sequence[PathLike | int],
        *,
        name_for_seed: str,
        on_end: Callable[[Ending], None] = lambda ending: None,
        on_claim: Callable[[bool], None] = lambda holds_issm: None,
        private_log: bool = False,
        backtrace: bool = False,
        files: Mapping[str, bytes] | None = None,
        limits: ResourceLimits | None = None,
        cwd: PathLike | None = None,
    ) -> None:
        """`name_for_seed` names the random stream that chooses which of the program's threads runs next.

        `on_claim` hears when the program opens or closes the issm device, as a subnet manager does. With `private_log`,
        OpenSM logs into the private folder whatever its command says. With `backtrace`, gdb records the stacks at a
        failure. `files` are put in the private folder first, by name.
        """
        self.command = checked_words(command, cwd)
        self.name = Path(self.command[0]).name
        self._network = network
        self._kernel = network.kernel
        self._port = network.attach(at)
        if (port_number := self._port.hardware.number) > MAX_PORT_NUMBER:
            raise UsageError(f"libibumad knows only ports 1 to {MAX_PORT_NUMBER} of an adapter, not {port_number}")
        self._on_end = on_end
        self._on_claim = on_claim
        self._wants_backtrace = backtrace
        self.ending: Ending | None = None
        self.smps_sent = 0
        """The Gets and Sets that it has sent, resends included."""
        self._log_offsets: dict[Path, int] = {}
        """Each log that OpenSM has opened, with the offset at which this run's part begins."""
        self._final_output: _Output | None = None
        self._idle_turns = IdleTurns()
        self._reported_claim = False
        self._signals_sent: set[int] = set()
        self._signals_due: list[int] = []
        self._must_poll: list[Process] = []
        """The processes that get a turn because another may have made one of their descriptors ready."""
        self._virtual_pids = itertools.count(_FIRST_VIRTUAL_PID)
        self._alarm = Alarm(self._kernel, self._run)
        self._launch = Launch(
            self.command,
            seed=Stream(network.seed, f"program {name_for_seed}").bits(64),
            now_ns=self._kernel.now_ns,
            private_log=private_log,
            files=files or {},
            cwd=cwd,
        )
        self.folder = self._launch.folder
        self._tree = ProcessTree(self._launch, limits or ResourceLimits.for_fabric(network.fabric), self._new_umad)
        network.on_hang_change.append(self._follow_hang)
        self._alarm.ring_by(self._kernel.now_ns)

    @property
    def holds_issm(self) -> bool:
        return any(process.umad.holds_issm for process in self._tree.connected)

    @property
    def stdout(self) -> str:
        return self._final_output.stdout if self._final_output else _text_of(self._launch.stdout)

    @property
    def stderr(self) -> str:
        return self._final_output.stderr if self._final_output else _text_of(self._launch.stderr)

    @property
    def log(self) -> str:
        """What OpenSM has logged in this run, wherever its log is. It is empty for other programs."""
        if self._final_output:
            return self._final_output.log
        offsets = self._log_offsets or {self.folder / "opensm.log": 0}
        return "".join(_log_text(path, offset) for path, offset in offsets.items())

    def signal(self, number: int) -> None:
        """Signal the processes that have a MAD agent, and so not a wrapper script. If none has one, signal them all."""
        if not 0 < number < signal.NSIG:
            raise UsageError(f"there is no signal {number}")
        if number == signal.SIGKILL:
            self.kill()
        elif self.ending is None:
            self._signals_due.append(number)
            self._alarm.ring_by(self._kernel.now_ns)

    def kill(self) -> None:
        """End every process at once, and call `on_end` before returning."""
        if self.ending is None:
            self._end(Ending(time_ns=self._kernel.now_ns, status=-signal.SIGKILL, reason=f"{self.name} was killed"))

    def close(self) -> None:
        """Kill the program without calling back, and remove its folder. Its output and its log can still be read."""
        if self._final_output is None:
            self._on_end = lambda ending: None
            self._on_claim = lambda holds_issm: None
            with self._launch.cleanup:
                self.kill()
                self._final_output = _Output(self.stdout, self.stderr, self.log)

    def _new_umad(self) -> Umad:
        return Umad(self._network, self._port, self._note_mad_received, self._note_smp_sent)

    def _note_mad_received(self) -> None:
        self._idle_turns.restart()
        self._alarm.ring_by(self._kernel.now_ns + GATHER_NS)

    def _note_smp_sent(self) -> None:
        self.smps_sent += 1

    def _follow_hang(self, device: Device) -> None:
        if device is self._port.hardware.device:
            self._alarm.ring_by(self._kernel.now_ns)

    # One instant of virtual time

    def _run(self) -> None:
        if self.ending is not None or not self._port.hardware.device.awake:
            return
        try:
            self._run_until_idle()
        except AllEndedError:
            self._end(self._ending_with_status(self._launch.read_status()))
        except FailedError as failure:
            self._end(self._ending_with_failure(failure))
        else:
            times_ns = [process.alarm_ns for process in self._tree.connected]
            times_ns += [process.deadline_ns for process in self._tree.connected if process.can_take_a_turn]
            if (next_ns := min(times_ns, default=NEVER)) != NEVER:
                self._alarm.ring_by(next_ns)
            self._report_claim()

    def _run_until_idle(self) -> None:
        self._tree.begin_instant(self._kernel.now_ns)
        while True:
            self._tree.wait_until_all_wait()
            if self._tree.gone:
                self._close_unused_umads()
                self._have_all_poll()
            if not self._take_one_step():
                return

    def _take_one_step(self) -> bool:
        """Serve a call, send a signal, or give a turn. False if nothing is left to do at this instant."""
        connected = self._tree.connected
        now_ns = self._kernel.now_ns
        for process in connected:
            if process.frame is not None:
                self._serve(process, process.frame)
                return True
        if self._signals_due:
            number = self._signals_due.pop(0)
            for pid in [process.pid for process in connected if process.umad.agents] or self._tree.pids():
                self._send_signal(pid, number)
            return True
        for process in connected:
            if process.alarm_ns <= now_ns:
                process.alarm_ns = NEVER
                self._send_signal(process.pid, signal.SIGALRM)
                return True
            has_news = process.umad.received or process.pending_signals or process in self._must_poll
            if process.can_take_a_turn and (has_news or process.deadline_ns <= now_ns):
                if process in self._must_poll:
                    self._must_poll.remove(process)
                self._idle_turns.count(process.pid, now_ns)
                self._tree.give_turn(process)
                return True
        return False

    def _have_all_poll(self) -> None:
        """Owe every polling process a turn: another has run outside a turn, and may have written or closed a pipe."""
        self._must_poll = [process for process in self._tree.connected if process.polls]

    # The calls of a process

    def _serve(self, process: Process, frame: Frame) -> None:
        for record in frame.sends:
            process.umad.send(record)
        if frame.call != Call.WAIT:
            self._tree.resume(process, self._answer(process, frame.call, frame.request))
            return
        process.frame = None
        process.is_parked = True
        process.deadline_ns, has_run, process.polls = _WAIT_REQUEST.unpack(frame.request)
        if has_run:  # it, or a child that it started, may have written to a pipe that somebody polls
            others = (other for other in self._tree.connected if other is not process or other.may_have_children)
            self._must_poll = [other for other in others if other.polls]

    def _answer(self, process: Process, call: int, request: bytes) -> bytes:
        match call:
            case Call.PORT:
                return process.umad.port_facts()
            case Call.REGISTER:
                return INT32.pack(process.umad.register(request))
            case Call.UNREGISTER:
                process.umad.unregister(*INT32.unpack(request))
            case Call.CLAIM:
                return INT32.pack(process.umad.claim(bool(*INT32.unpack(request))))
            case Call.PID:
                process.virtual_pid = next(self._virtual_pids)
                return INT32.pack(process.virtual_pid)
            case Call.KILL:
                return INT32.pack(self._pass_on_signal(*_KILL_REQUEST.unpack(request)))
            case Call.ALARM:
                (process.alarm_ns,) = _INT64.unpack(request)
            case Call.LOG:
                path = self._real_path(process, Path(os.fsdecode(request[_INT64.size :])))
                self._log_offsets.setdefault(path, *_INT64.unpack_from(request))
        return b""

    def _real_path(self, process: Process, path: Path) -> Path:
        if path.is_relative_to(FOLDER):
            return self.folder / path.relative_to(FOLDER)
        return procfs.working_directory(process.pid) / path

    def _pass_on_signal(self, target: int, number: int) -> bool:
        """Do a process's kill(2). False if none of its targets is in this program."""
        real_pids = {process.virtual_pid: process.pid for process in self._tree.connected}
        target = real_pids.get(target, target)
        pids = [pid for pid in self._tree.pids() if target in (pid, -1) or procfs.group_of(pid) == -target]
        for pid in pids if number else ():
            self._send_signal(pid, number)
        return bool(pids)

    def _send_signal(self, pid: int, number: int) -> None:
        """A parked process gets the signal with its next turn, and any other process gets it at once from Linux."""
        self._signals_sent.add(number)
        process = next((each for each in self._tree.connected if each.pid == pid and each.is_parked), None)
        if process is None or number == signal.SIGKILL:
            self._tree.send_real_signal(pid, number)
            self._have_all_poll()
        elif signal_name(number) in _STOPPING_SIGNALS:
            process.is_stopped = True
        else:
            process.is_stopped &= number != signal.SIGCONT
            process.pending_signals |= 1 << (number - 1)

    # The end

    def _ending_with_status(self, status: int) -> Ending:
        if status >= 0:
            reason = f"{self.name} exited with status {status}"
        elif -status in self._signals_sent:
            reason = f"{self.name} was ended by {signal_name(-status)}"
        else:
            return self._ending_with_failure(crash(0, -status))
        return Ending(time_ns=self._kernel.now_ns, status=status, reason=reason)

    def _ending_with_failure(self, failure: FailedError) -> Ending:
        name = procfs.name_of(failure.pid)
        if self.name.startswith(name):  # Linux cuts names to 15 bytes, and a process that has gone has none
            name = self.name
        return Ending(
            time_ns=self._kernel.now_ns,
            status=-failure.signal_number,
            reason=printable(f"{name} {failure.what}"),
            failure=failure.kind,
            backtrace=procfs.backtrace(failure.pid) if self._wants_backtrace and failure.pid else None,
        )

    def _end(self, ending: Ending) -> None:
        self.ending = ending
        self._launch.end()
        self._tree.close()
        self._close_unused_umads()
        self._alarm.cancel()
        self._network.on_hang_change.remove(self._follow_hang)
        self._report_claim()
        self._on_end(ending)

    def _close_unused_umads(self) -> None:
        while self._tree.gone:
            self._tree.gone.pop().umad.close()

    def _report_claim(self) -> None:
        if self.holds_issm != self._reported_claim:
            self._reported_claim = self.holds_issm
            self._on_claim(self._reported_claim)


def _text_of(descriptor: int) -> str:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


def _log_text(path: Path, offset: int) -> str:
    """A log may have been cut short at its limit, or be a device or a pipe."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(offset if offset <= path.stat().st_size else 0)
        return file.read().decode(errors="replace")
