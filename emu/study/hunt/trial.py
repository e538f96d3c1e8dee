"""Running one plan. `script.py` writes out the very same steps."""

import attrs
import trio

from emu.base.errors import UnsoundError
from emu.base.events import Event
from emu.fabric.model import Fabric
from emu.host.rxd.context import RxdSettings
from emu.scenario.emulator import Emulator
from emu.scenario.options import Options
from emu.scenario.subnet import Subnet
from emu.study.hunt.plan import HEALING_S, TRAFFIC_BURSTS, TRAFFIC_RETRIES, TRIGGER_PATIENCE_S, Call, Fault, Plan
from emu.study.rows import failure_text


@attrs.frozen
class Trial:
    faults_injected: int
    """Those that struck. A packet fault that met no packet does not count."""
    failure: str | None
    trace_digest: str


def run_plan(fabric: Fabric, options: Options, plan: Plan) -> Trial:
    struck, failure = 0, None

    def count(event: Event) -> None:
        nonlocal struck
        struck += event.details.get("packets_hit", 0) > 0

    async def inflict(net: Subnet, fault: Fault) -> None:
        nonlocal struck
        await _inflict(net, fault)
        struck += not fault.is_block

    async def scenario(emulator: Emulator) -> None:
        async with emulator.run(fabric, **(options | {"max_smps": plan.max_smps})) as net:
            if not plan.from_power_on:
                await net.settle()
            async with trio.open_nursery() as nursery:
                for fault in plan.faults:
                    nursery.start_soon(inflict, net, fault)
                if plan.traffic is not None:
                    nursery.start_soon(_talk, net, plan.traffic)
            await trio.sleep(HEALING_S)
            await net.settle()
            net.assert_healed()

    emulator = Emulator(plan.seed, time_limit_s=None, on_event=count)
    try:
        emulator.execute(scenario)
    except Exception as error:  # a crash in the manager or an engine is a finding like any other
        failure = _describe(error)
    return Trial(struck, failure, emulator.trace_digest)


async def _inflict(net: Subnet, fault: Fault) -> None:
    if fault.delay_s:
        await trio.sleep(fault.delay_s)
    if fault.trigger is not None:
        with trio.move_on_after(TRIGGER_PATIENCE_S):
            await _make(net, fault.trigger)
    if fault.is_block:
        async with getattr(net, fault.begin.method)(**fault.begin.keywords):
            await trio.sleep(fault.duration_s)
        return
    await _make(net, fault.begin)
    if fault.end is not None:
        await trio.sleep(fault.duration_s)
        await _make(net, fault.end)


async def _talk(net: Subnet, traffic: Call) -> None:
    settings = RxdSettings(max_retries=TRAFFIC_RETRIES)
    for _ in range(TRAFFIC_BURSTS):
        result = await net.traffic(*traffic.arguments, **traffic.keywords, settings=settings)
        if result.breaches:
            raise UnsoundError(f"delivery was not reliable: {result.breaches[0]}")
        with trio.move_on_after(1):
            await net.until_event("fault")


async def _make(net: Subnet, call: Call) -> None:
    await getattr(net, call.method)(*call.arguments, **call.keywords)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(_describe, error.exceptions))
    return failure_text(error)
