"""A what-if must not look better than the site would be."""

import attrs
import pytest

import emu
from tests.routing.subnets import wired

TREE = "fattree:radix=4,levels=2"


def is_green(path):
    return '<section class="answer">' in path.read_text()


@pytest.mark.parametrize(
    ("loss", "status", "green"),
    [
        ("--fail=spine-0", 0, True),
        ("--fail=host-3", 0, False),
        ("--fail=leaf-3", 1, False),
        ("--fail=spine-0 --fail=spine-1", 1, False),
        ("--fail=leaf-3 --fail=host-6 --fail=host-7", 0, False),
    ],
)
def test_a_split_is_not_sound_and_a_lost_host_is_not_green(cli, tmp_path, loss, status, green):
    done = cli("run", TREE, *loss.split(), "--report", tmp_path / "run.html", "--json")
    assert (done.status, done.json["sound"], bool(done.json["problems"])) == (status, not status, bool(status))
    assert is_green(tmp_path / "run.html") == green
    assert ("splits the fabric" in done.json["conclusion"]) == bool(status)


@pytest.mark.parametrize(
    ("loss", "stranded"),
    [({"cut": ["a:3"]}, ["h0:2", "h1:2"]), ({"cut": ["a:3", "h1:2"]}, ["h0:2"]), ({"fail": ["b"]}, [])],
)
def test_a_split_between_the_two_ports_of_each_host_is_not_sound(loss, stranded):
    result = emu.run(wired("h0 a", "h1 a", "h0 b", "h1 b", "a b"), **loss)
    assert (result.what_if.host_ports_cut_off, result.sound) == (stranded, not stranded)
    assert "unharmed" not in result.conclusion


def test_a_manager_that_heals_its_own_piece_is_not_at_fault(tmp_path):
    async def scenario(emulator):
        async with emulator.run(TREE) as net:
            await net.settle()
            await net.crash("leaf-3")
            await net.settle()
            net.check().assert_sound()
            net.assert_healed()
            return net.result()

    result = emu.Emulator().execute(scenario)
    emu.write_report(result, tmp_path / "run.html")
    assert (result.sound, result.hosts_out_of_reach, is_green(tmp_path / "run.html")) == (True, 2, False)


@pytest.mark.parametrize(("parts", "green"), [("switch", False), ("switch-cable", True)])
def test_the_banner_of_a_failure_study(tmp_path, parts, green):
    study = emu.study_failures(TREE, parts=[parts], jobs=1)
    emu.write_report(study, tmp_path / "study.html")
    assert study.sound and is_green(tmp_path / "study.html") == green


def site(folder, *holes):
    """A tree with an aggregation node, whose leaf-1 has no entry for the nodes in `holes`."""
    fabric = emu.load_fabric(TREE)
    fabric.node("leaf-2").port_count = 5
    fabric.connect(fabric.add(emu.Node(0x9900, emu.NodeKind.HOST, "Aggregation Node", 1)), "leaf-2:5")
    result = emu.run(fabric)
    tables = attrs.evolve(result.tables, ports=result.tables.ports.copy())
    for name in holes:
        tables.ports[tables.rows[fabric.node("leaf-1").guid], result.fabric.node(name).address(1).lid] = 255
    attrs.evolve(result, tables=tables).write(folder)
    return folder / "fabric.net", "--tables", folder


@pytest.mark.parametrize("command", ["run", "traffic --nodes host-[4-7] --bytes 8", "collective bcast --hosts 2"])
def test_unsound_starting_tables_are_told_first(cli, tmp_path, command):
    name, *words = command.split()
    fabric, *tables = site(tmp_path, "host-7")
    arguments = (name, fabric, *words, *tables, "--cut", "leaf-0:3")
    done, what_if = cli(*arguments), cli(*arguments, "--json").json["what_if"]
    assert done.status == 1 and done.out.startswith("Starting tables  NOT SOUND")
    assert "the starting tables are unsound, with 2 host pairs unreachable" in done.out.splitlines()[-1]
    assert not what_if["sound_before"] and "2 host pairs unreachable" in what_if["problems_before"][0]


def test_a_failure_is_not_credited_with_mending_the_starting_tables(tmp_path):
    fabric, _, tables = site(tmp_path, "host-5", "host-6", "host-7")
    options = {"parts": ["switch-cable"], "jobs": 1}
    flawed, whole = emu.study_failures(fabric, tables=tables, **options), emu.study_failures(fabric, **options)
    assert [row.bandwidth_lost for row in flawed.rows] == [row.bandwidth_lost for row in whole.rows]


def test_losing_badly_connected_hosts_is_no_gain():
    hosts = [f"h{at} {'ab'[at % 2]}" for at in range(16)]
    study = emu.study_failures(wired(*hosts, "a b"), parts=["switch"], jobs=1)
    assert [row.bandwidth_lost for row in study.rows] == [0.5, 0.5]


def test_port_groups_that_emu_supplied_are_told_after_a_failure_too(tmp_path):
    fabric, _, tables = site(tmp_path)
    result = emu.run(fabric, tables=tables, engine="ar_updn", fail=["spine-0"])
    assert "the given tables lack port groups" in " ".join(result.warnings)


def test_a_failure_study_from_unsound_tables(cli, tmp_path):
    done = cli("study", "failures", *site(tmp_path, "host-7"), "--parts", "switch-cable", "--samples", 2, "--jobs", 1)
    assert done.status == 1 and "afford to lose?\nThe routes of file are not sound even" in done.out


@pytest.mark.parametrize(
    ("holes", "kinds"),
    [
        (["Aggregation Node"], "aggregation nodes"),
        (["leaf-3"], "switches"),
        (["Aggregation Node", "leaf-3"], "aggregation nodes and switches"),
        (["Aggregation Node", "host-7"], None),
    ],
)
@pytest.mark.parametrize("command", ["check", "run"])
def test_compute_traffic_is_said_to_be_unharmed_only_if_it_is(cli, tmp_path, command, holes, kinds):
    arguments = command, *site(tmp_path, *holes)
    done = cli(*arguments)
    assert done.status == 1 and cli(*arguments, "--json").json["compute_unharmed"] == bool(kinds)
    assert f"only {kinds} are unreachable, so compute traffic is unharmed." in done.out or not kinds
    assert ("unharmed" in done.out) == bool(kinds)


def test_a_manager_on_a_switch_that_hosts_cannot_reach_harms_them(cli, tmp_path):
    assert not cli("run", *site(tmp_path, "leaf-3"), "--manager-at", "leaf-3", "--json").json["compute_unharmed"]


def test_a_job_needs_no_route_to_an_aggregation_node(cli, tmp_path):
    done = cli("traffic", *site(tmp_path, "Aggregation Node"), "--bytes", 8, "--fail", "spine-0")
    assert done.status == 0 and "compute traffic is unharmed" in done.out.splitlines()[0]


@pytest.mark.parametrize(
    ("cuts", "lost"), [([f"spine-1:{port}" for port in range(1, 5)], "1 switch"), (["leaf-2:5"], "1 aggregation node")]
)
def test_a_loss_that_cuts_off_no_compute_host(tmp_path, cuts, lost):
    result = emu.run(site(tmp_path)[0], cut=cuts)
    assert result.conclusion == f"Sound: the loss cuts off only {lost}, so compute traffic is unharmed."
