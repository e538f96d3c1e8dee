"""Nothing changes or removes a file that it read, or removes one that it did not write."""

import contextlib
import os
import resource
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import emu

TREE = "fattree:radix=4,levels=2"
ENGINE = "import beside_the_engine\n\ndef route(fabric, options, previous): ...\n"
SCENARIO = """
async def scenario(emulator):
    for fabric in ("mesh:2", "site/fabric.net"):
        async with emulator.run(fabric) as net:
            await net.settle()
"""


async def broken(port):
    raise ValueError("this manager fails under every seed")


def hunt(fabric="mesh:2", manager=broken, **options):
    return emu.hunt(fabric, manager=manager, faults=1, kinds=["slow"], traffic=False, jobs=1, **options)


def contents(folder=Path()):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("files")):
        emu.run(TREE, drain=["spine-1"]).write("drained")
        emu.run(TREE).write("site")
        emu.study_order("mesh:2", seeds=1, jobs=1, out="study")
        for name in ("ibdiagnet/a.ibnetdiscover", "w/runs.csv", "w/report.html", "w/studied-fabric.net"):
            Path(name).parent.mkdir(exist_ok=True)
            shutil.copy("site/fabric.net", name)
        Path("w/worst-order.txt").write_text("spine-0\n")
        Path("including.net").write_text('include "site/fabric.net"\n')
        Path("engine.py").write_text(ENGINE)
        Path("beside_the_engine.py").write_text("")
        Path("scenario.py").write_text(SCENARIO)
        Path("opensm.conf").write_text("root_guid_file site/root-guids.txt\nguid_routing_order_file /etc/order\n")
        Path("order").write_text("0x1\n")
        Path("han.rules").write_text("0\n")
    return folder


@pytest.fixture
def site(made_once, tmp_path, monkeypatch):
    """A working folder of inputs, in which no file may change."""
    shutil.copytree(made_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("soft").symlink_to("site/fabric.net")
    Path("hard").hardlink_to("site/fabric.net")
    Path("linked").symlink_to("site")
    before = contents()
    yield
    sys.modules.pop("beside_the_engine", None)
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "run site/fabric.net --cut host-3:1 --out site",
        "run site --tables site --fail spine-0 --out site --events new",
        f"run {TREE} -u site/compute-node-guids.txt --out site",
        "run site --report site/fabric.net",
        "run site --report absent/../site/fabric.net",
        "run site --events soft",
        "run site --events hard",
        "run soft --out linked",
        "run hard --out site",
        "run ibdiagnet --out ibdiagnet",
        f"run {TREE} --tables site/opensm-lfts.dump --pcap site/guid2lid",
        f"run {TREE} --tables drained/steps/00.dump --out drained",
        "run including.net --timeline site/fabric.net",
        f"run {TREE} -R engine.py:route --report engine.py",
        f"run {TREE} -R engine.py:route --pcap beside_the_engine.py",
        f"run {TREE} --manager scenario.py:scenario --events scenario.py",
        f"run {TREE} -F opensm.conf --out site",
        f"run {TREE} -F opensm.conf --report order",
        "traffic site --events site/fabric.net",
        "collective site bcast --timeline site/fabric.net",
        "serve site -n --out site",
        "serve site -n --file site/fabric.net --events new",
        "generate site -o site/fabric.net",
        f"generate {TREE} --node-name-map order -o order",
        "rules han.rules --to 5.x --out han.rules",
        "study order site --report site/fabric.net",
        "study order w/report.html --out w",
        f"study order {TREE} --switch-order w/worst-order.txt --search worst --out w",
        "study failures w/runs.csv --out w",
        "study failures w/studied-fabric.net --out w",
        f"study failures {TREE} -R engine.py:route --report engine.py",
        "study show study --report study/studied-fabric.net",
    ],
)
def test_a_command_is_refused_before_any_work(site, cli, monkeypatch, command):
    monkeypatch.setattr("emu.network.network.Network.__init__", lambda *_: pytest.fail("a fabric was started"))
    outcome = cli(*shlex.split(command))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith("emu: cannot write ") and ": it is the input f" in outcome.err


@pytest.mark.parametrize("option", ["--events", "--pcap", "--timeline"])
def test_a_file_that_a_script_reads_late_is_kept(site, cli, option):
    outcome = cli("scenario", "scenario.py", option, "site/fabric.net")
    assert (outcome.status, outcome.err) == (2, "emu: cannot write site/fabric.net: it is the input file\n")


def test_a_file_on_standard_input_is_an_input(site):
    with Path("site/fabric.net").open() as dump:
        command = [sys.executable, "-m", "emu", "run", "-", "--out", "site"]
        assert subprocess.run(command, stdin=dump, capture_output=True, check=False).returncode == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda: emu.run("site/fabric.net").write("site"),
        lambda: emu.run(emu.load_fabric("soft").copy()).write("linked"),
        lambda: emu.run("including.net").write("site"),
        lambda: emu.run(TREE, tables=emu.load_tables("site", emu.load_fabric(TREE))).write("site"),
        lambda: emu.run(TREE, config="opensm.conf").write("site"),
        lambda: emu.write_report(emu.run("site"), "hard"),
        lambda: emu.run("site", pcap="site/fabric.net"),
        lambda: emu.run(emu.load_fabric("site"), timeline="site/fabric.net"),
        lambda: emu.run_collective(TREE, "bcast", rules="han.rules", fall_back=True, pcap="han.rules"),
        lambda: emu.study_failures("w/runs.csv", out="w", jobs=1),
        lambda: emu.study_order("w/runs.csv", seeds=1, jobs=1).write("w"),
        lambda: emu.write_report(emu.study_order(TREE, engine="engine.py:route", seeds=1, jobs=1), "engine.py"),
        lambda: emu.write_report(emu.load_study("study"), "study/rows.jsonl"),
    ],
)
def test_the_python_api_refuses_too(site, call):
    with pytest.raises(emu.OutputError, match="it is the input f"):
        call()


def test_only_a_results_own_inputs_are_refused(cli, tmp_path):
    emu.run(TREE).write(tmp_path)
    emu.load_fabric(tmp_path)
    emu.run("mesh:2").write(tmp_path)
    assert cli("run", tmp_path, "--report", tmp_path / "report.html", "--out", tmp_path / "after").status == 0
    assert len(emu.load_fabric(tmp_path / "after").switches) == 2


def test_a_script_may_read_back_what_it_wrote_for_seed_after_seed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("again.py").write_text(
        "import emu\nasync def scenario(emulator):\n    async with emulator.run('mesh:2') as net:\n"
        "        await net.settle()\n        net.result().write('out')\n        emu.load_tables('out', net.fabric)\n"
    )
    assert cli("scenario", "again.py", "--seeds", 2).status == 0


def test_an_output_cannot_take_the_place_of_one_in_a_folder(cli, tmp_path):
    outcome = cli("run", TREE, "--out", tmp_path, "--report", tmp_path / "summary.json")
    assert outcome.status == 2 and "two options name it" in outcome.err


def test_a_run_removes_only_what_an_earlier_run_wrote(cli, tmp_path):
    cli("run", TREE, "--drain", "spine-1", "--out", tmp_path)
    own = {"root-guids.txt": b"edited", "path-sl.dump": b"mine", "steps/77.dump": b"mine"}
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    outcome = cli("run", TREE, "-R", "minhop", "--out", tmp_path, "--json")
    assert outcome.status == 0 and own.items() <= contents(tmp_path).items()
    assert contents(tmp_path).keys() == {*outcome.json["files"], *own, "summary.json"}
    assert set(outcome.json["files_left"]) == set(own) and outcome.err.count("is not of this run") == 3


def test_lanes_that_were_left_in_a_folder_are_not_taken_for_the_runs(cli, tmp_path):
    cli("run", "torus:5", "-R", "lash", "--out", tmp_path)
    (tmp_path / "summary.json").unlink()
    cli("run", "torus:5", "-R", "minhop", "--out", tmp_path)
    audit = cli("check", tmp_path, "--json")
    assert (tmp_path / "path-sl.dump").exists() and "path-sl.dump was not read" in audit.err
    assert (audit.status, audit.json["lanes"]) == (1, 1)


def test_a_hunt_replaces_the_finds_of_the_last_and_nothing_else(tmp_path):
    out = tmp_path / "finds"
    emu.run("mesh:2").write(tmp_path)
    first = hunt(tmp_path, seeds=3, out=out)
    assert [Path(failure.scenario).name for failure in first.failures] == ["seed_0.py", "seed_1.py", "seed_2.py"]
    (out / "seed_0.py").write_text("# edited")
    (out / "seed_1" / "notes").write_text("mine")
    (out / "seed_ideas.py").write_text("mine")
    before = contents(out)
    with pytest.raises(emu.OutputError, match=r"seed_0\.py was edited"):
        hunt(seeds=1, out=out)
    with pytest.raises(emu.OutputError, match="it is the input file"):
        hunt(out / "seed_2" / "fabric.net", seed=5, seeds=1, out=out)
    assert contents(out) == before
    second = hunt(manager=True, seed=5, seeds=1, out=out)
    gone = before.keys() - contents(out).keys()
    assert gone == {name for name in before if name.startswith("seed_2")} and not (out / "seed_2").exists()
    assert not second.failures and second.warnings[-1].endswith("did not write: seed_0.py, seed_1.py")


def test_a_hunt_that_finds_nothing_leaves_no_earlier_find(tmp_path):
    assert hunt(seeds=1, out=tmp_path).failures and (tmp_path / "seed_0.py").exists()
    hunt(manager=True, seeds=1, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_drafts_of_a_killed_run_go_and_those_of_a_live_one_stay(cli, tmp_path):
    script = (
        "from emu.base.files import write_files\n"
        "write_files('.', {'a.pcap': lambda: 'x', 'steps/09.dump': lambda: 'x', 'b': lambda: input('ready\\n')})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", script], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        drafts = set(tmp_path.rglob("*.part"))
        cli("run", "mesh:2", "--out", tmp_path)
        assert set(tmp_path.rglob("*.part")) == drafts and len(drafts) == 2
        writer.kill()
    kept = {tmp_path / f".notes.{writer.pid}.part", tmp_path / f".fabric.net.{os.getpid()}.part"}
    for path in (*kept, tmp_path / f".fabric.net.{writer.pid}.part"):
        path.touch()
    cli("run", "mesh:2", "--out", tmp_path)
    assert set(tmp_path.rglob("*.part")) == kept


@contextlib.contextmanager
def files_limited_to(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "command",
    [
        *(f"run {TREE} {option}" for option in ("--timeline", "--pcap", "--events", "--out", "--report")),
        *(f"traffic mesh:2 --bytes 64 {option}" for option in ("--timeline", "--pcap")),
        "collective mesh:2 bcast --timeline",
        f"generate {TREE} -o",
        "study order mesh:2 --seeds 2 -j 1 --out",
        f"hunt mesh:2 --manager {__name__}:broken --seeds 1 --faults 1 --no-traffic -j 1 --out",
    ],
)
def test_a_full_disk_gives_one_message(cli, tmp_path, command):
    with files_limited_to(300):
        outcome = cli(*command.split(), tmp_path / "full")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert outcome.err.startswith(f"emu: cannot write {tmp_path / 'full'}") and not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("options", [["--timeline"], ["--events"], ["--timeline", "--pcap", "--events"]])
def test_a_full_disk_is_not_blamed_on_a_scenario(cli, tmp_path, options):
    script = tmp_path / "script.py"
    script.write_text(
        "import trio\n"
        "async def scenario(emulator):\n    async with emulator.run('mesh:3x3') as net, trio.open_nursery() as tasks:\n"
        "        tasks.start_soon(net.settle)\n        tasks.start_soon(net.traffic)\n"
    )
    outcome = cli("scenario", script, *(word for option in options for word in (option, "/dev/full")))
    assert (outcome.status, outcome.err) == (2, "emu: cannot write /dev/full: No space left on device\n")
