"""A plan as a scenario script. A trial runs this text too, so a saved script replays it packet for packet."""

import ast
import functools
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

from emu.base.text import printable
from emu.base.version import VERSION
from emu.study.hunt.plan import Call, Code, Fault, Plan

SCRIPT_FORMAT = 1

_TRIGGER_PATIENCE_S = 15
"""A trigger that has not fired by then no longer holds its fault back."""
_TRAFFIC_BURSTS = 3
_TRAFFIC_RETRIES = 12
"""About four seconds of back-off, so that sends both outlast faults and give up on them."""
_IMPORTS = {
    "contextlib.": "import contextlib",
    "pickle.": "import pickle",
    "Callable[": "from collections.abc import Awaitable, Callable",
    "Path(": "from pathlib import Path",
    ": Any": "from typing import Any",
    "attrs.": "import attrs",
    "": "import trio",
}


def script_text(plan: Plan, fabric: str, options: Mapping[str, Any], command: Sequence[str], failure: str) -> str:
    """`fabric` is Python that gives a Fabric. With a `command`, that program is the manager."""
    steps = "\n".join(_functions(plan, options, command))
    copies = [source for name, source in _helper_sources().items() if f"{name}(" in steps]
    body = "\n\n".join([f"FABRIC = {fabric}\n", *copies, steps.lstrip()])
    lines = [f"# emu scenario, format {SCRIPT_FORMAT}. Found by the hunt of emu {VERSION}, with seed {plan.seed}:"]
    lines += [f"#   {printable(line)}" for line in failure.split("\n")]
    lines += ["", *(line for sign, line in _IMPORTS.items() if sign in body), "", "import emu", "", body]
    return "\n".join(lines) + "\n"


def task_name(number: int) -> str:
    return f"fault_{number}"


@functools.cache
def _helper_sources() -> dict[str, str]:
    """They are read as text: like a user's script they import `emu`, which imports this module."""
    text = resources.files("emu.study.hunt").joinpath("helpers.py").read_text("utf-8")
    functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return dict(sorted((node.name, f"{ast.get_source_segment(text, node)}\n") for node in functions))


def _functions(plan: Plan, options: Mapping[str, Any], command: Sequence[str]) -> Iterator[str]:
    for number, fault in enumerate(plan.faults, 1):
        yield from ("", "", f"async def {task_name(number)}(net: emu.Subnet) -> None:")
        yield from (f"    {line}" for line in _steps(fault))
    if plan.traffic is not None:
        yield from ("", "", "async def traffic(net: emu.Subnet) -> None:")
        yield f"    settings = emu.RxdSettings(max_retries={_TRAFFIC_RETRIES})"
        yield f"    for _ in range({_TRAFFIC_BURSTS}):"
        yield f"        result = await {str(plan.traffic).removesuffix(')')}, settings=settings)"
        yield "        if result.breaches:"
        yield '            raise emu.UnsoundError(f"delivery was not reliable: {result.breaches[0]}")'
        yield from ("        with trio.move_on_after(1):", '            await net.until_event("fault")')
    yield from (
        "",
        "",
        "async def scenario(emulator: emu.Emulator) -> None:",
        "    async with emulator.run(",
        "        FABRIC,",
    )
    for name, value in {
        **options,
        **plan.options,
        **({"manager": False} if command else {}),
        "seed": plan.seed,
    }.items():
        yield f"        {name}={value!r},"
    if command:
        serving = Call("emu.serving", (Code("net"),), {"at": options["manager_at"]})
        yield f"    ) as net, {serving} as server, {Call('server.start', tuple(command))}:"
    else:
        yield "    ) as net:"
    if not plan.from_power_on:
        yield "        await net.settle()"
    tasks = [*map(task_name, range(1, len(plan.faults) + 1)), *["traffic"] * (plan.traffic is not None)]
    if tasks:
        yield "        async with trio.open_nursery() as nursery:"
        yield from (f"            nursery.start_soon({task}, net)" for task in tasks)
    if plan.calm_s:
        yield f"        await trio.sleep({plan.calm_s:g})"
    yield from ("        await net.settle()", "        net.assert_healed()")


def _steps(fault: Fault) -> Iterator[str]:
    if fault.delay_s:
        yield f"await trio.sleep({fault.delay_s!r})"
    if fault.trigger is not None:
        yield from (f"with trio.move_on_after({_TRIGGER_PATIENCE_S}):", f"    await {fault.trigger}")
    if fault.is_block:
        yield from (f"async with {fault.begin}:", f"    await trio.sleep({fault.duration_s!r})")
        return
    yield f"await {fault.begin}"
    if fault.end is not None:
        yield from (f"await trio.sleep({fault.duration_s!r})", f"await {fault.end}")
