"""Several jobs at once, each with its SL and its own figures."""

import functools
from pathlib import Path

import pytest

import emu
from tests import peers

TRUNK = "".join(
    f'Switch 8 "{side}"\n'
    + "".join(f'[{port + 1}] "{side[0]}{port}"[1]\n' for port in range(3))
    + f'[8] "{other}"[8]\n\n'
    + "".join(f'Hca 1 "{side[0]}{port}"\n[1] "{side}"[{port + 1}]\n\n' for port in range(3))
    for side, other in [("left", "right"), ("right", "left")]
)
"""Two switches with three hosts each, and one cable between them."""
TWO_JOBS = ["--nodes", "l0,r0", "--nodes", "l1,r1", "--pattern", "incast"]
TREE = "fattree:radix=4,levels=2"
NO_HIGH = "qos_vlarb_high 0:0\n"


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_trunk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trunk.net").write_text(TRUNK)


@pytest.fixture(params=["packet", "flow"])
def traffic(request, cli):
    return functools.partial(cli, "traffic", "--model", request.param)


def throughputs(outcome):
    return [job["throughput_gbps"] for job in outcome.json["jobs"]]


def with_opensm(settings, how="-F"):
    peers.require("cc", "opensm")
    Path("opensm.conf").write_text("qos TRUE\n" + settings)
    return ["--json", "--", "opensm", "-F", "opensm.conf"] if how == "--" else ["--json", "-F", "opensm.conf"]


def test_one_job_has_the_throughput_of_the_run(traffic):
    outcome = traffic(TREE, "--json")
    assert throughputs(outcome) == [pytest.approx(outcome.json["throughput_gbps"], rel=1e-3)]


@pytest.mark.parametrize("levels", [[], ["--sl", 0, "--sl", 1]])
def test_jobs_share_a_link_evenly_without_arbitration_tables(traffic, levels):
    outcome = traffic("trunk.net", *TWO_JOBS, *levels, "--json")
    first, second = throughputs(outcome)
    alone = traffic("trunk.net", *TWO_JOBS[2:], "--json").json["throughput_gbps"]
    assert first == pytest.approx(second, rel=0.05) and first + second == pytest.approx(alone, rel=0.05)
    assert outcome.json["sound"] and outcome.json["delivered"] == 8 and not outcome.json["warnings"]


@pytest.mark.parametrize(
    ("settings", "how", "ratio"),
    [
        (NO_HIGH + "qos_vlarb_low 0:64,1:192\n", "-F", 3),
        (NO_HIGH + "qos_vlarb_low 0:64,1:192\n", "--", 3),
        (NO_HIGH + "qos_vlarb_low 0:1,1:64\n", "-F", 1),  # a turn is at least a packet
        ("", "-F", 1),
        ("qos_vlarb_high 1:64\nqos_vlarb_low 0:64\nqos_high_limit 4\n", "-F", 4),
    ],
)
def test_jobs_share_a_link_as_opensm_s_tables_say(traffic, settings, how, ratio):
    outcome = traffic("trunk.net", *TWO_JOBS, "--sl", 0, "--sl", 1, "--messages", 16, *with_opensm(settings, how))
    first, second = throughputs(outcome)
    assert outcome.status == 0 and second / first == pytest.approx(ratio, rel=0.06)


def test_a_high_table_without_a_limit_makes_the_other_job_wait(traffic):
    settings = "qos_vlarb_high 1:64\nqos_vlarb_low 0:64\nqos_high_limit 255\n"
    outcome = traffic("trunk.net", *TWO_JOBS, "--sl", 0, "--sl", 1, "--messages", 16, *with_opensm(settings))
    first, second = throughputs(outcome)
    assert outcome.status == 0 and first < second / 50


def test_without_an_sl_the_policy_file_gives_it(traffic):
    guid = emu.load_fabric("trunk.net").node("l1").address(1).guid
    Path("policy.conf").write_text(f"qos-ulps\ndefault : 0\nany, target-port-guid {guid:#x} : 1\nend-qos-ulps\n")
    settings = f"{NO_HIGH}qos_vlarb_low 0:64,1:192\nqos_policy_file {Path('policy.conf').resolve()}\n"
    first, second = throughputs(traffic("trunk.net", *TWO_JOBS, "--messages", 16, *with_opensm(settings)))
    assert second / first == pytest.approx(3, rel=0.06)


@pytest.mark.parametrize(
    ("settings", "cause"), [("qos_vlarb_low 0:64,1:0\n", "has no weight"), ("qos_sl2vl 0,15\n", "VL15")]
)
def test_a_job_whose_sl_is_dropped_fails_at_once_and_the_other_runs(traffic, settings, cause):
    outcome = traffic("trunk.net", *TWO_JOBS, "--sl", 0, "--sl", 1, *with_opensm(settings))
    first, second = outcome.json["jobs"]
    assert outcome.status == 1 and not outcome.json["sound"]
    assert first["delivered"] == 4 and first["failure"] is None
    assert second["throughput_gbps"] == 0 and cause in second["failure"]


def test_paths_on_a_lane_of_weight_0_are_unsound(traffic):
    outcome = traffic("trunk.net", *TWO_JOBS, *with_opensm(NO_HIGH + "qos_vlarb_low 0:0,1:64\n"))
    assert outcome.status == 1 and outcome.json["delivered"] == 0


def test_sls_on_one_lane_are_told(traffic):
    outcome = traffic("trunk.net", *TWO_JOBS, "--sl", 1, "--sl", 9)
    assert outcome.status == 0 and "SL 1 and SL 9 both travel on VL1" in outcome.err


def test_an_sl_that_would_close_a_credit_loop_is_refused(traffic):
    outcome = traffic("torus:6", "-R", "lash", "--sl", 0)
    assert outcome.status == 2 and "credit loop" in outcome.err
    assert traffic("torus:6", "-R", "lash", "--sl", 1, "--nodes", "host-[0-1]").status == 0


def test_only_the_sls_of_the_mask_adapt(traffic):
    def busiest(*flags):
        flags = ["--pattern", "incast", "--nodes", "host-[0,7]", "--json", *flags]
        links = traffic(TREE, "-R", "ar_ftree", "--ar-sl-mask", 2, *flags).json["busiest_links"]
        return sum(link["packets"] >= 4 * 17 for link in links)

    assert (busiest("--sl", 0), busiest("--sl", 1)) == (4, 2)


def test_a_failure_ends_only_the_jobs_that_lose_an_adapter(traffic):
    jobs = ["--nodes", "host-[0,2]", "--nodes", "host-[3,7]", "--fail", "host-7"]
    outcome = traffic(TREE, *jobs, "--json")
    first, second = outcome.json["jobs"]
    assert outcome.status == 1 and outcome.json["what_if"]["job_failed"]
    assert first["failure"] is None and first["throughput_gbps"] > 0
    assert "host-7" in second["failure"] and second["throughput_gbps"] == 0
    assert all(job["throughput_gbps"] > 0 for job in outcome.json["what_if"]["before"]["jobs"])
    assert "job 2 has failed, as it lost 1 adapter (host-7)" in traffic(TREE, *jobs).out


def test_each_job_needs_its_sl(traffic):
    outcome = traffic("trunk.net", *TWO_JOBS, "--sl", 1)
    assert outcome.status == 2 and "not 1 for 2 jobs" in outcome.err


async def test_jobs_may_share_their_hosts(emulator):
    async with emulator.run("trunk.net") as net:
        alone = await net.traffic("ring", hosts=["l0", "r0"])
        both = await net.traffic("ring", jobs=["l0,r0", ["l0", "r0"]], sl=[2, 5])
        both.assert_sound()
        assert [job.sl for job in both.jobs] == [2, 5] and both.hosts == 2
        for job in both.jobs:
            assert job.throughput_gbps == pytest.approx(alone.throughput_gbps / 2, rel=0.1)
        assert (await net.traffic("ring", hosts=["l0", "r0"])).sound
