"""A real program on a port of the fabric, driven by the kernel's events."""

import itertools
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from emu.base.attachment import Alarm
from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.randomness import Stream
from emu.base.text import printable
from emu.fabric.model import End
from emu.network.devices.hardware import Device
from emu.network.network import Network
from emu.programs import link, processes
from emu.programs.family import AllEndedError, Family, Process
from emu.programs.launch import FOLDER, Launch, checked_words, text_of
from emu.programs.link import NEVER, NUMBER, Call, Frame
from emu.programs.umad import MAX_PORT_NUMBER, Activity, Umad
from emu.programs.watchdog import Allowance, Ending, FailedError, crash, signal_name

GRACE_NS = 30_000_000_000
"""OpenSM itself waits up to 10 s for the SMPs that it has outstanding."""

_GATHER_NS = 30_000  # longer than nearly any round trip, so that requests sent together are answered together
_FIRST_VIRTUAL_PID = 5_000_001  # Linux's own end at 4,194,304
_STOPPING_SIGNALS = ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU")  # by name, since not every system has them


class Program:
    """It starts at once, and has its first turn at this instant. It is frozen while its node is hung.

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
        environment: Mapping[str, str] | None = None,
        allowance: Allowance | None = None,
        cwd: PathLike | None = None,
    ) -> None:
        """`name_for_seed` names the stream of the network's seed that chooses among its threads.

        With `private_log`, OpenSM logs into the private folder whatever its command says. With `backtrace`, gdb takes
        one of a failure. `files` are put in the folder first, by name. `environment` adds to the little that it gets.
        """
        self.command = checked_words(command, cwd)
        self.name = Path(self.command[0]).name
        self._network = network
        self._kernel = network.kernel
        self._port = network.attach(at)
        self.at = self._port.hardware.end
        if self.at.port > MAX_PORT_NUMBER:
            raise UsageError(f"libibumad knows only ports 1 to {MAX_PORT_NUMBER} of an adapter, not {self.at.port}")
        self._on_end = on_end
        self._on_claim = on_claim
        self._wants_backtrace = backtrace
        self.ending: Ending | None = None
        self._activity = Activity()
        self._log_starts: dict[Path, int] = {}
        self._last_texts: tuple[str, str, str] | None = None
        self._claim_told = False
        self._signals_sent: set[int] = set()
        self._signals_due: list[int] = []
        self._must_poll: list[Process] = []
        self._virtual_pids = itertools.count(_FIRST_VIRTUAL_PID)
        self._alarm = Alarm(self._kernel, self._run)
        self._launch = Launch(
            self.command,
            seed=Stream(network.seed, f"program {name_for_seed}").bits(64),
            now_ns=self._kernel.now_ns,
            private_log=private_log,
            files=files or {},
            environment=environment or {},
            cwd=cwd,
        )
        self.folder = self._launch.folder
        self._family = Family(self._launch, allowance or Allowance.for_fabric(network.fabric), self._new_umad)
        network.on_hang_change.append(self._thaw)
        self._alarm.ring_by(self._kernel.now_ns)

    @property
    def holds_issm(self) -> bool:
        return any(process.umad.holds_issm for process in self._family.members)

    @property
    def smps_sent(self) -> int:
        """Gets and Sets, resends included."""
        return self._activity.smps_sent

    @property
    def last_request_ns(self) -> int | None:
        """When it last sent a request of any class."""
        return self._activity.last_request_ns

    @property
    def last_set_ns(self) -> int | None:
        """When it last sent an SMP that was a Set."""
        return self._activity.last_set_ns

    @property
    def requests_outstanding(self) -> int:
        return sum(process.umad.requests_outstanding for process in self._family.members)

    @property
    def has_unread_mail(self) -> bool:
        """Signals count as mail."""
        members = self._family.members
        return bool(self._signals_due) or any(each.umad.mail or each.unread_mail or each.signals for each in members)

    @property
    def stdout(self) -> str:
        return self._last_texts[0] if self._last_texts else text_of(self._launch.stdout)

    @property
    def stderr(self) -> str:
        return self._last_texts[1] if self._last_texts else text_of(self._launch.stderr)

    @property
    def log(self) -> str:
        """What OpenSM has logged in this run, wherever its log is. It is empty for other programs."""
        if self._last_texts:
            return self._last_texts[2]
        starts = self._log_starts or {self.folder / "opensm.log": 0}
        return "".join(_text_from(path, start) for path, start in starts.items())

    def signal(self, number: int) -> None:
        """It goes to the processes that use the port, so that it passes through a wrapper script, or else to all."""
        if not 0 < number < signal.NSIG:
            raise UsageError(f"there is no signal {number}")
        if number == signal.SIGKILL:
            self.kill()
        elif self.ending is None:
            self._signals_due.append(number)
            self._alarm.ring_by(self._kernel.now_ns)

    def stop(self, grace_ns: int = GRACE_NS) -> None:
        """SIGTERM, and `kill` if it is still running after so much virtual time."""
        self.signal(signal.SIGTERM)
        self._kernel.call_at(self._kernel.now_ns + grace_ns, lambda _: self.kill())

    def kill(self) -> None:
        """It has ended, and `on_end` has been called, when this returns."""
        if self.ending is None:
            self._end(Ending(time_ns=self._kernel.now_ns, status=-signal.SIGKILL, reason=f"{self.name} was killed"))

    def close(self) -> None:
        """Kill it without calling back, and remove its folder. Its output and its log can still be read."""
        if self._last_texts is None:
            self._on_end = lambda ending: None
            self._on_claim = lambda holds_issm: None
            try:
                self.kill()
                self._last_texts = (self.stdout, self.stderr, self.log)
            finally:
                self._launch.close()

    def _new_umad(self) -> Umad:
        return Umad(self._network, self._port, self._activity, self._note_mail)

    def _note_mail(self) -> None:
        self._alarm.ring_by(self._kernel.now_ns + _GATHER_NS)

    def _thaw(self, device: Device) -> None:
        if device is self._port.hardware.device:
            self._alarm.ring_by(self._kernel.now_ns)

    def _run(self) -> None:
        if self.ending is not None or not self._port.hardware.device.awake:
            return
        try:
            self._run_instant()
        except AllEndedError:
            self._end(self._own_ending(self._launch.read_status()))
        except FailedError as failure:
            self._end(self._failed_ending(failure))
        else:
            wakings = (min(_deadline_of(process), process.alarm_ns) for process in self._family.members)
            if (next_ns := min(wakings, default=NEVER)) != NEVER:
                self._alarm.ring_by(next_ns)
            self._tell_of_claim()

    def _run_instant(self) -> None:
        family = self._family
        family.begin_instant(self._kernel.now_ns)
        while True:
            family.wait_until_all_wait()
            if family.gone:
                self._close_ports_of_the_gone()
                self._have_all_poll()
            if not self._take_one_step():
                return

    def _take_one_step(self) -> bool:
        """Serve a call, send a signal, or give a turn. False if nothing is left to do at this instant."""
        members = self._family.members
        now_ns = self._kernel.now_ns
        for process in members:
            if process.frame is not None:
                self._serve(process, process.frame)
                return True
        if self._signals_due:
            number = self._signals_due.pop(0)
            for pid in [process.link.pid for process in members if process.umad.agents] or self._family.pids():
                self._send_signal(pid, number)
            return True
        for process in members:
            if process.alarm_ns <= now_ns:
                process.alarm_ns = NEVER
                self._send_signal(process.link.pid, signal.SIGALRM)
                return True
            has_news = process.umad.mail or process.signals or process in self._must_poll
            if process.is_parked and not process.is_stopped and (has_news or process.deadline_ns <= now_ns):
                self._give_turn(process)
                return True
        return False

    def _have_all_poll(self) -> None:
        """Some process has run outside a turn, and may have written to a pipe or closed one."""
        self._must_poll = [process for process in self._family.members if process.polls]

    def _give_turn(self, process: Process) -> None:
        if process in self._must_poll:
            self._must_poll.remove(process)
        self._family.resume(process, link.pack_turn(process.signals, process.umad.mail))
        process.signals = 0
        process.umad.mail = []

    def _serve(self, process: Process, frame: Frame) -> None:
        for record in frame.sends:
            process.umad.send(record)
        if frame.call != Call.WAIT:
            self._family.resume(process, self._answer(process, frame))
            return
        process.frame = None
        process.is_parked = True
        process.deadline_ns, process.unread_mail, has_run, process.polls = link.WAIT.unpack(frame.request)
        if has_run:  # it, or a child that it started, may have written to a pipe that somebody polls
            others = (other for other in self._family.members if other is not process or other.may_have_children)
            self._must_poll = [other for other in others if other.polls]

    def _answer(self, process: Process, frame: Frame) -> bytes:
        request = frame.request
        match frame.call:
            case Call.PORT:
                return process.umad.port_facts()
            case Call.REGISTER:
                return NUMBER.pack(process.umad.register(request))
            case Call.UNREGISTER:
                process.umad.unregister(*NUMBER.unpack(request))
            case Call.CLAIM:
                return NUMBER.pack(process.umad.claim(bool(*NUMBER.unpack(request))))
            case Call.PID:
                process.virtual_pid = next(self._virtual_pids)
                return NUMBER.pack(process.virtual_pid)
            case Call.KILL:
                return NUMBER.pack(self._pass_on_signal(*link.KILL.unpack(request)))
            case Call.ALARM:
                (process.alarm_ns,) = link.TIME.unpack(request)
            case Call.LOG:
                path = self._true_path(process, Path(os.fsdecode(request[link.TIME.size :])))
                self._log_starts.setdefault(path, *link.TIME.unpack_from(request))
        return b""

    def _true_path(self, process: Process, path: Path) -> Path:
        if path.is_relative_to(FOLDER):
            return self.folder / path.relative_to(FOLDER)
        return processes.folder_of(process.link.pid) / path

    def _pass_on_signal(self, target: int, number: int) -> bool:
        """One process signals others, as by kill(2). False if none of them is in this program."""
        true_pids = {process.virtual_pid: process.link.pid for process in self._family.members}
        target = true_pids.get(target, target)
        pids = [pid for pid in self._family.pids() if target in (pid, -1) or processes.group_of(pid) == -target]
        for pid in pids if number else ():
            self._send_signal(pid, number)
        return bool(pids)

    def _send_signal(self, pid: int, number: int) -> None:
        self._signals_sent.add(number)
        process = next((each for each in self._family.members if each.link.pid == pid and each.is_parked), None)
        if process is None or number == signal.SIGKILL:
            self._family.send_real_signal(pid, number)
            self._have_all_poll()
        elif signal_name(number) in _STOPPING_SIGNALS:
            process.is_stopped = True
        else:
            process.is_stopped &= number != signal.SIGCONT
            process.signals |= 1 << (number - 1)

    def _own_ending(self, status: int) -> Ending:
        if status >= 0:
            reason = f"{self.name} exited with status {status}"
        elif -status in self._signals_sent:
            reason = f"{self.name} was ended by {signal_name(-status)}"
        else:
            return self._failed_ending(crash(0, -status))
        return Ending(time_ns=self._kernel.now_ns, status=status, reason=reason)

    def _failed_ending(self, failure: FailedError) -> Ending:
        name = processes.name_of(failure.pid)
        if self.name.startswith(name):  # the kernel cuts names short
            name = self.name
        return Ending(
            time_ns=self._kernel.now_ns,
            status=-failure.signal_number,
            reason=printable(f"{name} {failure.deed}"),
            failure=failure.kind,
            backtrace=processes.backtrace(failure.pid) if self._wants_backtrace and failure.pid else None,
        )

    def _end(self, ending: Ending) -> None:
        self.ending = ending
        self._launch.end()
        self._family.close()
        self._close_ports_of_the_gone()
        self._alarm.cancel()
        self._signals_due.clear()
        self._network.on_hang_change.remove(self._thaw)
        self._tell_of_claim()
        self._on_end(ending)

    def _close_ports_of_the_gone(self) -> None:
        while self._family.gone:
            self._family.gone.pop().umad.close()

    def _tell_of_claim(self) -> None:
        if self.holds_issm != self._claim_told:
            self._claim_told = not self._claim_told
            self._on_claim(self._claim_told)


def _deadline_of(process: Process) -> int:
    return process.deadline_ns if process.is_parked and not process.is_stopped else NEVER


def _text_from(path: Path, start: int) -> str:
    """A log may have been cut short at its limit, or be a device or a pipe."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(start if start <= path.stat().st_size else 0)
        return file.read().decode(errors="replace")
