"""The timeline, the lists of packets, and what a failing scenario shows."""

import collections
import itertools
import json

import pytest

import emu


def read(path):
    """Holds the file to the Trace Event Format. Returns its spans and marks, each with the name of its row."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {pid for pid, _ in names} == {e["pid"] for e in events if e["name"] == "process_name"}
    shown, rows = (
        [e | {"row": names[e["pid"], e["tid"]]} for e in events if e["ph"] != "M"],
        collections.defaultdict(list),
    )
    for event in shown:
        assert event["ts"] >= 0 and (
            event["dur"] >= 0 if event["ph"] == "X" else (event["ph"], event["s"]) == ("i", "t")
        )
        if event["cat"] in ("smp", "phase") and event["ph"] == "X":
            rows[event["tid"]].append((round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)))
    assert all(a[1] <= b[0] for spans in rows.values() for a, b in itertools.pairwise(sorted(spans)))
    return shown


def test_every_smp_is_a_span_on_its_node_and_the_run_is_unchanged(tmp_path):
    options = {"loss": 0.05, "cut": ["sw-1-1:2"], "seed": 1}
    result = emu.run("torus:3x3", timeline=tmp_path / "t.json", pcap=tmp_path / "t.pcap", **options)
    assert result.statistics.trace_digest == emu.run("torus:3x3", **options).statistics.trace_digest
    events = read(tmp_path / "t.json")
    smps = [e for e in events if e["cat"] == "smp" and e["ph"] == "X"]
    assert len(smps) == result.statistics.smps_sent
    assert sum(e["args"]["attempt"] > 1 for e in smps) == result.statistics.smps_retried > 0
    assert {e["dur"] for e in smps if e["args"]["outcome"] == "no reply"} == {200_000}
    assert {e["row"] for e in smps} == {node.label for node in result.fabric.nodes.values()}
    assert {e["row"] for e in smps if e["args"].get("path") == "0,1"} == {"sw-0-0"}
    assert [e["name"] for e in events if e["cat"] == "phase"][:2] == ["discovery", "addressing"]
    assert sum(e["cat"] == "sweep" for e in events) == result.statistics.sweeps
    assert [e["name"] for e in events if e["cat"] == "fault"] == ["cut"]


def test_two_managers_and_two_fabrics_share_a_file_that_a_failure_leaves_whole(tmp_path):
    async def scenario(emulator):
        async with emulator.run("mesh:2x2") as net:
            await net.start_manager("host-3", priority=1)
            await net.settle()
            await net.traffic(message_bytes=64)
        async with emulator.run("mesh:2") as net:
            await net.until_smp(5)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        emu.Emulator(timeline=tmp_path / "t.json").execute(scenario)
    events = read(tmp_path / "t.json")
    assert {e["row"] for e in events if e["cat"] == "sweep"} == {"manager on host-0", "manager on host-3"}
    assert {e["args"]["outcome"] for e in events if e["name"].startswith("Get PathRecord")} == {"answered"}
    assert [e["name"] for e in events[-2:]] == ["discovery", "sweep 1"]


@pytest.mark.parametrize("words", [["run", "mesh:2"], ["traffic", "mesh:2"], ["collective", "mesh:2", "allreduce"]])
def test_the_commands_write_one(cli, tmp_path, words):
    assert cli(*words, "--timeline", tmp_path / "t.json").status == 0
    assert any(event["row"] == "sw-1" for event in read(tmp_path / "t.json"))
    assert cli(*words, "--timeline", tmp_path / "t", "--pcap", tmp_path / "t").status == 2


def test_a_script_lists_packets_by_node_and_attribute():
    async def scenario(emulator):
        async with emulator.run("mesh:2x2") as net:
            async with net.watch(node="sw-1-1", attribute="NodeDescription") as packets:
                await net.settle()
            return packets

    emulator = emu.Emulator()
    request, reply = emulator.execute(scenario)
    assert reply.record.text == "sw-1-1" and request.time_ns < reply.time_ns
    assert str(request).endswith(" s  Get NodeDescription from host-0 to sw-1-1")
    assert emulator.trace_digest == emu.run("mesh:2x2").statistics.trace_digest


def test_a_failing_scenario_prints_its_last_packets(cli, tmp_path):
    (tmp_path / "s.py").write_text(
        "async def scenario(emulator):\n"
        "    async with emulator.run('mesh:3x3') as net:\n"
        "        await net.settle()\n"
        "        await net.traffic(message_bytes=64)\n"
        "        port = await net.port('host-0')\n"
        "        await port.get('PortInfo', path=(0, 1), modifier=99)\n"
    )
    done = cli("scenario", tmp_path / "s.py")
    assert done.status == 1 and "bytes of data from LID" in done.out
    assert "Get PortInfo of port 99 to sw-0-0 at 0,1\n" in done.out
    assert "status 0x001c" in cli("scenario", tmp_path / "s.py", "--json").json["last_packets"][-1]
