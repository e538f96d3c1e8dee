import numpy as np
import pytest
import trio

import emu

TORUS = "torus:6x5,shuffle=all"
TWO_LANES = {"engine": "dateline", "max_lanes": 2}


async def flood(net):
    return await net.traffic("all-to-all", messages=1, message_bytes=20_000)


async def cut_a_cable(net):
    await net.settle()
    await net.cut(net.path("host-0", "host-14").cables[1])
    await net.settle()


@pytest.mark.parametrize("engine", ["dateline", "nue"])
async def test_all_to_all_on_two_lanes_does_not_deadlock_after_a_lost_cable(emulator, engine):
    async with emulator.run(TORUS, engine=engine, max_lanes=2) as net:
        await cut_a_cable(net)
        result = await flood(net)
        assert (result.deadlocks, result.delivered, net.check().lanes) == ((), 30 * 29, 2)


async def test_the_same_traffic_deadlocks_without_the_maps(emulator):
    def without_maps(fabric, options, previous):
        routing = emu.route(fabric, "dateline", options, previous)
        routing.tables.service_levels, routing.tables.sl_to_vl = None, {}
        return routing

    async with emulator.run(TORUS, engine=without_maps) as net:
        await cut_a_cable(net)
        assert (await flood(net)).deadlocks


async def test_hosts_keep_to_the_two_lanes_too(emulator):
    async with emulator.run(TORUS, **TWO_LANES) as net:
        await net.settle()
        port = await net.port("host-3")
        assert max((await port.get("SLtoVLMappingTable", path=(0,))).lanes) < 2


@pytest.mark.parametrize("engine", ["dateline", "auto"])
async def test_a_restarted_manager_adopts_tables_and_maps_and_heals_with_them(emulator, engine):
    async with emulator.run("torus:8x8,parallel=3", engine=engine, max_lanes=2) as net:
        await cut_a_cable(net)
        before = net.tables()
        await net.restart_manager(at="host-5")
        await trio.sleep(15)
        after = net.tables()
        assert net.result().routing.engine == "adopted" and np.array_equal(after.ports, before.ports)
        for switch in net.check().fabric.switches:
            cabled = np.ix_(list(switch.links), list(switch.links))
            assert np.array_equal(after.sl_to_vl[switch.guid][cabled], before.sl_to_vl[switch.guid][cabled])
        assert np.array_equal(after.service_levels.levels, before.service_levels.levels)
        net.assert_healed()
        await cut_a_cable(net)
        assert (net.result().routing.engine, net.check().lanes) == ("dateline", 2)
        net.assert_healed()


async def test_a_lost_switch_takes_two_more_lanes_until_it_is_back(emulator):
    async with emulator.run(TORUS, engine="dateline") as net:
        await net.settle()
        first = net.tables()
        await net.crash("sw-2-2")
        await net.settle()
        assert net.check().lanes > 2 and not (await flood(net)).deadlocks
        net.assert_healed()
        await net.revive("sw-2-2")
        await net.settle()
        assert net.check().lanes == 2 and np.array_equal(net.tables().ports, first.ports)


@pytest.mark.parametrize(("spec", "engine", "lanes"), [("torus:5x5", "dateline", 2), ("irregular:8", "nue", 1)])
def test_the_hunt_finds_nothing(tmp_path, spec, engine, lanes):
    assert not emu.hunt(spec, seeds=3, jobs=1, engine=engine, max_lanes=lanes, out=tmp_path).failures
