"""What a failure does to a job: `--nodes`, `--cut` and `--fail` of `traffic` and `collective`."""

import pytest

import emu
from emu.base.files import write_file
from emu.formats.fabrics import ibnetdiscover

RAILS = "rails:machines=4,rails=2,group=2,spines=2"
RING = ("traffic", RAILS, "--pattern", "ring")
TREE = "fattree:radix=4,levels=2"


def test_a_ring_runs_along_each_rail_of_the_machines_in_a_hostlist(cli):
    within_a_leaf = cli(*RING, "--nodes", "node-[0-1]", "--json").json
    assert (within_a_leaf["hosts"], within_a_leaf["pairs"], within_a_leaf["what_if"]) == (4, 4, None)
    assert [(rail["rail"], rail["hosts"]) for rail in within_a_leaf["rails"]] == [("HCA-1", 2), ("HCA-2", 2)]
    assert not any("spine" in load["link"] for load in within_a_leaf["busiest_links"])
    total = sum(rail["throughput_gbps"] for rail in within_a_leaf["rails"])
    assert total == pytest.approx(within_a_leaf["throughput_gbps"], rel=0.01) and within_a_leaf["link_rate_share"] > 0.9


def machines_with(*adapters):
    """Four machines of two adapters, which are renamed. One with the name - is taken out."""
    fabric = emu.load_fabric(RAILS)
    names = dict(
        zip((host.guid for host in emu.hosts_in(fabric, "node-[0-3]")), " ".join(adapters).split(), strict=True)
    )
    fabric.rename({guid: f"{fabric.nodes[guid].machine} {name}" for guid, name in names.items()})
    for guid in (guid for guid, name in names.items() if name == "-"):
        fabric.remove(guid)
    return fabric


def hosts_by_rail(traffic):
    return {rail["rail"]: rail["hosts"] for rail in traffic["rails"]}


@pytest.mark.parametrize(
    ("adapters", "rails"),
    [
        (["HCA-1 HCA-2"] * 2 + ["mlx5_2 mlx5_10"] * 2, {"HCA-1/mlx5_2": 4, "HCA-2/mlx5_10": 4}),
        (["mlx5_0 mlx5_1"] * 2 + ["mlx5_1 mlx5_2"] * 2, {"mlx5_0": 4, "mlx5_1/mlx5_2": 4}),
        (["HCA-1 HCA-2", "- HCA-2", "mlx5_0 mlx5_1", "- mlx5_1"], {"HCA-1/mlx5_0": 2, "HCA-2/mlx5_1": 4}),
    ],
)
def test_a_ring_goes_through_all_machines_whatever_their_adapters_are_called(cli, tmp_path, adapters, rails):
    write_file(tmp_path / "site.net", ibnetdiscover.write(machines_with(*adapters)))
    assert hosts_by_rail(cli("traffic", tmp_path / "site.net", "--pattern", "ring", "--json").json) == rails


def test_the_ring_of_the_corpus_has_two_rails_of_four(cli, corpus):
    ring = cli(
        "traffic", corpus / "faults/two-adapter-names.net", "--pattern", "ring", "--nodes", "node-[0-3]", "--json"
    )
    assert list(hosts_by_rail(ring.json).values()) == [4, 4]


def test_a_ring_follows_the_order_of_the_hostlist(cli):
    by_name = [word for machine in (0, 2, 1, 3) for rail in (1, 2) for word in ("--host", f"node-{machine} HCA-{rail}")]
    digests = [cli(*RING, *hosts, "--json").json["trace_digest"] for hosts in (by_name, ["--nodes", "node-[0,2,1,3]"])]
    assert digests[0] == digests[1] != cli(*RING, "--nodes", "node-[0-3]", "--json").json["trace_digest"]


def test_hosts_without_rails_make_one_ring(cli):
    ring = cli("traffic", TREE, "--pattern", "ring", "--json").json
    assert (ring["pairs"], ring["sound"], len(ring["rails"])) == (8, True, 1)


def test_a_cut_halves_one_rail_and_is_the_bottleneck(cli):
    hosts = [word for machine in (0, 2, 1, 3) for rail in (1, 2) for word in ("--host", f"node-{machine} HCA-{rail}")]
    arguments = (*RING, *hosts, "--cut", "leaf-0-1:3")
    after, text = cli(*arguments, "--json").json, cli(*arguments).out
    before = after["what_if"]["before"]
    kept = [
        new["throughput_gbps"] / old["throughput_gbps"]
        for old, new in zip(before["rails"], after["rails"], strict=True)
    ]
    assert sorted(kept) == pytest.approx([0.5, 1], abs=0.08) and after["sound"]
    assert not before["bottleneck"]["between_switches"] and after["bottleneck"]["between_switches"]
    assert "spine-1" in after["bottleneck"]["link"] and after["bottleneck"]["link"] in text
    assert all(word in text for word in ("Gbit/s before", "HCA-2", "leaf-0-1:3 <-> "))


def test_a_failure_that_the_job_does_not_touch_changes_nothing(cli):
    after = cli(*RING, "--nodes", "node-[0-1]", "--fail", "spine-0", "--json").json
    assert after["time_ns"] == after["what_if"]["before"]["time_ns"] and after["what_if"]["failed"] == ["spine-0"]


@pytest.mark.parametrize("job", [("traffic", TREE), ("collective", TREE, "allgather")])
@pytest.mark.parametrize(
    ("loss", "lost"),
    [("--fail=leaf-0", ["host-0", "host-1"]), ("--cut=host-3", ["host-3"]), ("--fail=host-5", ["host-5"])],
)
def test_a_job_that_loses_an_adapter_has_failed(cli, job, loss, lost):
    done, text = cli(*job, loss, "--bytes", 64, "--json"), cli(*job, loss, "--bytes", 64)
    after, what_if = done.json, done.json["what_if"]
    assert (done.status, text.status, after["sound"], after["hosts"]) == (1, 1, False, 8)
    assert (what_if["job_failed"], what_if["hosts_cut_off"]) == (True, lost)
    assert what_if["before"]["throughput_gbps"] > 0 and not after["throughput_gbps"]
    assert "the job has failed" in text.out.splitlines()[-1] and "after:" not in text.out


@pytest.mark.parametrize("job", [RING, ("collective", RAILS, "bcast")])
def test_a_job_outlives_the_loss_of_other_hosts(cli, job):
    arguments = (*job, "--nodes", "node-[0-1]", "--fail", "leaf-1-1", "--bytes", 64)
    done = cli(*arguments, "--json")
    assert (done.status, done.json["what_if"]["other_hosts_cut_off"]) == (0, ["node-2 HCA-1", "node-3 HCA-1"])
    assert "cuts off 2 other hosts" in cli(*arguments).out


def test_a_collective_is_timed_before_and_after(cli):
    arguments = ("collective", RAILS, "all-to-all", "--nodes", "node-[0-3]", "--ranks-per-host", 1, "--bytes", 65536)
    after, text = cli(*arguments, "--fail", "spine-1", "--json").json, cli(*arguments, "--fail", "spine-1").out
    before = after["what_if"]["before"]
    assert (after["collective"], after["correct"], after["fabric_bytes"]) == ("alltoall", True, 8 * 7 * 65536)
    assert after["time_ns"] > 1.2 * before["time_ns"] and after["bottleneck"]["between_switches"]
    assert [rail["rail"] for rail in after["rails"]] == ["HCA-1", "HCA-2"] and "Gbit/s after" in text
    assert "before, us" in cli(*arguments, "--bytes", 8, "--fail", "spine-1").out


@pytest.mark.parametrize("job", [RING, ("collective", RAILS, "bcast", "--root", 3)])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nodes", "node-[0-9]"], "lacks 6 machines"),
        (["--fail", "spine-9"], "spine-9"),
    ],
)
def test_a_job_that_cannot_run_gets_one_message(cli, job, arguments, message):
    done = cli(*job, *arguments)
    assert (done.status, done.out) == (2, "") and message in done.err


def test_a_visit_to_a_production_pod(cli, corpus):
    nodes, pod = "b05-p1-dgx-05-c[01-02],b08-p1-dgx-08-c[01,04]", corpus / "real/ndr-pod.net.gz"
    done = cli("traffic", pod, "--pattern", "ring", "--nodes", nodes, "--fail", "A10-P1-IBSPINE-04", "--json")
    after, before = done.json, done.json["what_if"]["before"]
    assert done.status == 0 and after["what_if"]["failed"] == ["A10-P1-IBSPINE-04"]
    assert len(after["rails"]) == len(before["rails"]) == 4 and after["delivered"] == before["delivered"] > 0
    assert "b08-p1-dgx-08-c01 is on other rails than its neighbours" in done.err
