import pytest

import emu
from emu.base.enums import Speed
from emu.verify.permutations import measure_bandwidth
from emu.verify.slow_links import slow_links
from emu.verify.wiring import Wiring
from tests.routing.subnets import ready, trunks
from tests.routing.test_rates import TREE, slowed


def named(fabric):
    return [(fabric.label(link.cable.a), link.rate, link.usual_rate) for link in slow_links(Wiring(fabric))]


def test_each_slow_cable_is_listed_once_and_the_slowest_first():
    fabric = slowed(slowed(ready(TREE), "spine-1:1"), "leaf-2:1", width=2, speed=Speed.EDR)
    assert named(fabric) == [("leaf-0:6", "1x SDR", "4x EDR"), ("host-8:1", "2x EDR", "4x EDR")]


def test_a_whole_slow_spine_or_leaf_and_the_only_host_of_a_switch_are_noticed():
    assert len(named(slowed(ready(TREE), *(f"spine-0:{port}" for port in range(1, 9))))) == 8
    assert len(named(slowed(ready(TREE), *(f"leaf-0:{port}" for port in range(5, 9))))) == 4
    assert named(slowed(ready("torus:3x3"), "host-4:1")) == [("host-4:1", "1x SDR", "4x EDR")]


def test_a_leaf_whose_hosts_are_all_slow_is_noticed_unless_they_are_of_another_kind():
    def with_slow_hosts(count, **changes):
        fabric = slowed(ready(TREE), *(f"host-{at}:1" for at in range(count)), width=4, speed=Speed.FDR)
        for host in [fabric.node(f"host-{at}") for at in range(count)]:
            for name, value in changes.items():
                setattr(host, name, value)
        return named(fabric)

    assert with_slow_hosts(4) == [(f"host-{at}:1", "4x FDR", "4x EDR") for at in range(4)]
    assert with_slow_hosts(4, name="storage-1") == with_slow_hosts(4, device_id=0x1003) == with_slow_hosts(16) == []


def test_what_is_slower_by_design_is_no_fault():
    fabric = ready("fattree:radix=4,levels=3")
    lower = [cable for cable in trunks(fabric) if "leaf" in fabric.label(cable.a) + fabric.label(cable.b)]
    assert named(slowed(fabric, *lower, "leaf-0:1", "leaf-0:2")) == []
    assert named(slowed(fabric, lower[0], width=4, speed=Speed.NDR)) != []  # the one beside it is now behind


def test_a_run_names_the_cable_in_its_warnings_its_json_and_its_report(tmp_path):
    result = emu.run(slowed(ready(TREE), "leaf-0:5"))
    assert result.warnings == ["1 cable is slower than its peers: leaf-0:5 to spine-0:1 (1x SDR among 4x EDR)"]
    [link] = result.to_json()["slow_links"]
    assert (link["from"]["node"], link["to"]["port"], link["speed"], link["usual_width"]) == ("leaf-0", 1, "SDR", 4)
    emu.write_report(result, tmp_path / "run.html")
    assert "<td>1x SDR</td>" in (tmp_path / "run.html").read_text()


def test_the_bandwidth_in_gbps_follows_the_rates():
    fabric = ready(TREE)
    tables = emu.route(fabric).tables
    share, total = measure_bandwidth(fabric, tables)
    assert total == pytest.approx(32 * 100 * share)
    slow_hosts = slowed(fabric, *(host.guid for host in fabric.hosts))
    assert measure_bandwidth(slow_hosts, tables) == (share, 32 * 2)


def test_compare_tells_engines_apart_by_gbps_and_warns_once():
    comparison = emu.compare(slowed(ready(TREE), "leaf-0:5"), ["ftree", "minhop"])
    ftree, minhop = comparison.to_json()["routings"]
    assert ftree["bandwidth_gbps"] > minhop["bandwidth_gbps"]
    assert ftree["permutation_bandwidth"] < minhop["permutation_bandwidth"]
    assert "slower than its peers" in comparison.warnings[0] and ftree["warnings"] == []
    assert "carries 28 routes at 1x SDR" in minhop["warnings"][0]


def test_the_failure_study_gives_the_gbps_that_are_left():
    study = emu.study_failures("fattree:radix=4", parts=["switch"], jobs=1)
    intact = study.summary()["intact"]["bandwidth_gbps"]
    for row in study.rows:
        assert row.bandwidth_gbps == pytest.approx(intact * (1 - row.bandwidth_lost), rel=0.001)
