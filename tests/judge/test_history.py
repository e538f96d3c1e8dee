"""`net.history`, and the causes that a failure gives."""

import contextlib

import attrs
import pytest
import trio

import emu
from emu.network.management import set_log

TREE = "fattree:radix=4,levels=2"
LFT = "LinearForwardingTable"
NO_ROUTES = b"\xff" * 64


def lid_of(net, host):
    return net.tables().lids[net.fabric.node(host).address(1).guid]


async def test_the_writes_to_an_entry_and_to_a_port_are_listed(emulator):
    async with emulator.run(TREE, manager_at="host-1") as net:
        await net.settle()
        lid, before = lid_of(net, "host-7"), net.path("host-0", "host-7").cables[1]
        await trio.sleep(1)
        await net.cut(before)
        await net.settle()
        writes = net.history("leaf-0", lid=lid)
        assert (writes[0].value, writes[-1].value) == (before.a.port, net.path("host-0", "host-7").cables[1].a.port)
        assert writes[0].time_ns < 1e9 < writes[-1].time_ns
        assert {(write.by, write.fate, write.reply_lost) for write in writes} == {("host-1:1", "applied", False)}
        assert net.history("host-7", port=1)[-1].value.lid == lid
        assert [write.value.state for write in net.history("spine-0", port=4)][-2:] == [3, 4]
        assert {write.attribute for write in net.history("spine-0")} >= {LFT, "SwitchInfo", "PortInfo"}


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        ({"loss": 1.0, "method": "Set"}, ("lost", False)),
        ({"loss": 1.0, "cable": "host-0:1"}, ("lost", False)),
        ({"busy": 1.0, "method": "Set"}, ("busy", False)),
        ({"loss": 1.0, "method": "GetResp"}, ("applied", True)),
    ],
)
@pytest.mark.parametrize("by_lid", [False, True])
async def test_each_copy_of_a_set_has_its_fate(emulator, effect, expected, by_lid):
    async with emulator.run(TREE, manager_at="host-1") as net:
        await net.settle()
        await net.stop_manager()
        port = await net.port("host-0", retries=1)
        target = {"lid": net.tables().lids[net.fabric.node("leaf-0").guid]} if by_lid else {"path": (0, 1)}
        block = (await port.get(LFT, **target)).ports
        async with net.faults(**effect):
            with pytest.raises(emu.RequestError):
                await port.set(LFT, block, **target)
        await port.set(LFT, block, **target)
        own = [write for write in net.history("leaf-0", lid=1, failed=True) if write.by == "host-0:1"]
        assert [(write.fate, write.reply_lost) for write in own] == [expected, expected, ("applied", False)]
        assert all(write.fate == "applied" for write in net.history("leaf-0", lid=1))


@pytest.mark.parametrize(("node", "path", "first"), [("leaf-0", (0, 1), "unanswered"), ("host-1", (0, 1, 2), "lost")])
async def test_a_set_that_a_hung_node_drops_is_listed_once(emulator, node, path, first):
    async with emulator.run(TREE, manager=False) as net, net.slow(node, queue=1):
        port = await net.port("host-0", retries=0)
        await net.hang(node)
        for _ in range(3):
            with pytest.raises(emu.RequestError):
                await port.set("PKeyTable", bytes(64), path=path)
        fates = [write.fate for write in net.history(node, failed=True)]
        assert (len(fates), fates[0], fates[-1]) == (3, first, "lost")


async def test_the_sets_that_overflow_a_stock_switch_are_listed_as_lost(emulator):
    async def write():
        with contextlib.suppress(emu.RequestError):
            await port.set(LFT, NO_ROUTES, path=(0, 1))

    async with emulator.run(TREE, manager=False) as net:
        port = await net.port("host-0", window=1100, retries=0)
        async with trio.open_nursery() as nursery:
            for _ in range(1100):
                nursery.start_soon(write)
        fates = [write.fate for write in net.history("leaf-0", lid=1, failed=True)]
        assert (len(fates), set(fates)) == (1100, {"applied", "lost"})


async def test_what_firmware_and_a_hung_switch_do_with_a_set_is_told(emulator):
    async def firmware(switch):
        await switch.answer(await anext(switch), apply=False)
        await switch.answer(await anext(switch), status=0x1C)
        await anext(switch)

    async def write():
        try:
            await port.set(LFT, NO_ROUTES, path=(0, 1))
        except emu.RequestError:
            return

    def fates():
        return [write.fate for write in net.history("leaf-0", lid=1, failed=True)]

    async with emulator.run(TREE, manager=False) as net:
        port = await net.port("host-0", retries=0)
        async with net.firmware("leaf-0", firmware):
            for _ in range(3):
                await write()
        await net.hang("leaf-0")
        await write()
        assert fates() == ["ignored", "refused", "unanswered", "unanswered"]
        await net.resume("leaf-0")
        await trio.sleep(1)
        assert fates() == ["ignored", "refused", "unanswered", "applied"]


async def test_a_long_run_keeps_the_last_changes_of_each_place_and_no_more(emulator, monkeypatch):
    monkeypatch.setattr(set_log, "_BATCH", 16)
    monkeypatch.setattr(set_log, "_FEWEST_BEFORE_TRIMMING", 0)
    async with emulator.run("mesh:2", manager=False) as net:
        port = await net.port("sw-0")
        await port.set(LFT, bytes([7]) * 64, path=(0,), modifier=1)
        for value in [*range(200), *[200] * 800]:
            await port.set(LFT, bytes([value]) * 64, path=(0,))
        values = [write.value for write in net.history("sw-0", lid=1)]
        assert len(values) < 300
        assert sorted(set(values)) == list(range(201 - set_log.CHANGES_KEPT, 201))
        assert [write.value for write in net.history("sw-0", lid=64)] == [7]


@pytest.mark.parametrize("question", [{"lid": 0}, {"lid": "x"}, {"lid": 1, "port": 1}, {"port": 99}])
async def test_a_question_that_makes_no_sense_is_refused(emulator, question):
    async with emulator.run("mesh:2") as net:
        with pytest.raises(emu.UsageError):
            net.history("sw-0", **question)


def test_history_changes_no_packet_and_can_be_turned_off():
    async def scenario(emulator):
        async with emulator.run(TREE, loss=0.05) as net:
            await net.settle()
            return net.history("leaf-0")

    kept, plain = emu.Emulator(), emu.Emulator(history=False)
    assert kept.execute(scenario)
    with pytest.raises(emu.UsageError, match="keeps no history"):
        plain.execute(scenario)
    assert kept.trace_digest == plain.trace_digest


async def test_a_failure_names_the_path_the_entry_its_writes_and_the_faults(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.stop_manager()
        await net.cut("leaf-3:4")
        await net.restore("leaf-3:4")
        await (await net.port("host-0")).set(LFT, NO_ROUTES, path=(0, 1))
        with pytest.raises(emu.UnsoundError) as raised:
            net.check().assert_sound()
    told = str(raised.value).partition("\nPath: ")[2].split("\n")
    assert "leaf-0 is as far as a packet for host-" in told[0]
    assert told[1].startswith("Cause: the LFT entry of leaf-0 for LID ") and told[1].endswith(" is no route")
    assert " set it to port " in told[2] and "fault: stop manager" in told[3] and "fault: cut leaf-3:4" in told[4]
    assert told[6].endswith("host-0:1 set it to no route, and the reply arrived")


async def test_a_write_that_a_reboot_undid_is_no_write(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.stop_manager()
        await net.reboot("host-7")
        with pytest.raises(emu.UnsoundError, match="no Set of it has reached host-7 since it lost power"):
            net.assert_healed()


async def test_a_wrong_sm_lid_and_wrong_keys_are_traced_to_their_writes(emulator):
    async with emulator.run(TREE, partitions=["Default=0x7fff : ALL=full ;"]) as net:
        await net.settle()
        port = await net.port("host-5")
        await port.set("PKeyTable", b"\x80\x01".ljust(64, b"\0"), path=(0,))
        with pytest.raises(emu.UnsoundError, match=r"(?s)P_Key table of host-5:1 is 0x8001.*host-5:1 set it to 0x8001"):
            net.assert_healed()
        await port.set("PortInfo", attrs.evolve(await port.get("PortInfo", path=(0,)), sm_lid=99), path=(0,))
        with pytest.raises(emu.UnsoundError, match=r"(?s)MasterSMLID of host-5:1 is 99.*host-5:1 set it to 99"):
            net.assert_healed()


@pytest.mark.parametrize("check", ["assert net.check().sound", "net.assert_healed()"])
def test_a_failed_scenario_gives_the_cause_once_and_no_packets(cli, tmp_path, check):
    (tmp_path / "s.py").write_text(
        "async def scenario(emulator):\n"
        "    async with emulator.run('mesh:3', seed=8) as net:\n"
        "        await net.settle()\n"
        "        await net.reboot('sw-2')\n"
        f"        {check}\n"
    )
    done = cli("scenario", tmp_path / "s.py")
    assert (done.status, done.out.count("Cause: "), "last packets" in done.out) == (1, 1, False)
    assert "fault: crash sw-2" in done.out
    assert "FAILED with seed 8" in done.out and done.out.endswith("--seed 8\n")
    assert cli("scenario", tmp_path / "s.py", "--seed", 8) == done


def test_a_seed_that_a_script_derives_is_replayed_by_the_one_that_it_came_from(cli, tmp_path):
    (tmp_path / "s.py").write_text(
        "async def scenario(emulator):\n"
        "    async with emulator.run('mesh:2', seed=emulator.seed + 8):\n"
        "        assert emulator.seed < 2\n"
    )
    done = cli("scenario", tmp_path / "s.py", "--seeds", 5)
    assert "FAILED with seed 2" in done.out and done.out.endswith("--seed 2\n") and not done.err
