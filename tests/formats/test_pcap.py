import subprocess
from pathlib import Path

import pytest
import trio

import emu
from tests import peers

TREE = "fattree:radix=4,levels=2"


def decoded(path, *fields):
    """A row of these fields for each packet. Wireshark must find nothing malformed."""
    peers.require("tshark")
    options = [word for field in ("_ws.malformed", *fields) for word in ("-e", field)]
    text = subprocess.run(["tshark", "-r", path, "-T", "fields", *options], capture_output=True, text=True, check=True)
    rows = [line.split("\t") for line in text.stdout.splitlines()]
    assert not any(row[0] for row in rows)
    return [row[1:] for row in rows]


def smp_methods(path):
    rows = decoded(path, "infiniband.lrh.vl", "infiniband.mad.method")
    return [int(method, 16) for lane, method in rows if int(lane, 16) == 15]


def test_tshark_counts_the_smps_of_a_bring_up_as_emu_does(cli, tmp_path):
    result = cli("run", TREE, "--loss", 0.05, "--pcap", tmp_path / "run.pcap", "--json").json
    assert result["smps_retried"] > 0
    assert sum(method in (1, 2) for method in smp_methods(tmp_path / "run.pcap")) == result["smps_sent"]
    assert result["trace_digest"] == cli("run", TREE, "--loss", 0.05, "--json").json["trace_digest"]


def test_tshark_decodes_a_bring_up_by_opensm(cli, tmp_path, monkeypatch):
    peers.require("opensm", "ibsim-run")
    monkeypatch.chdir(tmp_path)
    result = cli("serve", TREE, "--pcap", "osm.pcap", "--json", "--", "opensm", "-o", "-Q", "-f", "osm.log").json
    methods = smp_methods("osm.pcap")
    assert methods.count(1) + methods.count(2) == methods.count(0x81) == result["smps_sent"] > 0


def test_a_capture_has_data_packets_and_virtual_times_and_spans_fabrics(tmp_path):
    async def scenario(emulator):
        for _ in range(2):
            await trio.sleep(1000)
            async with emulator.run("torus:3") as net:
                await net.traffic(message_bytes=5000, messages=1)
                sent = sum(net.counters(host).packets_sent for host in net.fabric.hosts)
            counts.append(sent)

    counts = []
    emu.Emulator(pcap=tmp_path / "both.pcap").execute(scenario)
    rows = decoded(tmp_path / "both.pcap", "frame.time_epoch", "infiniband.bth.destqp")
    times = [float(time) for time, _ in rows]
    assert times == sorted(times) and times[0] == 1000 and 2000 < times[-1] < 2001
    assert sum(int(pair, 16) > 1 for _, pair in rows) == sum(counts) > 0


@pytest.mark.parametrize(("error", "kept"), [(AssertionError, True), (KeyboardInterrupt, False)])
def test_a_failed_run_leaves_a_whole_capture_and_an_interrupted_one_leaves_the_old_file(tmp_path, error, kept):
    async def scenario(emulator):
        async with emulator.run("torus:3") as net:
            await net.settle()
            raise error

    (path := tmp_path / "run.pcap").write_bytes(b"old")
    with pytest.raises(error):
        emu.Emulator(pcap=path).execute(scenario)
    assert (path.read_bytes() != b"old") == kept
    assert list(tmp_path.iterdir()) == [path]


def test_bad_input_leaves_no_capture(cli, tmp_path):
    assert cli("run", tmp_path / "missing.net", "--pcap", tmp_path / "run.pcap").status == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_clear_message(cli):
    outcome = cli("run", TREE, "--pcap", "/dev/full")
    assert (outcome.status, outcome.err) == (2, "emu: cannot write /dev/full: No space left on device\n")
