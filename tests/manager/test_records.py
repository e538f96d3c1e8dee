import pytest
import trio

from emu.base.limits import NO_ROUTE
from emu.jobs.offline import routed
from emu.wire import administration, mad
from emu.wire.administration import LINK_RECORD, NODE_RECORD

BY_LID = 1


async def ask(net, method, attribute, components=0, record=b""):
    """The status, and the bytes of records."""
    port, heard = net._emulation.network.attach("host-2"), []
    port.listen(lambda packet, lid: heard.append(packet))
    header = mad.HEADER.pack(1, mad.CLASS_ADMINISTRATION, 2, method, 0, 0, 1, attribute, 0)
    port.send_mad((header.ljust(48, b"\0") + components.to_bytes(8) + record).ljust(256, b"\0"), port.sm_lid)
    await trio.sleep(1e-3)
    [response] = heard
    assert response[3] == method | mad.RESPONSE_BIT
    return mad.read_header(response).status, response[56 : administration.used_bytes(response)]


async def test_a_node_record_is_found_by_its_description(emulator):
    async with emulator.run("torus:3") as net:
        await net.settle()
        status, record = await ask(net, mad.GET, NODE_RECORD, 1 << 14, bytes(44) + b"sw-1")
        assert (status, int.from_bytes(record[16:24])) == (0, net.fabric.node("sw-1").guid)


async def test_a_reader_of_one_segment_gets_the_whole_records_that_fit_in_it(emulator):
    async with emulator.run("torus:3") as net:
        await net.settle()
        assert len((await ask(net, mad.GET_TABLE, LINK_RECORD))[1]) == 8 * 2 * net.fabric.cable_count
        assert len((await ask(net, mad.GET_TABLE, NODE_RECORD))[1]) == 112
        assert await ask(net, mad.GET_TABLE, NODE_RECORD, BY_LID, b"\x7f\0") == (0, b"")


@pytest.mark.parametrize(
    ("attribute", "components", "status"),
    [
        (NODE_RECORD, 0, administration.STATUS_TOO_MANY_RECORDS),
        (NODE_RECORD, BY_LID, administration.STATUS_NO_RECORDS),
        (LINK_RECORD, 1 << 9, administration.STATUS_BAD_REQUEST),
        (0x99, 0, mad.STATUS_BAD_ATTRIBUTE),
    ],
)
async def test_a_get_that_names_no_single_record_gets_a_status(emulator, attribute, components, status):
    async with emulator.run("torus:3") as net:
        await net.settle()
        assert (await ask(net, mad.GET, attribute, components))[0] == status


async def test_a_table_of_paths_is_whole_or_is_refused(emulator, monkeypatch):
    query = mad.HEADER.pack(1, mad.CLASS_ADMINISTRATION, 2, mad.GET_TABLE, 0, 0, 1, mad.PATH_RECORD, 0).ljust(
        256, b"\0"
    )
    async with emulator.run("fattree:radix=16,levels=2", engine="minhop") as net:
        await net.settle()
        answer = net._emulation.judge.managers.main.short_cut.answer
        assert len(answer(query, 1)[56:]) == 64 * len(net.fabric.nodes) ** 2
        monkeypatch.setattr("emu.manager.sa._MOST_PAIRS_TRIED", 100)
        assert mad.status_of(answer(query, 1)) == administration.STATUS_NO_RESOURCES


async def test_a_path_without_a_route_back_is_not_reversible(emulator):
    routing = routed("torus:3")
    tables = routing.tables
    there, back = (tables.lids[routing.fabric.node(name).address(1).guid] for name in ("host-1", "host-2"))
    tables.ports[tables.rows[routing.fabric.node("sw-1").guid], back] = NO_ROUTE
    async with emulator.run("torus:3", engine="file", tables=tables) as net:
        await net.settle()
        by_lids, by_reversible = 3 << 4, 1 << 11
        wanted = bytes(40) + there.to_bytes(2) + back.to_bytes(2) + bytes(5) + b"\x80"
        status, record = await ask(net, mad.GET, mad.PATH_RECORD, by_lids, wanted)
        assert (status, record[49]) == (0, 0)
        status, _ = await ask(net, mad.GET, mad.PATH_RECORD, by_lids | by_reversible, wanted)
        assert status == administration.STATUS_NO_RECORDS
