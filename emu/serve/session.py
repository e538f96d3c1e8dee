"""The whole of `emu serve`: start a fabric, serve it until told to stop or until a command ends, and judge it."""

import contextlib
import json
import os
import select
import signal
import stat
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

import attrs
import trio

from emu.base.events import Event
from emu.base.files import PathLike, guarded, note_inputs, write_file
from emu.base.limits import MAX_LINE_CHARS
from emu.base.text import counted
from emu.fabric.model import Fabric
from emu.formats.folder import SUMMARY_FILE, file_lists
from emu.formats.settings.partitions import read_partitions
from emu.formats.text import STANDARD_INPUT, numbered_lines, read_text
from emu.network.devices.hardware import Device
from emu.network.devices.switch import Switch
from emu.scenario import lowlevel
from emu.scenario.config.options import AppliedConfig, Options
from emu.scenario.config.setup import FabricSource, configured
from emu.scenario.emulator import Emulator
from emu.scenario.result import Result
from emu.scenario.subnet import Subnet
from emu.serve.gateway import Counts
from emu.serve.judgement import Judgement
from emu.serve.server import Server, command_line, serving, started

_SCHEMA = 1
_USUAL_NAME = "sim"  # the socket name that libumad2sim uses without IBSIM_SOCKNAME
_STANDARD_INPUT_FD = 0
_STANDARD_ERROR_FD = 2
_NEXT_WRITER_S = 0.05  # how often a named pipe without a writer is tried again
_OWN_EXIT_S = 1.0  # how long the command gets to end by itself after Ctrl-C


class Screen(Protocol):
    """Where a session prints."""

    def ready(self, fabric: Fabric, name: str, warnings: Sequence[str]) -> None: ...

    def write(self, line: str) -> None: ...

    def prompt(self) -> None: ...


@attrs.frozen(kw_only=True)
class Plan:
    """The options of `emu serve` that are not options of a run."""

    command: Sequence[str] = ()
    command_prints_to_stderr: bool = False
    judged: bool = True
    """Whether a verdict is wanted at the end."""
    wants_result: bool = False
    """Whether a `Result` is wanted too, for the dump files and the report."""
    script: str | None = None
    console: bool = True
    verbosity: int = 0
    retries: int | None = None
    timeout_s: float = 0.2
    full_timeouts: bool = False
    linear_capacity: int | None = None
    multicast_capacity: int | None = None


@attrs.frozen(kw_only=True)
class Outcome:
    seed: int
    judgement: Judgement
    counts: Counts
    own_smps_sent: int
    """The SMPs of emu's own manager."""
    command_status: int | None
    """None without a command, or if it was still running."""
    interrupted: bool
    input_warnings: list[str]
    result: Result | None
    """None unless `Plan.wants_result` is set and a manager has run."""

    @property
    def warnings(self) -> list[str]:
        found = self.judgement.warnings
        if self.counts.timed_out and not self.judgement.up:
            found.append(
                f"{counted(self.counts.timed_out, 'request')} got no answer to any send, and a manager that sweeps only"
                " once does not ask again; if packets are lost, let it run on or raise --retries"
            )
        return found

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": _SCHEMA,
            "seed": self.seed,
            **self.judgement.to_json(),
            **attrs.asdict(self.counts),
            "smps_sent": self.counts.smps_sent + self.own_smps_sent,
            "command_status": self.command_status,
            "warnings": self.input_warnings + self.warnings,
        }

    def write(self, folder: PathLike) -> None:
        """Write the files of `emu run --out`, with this verdict in summary.json."""
        assert self.result is not None
        self.result.write(folder)
        summary = {**self.result.to_json(), **self.to_json(), **file_lists(folder)}
        write_file(Path(folder, SUMMARY_FILE), [json.dumps(summary, indent=1), "\n"])


@guarded()
def serve(
    fabric: FabricSource,
    plan: Plan,
    screen: Screen,
    options: Options,
    *,
    seed: int = 0,
    pcap: PathLike | None = None,
    timeline: PathLike | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> Outcome | None:
    """Serve until the session ends. The outcome is None if the plan wants no verdict."""
    options = configured(options, "--manager asks for emu's manager")
    if not options.get("manager", True) and isinstance(config := options.get("config"), AppliedConfig):
        options["config"] = attrs.evolve(config, caveat=None)  # the verdict is about the served manager
    if plan.command:
        from emu.scenario.config.partitions import share_partitions  # noqa: PLC0415 - importing it takes 16 ms

        served = share_partitions(plan.command, options.get("partitions"))
        plan = attrs.evolve(plan, command=served.words)
        if served.partitions is not None:
            options = cast(Options, {**options, "partitions": read_partitions(served.partitions, qos=served.qos)})
        note_inputs(filter(os.path.isfile, command_line(plan.command, os.environ)))
    elif plan.console:
        note_inputs([STANDARD_INPUT])
    if plan.script is not None:
        read_text(plan.script)  # so that a missing script is refused before the fabric starts
    name = os.environ.get("IBSIM_SOCKNAME", None if plan.command else _USUAL_NAME)

    async def session(emulator: Emulator) -> Outcome | None:
        async with emulator.run(fabric, **options) as net:
            _set_capacities(net, plan)
            lowlevel.network_of(net).count_mads()
            if options.get("manager", True):
                await net.settle()
            with _stop_signals() as signals:
                async with serving(
                    net,
                    name,
                    at=options.get("manager_at"),
                    retries=plan.retries,
                    timeout_s=plan.timeout_s,
                    full_timeouts=plan.full_timeouts,
                ) as server:
                    screen.ready(net.fabric, server.name, lowlevel.input_warnings(net))
                    return await _Session(net, server, plan, screen).run(signals)

    with _signal_handlers():
        emulator = Emulator(seed, time_limit_s=None, on_event=on_event, pcap=pcap, timeline=timeline, history=False)
        return emulator.execute(session)


class _Session:
    """Takes console commands, runs the plan's command and listens for signals, until one of them says to stop."""

    def __init__(self, net: Subnet, server: Server, plan: Plan, screen: Screen) -> None:
        self._net = net
        self._server = server
        self._console = server.console
        self._plan = plan
        self._screen = screen
        self._console.verbosity = plan.verbosity
        self._status: int | None = None
        self._interrupted = False
        lowlevel.observe_events(net, self._show_event)

    async def run(self, signals: AsyncIterator[int] | None) -> Outcome | None:
        async with lowlevel.kernel_of(self._net).running() as nursery:
            nursery.start_soon(self._take_commands)
            if signals is not None:
                nursery.start_soon(self._stop_on_signal, signals)
            if self._plan.command:
                nursery.start_soon(self._run_command)
            await self._console.quit.wait()
            # A bad line of the script may have been meant as a fault, and a verdict without that fault would mislead.
            if self._plan.command and self._console.script_errors:
                raise self._console.script_errors[0]
            # Judge before the command is stopped, while a manager may still be there to ask.
            judgement = await self._server.check() if self._plan.judged else None
            result = self._result()
        if judgement is None:
            return None
        engines = self._server.gateway.engine_choice()  # a log is whole only once its program has ended
        judgement = attrs.evolve(judgement, engine=engines.used, engines_failed=engines.failed)
        return Outcome(
            seed=lowlevel.network_of(self._net).seed,
            judgement=judgement,
            counts=self._server.statistics(),
            own_smps_sent=self._net.statistics().smps_sent,
            command_status=self._status,
            interrupted=self._interrupted,
            input_warnings=lowlevel.input_warnings(self._net),
            result=result and _with_engine_and_warnings(result, judgement),
        )

    def _result(self) -> Result | None:
        had_manager = self._net.managers or any(event.kind == "manager_claimed" for event in self._net.events)
        return self._net.result() if self._plan.wants_result and had_manager else None

    async def _take_commands(self) -> None:
        if self._plan.script is not None:
            await self._console.attempt(f"!{self._plan.script}", self._screen.write)
        if self._plan.console and not self._plan.command:
            self._screen.prompt()
            async with contextlib.aclosing(_input_lines()) as lines:
                async for line in lines:
                    await self._console.attempt(line, self._screen.write)
                    if self._console.quit.is_set():
                        return
                    self._screen.prompt()

    async def _run_command(self) -> None:
        environment = self._server.environment
        stdout = _STANDARD_ERROR_FD if self._plan.command_prints_to_stderr else None
        async with started(command_line(self._plan.command, environment), env=environment, stdout=stdout) as process:
            self._status = await process.wait()
        self._console.quit.set()

    async def _stop_on_signal(self, signals: AsyncIterator[int]) -> None:
        number = await anext(signals)
        self._interrupted = True
        if number == signal.SIGINT and self._plan.command:  # Ctrl-C has reached the command too
            await trio.sleep(_OWN_EXIT_S)
        self._console.quit.set()

    def _show_event(self, event: Event) -> None:
        if self._console.verbosity:
            details = " ".join(f"{name}={value}" for name, value in event.details.items())
            self._screen.write(f"# {event.time_ns / 1e9:.6f} s: {event.kind} {details}")


def _with_engine_and_warnings(result: Result, judgement: Judgement) -> Result:
    engine = f"{result.engine}'s {judgement.engine}" if judgement.engine else result.engine
    return attrs.evolve(result, engine=engine, warnings=list(dict.fromkeys(result.warnings + judgement.warnings)))


@contextlib.contextmanager
def _signal_handlers() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, for the time before `_stop_signals` takes them over.

    SIGTTIN is ignored, since it would suspend a server in the background as soon as the console read its terminal.
    """
    handlers: dict[int, Any] = dict.fromkeys(_termination_signals(), lambda *_: signal.raise_signal(signal.SIGINT))
    handlers[signal.SIGTTIN] = signal.SIG_IGN
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as after `&` in a shell script
        handlers[signal.SIGINT] = signal.default_int_handler
    with contextlib.ExitStack() as restore:
        for number, handler in handlers.items() if _in_main_thread() else ():
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _stop_signals() -> contextlib.AbstractContextManager[AsyncIterator[int] | None]:
    return (
        trio.open_signal_receiver(signal.SIGINT, *_termination_signals())
        if _in_main_thread()
        else contextlib.nullcontext()
    )


def _termination_signals() -> list[signal.Signals]:
    """The signals that end a server: SIGTERM, and the SIGHUP of a closing terminal unless nohup has it ignored."""
    return [signal.SIGTERM] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGTERM, signal.SIGHUP]


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _set_capacities(net: Subnet, plan: Plan) -> None:
    """Give every switch the plan's LinearFDBCap and MulticastFDBCap, now and whenever it is turned on."""
    given = {"linear_capacity": plan.linear_capacity, "multicast_capacity": plan.multicast_capacity}
    capacities: dict[str, Any] = {name: size for name, size in given.items() if size is not None}

    def resize(device: Device) -> None:
        if isinstance(device, Switch):
            device.switch_info = attrs.evolve(device.switch_info, **capacities)

    network = lowlevel.network_of(net)
    network.on_power_change.append(resize)
    for device in network.devices.values():
        resize(device)


async def _input_lines() -> AsyncGenerator[str, None]:
    """Console lines from standard input, read without holding up the fabric. A named pipe waits for its next writer."""
    if sys.stdin is None:  # standard input was closed, so descriptor 0 now belongs to some other file
        return
    try:
        mode = os.fstat(_STANDARD_INPUT_FD).st_mode
    except OSError:
        return
    if stat.S_ISREG(mode):
        for _, line in numbered_lines(read_text("-")):
            yield line
        return
    named_pipe = stat.S_ISFIFO(mode) and Path(f"/proc/self/fd/{_STANDARD_INPUT_FD}").resolve().exists()
    unfinished = b""
    while (chunk := await trio.to_thread.run_sync(_read_input, abandon_on_cancel=True)) or unfinished or named_pipe:
        end_of_last_line = b"\n" if unfinished and not chunk else b""
        *lines, unfinished = (unfinished[:MAX_LINE_CHARS] + chunk + end_of_last_line).split(b"\n")
        for raw in lines:
            yield raw.decode("utf-8-sig", errors="replace")
        if not chunk:
            await trio.sleep(_NEXT_WRITER_S)


def _read_input() -> bytes:
    try:
        select.select([_STANDARD_INPUT_FD], [], [])  # another process may have made the descriptor non-blocking
        return os.read(_STANDARD_INPUT_FD, MAX_LINE_CHARS)
    except OSError:  # such as a terminal that belongs to another job
        return b""
