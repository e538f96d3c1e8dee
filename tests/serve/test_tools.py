"""infiniband-diags against a fabric that emu's own manager, or OpenSM, has brought up."""

import contextlib
import re

import pytest

import emu
from emu.fabric.diff import diff
from emu.formats.fabrics.load import parse_fabric
from tests import peers
from tests.serve.clients import TREE, fields_of, lid_of, output_of, served, until


@pytest.fixture(autouse=True)
def _programs():
    peers.require("opensm", "ibsim-run", "ibnetdiscover")


@pytest.fixture(params=["emu", "opensm"])
def manager(request):
    return request.param


def mixed_fabric():
    """Several rates, and hosts whose port GUID is their node GUID, as on current adapters."""
    fabric = emu.load_fabric(TREE)
    for host in fabric.hosts:
        host.addresses[1] = host.address(1)._replace(guid=host.guid)
    rates = [(4, "FDR10"), (2, "HDR"), (4, "NDR"), (1, "SDR"), (4, "FDR"), (12, "QDR")]
    for number, (width, speed) in enumerate(rates, 2):
        cable = fabric.disconnect(f"host-{number}")
        fabric.connect(cable.a, cable.b, width, emu.Speed[speed])
    for node in fabric.nodes.values():  # the tools ask only these devices about FDR10
        node.vendor_id, node.device_id = 0x2C9, 0xC738 if node.is_switch else 0x1003
    return fabric


@contextlib.asynccontextmanager
async def brought_up(emulator, manager):
    async with (
        served(emulator, mixed_fabric(), manager=manager == "emu") as (net, server),
        contextlib.nullcontext() if manager == "emu" else server.start("opensm", "-d2", "-f", "osm.log"),
    ):
        log = server.folder / "osm.log"
        await until(lambda: manager == "emu" or (log.exists() and "SUBNET UP" in log.read_text()))
        yield net, server


async def test_ibnetdiscover_returns_the_fabric_that_was_loaded(emulator):
    fabric = mixed_fabric()
    async with served(emulator, fabric) as (_, server):
        found = parse_fabric(await output_of(server, "ibnetdiscover", at="host-5"))
    assert not diff(fabric, found)
    assert {n.address(port).guid for n, port in found.end_ports()} == {n.address(p).guid for n, p in fabric.end_ports()}


async def test_links_tables_and_paths(emulator, manager):
    async with brought_up(emulator, manager) as (net, server):
        links = await output_of(server, "iblinkinfo")
        assert links.count("Active/  LinkUp") == 2 * net.fabric.cable_count
        assert re.search(r'2X +53\.125 Gbps Active.*"host-3"', links)

        leaf, tables = net.fabric.node("leaf-2"), net.tables()
        rows = re.findall(r"^0x(\w{4}) (\d{3})", await output_of(server, "ibroute", lid_of(net, leaf)), re.MULTILINE)
        assert {int(lid, 16): int(port) for lid, port in rows} == {
            lid: tables.port(leaf.guid, lid) for lid in tables.lids.values()
        }

        trace = await output_of(server, "ibtracert", lid_of(net, "host-1"), lid_of(net, "host-6"))
        hops = [(str(c.a.port), net.fabric.nodes[c.b.guid].name) for c in net.path("host-1", "host-6").cables]
        assert re.findall(r'^\[(\d+)\] -> .*"(.*)"', trace, re.MULTILINE) == hops


async def test_smpquery_sminfo_and_saquery(emulator, manager):
    async with brought_up(emulator, manager) as (net, server):
        host, lid, leaf_lid = net.fabric.node("host-6"), lid_of(net, "host-6"), lid_of(net, "leaf-3")
        node = await fields_of(server, "smpquery", "nodeinfo", lid)
        assert (node["Guid"], node["PortGuid"], node["NumPorts"]) == (f"{host.guid:#018x}", f"{host.guid:#018x}", "1")
        port = await fields_of(server, "smpquery", "-G", "portinfo", hex(host.guid), at="host-3")
        assert (port["Lid"], port["SMLid"], port["LinkState"]) == (str(lid), "1", "Active")
        assert "leaf-0" in await output_of(server, "smpquery", "-D", "nodedesc", "0,1")
        assert "host-7" in await output_of(server, "smpquery", "-c", "nodedesc", leaf_lid, "0,2")

        for address in ([], ["-D", "0,1,3,1,1"]):
            report = await output_of(server, "sminfo", *address, at="host-7")
            assert f"sm guid {net.fabric.node('host-0').guid:#x}," in report and "SMINFO_MASTER" in report

        record = await fields_of(server, "saquery", "NR", lid, at="host-3")
        assert (record["NodeDescription"], record["port_guid"]) == ("host-6", f"{host.guid:#018x}")
        path = await fields_of(server, "saquery", "--src-to-dst", f"1:{lid}")
        assert (path["slid"], path["dlid"], path["sl"]) == ("1", str(lid), "0x0")
        links = await output_of(server, "saquery", "LR", leaf_lid)
        assert sorted(re.findall(r"FromPort\.+(\d)", links)) == ["1", "2", "3", "4"]
        assert (await fields_of(server, "saquery", "-s"))["EndPortLid"] == "1"
        assert (await fields_of(server, "saquery", "SWIR", leaf_lid))["LinearFDBTop"] == "0xE"
        assert (await fields_of(server, "saquery", "PIR", f"{leaf_lid}/2"))["LinkWidthActive"] == "12X"
        assert f"\t{lid}\t1\n" in await output_of(server, "saquery", "LFTR", f"{leaf_lid}/0")
        assert await output_of(server, "saquery", "NR", 999) == ""


async def test_ibportstate_disables_enables_and_narrows_a_link(emulator):
    async with brought_up(emulator, "emu") as (net, server):
        port = (lid_of(net, "leaf-1"), 3)

        async def state_after(*change):
            await output_of(server, "ibportstate", *port, *change)
            await net.settle()
            fields = await fields_of(server, "ibportstate", *port)
            return fields["LinkState"], fields["PhysLinkState"], fields["LinkWidthActive"], fields["LinkSpeedExtActive"]

        assert (await state_after("disable"))[:2] == ("Down", "Disabled")
        assert await state_after("enable") == ("Active", "LinkUp", "4X", "25.78125 Gbps")
        assert await state_after("width", 1, "espeed", 1) == ("Active", "LinkUp", "4X", "25.78125 Gbps")
        assert await state_after("reset") == ("Active", "LinkUp", "1X", "14.0625 Gbps")
        assert (await fields_of(server, "perfquery", *port))["LinkDownedCounter"] == "2"


async def test_perfquery_reads_sets_clears_and_loses_counters(emulator):
    async with brought_up(emulator, "emu") as (net, server):
        port = (lid_of(net, "leaf-3"), 1)
        await output_of(server, "perfquery", "-R", *port)
        await server.command("Traffic all-to-all bytes=5000 messages=2")
        counted, counters = net.counters("leaf-3:1"), await fields_of(server, "perfquery", *port)
        mads = int(counters["PortRcvPkts"]) - counted.packets_received
        assert 0 < mads < 20
        assert int(counters["PortRcvData"]) == (counted.bytes_received - 2 * counted.packets_received) // 4 + 72 * mads

        await server.command('PerformanceSet "leaf-3"[1] PortCounters.SymbolErrorCounter = 70000')
        await server.command('PerformanceSet "leaf-3"[1] PortCountersExtended.PortMultiCastXmitPkts=0x123456789')
        await server.command('PerformanceSet "leaf-3"[1] PortXmitDiscardDetails.PortInactiveDiscards=7')
        assert (await fields_of(server, "perfquery", "-x", *port))["PortMulticastXmitPkts"] == str(0x123456789)
        assert (await fields_of(server, "perfquery", "-D", *port))["PortInactiveDiscards"] == "7"
        assert "[SymbolErrorCounter == 65535]" in (await server.run("ibqueryerrors")).stdout
        assert (await fields_of(server, "perfquery", "-a", port[0]))["SymbolErrorCounter"] == "65535"

        await net.reboot("leaf-3")
        await net.settle()
        counters = await fields_of(server, "perfquery", lid_of(net, "leaf-3"), 1)
        assert counters["SymbolErrorCounter"] == "0" and int(counters["PortRcvPkts"]) < 20


async def test_a_program_that_is_not_there_is_a_clear_error(emulator):
    async with served(emulator) as (_, server):
        with pytest.raises(emu.UsageError, match="cannot run no-such-program"):
            await server.run("no-such-program")


@pytest.mark.parametrize(
    ("command", "retries", "sends"),
    [(("smpquery", "-D", "nodeinfo", "0,1,3"), None, 3), (("smpquery", "-D", "nodeinfo", "0,1,3"), 1, 6)],
)
async def test_a_tool_that_tries_again_itself_gets_no_resends_and_fails_once(emulator, command, retries, sends):
    async with served(emulator, retries=retries) as (net, server):
        await net.cut("leaf-0:3")
        assert (await server.run(*command)).returncode != 0
        counts = server.statistics()
    assert (counts.smps_sent, counts.resent, counts.timed_out) == (sends, sends - 1, 1)


async def test_discovery_asks_the_kernel_for_resends_and_gets_them(emulator):
    async with served(emulator) as (net, server):
        await net.hang("host-7")
        await server.run("ibnetdiscover")
        assert (server.statistics().resent, server.statistics().timed_out) == (3, 1)


async def test_fdr10_is_turned_off_and_on_by_the_vendors_attribute(emulator):
    async with brought_up(emulator, "emu") as (net, server):
        port = (lid_of(net, "leaf-1"), 1)
        for enabled in (0, 1):
            await output_of(server, "ibportstate", *port, "fdr10", enabled)
            await output_of(server, "ibportstate", *port, "reset")
            await net.settle()
            fields = await fields_of(server, "smpquery", "mlnxextportinfo", *port)
            speeds = [int(fields[f"LinkSpeed{name}"], 16) for name in ("Supported", "Enabled", "Active")]
            assert speeds == [1, enabled, enabled]
            assert ("4xFDR10" in await output_of(server, "ibnetdiscover")) == bool(enabled)


async def test_opensm_may_force_more_speeds_than_the_cables_run_at(emulator):
    async with served(emulator, mixed_fabric()) as (net, server):
        (server.folder / "force.conf").write_text("force_link_speed 7\nforce_link_speed_ext 7\nforce_link_width 19\n")
        await output_of(server, "opensm", "-o", "-f", "osm.log", "-F", "force.conf")
        assert "ERR" not in (server.folder / "osm.log").read_text()
        assert (await server.check()).up and not diff(mixed_fabric(), net.result().fabric)


async def test_path_queries_are_answered_as_opensm_answers_them(emulator, manager):
    async with brought_up(emulator, manager) as (net, server):
        lid, switch = lid_of(net, "host-1"), lid_of(net, "spine-0")

        async def paths(*flags):
            text = await output_of(server, "saquery", *flags)
            return [dict(re.findall(r"(\w+)\.{2,}(.*)", record)) for record in text.split("PathRecord dump")[1:]]

        async def field(name, *flags):
            return [path[name] for path in await paths("PR", "--slid", 1, "--dlid", lid, *flags)]

        assert len(await paths("-p")) == 2  # as many as the library passes on
        assert [path["slid"] for path in await paths("-p", "--slid", lid)] == [str(lid)] * 2
        assert [path["dlid"] for path in await paths("-p", "--dlid", lid)] == [str(lid)] * 2
        assert await field("pkey", "--pkey", "0x7fff") == ["0x7FFF"] and await field("pkey", "--pkey", "0x8012") == []
        assert await field("sl", "--sl", 3) == ["0x3"]
        assert await field("mtu", "--mtu", "0x83") == ["0x83"] and await field("mtu", "--mtu", "0x44") == ["0x83"]
        assert await field("mtu", "--mtu", "0x05") == await field("rate", "--rate", "0x11") == []
        assert await field("rate", "--rate", "0x03") == ["0x90"]
        [loopback] = await paths("--src-to-dst", f"{switch}:{switch}")
        assert (loopback["rate"], loopback["pkt_life"]) == ("0x90", "0x80")
        assert int((await fields_of(server, "saquery", "SMIR"))["SM_Key"], 16) == 0


async def test_a_query_for_another_sl_than_the_routes_need_finds_no_path(emulator):
    async with served(emulator, "torus:6", manager=True, options={"engine": "lash"}) as (net, server):
        tables, source = net.tables(), net.fabric.node("host-0").address(1).guid
        for lid in (lid_of(net, f"host-{number}") for number in range(1, 6)):
            found = [await output_of(server, "saquery", "PR", "--slid", 1, "--dlid", lid, "--sl", sl) for sl in (0, 1)]
            assert [bool(text) for text in found] == [tables.level(source, lid) == sl for sl in (0, 1)]
