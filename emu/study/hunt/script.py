"""A plan as a scenario script that makes the same calls at the same instants."""

import inspect
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from emu.base.text import printable
from emu.base.version import VERSION
from emu.fabric.model import Node
from emu.scenario.options import FILE_OPTIONS, ORDER_OPTIONS
from emu.study.hunt.plan import HEALING_S, TRAFFIC_BURSTS, TRAFFIC_RETRIES, TRIGGER_PATIENCE_S, Fault, Plan

SCRIPT_FORMAT = 1


def script_text(plan: Plan, fabric_expression: str, options: Mapping[str, Any], failure: str) -> str:
    """`fabric_expression` is Python that gives the fabric; it may use `Path`."""
    return "\n".join(_lines(plan, fabric_expression, options, failure)) + "\n"


def _lines(plan: Plan, fabric_expression: str, options: Mapping[str, Any], failure: str) -> Iterator[str]:
    yield f"# emu scenario, format {SCRIPT_FORMAT}. Found by the hunt of emu {VERSION}, with seed {plan.seed}:"
    yield from (f"#   {printable(line)}" for line in failure.split("\n"))
    yield from ("", "from pathlib import Path", "") if "Path(" in fabric_expression else ("",)
    yield from ("import trio", "", "import emu")
    for number, fault in enumerate(plan.faults, 1):
        yield from ("", "", f"async def fault_{number}(net: emu.Subnet) -> None:")
        yield from (f"    {line}" for line in _steps(fault))
    if plan.traffic is not None:
        yield from ("", "", "async def traffic(net: emu.Subnet) -> None:")
        yield f"    settings = emu.RxdSettings(max_retries={TRAFFIC_RETRIES})"
        yield f"    for _ in range({TRAFFIC_BURSTS}):"
        yield f"        result = await {str(plan.traffic).removesuffix(')')}, settings=settings)"
        yield "        assert not result.breaches, result.breaches"
        yield from ("        with trio.move_on_after(1):", '            await net.until_event("fault")')
    yield from ("", "", "async def scenario(emulator: emu.Emulator) -> None:", "    async with emulator.run(")
    yield f"        {fabric_expression},"
    for name, value in {**options, "max_smps": plan.max_smps, "seed": plan.seed}.items():
        yield f"        {name}={_literal(name, value)!r},"
    yield "    ) as net:"
    if not plan.from_power_on:
        yield "        await net.settle()"
    tasks = [f"fault_{number}, net" for number in range(1, len(plan.faults) + 1)]
    tasks += ["traffic, net"] if plan.traffic else []
    if tasks:
        yield "        async with trio.open_nursery() as nursery:"
        yield from (f"            nursery.start_soon({task})" for task in tasks)
    yield from (f"        await trio.sleep({HEALING_S})", "        await net.settle()", "        net.assert_healed()")


def _steps(fault: Fault) -> Iterator[str]:
    if fault.delay_s:
        yield f"await trio.sleep({fault.delay_s!r})"
    if fault.trigger is not None:
        yield from (f"with trio.move_on_after({TRIGGER_PATIENCE_S}):", f"    await {fault.trigger}")
    if fault.is_block:
        yield from (f"async with {fault.begin}:", f"    await trio.sleep({fault.duration_s!r})")
        return
    yield f"await {fault.begin}"
    if fault.end is not None:
        yield from (f"await trio.sleep({fault.duration_s!r})", f"await {fault.end}")


def _literal(name: str, value: Any) -> Any:
    """An option as a script can state it, from whichever folder it is run."""
    if name in ("engine", "manager") and callable(value):
        source = inspect.getsourcefile(value) if inspect.isfunction(value) else None
        return f"{Path(source).resolve() if source else 'FILE.py'}:{getattr(value, '__name__', 'FUNCTION')}"
    if name in ("engine", "manager") and ".py:" in str(value):
        source, _, function = value.rpartition(":")
        return f"{Path(source).resolve()}:{function}"
    if name in FILE_OPTIONS and isinstance(value, str | os.PathLike):
        return str(Path(value).resolve())
    if name in ORDER_OPTIONS and isinstance(value, str | os.PathLike) and os.path.isfile(value):  # noqa: PTH113
        return value if value in ("discovery", "guid", "random") else str(Path(value).resolve())
    if isinstance(value, Node):
        return value.guid
    if isinstance(value, Mapping):
        return {_literal("", key): item for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(_literal("", item) for item in value)
    return value
