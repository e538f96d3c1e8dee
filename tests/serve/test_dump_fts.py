"""What the real dump_fts and ibroute print when a switch does not answer, and what emu makes of it."""

import pytest

import emu
from tests import peers
from tests.serve.clients import served

# A leaf with one cable up sends whole blocks of LIDs that way, so a repeat of a block looks right.
STAR = "fattree:down=40x4,up=1"
KEEPING_ERRORS = "(set -x; dump_fts -a) 2>&1 | grep -v sim_connect"


@pytest.fixture(autouse=True)
def _programs():
    peers.require("ibsim-run", "dump_fts", "ibroute")


async def judged(server, tmp_path, command):
    (tmp_path / "tables").write_text((await server.run("sh", "-c", command)).stdout)
    fabric = emu.load_fabric(STAR)
    tables = emu.load_tables(tmp_path / "tables", fabric)
    verdict = emu.check(fabric, tables)
    assert not verdict.unreachable_pairs and not verdict.unreachable_switches
    return verdict.sound, tables.warnings


async def test_a_failed_read_never_passes_for_sound(emulator, tmp_path):
    async with served(emulator, STAR, manager=True) as (net, server):
        assert await judged(server, tmp_path, KEEPING_ERRORS) == (True, [])
        block_2 = {"attribute": "LinearForwardingTable", "where": lambda packet: packet.modifier == 2}
        async with net.faults(loss=1.0, node="leaf-0", **block_2):
            sound, [warning] = await judged(server, tmp_path, KEEPING_ERRORS)
            assert not sound and warning.startswith("the table of leaf-0 could not be read: dump_fts reported")
            sound, [warning] = await judged(server, tmp_path, "dump_fts")
            assert not sound and "leaf-0" in warning and "repeats the last" in warning


@pytest.mark.parametrize("command", [KEEPING_ERRORS, "dump_fts -a"])
async def test_a_switch_info_that_could_not_be_read(emulator, tmp_path, command):
    async with (
        served(emulator, STAR, manager=True) as (net, server),
        net.faults(loss=1.0, node="leaf-2", attribute="SwitchInfo"),
    ):
        sound, warnings = await judged(server, tmp_path, command)
    assert not sound and any("the table of leaf-2" in warning and "SwitchInfo" in warning for warning in warnings)


async def test_ibroute_by_directed_routes_is_not_taken_for_dump_fts(emulator, tmp_path):
    paths = "0,1 0,1,41 0,1,41,2 0,1,41,3 0,1,41,4"
    async with served(emulator, STAR, manager=True) as (_, server):
        assert await judged(server, tmp_path, f"for path in {paths}; do ibroute -n -D $path; done; dump_fts") == (
            True,
            [],
        )
