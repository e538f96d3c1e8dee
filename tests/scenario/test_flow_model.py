"""`--model flow`, beside the packets."""

import attrs
import pytest

import emu
from emu.scenario.traffic.jobs import TrafficPlan

TREE = "fattree:radix=4,levels=2"


@pytest.mark.parametrize(
    ("spec", "engine", "pattern"),
    [
        (TREE, "ftree", "shift"),
        (TREE, "ftree", "incast"),
        ("fattree:radix=6,levels=2,cut=2", "updn", "permutation"),
        ("fattree:radix=6,levels=2,cut=2", "ar_updn", "permutation"),
        ("fattree:radix=4,levels=3,cut=1", "ar_ftree", "ring"),
        ("torus:5", "lash", "shift"),
    ],
)
async def test_flows_are_a_close_upper_bound_of_the_packets(emulator, spec, engine, pattern):
    async with emulator.run(spec, engine=engine) as net:
        flows, packets = [await net.traffic(pattern, model=model) for model in ("flow", "packet")]
    assert flows.sound and flows.packet_hops == 0
    assert attrs.asdict(flows, filter=_size) == attrs.asdict(packets, filter=_size)
    assert 1 <= flows.throughput_gbps / packets.throughput_gbps <= 1.25
    assert 1 <= flows.link_rate_share / packets.link_rate_share <= 1.25
    assert flows.rails[0].throughput_gbps == pytest.approx(flows.throughput_gbps, rel=1e-3)
    assert flows.jobs[0].throughput_gbps == pytest.approx(flows.throughput_gbps, rel=1e-3)


def test_a_switch_adapts_without_knowing_where_a_packet_goes_next(cli):
    """A model whose switches split each destination's traffic on its own is 37% above the packets here."""
    job = "traffic", "fattree:radix=6,levels=3,cut=4", "-R", "ar_updn", "--pattern", "permutation", "--json"
    flows, packets = (cli(*job, "--model", model).json["throughput_gbps"] for model in ("flow", "packet"))
    assert 1 <= flows / packets <= 1.25


def _size(field, _):
    return field.name in ("hosts", "pairs", "sent")


def test_the_output_calls_it_an_upper_bound(cli):
    assert "upper bound" in cli("traffic", TREE, "--model", "flow").out
    figures = cli("traffic", TREE, "--model", "flow", "--json").json
    assert (figures["model"], figures["upper_bound"]) == ("flow", True)
    assert figures["flow_gbps"]["min"] == pytest.approx(100 * 65536 / (65536 + 17 * 66))


def test_the_packets_refusal_names_the_flow_model():
    hosts = [emu.End(guid, 1) for guid in range(600)]
    with pytest.raises(emu.LimitError, match="--model flow"):
        TrafficPlan("all-to-all").require_fit([hosts])
    TrafficPlan("all-to-all", model="flow").require_fit([hosts])


def test_a_lost_spine_halves_what_leaves_a_leaf(cli):
    figures = cli("traffic", TREE, "--model", "flow", "--shifts", 2, "--host", "host-0", "--host", "host-1",
                  "--host", "host-2", "--host", "host-3", "--fail", "spine-0", "--json").json  # fmt: skip
    assert figures["sound"] and figures["flow_gbps"]["min"] == figures["what_if"]["before"]["flow_gbps"]["min"] / 2
    assert (
        figures["bottleneck"]["link"] and figures["throughput_gbps"] < figures["what_if"]["before"]["throughput_gbps"]
    )


def test_a_credit_loop_is_not_sound(cli):
    outcome = cli("traffic", "torus:6", "-R", "minhop", "--model", "flow")
    assert outcome.status == 1 and "credit loop" in outcome.out


async def test_a_job_that_lacks_a_host_or_a_path_has_failed(emulator):
    async with emulator.run(TREE, engine="ftree") as net:
        await net.settle()
        await net.stop_manager()
        await net.cut("host-7")
        await net.crash("spine-0")
        result = await net.traffic("all-to-all", jobs=["host-[0-1]", "host-[2-5]", "host-[6-7]"], model="flow")
    whole, without_a_path, without_a_host = result.jobs
    assert whole.failure is None and whole.throughput_gbps > 190 and not result.sound
    assert "no packet gets from" in without_a_path.failure and "cut off" in without_a_host.failure


async def test_a_job_with_a_hung_host_has_failed(emulator):
    async with emulator.run(TREE) as net:
        await net.settle()
        await net.hang("host-3")
        assert (await net.traffic(model="flow")).problems[0] == "the job has failed, as host-3 is hung"


@pytest.mark.parametrize("pattern", ["shift", "all-to-all"])
async def test_partitions_leave_out_the_same_pairs(emulator, pattern):
    fabric = emu.load_fabric(TREE)
    guids = ", ".join(f"{fabric.node(f'host-{number}').address(1).guid:#x}=full" for number in (1, 2, 5))
    async with emulator.run(fabric, partitions=["Default=0x7fff : ALL, SELF=full;", f"A=0x10 : {guids};"]) as net:
        flows, packets = [await net.traffic(pattern, message_bytes=64, model=model) for model in ("flow", "packet")]
    assert (flows.pairs, flows.pairs_left_out) == (packets.pairs, packets.pairs_left_out) and flows.pairs_left_out


@pytest.mark.parametrize("pattern", ["ring", "all-to-all"])
async def test_two_hosts_need_no_switch(emulator, tmp_path, pattern):
    (path := tmp_path / "pair.net").write_text('Hca 1 "a"\n[1] "b"[1]\n\nHca 1 "b"\n[1] "a"[1]\n')
    async with emulator.run(path) as net:
        result = await net.traffic(pattern, model="flow")
    assert result.sound and result.link_rate_share == pytest.approx(0.98, abs=0.01)


@pytest.mark.parametrize("message_bytes", [None, 0.0])
def test_a_size_that_is_no_whole_number_is_refused(message_bytes):
    with pytest.raises(emu.UsageError, match="whole numbers"):
        TrafficPlan(message_bytes=message_bytes)


async def test_the_bottleneck_is_named_like_the_busiest_links_where_switches_share_a_name(emulator):
    fabric = emu.load_fabric(TREE)
    for switch in fabric.switches:
        switch.name = "unmanaged"
    async with emulator.run(fabric) as net:
        for model in ("flow", "packet"):
            result = await net.traffic("incast", model=model)
            assert result.bottleneck.link == result.busiest_links[0].link


async def test_uplinks_that_are_a_little_busier_than_the_hosts_cables_are_the_bottleneck(emulator):
    async with emulator.run("fattree:down=6x2,up=3") as net:
        result = await net.traffic("all-to-all", model="flow")
    assert result.bottleneck.between_switches  # 12 flows on an uplink, and 11 on a host's cable
