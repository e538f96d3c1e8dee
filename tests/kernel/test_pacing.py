import time

import pytest
import trio

from emu import kernel as pacing
from emu.kernel import PacedKernel


def run(body):
    kernel = PacedKernel()

    async def main():
        async with kernel.running():
            return await body(kernel)

    return trio.run(main, clock=kernel, instruments=[kernel])


def test_time_jumps_outside_the_block_and_keeps_to_the_wall_clock_inside():
    async def body(kernel):
        await trio.sleep(86_400)
        start, fired = time.monotonic(), []
        with kernel.paced():
            kernel.call_at(kernel.now_ns + 50_000_000, lambda _: fired.append(time.monotonic() - start))
            await trio.sleep(0.1)
        slept = time.monotonic() - start
        await trio.sleep(86_400)
        return fired, slept, trio.current_time()

    [fired], slept, now = run(body)
    assert fired >= 0.045 and slept >= 0.095
    assert now == pytest.approx(2 * 86_400 + 0.1, abs=1e-6)


def test_waiting_for_the_outside_world_is_not_being_stuck_and_its_time_counts():
    async def body(kernel):
        with kernel.paced():
            await trio.to_thread.run_sync(time.sleep, 0.05)
            kernel.catch_up()
            return kernel.now_ns

    assert run(body) >= 50_000_000


def test_time_lost_to_a_busy_emulation_is_not_made_up_by_a_jump():
    async def body(kernel):
        with kernel.paced():
            time.sleep(0.2)
            await trio.sleep(0.001)
            start = time.monotonic()
            await trio.sleep(0.1)
            return time.monotonic() - start

    assert run(body) >= 0.1 - (pacing._MOST_LAG_NS + 2 * pacing._MOST_LEAD_NS) / 1e9 - 0.01
