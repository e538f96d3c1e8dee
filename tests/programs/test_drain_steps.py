"""The procedure beside a drain's steps, followed with the real OpenSM."""

import re
import subprocess
from pathlib import Path

import pytest
import trio

import emu
from tests import peers

TREE = "fattree:radix=4,levels=3"
SITE = "routing_engine ftree\nreassign_lids TRUE\nuse_ucast_cache TRUE"


@pytest.fixture
def steps(cli, tmp_path, monkeypatch):
    """A drain from the site's own tables, with `etc` in the place of the machine's folder."""
    peers.require("cc", "opensm")
    (tmp_path / "etc").mkdir()
    monkeypatch.chdir(tmp_path)
    Path("etc/opensm.conf").write_text(SITE)
    emu.run(TREE, config="etc/opensm.conf").write("production")
    outcome = cli("run", TREE, "-F", "etc/opensm.conf", "--tables", "production", "--drain", "spine-1", "--out", "out")
    assert "out/steps/README.txt says how OpenSM loads the steps" in outcome.out
    monkeypatch.chdir("out/steps")
    for name in ("README.txt", "settings.conf"):
        Path(name).write_text(Path(name).read_text().replace("/etc/opensm", "../../etc"))
    return sorted(path.name for path in Path().glob("*.dump"))


def commands(*starts):
    return [line.strip() for line in Path("README.txt").read_text().splitlines() if line.strip().startswith(starts)]


def shell(lines, step=""):
    subprocess.run(["sh", "-ec", "\n".join(lines).replace("STEP.dump", step)], check=True)


def holds(net, step):
    fabric = net.check().fabric
    return net.tables().digest(fabric) == emu.load_tables(step, fabric).digest(fabric)


async def load(net, step):
    shell(commands("cp STEP", "mv "), step)
    await net.sweep()
    await trio.sleep(1)
    await net.settle()


async def test_each_step_loads_although_the_site_has_the_cache_on(steps, emulator, cli):
    peers.require("dump_fts")
    assert re.findall(r"in turn: (.*)", Path("README.txt").read_text()) == [", ".join(steps[1:])] and len(steps) > 2
    async with emulator.run(TREE, command=["opensm", "-F", "../../etc/opensm.conf"]) as net:
        await net.settle()
        assert holds(net, steps[0])
        await net.stop_manager()
        shell(commands("cat ", "cp 00"))
        await net.start_manager(command=commands("opensm ")[0].split())
        await net.settle()
        assert holds(net, steps[0])
        for step in steps[1:]:
            await load(net, step)
            net.assert_healed()
            assert holds(net, step)
        dump, compare = commands("(set -x", "emu compare")
        await net.run_program("sh", "-c", dump)
        differing = [
            cli(*compare.replace("00.dump", step).split()[1:], "--json").json for step in (steps[0], steps[-1])
        ]
        assert [bool(each["routings"][1]["entries_differing"]) for each in differing] == [True, False]
        spine = net.fabric.node("spine-1").guid
        assert not any(count for end, count in net.check().channel_routes.items() if end.guid == spine)
        await net.crash("spine-1")
        await net.settle()
        net.assert_healed()
        await net.revive("spine-1")
        await net.settle()
        for step in reversed(steps[:-1]):
            await load(net, step)
            assert holds(net, step)


async def test_without_the_settings_the_cache_swallows_a_step(steps, emulator):
    shell(commands("cp 00"))
    flags = ["-F", "../../etc/opensm.conf", "-R", "file", "-U", "../../etc/drain-step.dump"]
    async with emulator.run(TREE, command=["opensm", *flags]) as net:
        await net.settle()
        await load(net, steps[-1])
        assert holds(net, steps[0])


def test_steps_that_need_their_sls_come_without_settings(tmp_path):
    emu.run("fattree:radix=4,levels=2", drain=["spine-0"]).write(tmp_path)
    result = emu.run("torus:5x5", engine="lash", drain=["sw-1-1:1"])
    result.write(tmp_path)
    assert "puts every path on SL 0, where step 00 has a credit loop" in result.warnings[-1]
    assert (tmp_path / "steps/README.txt").read_text().startswith("Do not load these steps")
    assert not (tmp_path / "steps/settings.conf").exists()
