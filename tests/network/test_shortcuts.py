"""A fault in mid-sweep has the same effect whether or not SMPs take short cuts."""

from contextlib import nullcontext

import pytest
import trio

import emu

SMPS_OF_A_BRING_UP = 80
# The SMP that was just sent is then on its first cable, on a later one, with the agent, or on its way back.
DELAYS_S = (0, 200e-9, 500e-9, 2e-6, 3.5e-6)


async def cut(net):
    await net.cut("sw-1:1")


async def flap(net):
    await net.flap("sw-1:1", down_s=0)


async def reboot(net):
    await net.reboot("sw-2", down_s=1e-6)


async def hang(net):
    await net.hang("sw-2")
    await trio.sleep(1e-4)
    await net.resume("sw-2")


async def lose_packets(net):
    async with net.faults(cable="sw-1:1", loss=1):
        await trio.sleep(1e-5)


def trace_digest(fault, smp, delay_s, *, cable_by_cable):
    """A rule on the manager's cable, even one that does nothing, keeps every SMP off the short cuts."""

    async def scenario(emulator):
        async with (
            emulator.run("mesh:4") as net,
            net.faults(cable="host-0") if cable_by_cable else nullcontext(),
            net.slow("sw-2", service_s=4e-6),  # it still holds requests when their route breaks
        ):
            await net.until_smp(smp)
            await trio.sleep(delay_s)
            await fault(net)
            await net.settle()
        return emulator.trace_digest

    return emu.Emulator().execute(scenario)


@pytest.mark.parametrize("fault", [cut, flap, reboot, hang, lose_packets])
def test_the_trace_is_that_of_going_cable_by_cable(fault):
    digests = set()
    for smp in range(10, SMPS_OF_A_BRING_UP, 3):
        delay_s = DELAYS_S[smp % len(DELAYS_S)]
        quick = trace_digest(fault, smp, delay_s, cable_by_cable=False)
        assert quick == trace_digest(fault, smp, delay_s, cable_by_cable=True), (smp, delay_s)
        digests.add(quick)
    assert len(digests) > 10
