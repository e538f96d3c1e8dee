"""Dumps and site files that release 0.2.0 got wrong."""

import pytest


@pytest.fixture
def run(cli, corpus, monkeypatch):
    monkeypatch.chdir(corpus / "faults")
    return lambda command: cli(*command.split())


@pytest.mark.parametrize(
    ("command", "status", "figures", "words"),
    [
        ("run director-system-guid.net", 0, {"switches": 3, "hosts": 2, "links": 4, "sound": True}, ""),
        ("run bare-tree-host-on-spine.net -R ftree", 0, {"engine": "ftree", "sound": True, "missing_cables": 1}, ""),
        ("run torus:4x4 -F max-op-vls-8.conf", 1, {"engine": "lash", "unreachable_pairs": 0}, ""),  # it lacks qos
        ("run letters-in-guid.net", 0, {"switches": 1, "hosts": 2, "links": 2}, "the GUID ends at its last hex digit"),
        ("run ib-port.csv", 0, {"switches": 1, "hosts": 2, "links": 2}, ""),
        ("run slow-leaf.net", 0, {"slow_links": 4}, "4x HDR among 4x NDR"),
        (
            "check old-ibroute.net --tables old-ibroute.txt", 1, {"unreachable_pairs": 0, "unknown_pairs": 1},
            "ibroute before 2021 omits ports from 128 up",
        ),
        (
            "check no-switch-info.net --tables no-switch-info.fts", 1,
            {"unreachable_pairs": 0, "unreachable_switches": 0, "unknown_pairs": 26}, "SwitchInfo",
        ),
        ("run xdr-planes.net", 2, {}, "multi-plane XDR"),
        ("run cut-short.net_dump", 2, {}, "cut short"),
        ("rules tuned-from-4-bytes.rules", 2, {}, "coll/tuned"),
    ],
)  # fmt: skip
def test_each_gets_its_right_result(run, command, status, figures, words):
    outcome = run(f"{command} --json")
    assert outcome.status == status and words in outcome.out + outcome.err
    for key, expected in figures.items():
        found = outcome.json[key]
        assert (len(found) if isinstance(found, list) else found) == expected


def test_the_io_nodes_are_reached_by_different_ports(run):
    traces = [run(f"trace dfsssp-io.net c1 {io} -R dfsssp -G dfsssp-io.guids") for io in ("io1", "io2")]
    assert {"A:7" in trace.out for trace in traces} == {True, False} and not traces[0].err


def test_the_map_names_what_it_can(run):
    outcome = run("generate dfsssp-io.net --node-name-map nameless.map")
    assert outcome.status == 0 and '# "top"' in outcome.out and "line 2" in outcome.err
