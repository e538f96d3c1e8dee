import pytest
from hypothesis import given, strategies as st

import emu
from emu.wire import mad
from emu.wire.attributes import NodeInfo
from tests.serve.clients import attached, lid_of, served


async def test_unlink_relink_and_link(emulator):
    async with served(emulator, manager=True) as (net, server):
        cables = set(net.fabric.cables())
        await server.command(f'unlink "S-{net.fabric.node("spine-0").guid:016x}"')
        await server.command('Unlink "leaf-0"[2]  # and a comment')
        assert net.fabric.cable_count == len(cables) - 5
        await server.command('Link "leaf-0"[3] "host-1"[1]')
        await server.command('ReLink "spine-0"')
        assert sorted(net.fabric.node("spine-0").links) == [2, 3, 4]
        await server.command('Clear "host-1"[1]')
        assert lid_of(net, "host-1") == 0
        await server.command('ReLink "leaf-0"[2]')
        await server.command('ReLink "spine-0"[1]')
        await net.settle()
        assert set(net.fabric.cables()) == cables
        assert (await server.command("check")).startswith("Sound")


async def test_a_node_of_an_ibsim_file_answers_to_its_id_and_to_its_description(emulator, tmp_path):
    text = 'Hca 1 "Hca1" # "a host"\n[1] "Switch1"[1]\n\nSwitch 4 "Switch1" # "the switch"\n[1] "Hca1"[1]\n'
    (tmp_path / "net").write_text(text)
    async with served(emulator, tmp_path / "net") as (net, server), attached(server, "Switch1"):
        await server.command('Unlink "Hca1"[1]')
        assert net.fabric.cable_count == 0
        await server.command('ReLink "the switch"')
        assert net.fabric.cable_count == 1


async def test_guid_and_baselid_change_what_a_node_reports(emulator):
    async with served(emulator) as (net, server), attached(server) as client:
        for line in ('Guid "host-0" 0xabc', 'Guid "host-0"[1] 0xdef', 'Baselid "host-0"[1] 0x40 2'):
            await server.command(line)
        info = NodeInfo.unpack((await client.get(mad.NODE_INFO, [0]))[1][mad.SMP_DATA])
        assert (info.node_guid, info.port_guid) == (0xABC, 0xDEF)
        assert 'def  [1]  "leaf-0"[1]  lid 64 lmc 2 smlid 0  4x EDR  Init/LinkUp' in await server.command("Dump host-0")
        assert net.fabric.node("host-0").guid != 0xABC


async def test_error_loses_the_requests_for_one_port_and_attribute(emulator):
    async with served(emulator) as (_, server), attached(server) as client:

        async def statuses():
            paths = ([0, 1], [0, 1, 3, 1])  # both end at leaf-0, by ports 1 and 3
            return [(await client.get(kind, path))[0] for path in paths for kind in (mad.NODE_INFO, mad.SWITCH_INFO)]

        await server.command('Error "leaf-0"[3] 100 17')
        assert await statuses() == [0, 0, 110, 0]
        await server.command('Error "leaf-0" 100')
        assert await statuses() == [110] * 4
        await server.command('Error "leaf-0" 0')
        assert await statuses() == [0] * 4


async def test_route_follows_the_tables(emulator):
    async with served(emulator, manager=True) as (net, server):
        route = f"Route {lid_of(net, 'host-0')} {lid_of(net, 'host-7')}"
        cables = net.path("host-0", "host-7").cables
        steps = [f'[{c.a.port}] -> "{net.fabric.nodes[c.b.guid].name}"[{c.b.port}]' for c in cables]
        assert (await server.command(route)).split("\n")[1:-1] == steps
        await net.stop_manager()
        await net.cut(cables[1])
        with pytest.raises(emu.UsageError, match="is not Active"):
            await server.command(route)
        assert "unreachable" in await server.command("Check")


async def test_emus_own_faults(emulator):
    async with served(emulator, manager=True) as (net, server):
        lines = [
            "Cut leaf-0:3", "Restore leaf-0:3", "Degrade leaf-1:3 width=1 speed=fdr", "Flap leaf-2:3 times=2 up=0",
            "Crash spine-1", "Revive spine-1", "Reboot leaf-3", "Hang host-4", "Resume host-4", "Unlink host-7",
            "Move leaf-3:1 leaf-3:2", "Sweep",
        ]  # fmt: skip
        for line in lines:
            await server.command(line)
        actions = [event.details["action"] for event in net.events if event.kind == "fault"]
        assert {"cut", "restore", "degrade", "crash", "revive", "hang", "resume", "move"} <= set(actions)
        assert net.fabric.cable("leaf-1:3").width == 1
        judgement = await server.check()
        assert (judgement.sound, judgement.nodes_cut_off) == (True, ["host-7"])
        assert "7 sent, 7 delivered, 0 failed" in await server.command("Traffic permutation bytes=100 messages=1")
        await server.command("Duplicate host-2 host-3")
        assert f"nodeguid {net.fabric.node('host-3').guid:x}" in await server.command("Dump host-2")


async def test_faults_last_until_calm(emulator):
    async with served(emulator) as (_, server), attached(server) as client:
        await server.command("Faults leaf-0:3 loss=1")
        await server.command("Faults loss=1 attribute=PortInfo")
        asks = (mad.NODE_INFO, [0, 1, 3]), (mad.NODE_INFO, [0, 1, 4]), (mad.PORT_INFO, [0, 1, 4])
        assert [(await client.get(*ask))[0] for ask in asks] == [110, 0, 110]
        await server.command("Calm")
        assert [(await client.get(*ask))[0] for ask in asks] == [0, 0, 0]


async def test_faults_take_a_port_whose_name_looks_like_a_setting(emulator):
    fabric = emu.Fabric()
    fabric.add(emu.Node(0x10, emu.NodeKind.HOST, "rack=4", 1))
    fabric.add(emu.Node(0x20, emu.NodeKind.SWITCH, "switch", 4))
    fabric.connect("rack=4:1", "switch:1")
    async with served(emulator, fabric) as (_, server), attached(server) as client:
        await server.command('Faults "rack=4"[1] loss=1')
        assert (await client.get(mad.NODE_INFO, [0, 1]))[0] == 110


async def test_attached_and_x(emulator):
    async with served(emulator) as (_, server), attached(server, "host-2", manager=True):
        assert (await server.command("Attached")).endswith('at "host-2"[1] port 0x200000100000301, lid 0, SM')
        await server.command("X 0")
        assert await server.command("Attached") == ""
        assert (await server.command("Stats")).startswith("clients 1,")


async def test_a_script_reports_its_bad_lines_and_goes_on(emulator, tmp_path):
    script = tmp_path / "my script"
    script.write_text("# first\r\nUnlnk host-1\r\n\r\nUnlink host-1\r\nQuit\r\nUnlink host-2", encoding="utf-16")
    async with served(emulator) as (net, server):
        report = await server.command(f"!{script}")
        assert report == f'# {script}:2: there is no command "Unlnk"; did you mean Unlink?'
        assert [bool(net.fabric.node(name).links) for name in ("host-1", "host-2")] == [False, True]


async def test_a_script_that_runs_itself_is_stopped(emulator, tmp_path):
    script = tmp_path / "again"
    script.write_text(f"!{script}\n" * 50)
    async with served(emulator) as (_, server):
        with pytest.raises(emu.LimitError, match="8 deep"):
            await server.command(f"!{script}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('Unlink "nobody"', 'no node is named "nobody"'),
        ('Unlink "leaf-0"[9]', "has no port 9"),
        ('Link "leaf-0"[1]', "is written: Link PORT PORT"),
        ('Link "leaf-0"[1] "leaf-1"[1]', "already has a cable"),
        ('ReLink "leaf-0"[1]', "no cable was taken"),
        ('Error "leaf-0" 101', "from 0 to 100"),
        ('PerformanceSet "leaf-0"[1] PortCounters.Nothing=1', "PortCounters holds SymbolErrorCounter"),
        ("Route 1 2", "no port has LID 1"),
        ("Wait nan", "a number from 0"),
        ("Faults loss=2", "probability"),
        ("Faults lose=1", "the settings are loss="),
        ("X 3", "no client has the number 3"),
        ("!missing", "cannot be read"),
    ],
)
async def test_a_bad_line_names_its_cause(emulator, line, cause):
    async with served(emulator) as (_, server):
        with pytest.raises(emu.EmuError, match=cause):
            await server.command(line)


_NAMES = "Link Unlink ReLink Clear Guid Baselid Error PerformanceSet Dump Route Check Cut Degrade Restore Move Crash"
_WORDS = ['"leaf-0"', '"leaf-0"[0]', "leaf-1:3", '"host-0"[1]', "host-1", "0", "1", "0x10", "width=2", '"', "[", '""']
_LINES = st.builds(
    lambda name, words: " ".join([name, *words]),
    st.sampled_from([*_NAMES.split(), "Revive", "Hang", "Duplicate", "Faults", "Calm", "X", "Verbose", "?"]),
    st.lists(st.sampled_from(_WORDS) | st.sampled_from(_WORDS[:5]) | st.text(max_size=4), max_size=3),
)


@given(st.lists(_LINES, min_size=10, max_size=25))
def test_fuzz_console_lines(lines):
    async def scenario(emulator):
        async with served(emulator) as (_, server):
            for line in lines:
                try:
                    await server.command(line)
                except emu.EmuError as error:
                    assert str(error)
            return await server.check()

    assert emu.Emulator().execute(scenario).verdict.fabric.nodes


async def test_a_nul_in_a_programs_command_is_refused(emulator):
    async with served(emulator) as (_, server):
        with pytest.raises(emu.UsageError, match="cannot hold a NUL"):
            await server.run("true", "a\0b")
