import itertools

import attrs
import pytest
import trio

import emu

TREE = "fattree:radix=4,levels=2"
LEAF = (0, 1)


def switch_tasks(name):
    def below(task):
        yield task
        for nursery in task.child_nurseries:
            for child in nursery.child_tasks:
                yield from below(child)

    return [task for task in below(trio.lowlevel.current_root_task()) if task.name == f"switch {name}"]


async def reply_times(net, count, path=LEAF):
    """Send that many at once. The time of each reply, in the order of the requests; None for no reply."""
    port, times, started_s = await net.port("host-0", window=count, timeout_s=5, retries=0), {}, trio.current_time()

    async def ask(number):
        try:
            await port.get("NodeInfo", path=path)
            times[number] = trio.current_time() - started_s
        except emu.RequestError:
            times[number] = None

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(ask, number)
    return [times[number] for number in range(count)]


async def test_a_switch_whose_task_reads_nothing_answers_nothing(emulator):
    async def deaf(switch):
        await trio.sleep_forever()

    async with emulator.run(TREE) as net:
        async with net.firmware("spine-1", deaf), net.hold(source="spine-1") as held:
            await net.settle()
            assert net.fabric.node("spine-1").guid not in net.result().fabric.nodes
            assert net.result().partial
            assert not held.packets
        await net.settle()
        net.assert_healed()


async def test_a_crash_ends_the_task_and_a_reboot_starts_another(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        (first,) = switch_tasks("spine-0")
        await net.crash("spine-0")
        await net.settle()
        assert not switch_tasks("spine-0")
        await net.revive("spine-0")
        await net.settle()
        (second,) = switch_tasks("spine-0")
        assert second is not first
        net.assert_healed()


async def test_a_hung_switch_serves_its_queue_when_it_resumes(emulator):
    async with emulator.run(TREE, manager=False) as net, trio.open_nursery() as nursery:

        async def resume():
            await trio.sleep(1)
            await net.resume("leaf-0")

        await net.hang("leaf-0")
        nursery.start_soon(resume)
        assert await reply_times(net, 3) == pytest.approx([1, 1, 1], abs=1e-4)


@pytest.mark.parametrize("count", [4, 200])
async def test_a_stock_switch_serves_one_request_at_a_time(emulator, count):
    async with emulator.run(TREE, manager=False) as net:
        times = await reply_times(net, count)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert min(gaps) > 0.99e-6
    assert max(gaps) < 5.2e-6


@pytest.mark.parametrize(("node", "path"), [("leaf-0", LEAF), ("host-1", (0, 1, 2))])
@pytest.mark.parametrize("queue", [0, 2])
async def test_a_slow_node_delays_the_next_request_and_a_full_queue_drops(emulator, node, path, queue):
    async with emulator.run(TREE, manager=False) as net:
        async with net.slow(node, service_s=0.1, queue=queue):
            times = await reply_times(net, 5, path)
        assert times[: queue + 1] == pytest.approx([0.1, 0.2, 0.3][: queue + 1], abs=1e-5)
        assert times[queue + 1 :] == [None] * (4 - queue)
        assert max(await reply_times(net, 5, path)) < 1e-4


async def test_a_slow_set_takes_effect_when_it_is_served_and_not_if_the_switch_crashes_first(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.stop_manager()
        port = await net.port("host-0", timeout_s=5)
        async with net.slow("leaf-0", service_s=1), trio.open_nursery() as nursery:
            nursery.start_soon(lambda: port.set("LinearForwardingTable", b"\xff" * 64, path=LEAF))
            await trio.sleep(0.9)
            assert net.check().sound
        assert not net.check().sound


async def test_firmware_can_delay_reorder_refuse_edit_and_pretend(emulator):
    async def contrary(switch):
        kept = None
        async for request in switch:
            if request.attribute == "NodeInfo" and kept is None:
                kept = request
            elif request.attribute == "NodeInfo":
                await switch.answer(request)
                await trio.sleep(1)
                await switch.answer(kept)
            elif request.attribute == "NodeDescription":
                await switch.answer(request, edit=lambda record: attrs.evolve(record, text=f"not {switch.node.name}"))
            elif request.attribute == "PortInfo":
                await switch.answer(request, status=0x1C)
            else:
                await switch.answer(request, apply=False)

    async with emulator.run(TREE, manager=False) as net, net.firmware("leaf-0", contrary):
        assert await reply_times(net, 2) == pytest.approx([1, 0], abs=1e-4)
        port = await net.port("host-0")
        assert (await port.get("NodeDescription", path=LEAF)).text == "not leaf-0"
        with pytest.raises(emu.RequestError, match="refused"):
            await port.get("PortInfo", path=LEAF)
        assert (await port.set("LinearForwardingTable", bytes(64), path=LEAF)).ports == bytes(64)
        assert (await port.get("LinearForwardingTable", path=LEAF)).ports == b"\xff" * 64


async def test_firmware_runs_in_the_switchs_task_and_afresh_after_a_reboot(emulator):
    boots = []

    async def honest(switch):
        boots.append(trio.lowlevel.current_task().name)
        async for request in switch:
            await switch.answer(request)

    async with emulator.run(TREE) as net, net.firmware("spine-1", honest):
        await net.settle()
        await net.reboot("spine-1")
        await net.settle()
        net.assert_healed()
    assert boots == ["switch spine-1"] * 2


async def test_overlapping_blocks_may_end_in_any_order(emulator):
    async def slowed(service_s, start_s, end_s):
        await trio.sleep_until(start_s)
        async with net.slow("leaf-0", service_s=service_s):
            await trio.sleep_until(end_s)

    async with emulator.run(TREE, manager=False) as net:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(slowed, 0.1, 0, 2)
            nursery.start_soon(slowed, 0.2, 1, 4)
            await trio.sleep(3)
            assert await reply_times(net, 1) == pytest.approx([0.2], abs=1e-5)
        assert max(await reply_times(net, 1)) < 1e-4


async def test_an_error_in_firmware_reaches_the_scenario(emulator):
    async def twice(switch):
        async for request in switch:
            await switch.answer(request)
            await switch.answer(request)

    with pytest.raises(emu.UsageError, match="answered already"):
        async with emulator.run(TREE) as net, net.firmware("leaf-1", twice):
            await net.settle()
    with pytest.raises(emu.UsageError, match="only a switch runs firmware"):
        async with emulator.run(TREE) as net, net.firmware("host-1", twice):
            pass


def test_firmware_with_tasks_of_its_own_gives_the_same_run_every_time():
    async def concurrent(switch):
        async def answer_later(request):
            await trio.sleep(1e-5)
            await switch.answer(request)

        async with trio.open_nursery() as nursery:
            async for request in switch:
                nursery.start_soon(answer_later, request)

    async def scenario(emulator):
        async with emulator.run("torus:3x3", max_smps=8) as net, net.firmware("sw-1-1", concurrent):
            await net.settle()
            net.assert_healed()
        return emulator.trace_digest

    assert len({emu.Emulator(3).execute(scenario) for _ in range(5)}) == 1


async def test_a_held_packet_travels_as_it_was_edited(emulator):
    async with emulator.run(TREE, manager=False) as net, trio.open_nursery() as nursery:
        port, names = await net.port("host-0"), []

        async def ask():
            names.append((await port.get("NodeDescription", path=LEAF)).text)

        async with net.hold(method="GetResp") as held:
            nursery.start_soon(ask)
            nursery.start_soon(ask)
            first, second = await held.wait(2)
            first.data = first.data.replace(b"leaf-0", b"leaf-9")
            second.record = attrs.evolve(second.record, text="other")
            with pytest.raises(emu.UsageError, match="a MAD has 256 bytes"):
                first.data = b"short"
            await held.drop([])
            assert len(held.packets) == 2
    assert names == ["leaf-9", "other"]


async def test_an_edited_data_packet_fails_its_checksum_and_is_sent_again(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        sender, receiver = await net.endpoint("host-0"), await net.endpoint("host-7")
        async with trio.open_nursery() as nursery, net.hold(kind="data", where=lambda p: b"hello" in p.data) as held:
            nursery.start_soon(sender.send, receiver.address, b"hello")
            (packet,) = await held.wait()
            packet.data = packet.data.replace(b"hello", b"jello")
        assert await receiver.receive() == b"hello"
        assert net.counters("host-7").receive_errors == 1


async def test_a_link_takes_its_time_to_train(emulator):
    async with emulator.run(TREE, link_training_s=3) as net:
        await net.settle()
        await net.flap("leaf-1:3")
        await trio.sleep(2)
        assert net.result().fabric.cable_count == 15
        await net.flap("leaf-1:3")  # it starts again
        await trio.sleep(2)
        assert net.result().fabric.cable_count == 15
        await net.settle()
        assert (net.result().fabric.cable_count, round(trio.current_time())) == (16, 5)
        net.assert_healed()


@pytest.mark.parametrize(("node", "path"), [("leaf-0", LEAF), ("host-1", (0, 1, 2))])
async def test_a_backlog_outlasts_a_cut_elsewhere_and_is_served_quickly_once_the_node_is_quick(emulator, node, path):
    async def slow_for_a_while():
        async with net.slow(node, service_s=1):
            await trio.sleep(0.5)
            await net.cut("host-7")
            await trio.sleep(1)

    async with emulator.run(TREE, manager=False) as net, trio.open_nursery() as nursery:
        nursery.start_soon(slow_for_a_while)
        await trio.sleep(1e-9)
        assert await reply_times(net, 4, path) == pytest.approx([1, 2, 2, 2], abs=1e-4)
