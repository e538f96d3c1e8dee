"""A plan of faults, and its text as a scenario script.

A trial runs this very text, so a saved script replays its find packet for packet. Each fault is a task of its own. When
all have ended, the script gives the manager time to heal (`Plan.calm_s`), and asserts that the fabric has healed.
"""

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import attrs

from emu.base.text import printable
from emu.base.version import VERSION
from emu.scenario.faults.calls import Call, Code, Fault, call
from emu.scenario.faults.kinds import KINDS

SCRIPT_FORMAT = 1

_TRIGGER_PATIENCE_S = 15
"""How long a fault waits for its trigger, such as the nth SMP, before it begins anyway."""
_TRAFFIC_BURSTS = 3
_TRAFFIC_RETRIES = 12
"""About four seconds of back-off, so that sends survive the short faults, and give up during the long ones."""
_IMPORTS = {
    "contextlib.": "import contextlib",
    "pickle.": "import pickle",
    "Callable[": "from collections.abc import Awaitable, Callable",
    "Path(": "from pathlib import Path",
    ": Any": "from typing import Any",
    "attrs.": "import attrs",
    "": "import trio",
}
"""For each piece of text that a script may hold, the import that it then needs."""


@attrs.frozen
class Plan:
    """All that a seed decides about its run."""

    seed: int
    faults: tuple[Fault, ...]
    from_power_on: bool
    """Whether the faults start during the first sweep, and not after it."""
    options: Mapping[str, Any] = attrs.Factory(dict)
    """The options of the run that were drawn for this seed."""
    traffic: Call | None = None
    """The call that sends traffic. It is made at the start, and again after each of the next few faults."""
    heals_within_s: float = 0.0
    """How long the manager has to heal, after the last fault has ended and the last late packet has landed."""
    promises: tuple[str, ...] = ()
    """The names that are given to `net.require`."""

    @property
    def named_faults(self) -> dict[str, Fault]:
        return {f"fault_{number}": fault for number, fault in enumerate(self.faults, 1)}

    @property
    def calm_s(self) -> float:
        """The wait after the last fault: the longest delay of a packet, plus the time to heal."""
        keywords = (fault.begin.keywords for fault in self.faults)
        return self.heals_within_s + max(
            (each.get("delay_s", 0) + each.get("jitter_s", 0) for each in keywords), default=0
        )


def script_text(
    plan: Plan,
    fabric: str,
    options: Mapping[str, Any],
    *,
    invariants: Sequence[object] = (),
    served: Sequence[str] = (),
    failure: str = "",
) -> str:
    """`fabric` is a Python expression for the fabric. A `served` command is the manager, on the wall clock."""
    steps = "\n".join([*_tasks(plan), *_scenario(plan, options, invariants, served)])
    copies = [source for name, source in _helper_sources().items() if re.search(rf"(?<![\w.]){name}\(", steps)]
    body = "\n\n".join([f"FABRIC = {fabric}\n", *copies, steps.lstrip()])
    lines = [f"# emu scenario, format {SCRIPT_FORMAT}. Found by the hunt of emu {VERSION}, with seed {plan.seed}:"]
    lines += [f"#   {printable(line)}" for line in failure.split("\n")]
    lines += ["", *(line for sign, line in _IMPORTS.items() if sign in body), "", "import emu", "", body]
    return "\n".join(lines) + "\n"


@functools.cache
def _helper_sources() -> dict[str, str]:
    """The source of each function in `helpers`.

    That module is read as text, since it imports `emu` as a script does.
    """
    text = resources.files("emu.study.hunt").joinpath("helpers.py").read_text("utf-8")
    functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return dict(sorted((node.name, f"{ast.get_source_segment(text, node)}\n") for node in functions))


def _tasks(plan: Plan) -> Iterator[str]:
    for name, fault in _fault_tasks(plan).items():
        yield from ("", "", f"async def {name}(net: emu.Subnet) -> None:")
        yield from _indented(_fault_steps(fault))
    if plan.traffic is not None:
        yield from ("", "", "async def traffic(net: emu.Subnet) -> None:")
        yield f"    settings = emu.RxdSettings(max_retries={_TRAFFIC_RETRIES})"
        yield f"    for _ in range({_TRAFFIC_BURSTS}):"
        yield f"        result = await {str(plan.traffic).removesuffix(')')}, settings=settings)"
        yield "        if result.breaches:"
        yield '            raise emu.UnsoundError(f"delivery was not reliable: {result.breaches[0]}")'
        yield from ("        with trio.move_on_after(1):", '            await net.until_event("fault")')


def _fault_tasks(plan: Plan) -> dict[str, Fault]:
    """The faults that run as tasks, by name. The others are there before the manager starts."""
    return {name: fault for name, fault in plan.named_faults.items() if not KINDS[fault.kind].is_left_behind}


def _scenario(
    plan: Plan, options: Mapping[str, Any], invariants: Sequence[object], served: Sequence[str]
) -> Iterator[str]:
    yield from ("", "", "async def scenario(emulator: emu.Emulator) -> None:", "    async with emulator.run(")
    yield "        FABRIC,"
    keywords = {**options, **plan.options, **({"manager": False} if served else {}), "seed": plan.seed}
    yield from (f"        {name}={value!r}," for name, value in keywords.items())
    yield "    ) as net:"
    steps = list(_main_steps(plan, invariants))
    if served:
        serving = call("emu.serving", Code("net"), at=options["manager_at"])
        steps = [f"async with {serving} as server, {call('server.start', *served)}:", *_indented(steps)]
    left_behind = [f"await {fault.begin}" for fault in plan.faults if KINDS[fault.kind].is_left_behind]
    yield from _indented(_indented([*left_behind, *steps]))


def _main_steps(plan: Plan, invariants: Sequence[object]) -> Iterator[str]:
    if plan.promises:
        yield str(call("net.require", *plan.promises))
    if not plan.from_power_on:
        yield "await net.settle()"
    tasks = list(_fault_tasks(plan))
    if plan.traffic is not None:
        tasks.append("traffic")
    if tasks:
        yield "async with trio.open_nursery() as nursery:"
        yield from (f"    nursery.start_soon({task}, net)" for task in tasks)
    if plan.calm_s:
        yield f"await trio.sleep({plan.calm_s:g})"
    yield from ("await net.settle()", "net.assert_healed()", "await net.assert_delivery()")
    yield from (f"await net.assert_invariant({invariant!r})" for invariant in invariants)


def _fault_steps(fault: Fault) -> Iterator[str]:
    if fault.delay_s:
        yield f"await trio.sleep({fault.delay_s!r})"
    if fault.trigger is not None:
        yield from (f"with trio.move_on_after({_TRIGGER_PATIENCE_S}):", f"    await {fault.trigger}")
    if KINDS[fault.kind].is_block:
        yield from (f"async with {fault.begin}:", f"    await trio.sleep({fault.duration_s!r})")
        return
    yield f"await {fault.begin}"
    if fault.end is not None:
        yield from (f"await trio.sleep({fault.duration_s!r})", f"await {fault.end}")


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
