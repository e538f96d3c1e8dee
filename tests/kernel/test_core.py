import pytest
import trio

from emu.base.errors import StuckError, UsageError
from emu.kernel import Kernel, Mailbox, Waiter


def run(main, kernel=None):
    kernel = kernel or Kernel()

    async def supervised():
        async with kernel.running() as nursery:
            return await main(kernel, nursery)

    return trio.run(supervised, clock=kernel, instruments=[kernel])


def test_trio_asks_for_a_sleep_time_only_when_no_task_can_run():
    """The kernel rests on this, and trio does not promise it."""
    runnable = []

    class Watching(Kernel):
        def deadline_to_sleep_time(self, deadline):
            runnable.append(trio.lowlevel.current_statistics().tasks_runnable)
            return super().deadline_to_sleep_time(deadline)

    async def main(kernel, nursery):
        for delay in (0, 0, 1, 1, 2):
            nursery.start_soon(trio.sleep, delay)
        await trio.sleep(3)

    run(main, Watching())
    assert set(runnable) == {0}


def test_events_run_by_time_then_by_order_and_letters_are_read_by_their_own_tasks():
    async def main(kernel, nursery):
        log, mailboxes = [], {name: Mailbox(kernel) for name in "ab"}

        async def read(mailbox):
            await mailbox.open()
            while True:
                label = await mailbox.receive()
                log.append((label, kernel.now_ns, trio.lowlevel.current_task().name))

        for name, mailbox in mailboxes.items():
            nursery.start_soon(read, mailbox, name=name)
        for time_ns, name, label in ((30, "a", 3), (10, "b", 1), (10, "a", 2), (2000, "b", 4)):
            kernel.call_at(time_ns, mailboxes[name].put, label)
        await trio.sleep(1e-6)
        return log, kernel.now_ns

    assert run(main) == ([(1, 10, "b"), (2, 10, "a"), (3, 30, "a")], 1000)


def test_tasks_that_wake_together_pass_the_gate_in_spawn_order():
    async def main(kernel, nursery):
        order = []

        async def racer(number):
            await trio.sleep(1)
            await kernel.gate()
            order.append(number)

        async with trio.open_nursery() as racers:
            for number in range(8):
                racers.start_soon(racer, number)
        return order

    assert all(run(main) == list(range(8)) for _ in range(10))


def test_a_woken_task_acts_before_the_next_event_of_that_instant():
    async def main(kernel, nursery):
        waiter, log = Waiter(kernel, "the event"), []
        kernel.call_at(5, Waiter.wake, waiter)
        kernel.call_at(5, log.append, "event")
        await waiter.wait()
        log.append("task")
        await trio.sleep(1)
        return log

    assert run(main) == ["task", "event"]


def test_timeouts_work_in_virtual_time():
    async def main(kernel, nursery):
        with trio.move_on_after(86_400.1) as scope:
            await Waiter(kernel, "nothing").wait()
        return scope.cancelled_caught, trio.current_time()

    assert run(main) == (True, 86_400.1)


def test_an_error_in_an_event_reaches_the_caller_unwrapped():
    async def main(kernel, nursery):
        kernel.call_at(1, lambda _: 1 / 0)
        await trio.sleep(1)

    with pytest.raises(ZeroDivisionError):
        run(main)


@pytest.mark.parametrize("ticking", [False, True])
def test_waiting_for_what_never_comes_is_an_error(ticking):
    async def main(kernel, nursery):
        def tick(_):
            kernel.call_at(kernel.now_ns + 10**10, tick)

        if ticking:
            tick(None)
        await Waiter(kernel, "a letter").wait()

    with pytest.raises(StuckError, match=r"main \(test_core.py:\d+\) waits for a letter"):
        run(main)


async def test_a_kernel_that_is_not_the_clock_is_refused():
    with pytest.raises(UsageError, match="clock"):
        async with Kernel().running():
            pass


def test_no_event_runs_after_one_that_raises_in_a_nursery():
    later = []

    async def main(kernel, nursery):
        kernel.call_at(1, lambda _: kernel.raise_in(nursery, UsageError("from an event")))
        kernel.call_at(2, later.append)
        await trio.sleep(1)

    with pytest.raises(UsageError, match="from an event"):
        run(main)
    assert later == []
