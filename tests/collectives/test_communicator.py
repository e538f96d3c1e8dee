"""Collectives over RxD on an emulated fabric."""

import numpy as np
import pytest
import trio
from hypothesis import given, settings, strategies as st

import emu
from emu.collectives.names import COMPONENTS, HAN_ALGORITHMS
from emu.host.rxd.context import PeerUnreachableError, RxdSettings
from tests.collectives.cases import cases

TREE = "fattree:radix=4,levels=2"
ROWS = np.arange(16 * 4096, dtype=np.int32).reshape(16, 4096)


async def perform(world, case):
    if case.collective == "barrier":
        return await world.barrier()
    options = {"op": case.operation} if "reduce" in case.collective else {}
    if "all" not in case.collective:
        options["root"] = case.root
    return await getattr(world, case.collective)(case.data, **options)


async def open_world(net, **options):
    """Two ranks on each of the eight hosts, with their connections made."""
    world = await emu.Communicator.open(net, ranks_per_host=2, **options)
    await world.allreduce(ROWS)
    return world


def assert_summed(result):
    assert np.array_equal(result.values, [ROWS.sum(axis=0)] * len(ROWS))


async def after(delay_s, action, *arguments):
    await trio.sleep(delay_s)
    await action(*arguments)


@pytest.mark.parametrize("loss", [0, 0.05])
@pytest.mark.parametrize("collective", HAN_ALGORITHMS)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data(), seed=st.integers(0, 1000))
def test_every_collective_with_every_component_equals_numpy(collective, loss, data, seed):
    case = data.draw(cases(collective, 6, st.integers(0, 40) | st.sampled_from([1100, 2049])))

    async def scenario(emulator):
        async with emulator.run(TREE) as net:
            hosts = [f"host-{number}" for number in case.hosts]
            world = await emu.Communicator.open(net, hosts, rules=case.rules, segment_bytes=case.segment_bytes)
            async with net.faults(loss=loss):
                for component in COMPONENTS:
                    case.assert_right((await perform(world.using(component=component), case)).values)

    emu.Emulator(seed).execute(scenario)


def test_a_run_with_racing_calls_and_faults_repeats_bit_for_bit():
    async def scenario(emulator):
        times_ns = {}

        async def call(world, name):
            times_ns[name] = (await getattr(world, name)(ROWS[:, :600])).rank_times_ns

        async with emulator.run(TREE) as net:
            world = await open_world(net)
            async with net.faults(loss=0.05, duplicate=0.05, corrupt=0.02), trio.open_nursery() as nursery:
                for name in ("allreduce", "gather", "allgather"):
                    nursery.start_soon(call, world, name)
                nursery.start_soon(net.cut, net.path("host-0", "host-7").cables[1])
        return emulator.trace_digest, times_ns

    first, *others = (emu.Emulator(seed).execute(scenario) for seed in (3, 3, 3, 3, 4))
    assert [other == first for other in others] == [True, True, True, False]


async def test_shapes_and_types_are_kept_and_the_input_is_copied(emulator):
    async with emulator.run(TREE) as net:
        world = await emu.Communicator.open(net, ["host-0", "host-5"], ranks_per_host=2)
        data = np.arange(24.0).reshape(4, 2, 3)
        assert (await world.reduce(data, "max", root=3)).values[3].tolist() == data[3].tolist()
        assert (await world.allgather([1, 2, 3, 4])).values[2].tolist() == [1, 2, 3, 4]
        assert (await world.allreduce([0, 7, 0, 9], "first")).values[0] == 7
        shared = await world.bcast(data, root=1)
        data[...] = 0
        assert [(value.shape, value.sum()) for value in shared.values] == [((4, 2, 3), 276)] * 4


async def test_ranks_of_one_host_use_no_cable(emulator):
    async with emulator.run(TREE) as net:
        world = await emu.Communicator.open(net, ["host-3"], ranks_per_host=16, component="sm")
        digest = emulator.trace_digest
        result = await world.allreduce(ROWS)
        assert_summed(result)
        assert (result.components, emulator.trace_digest) == ({"global_communicator": "sm"}, digest)


async def test_time_follows_the_links_and_the_host_model(emulator):
    async with emulator.run(TREE) as net:
        pair = await emu.Communicator.open(net, ["host-0", "host-1"])
        wire_ns = 1_000_000 * 8 / 100  # at 100 Gbit/s
        quick = await pair.measure("bcast", 1_000_000)
        assert wire_ns < quick.time_ns < 1.1 * wire_ns
        slow = await emu.Communicator.open(net, ["host-0", "host-1"], host_model=emu.HostModel(overhead_ns=10**6))
        assert (await slow.measure("bcast", 8)).time_ns > 2 * 10**6


async def test_an_unreachable_host_gives_one_error_and_the_next_call_works(emulator):
    async with emulator.run(TREE, sweep_interval_s=100) as net:
        world = await open_world(net)
        await net.cut("host-5")
        with pytest.raises(emu.CollectiveError, match="allreduce failed from host-5 to host-4") as caught:
            await world.allreduce(ROWS)
        assert isinstance(caught.value.__cause__, PeerUnreachableError)
        await net.restore("host-5")
        await net.settle()
        assert_summed(await world.allreduce(ROWS))


async def test_a_crash_ends_the_call_at_once_and_the_revived_host_takes_part_again(emulator):
    async with emulator.run(TREE) as net:
        world = await open_world(net)
        started_s = trio.current_time()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(after, 5e-6, net.crash, "host-6")
            with pytest.raises(emu.CollectiveError, match="allreduce failed on host-6"):
                await world.allreduce(ROWS)
        assert trio.current_time() - started_s == pytest.approx(5e-6)
        with pytest.raises(emu.CollectiveError, match="cannot start on host-6"):
            await world.barrier()
        await net.revive("host-6")
        await net.settle()
        assert_summed(await world.allreduce(ROWS))


async def test_a_cancelled_call_leaves_nothing_on_the_endpoints(emulator):
    async with emulator.run(TREE) as net:
        world = await open_world(net, component="basic")
        with trio.move_on_after(3e-6) as scope:
            await world.allreduce(-ROWS)
        assert scope.cancelled_caught
        assert_summed(await world.allreduce(ROWS))
        assert await (await net.endpoint("host-0")).peek(tag=0, ignore=2**64 - 1) is None


async def test_a_full_queue_holds_messages_back(emulator):
    async with emulator.run(TREE) as net:
        await net.endpoint("host-0", RxdSettings(queue_size=2))
        assert_summed(await (await open_world(net, component="basic")).allreduce(ROWS))


async def test_a_receive_that_steals_a_message_gives_an_error_and_no_hang(emulator):
    async with emulator.run(TREE) as net, trio.open_nursery() as nursery:
        world, thief = await open_world(net), await net.endpoint("host-0")
        await trio.sleep(1e-3)
        nursery.start_soon(lambda: thief.receive(tag=0, ignore=2**64 - 1))
        await trio.sleep(1e-6)
        with pytest.raises(emu.CollectiveError, match="ignores the tag"):
            await world.barrier()


async def test_an_error_in_a_users_operation_reaches_the_caller(emulator):
    async with emulator.run(TREE) as net:
        world = await open_world(net)
        with pytest.raises(ZeroDivisionError):
            await world.allreduce(ROWS, emu.Operation(lambda lower, higher: 1 // 0))


async def test_measure_notices_a_wrong_result(emulator):
    async with emulator.run(TREE) as net:
        world = await emu.Communicator.open(net)
        not_associative = emu.Operation(np.subtract)
        assert not (await world.measure("allreduce", 64, op=not_associative)).correct


async def test_measure_notices_a_barrier_that_lets_ranks_through(emulator, monkeypatch):
    async with emulator.run(TREE) as net:
        world = await emu.Communicator.open(net, component="basic")
        assert (await world.measure("barrier", 0)).correct
        monkeypatch.setattr("emu.collectives.components.in_turn", lambda inward, _, *call: inward(*call))
        assert not (await world.measure("barrier", 0)).correct


async def test_senseless_calls_are_refused(emulator, tmp_path):
    (tmp_path / "bad").write_text("1 bcast 1 9")
    async with emulator.run(TREE) as net:
        world = await emu.Communicator.open(net, ["host-0", "host-1"])
        for call in (
            lambda: world.allreduce([1, 2, 3]),
            lambda: world.gather([[1], [2, 3]]),
            lambda: world.bcast([None]),
            lambda: world.reduce([1.0, 2.0], "bxor"),
            lambda: world.reduce([1, 2], "mean"),
            lambda: world.measure("barrier", 0, root=1),
            lambda: emu.Communicator.open(net, "host-0"),
            lambda: emu.Communicator.open(net, net.fabric.switches),
            lambda: emu.Communicator.open(net, ranks_per_host=0),
            lambda: emu.Communicator.open(net, rule="x"),
        ):
            with pytest.raises(emu.UsageError):
                await call()
        with pytest.raises(emu.RulesError):
            world.using(rules=tmp_path / "bad")
        with pytest.raises(emu.LimitError):
            await world.measure("bcast", 1 << 60)
    with pytest.raises(emu.UsageError, match="copy_bytes_per_us"):
        emu.HostModel(copy_bytes_per_us=0)


async def test_bytes_are_a_buffer_and_a_bare_function_is_no_operation(emulator):
    async with emulator.run("torus:3") as net:
        world = await emu.Communicator.open(net, ranks_per_host=2)
        assert (await world.bcast(b"ab\0")).values[-1].tolist() == [97, 98, 0]
        with pytest.raises(emu.UsageError, match="wrapped as"):
            await world.allreduce(np.ones(6), np.maximum)


@pytest.mark.parametrize(("elements", "algorithm"), [(0, "Bruck"), (3, "Bruck"), (40, "linear"), (1024, "pairwise")])
@pytest.mark.parametrize("hosts", [[0], [0, 1, 0, 2, 2], [0, 1, 2, 3]])
async def test_alltoall_gives_each_rank_its_block_of_every_row(emulator, hosts, elements, algorithm):
    async with emulator.run("torus:4") as net:
        world = await emu.Communicator.open(net, [f"host-{number}" for number in hosts])
        data = np.arange(world.size**2 * elements).reshape(world.size, world.size, elements)
        result = await world.alltoall(data)
        assert np.array_equal(result.values, data.swapaxes(0, 1))
        assert result.choices[0].algorithm == (algorithm if world.size > 1 else "linear")
        assert (await world.measure("alltoall", 8 * elements)).correct
        with pytest.raises(emu.UsageError, match="a block for each"):
            await world.alltoall(np.zeros((world.size, 9)))
