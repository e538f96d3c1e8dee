"""A real program as a manager. It runs in lock step with the emulation, on virtual time (see `emu.programs`)."""

import contextlib
import hashlib
import itertools
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from emu.base.errors import ProgramError, UsageError
from emu.base.files import PathLike, note_inputs
from emu.base.text import printable
from emu.fabric.model import End
from emu.formats.settings.opensm_conf import opensm_flags
from emu.judge.managers import Report, Work
from emu.kernel import Waiter
from emu.launch.launcher import LaunchContext, Launcher, NotStartedError, ObservedManager, ServedManager, Traits
from emu.network.devices.hardware import Device
from emu.programs.driver import Program
from emu.programs.launch import FOLDER, checked_words, search_path
from emu.programs.opensm_log import engine_choice
from emu.programs.watchdog import Ending, Failure

_LOG_FLAGS = ("-f", "--log_file")
_PARTITIONS_FILE = "partition_config_file"


@attrs.define(slots=False)
class ProgramLauncher(Launcher):
    command: Sequence[PathLike | int]
    files: Mapping[str, bytes] = attrs.Factory(dict)
    """The contents of the files that are put in the program's private folder, by name."""
    private_log: bool = False
    """Whether OpenSM logs into that folder whatever its command says, since many runs would share one file."""
    backtrace: bool = False
    keeps_own_partitions: bool = False
    """Whether its command names a partitions file. If not, OpenSM is given the run's partitions file."""
    cwd: PathLike | None = None

    def __attrs_post_init__(self) -> None:
        self.command = checked_words(self.command, self.cwd)
        flags = opensm_flags(self.words)
        self.name = Path(self.words[0]).name
        self.is_opensm = flags is not None
        self.traits = Traits(
            heals_within_s=120.0,
            takes_priority=self.is_opensm,
            serves_groups=self.is_opensm,
            names_engine=flags is not None and ("routing_engine" in flags or "config" in flags),
            can_fork=False,
        )

    @property
    def words(self) -> list[str]:
        return list(map(str, self.command))

    def for_many_runs(self) -> "ProgramLauncher":
        return attrs.evolve(self, private_log=True, cwd=Path(self.cwd or "").absolute())

    def with_backtraces(self) -> "ProgramLauncher":
        return attrs.evolve(self, backtrace=True)

    def arguments(self) -> list[str]:
        return ["--", *self.words]

    def fingerprint(self) -> Sequence[object]:
        """This covers the program itself and each file that the command names, except OpenSM's log."""
        words = self.words
        named = [shutil.which(words[0], path=search_path()) or words[0]]
        for before, word in itertools.pairwise(words):
            if before not in _LOG_FLAGS and word.partition("=")[0] not in _LOG_FLAGS:
                named += [word, word.partition("=")[2]]
        in_its_folder = (Path(self.cwd or "", name) for name in named)
        paths = [path for path in in_its_folder if os.path.isfile(path) and os.access(path, os.R_OK)]  # noqa: PTH113
        note_inputs(paths)
        contents = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
        return [words, sorted(self.files.items()), contents]

    def start(self, context: LaunchContext, at: End, priority: int | None) -> None:
        if priority is not None and not self.is_opensm:
            raise UsageError(f"emu cannot tell {self.name} its priority; give that in its command")
        flags = [] if priority is None else ["--priority", str(priority)]
        files = dict(self.files)
        if self.is_opensm and not self.keeps_own_partitions and context.settings.partitions is not None:
            files[_PARTITIONS_FILE] = context.settings.partitions.data
            flags += ["--Pconfig", f"{FOLDER}/{_PARTITIONS_FILE}"]
        try:
            launcher = attrs.evolve(self, command=[*self.command, *flags], files=files)
            context.roster.add(_ProgramManager(context, at, launcher))
        except UsageError as error:
            raise NotStartedError(str(error)) from None


class _ProgramManager(ObservedManager):
    """The program dies with its node, and is started afresh when the node has power again."""

    def __init__(self, context: LaunchContext, at: End, launcher: ProgramLauncher) -> None:
        super().__init__(context.network, at, launcher.name)
        self._context = context
        self._launcher = launcher
        self._has_been_manager = False
        self._earlier_smps = 0
        self._earlier_log = ""
        self._program = self._launch()
        self._cleanup = context.cleanup.enter_context(contextlib.ExitStack())
        self._cleanup.callback(lambda: self._program.close())
        context.network.on_power_change.append(self._follow_power)
        self._cleanup.callback(context.network.on_power_change.remove, self._follow_power)

    @property
    def log(self) -> str:
        return self._earlier_log + (self._program.log or self._program.stdout + self._program.stderr)

    def stop(self) -> None:
        super().stop()
        self._cleanup.close()

    def work(self) -> Work:
        return Work(smps_sent=self._earlier_smps + self._program.smps_sent)

    def report(self) -> Report:
        choice = engine_choice(self._program.log)
        return attrs.evolve(super().report(), engine=choice.used or self.name, warnings=choice.warnings)

    def request_sweep(self) -> None:
        if not self._launcher.is_opensm:
            super().request_sweep()
        self._program.signal(signal.SIGHUP)

    def _launch(self) -> Program:
        network = self._context.network
        launcher = self._launcher
        return Program(
            network,
            self.at,
            launcher.command,
            name_for_seed=f"at {self.at} from {network.kernel.now_ns}",
            on_end=self._note_end,
            on_claim=self._note_claim,
            private_log=launcher.private_log,
            backtrace=launcher.backtrace,
            files=launcher.files,
            cwd=launcher.cwd,
        )

    def _follow_power(self, device: Device) -> None:
        if device.node.guid == self.at.guid:
            self._program.close()
            if device.powered:
                self._earlier_smps += self._program.smps_sent
                self._earlier_log = self.log
                self._program = self._launch()

    def _note_claim(self, holds_issm: bool) -> None:
        self._has_been_manager |= holds_issm

    def _note_end(self, ending: Ending) -> None:
        roster = self._context.roster
        roster.end(self)
        if ending.status == 0:
            roster.announce(self, "manager_released", {})
            return
        last_words = (self._program.stderr.strip() or self._program.stdout.strip()).splitlines()[-1:]
        message = ending.reason if ending.failure else ": ".join([ending.reason, *map(printable, last_words)])
        refused_its_command = ending.failure is None and not self._has_been_manager
        error = NotStartedError(message) if refused_its_command else ProgramError(message, self.log, ending.backtrace)
        self._context.network.kernel.raise_in(self._context.nursery, error)


async def run_to_its_end(
    context: LaunchContext, at: End, command: Sequence[PathLike | int]
) -> "subprocess.CompletedProcess[str]":
    """Run a tool on a port. One that claims the port, as `opensm -o` does, counts as a manager until it lets go."""
    network = context.network
    roster = context.roster
    device = network.devices[at.guid]
    if not device.powered:
        raise UsageError(f"{device.node.label} has no power")
    claims: list[ServedManager] = []

    def follow_claim(holds_issm: bool) -> None:
        if holds_issm:
            claims.append(ServedManager(network, roster, at, program.name, lambda: program.smps_sent))
            roster.add(claims[-1])
        elif claims:
            roster.end(claims.pop())

    def follow_power(changed: Device) -> None:
        if changed is device:
            program.kill()

    waiter = Waiter(network.kernel, "a program to end", patient=True)
    seed_name = f"at {at} from {network.kernel.now_ns}"
    program = Program(
        network, at, command, name_for_seed=seed_name, on_end=lambda _: waiter.wake(), on_claim=follow_claim
    )
    network.on_power_change.append(follow_power)
    try:
        await waiter.wait()
    finally:
        network.on_power_change.remove(follow_power)
        program.close()
        follow_claim(False)
    ending = program.ending
    assert ending is not None
    if ending.failure not in (None, Failure.CRASH):  # emu ended it, so it has no exit status
        raise ProgramError(ending.reason, program.log)
    return subprocess.CompletedProcess(program.command, ending.status, program.stdout, program.stderr)
