"""Runs one plan, and shrinks one that fails to the fewest faults that still fail in the same way."""

import re
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import trio

from emu.base.crashes import culprit_of, leaf_exceptions, own_frames
from emu.base.errors import EmuError, ProgramError, StuckError, UnsoundError
from emu.base.events import Event
from emu.base.files import as_bytes
from emu.fabric.model import Fabric
from emu.formats.tables.dumps import dump_files
from emu.launch.launcher import Launcher
from emu.scenario import lowlevel
from emu.scenario.config.user_code import Invariant, describe_crash
from emu.scenario.emulator import Emulator
from emu.scenario.faults.calls import Code
from emu.scenario.faults.kinds import KINDS
from emu.scenario.subnet import Subnet
from emu.study.hunt.script import Plan, script_text
from emu.study.rows import failure_text

_CAUSE = re.compile(r"a credit loop|(?<= \()[a-z][^()\d]+(?=\))")
"""The cause in an UnsoundError's message: a credit loop, or words in parentheses that hold no number."""
_TIME_LIMIT_S = 3600
"""The same as for `emu scenario`, so that a run that never ends is a failure that replays."""


@attrs.frozen
class Trial:
    """What came of running one plan."""

    struck: tuple[str, ...]
    """The kind of each fault that struck. A packet fault that met no packet is left out."""
    rare_paths: frozenset[str]
    """The rarely taken code paths (`RarePath`) that emu's manager took."""
    failure: str | None
    trace_digest: str
    symptom: str = ""
    """What failures of one kind have in common."""
    program_failed: bool = False
    evidence: Mapping[str, bytes] = attrs.Factory(dict)
    """The contents of files that explain a failure, by name."""


@attrs.frozen
class Bench:
    """The test bench that every run of one hunt shares. It runs plans, and can be sent to workers."""

    fabric: Fabric
    options: Mapping[str, Any]
    invariants: tuple[Invariant, ...] = ()
    served: tuple[str, ...] = ()
    """A command that is the manager, on the wall clock."""
    keeps_history: bool = True

    def run(self, plan: Plan, **names: object) -> Trial:
        """Run a plan. `names` become global variables of its script."""
        return self._execute(plan, names)[0]

    def run_for_evidence(self, plan: Plan) -> Trial:
        """Run a plan, and keep a capture, the managers' logs, the tables, and the backtrace of a crash."""
        options = dict(self.options)
        if isinstance(manager := options.get("manager"), Launcher):
            options["manager"] = manager.with_backtraces()
        with tempfile.TemporaryDirectory(prefix="emu-hunt-") as folder:
            capture = Path(folder, "capture.pcap")
            trial, net = self._execute(plan, {"OPTIONS": options}, capture)
            files = {} if net is None else {capture.name: capture.read_bytes(), **_logs(net), **_tables(net)}
        return attrs.evolve(trial, evidence={**trial.evidence, **files})

    def _execute(
        self, plan: Plan, names: Mapping[str, object], pcap: Path | None = None
    ) -> tuple[Trial, Subnet | None]:
        text = script_text(
            plan,
            "BENCH.fabric",
            {name: Code(f"OPTIONS[{name!r}]") for name in self.options},
            invariants=[Code(f"BENCH.invariants[{at}]") for at in range(len(self.invariants))],
            served=self.served,
        )
        script: dict[str, Any] = {"BENCH": self, "OPTIONS": self.options, "__name__": "hunt", **names}
        tasks_that_hit: set[str] = set()
        rare_paths: set[str] = set()
        errors: list[BaseException] = []

        def note(event: Event) -> None:
            rare_paths.update(event.details.get("rare_paths", ()))
            if event.details.get("packets_hit"):
                tasks_that_hit.add(trio.lowlevel.current_task().name.rpartition(".")[2])

        emulator = Emulator(plan.seed, time_limit_s=_TIME_LIMIT_S, on_event=note, pcap=pcap, history=self.keeps_history)
        try:
            exec(compile(text, f"<seed {plan.seed}>", "exec"), script)
            emulator.execute(script["scenario"])
        except Exception as error:  # a crash in the manager or an engine is a finding like any other
            errors = sorted(leaf_exceptions(error), key=lambda leaf: (not isinstance(leaf, ProgramError), str(leaf)))
        kinds = {task: fault.kind for task, fault in plan.named_faults.items()}
        struck = (kind for task, kind in kinds.items() if not KINDS[kind].strikes_packets or task in tasks_that_hit)
        of_programs = [error for error in errors if isinstance(error, ProgramError)]
        backtraces = "\n".join(error.backtrace for error in of_programs if error.backtrace)
        trial = Trial(
            struck=tuple(struck),
            rare_paths=frozenset(rare_paths),
            failure="\n".join(map(_describe, errors)) if errors else None,
            trace_digest=emulator.trace_digest,
            symptom=_symptom(errors[0]) if errors else "",
            program_failed=bool(of_programs),
            evidence={"backtrace.txt": backtraces.encode()} if backtraces else {},
        )
        return trial, lowlevel.last_subnet(emulator)


def shrink(plan: Plan, trial: Trial, run: Callable[[Plan], Trial]) -> tuple[Plan, Trial]:
    """Replace the plan by the first simpler plan that fails with the same symptom, until there is none."""
    tried = set[str]()
    while True:
        for simpler in _simpler_plans(plan):
            if repr(simpler) not in tried:
                tried.add(repr(simpler))
                if (outcome := run(simpler)).symptom == trial.symptom:
                    plan, trial = simpler, outcome
                    break
        else:
            return plan, trial


def _simpler_plans(plan: Plan) -> Iterator[Plan]:
    """Plans that each drop something: the traffic, all faults, half of them, a quarter..., an option, or a wait."""
    if plan.traffic is not None:
        yield attrs.evolve(plan, traffic=None)
    faults = plan.faults
    size = len(faults)
    while size:
        for start in range(0, len(faults), size):
            yield attrs.evolve(plan, faults=faults[:start] + faults[start + size :])
        size = (size + 1) // 2 if size > 1 else 0
    needs_partitions = any(KINDS[fault.kind].needs_partitions for fault in faults)
    for name in (name for name in plan.options if name != "partitions" or not needs_partitions):
        yield attrs.evolve(plan, options={other: value for other, value in plan.options.items() if other != name})
    for at, fault in enumerate(faults):
        if fault.trigger is not None or fault.delay_s:
            at_once = attrs.evolve(fault, trigger=None, delay_s=0.0)
            yield attrs.evolve(plan, faults=(*faults[:at], at_once, *faults[at + 1 :]))


def _describe(error: BaseException) -> str:
    culprit = culprit_of(error)
    return describe_crash(culprit, error) if culprit and not isinstance(error, EmuError) else failure_text(error)


def _symptom(error: BaseException) -> str:
    """A text that is the same for failures of one kind.

    For a failure that emu detected, it is the start of the message without numbers and node names. For any other
    error, it is the type and the line that raised it.
    """
    if isinstance(error, UnsoundError | ProgramError | StuckError):
        line = str(error).partition("\n")[0]
        head = re.sub(r"(?<!\w)\d[\d,.]*", "N", line.partition(": ")[0])
        head = re.sub(r"(?<= of )\S+(?= (?:is|are) not)|; .*", "", head)  # such parts name nodes
        cause = _CAUSE.search(line.partition(": ")[2]) if isinstance(error, UnsoundError) else None
        return f"{head}: {cause[0]}" if cause else head
    while not own_frames(error) and error.__cause__ is not None:
        error = leaf_exceptions(error.__cause__)[0]
    frames = own_frames(error) or traceback.extract_tb(error.__traceback__)
    return type(error).__name__ + "".join(f" at {Path(frame.filename).name}:{frame.lineno}" for frame in frames[-1:])


def _logs(net: Subnet) -> dict[str, bytes]:
    """If several ports have had a manager, each log is named for its port."""
    logs = [(at, log) for at, log in lowlevel.manager_logs(net).items() if log]
    return {
        f"manager-{at.guid:#018x}-{at.port}.log" if len(logs) > 1 else "manager.log": log.encode(errors="replace")
        for at, log in logs
    }


def _tables(net: Subnet) -> dict[str, bytes]:
    held = lowlevel.held_now(net)
    writers = {name: write for name, write in dump_files(held.fabric, held.tables).items() if write is not None}
    return {f"tables/{name}": b"".join(map(as_bytes, write())) for name, write in writers.items()}
