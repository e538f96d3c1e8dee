"""Running one plan, and finding the fewest of its faults that still fail."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import trio

from emu.base.events import Event
from emu.fabric.model import Fabric
from emu.scenario.emulator import Emulator
from emu.study.hunt.faults import KINDS
from emu.study.hunt.plan import Code, Plan
from emu.study.hunt.script import script_text, task_name
from emu.study.rows import failure_text

_TIME_LIMIT_S = 3600
"""As for a script, so that a run that never ends is a failure that replays, and not a hunt that hangs."""


@attrs.frozen
class Trial:
    struck: tuple[str, ...]
    """The kind of each fault that struck. A packet fault that met no packet did not."""
    rare_paths: frozenset[str]
    failure: str | None
    trace_digest: str


def run_plan(fabric: Fabric, options: Mapping[str, Any], command: tuple[str, ...], plan: Plan) -> Trial:
    text = script_text(plan, "GIVEN_FABRIC", {name: Code(f"GIVEN[{name!r}]") for name in options}, command, "")
    script: dict[str, Any] = {"GIVEN_FABRIC": fabric, "GIVEN": options, "__name__": "hunt"}
    tasks_that_hit, rare_paths, failure = set[str](), set[str](), None

    def note(event: Event) -> None:
        rare_paths.update(event.details.get("rare_paths", ()))
        if event.details.get("packets_hit"):
            tasks_that_hit.add(trio.lowlevel.current_task().name.rpartition(".")[2])

    emulator = Emulator(plan.seed, time_limit_s=_TIME_LIMIT_S, on_event=note)
    try:
        exec(compile(text, f"<seed {plan.seed}>", "exec"), script)
        emulator.execute(script["scenario"])
    except Exception as error:  # a crash in the manager or an engine is a finding like any other
        failure = _describe(error)
    numbered = enumerate(plan.faults, 1)
    struck = (fault.kind for at, fault in numbered if not fault.strikes_packets or task_name(at) in tasks_that_hit)
    return Trial(tuple(struck), frozenset(rare_paths), failure, emulator.trace_digest)


def shrink(plan: Plan, trial: Trial, run: Callable[[Plan], Trial]) -> tuple[Plan, Trial]:
    """Take the first simpler plan that fails too, until there is none. No one fault can then be left out."""
    tried = set[str]()
    while True:
        for simpler in _simpler_plans(plan):
            if repr(simpler) not in tried:
                tried.add(repr(simpler))
                if (outcome := run(simpler)).failure:
                    plan, trial = simpler, outcome
                    break
        else:
            return plan, trial


def _simpler_plans(plan: Plan) -> Iterator[Plan]:
    """The boldest first: without all the faults, then without each half, each quarter, and so on."""
    if plan.traffic is not None:
        yield attrs.evolve(plan, traffic=None)
    faults, size = plan.faults, len(plan.faults)
    while size:
        for start in range(0, len(faults), size):
            yield attrs.evolve(plan, faults=faults[:start] + faults[start + size :])
        size = (size + 1) // 2 if size > 1 else 0
    needs_partitions = any(KINDS[fault.kind].needs_partitions for fault in faults if fault.kind)
    for name in (name for name in plan.options if name != "partitions" or not needs_partitions):
        yield attrs.evolve(plan, options={other: value for other, value in plan.options.items() if other != name})
    for at, fault in enumerate(faults):
        if fault.trigger is not None or fault.delay_s:
            at_once = attrs.evolve(fault, trigger=None, delay_s=0.0)
            yield attrs.evolve(plan, faults=(*faults[:at], at_once, *faults[at + 1 :]))


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(_describe, error.exceptions))
    return failure_text(error)
