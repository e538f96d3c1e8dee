import contextlib
import csv
import json
import re

import pytest
from hypothesis import given, settings, strategies as st

from emu.base.enums import NodeKind, Speed
from emu.base.errors import EmuError, InputError, LimitError
from emu.fabric.diff import diff
from emu.fabric.model import Address, End, Link
from emu.formats.fabrics import ibnetdiscover, subnet_list
from emu.formats.fabrics.load import load_fabric, parse_fabric
from tests.formats.samples import CABLING_LIST, DB_CSV, DUMP, IBSIM, LINK_INFO, NET_DUMP, PORT_LIST

SUBNET_LIST = "".join(subnet_list.write(parse_fabric(DUMP), {0xA0: 7, 0xB9: 12, 0xC0: 20}))


def sizes(fabric):
    return len(fabric.switches), len(fabric.hosts), fabric.cable_count


def test_a_dump_keeps_everything():
    fabric = parse_fabric(DUMP)
    switch, alpha, beta = fabric.nodes.values()
    assert (switch.name, switch.port_count, switch.enhanced_port0) == ('edge "one" #1', 8, True)
    assert (switch.system_guid, switch.vendor_id, switch.device_id) == (0xA1, 0x2C9, 0xD2F0)
    assert switch.links == {1: Link(0xB0, 2, 4, Speed.HDR), 3: Link(0xC0, 1, 2, Speed.FDR10)}
    assert [switch.address(0), alpha.address(2), beta.address(1)] == [(0xA0, 7, 0), (0xB9, 12, 2), (0xC0, 20, 0)]
    assert (fabric.origin, fabric.warnings) == (End(0xB0, 2), [])


def test_what_is_written_is_read_back():
    for fabric in (parse_fabric(DUMP), load_fabric("torus:3x4,shuffle=all,cut=2,width=12,speed=xdr")):
        again = parse_fabric("".join(ibnetdiscover.write(fabric)))
        assert (again, list(again.nodes), again.origin) == (fabric, list(fabric.nodes), fabric.origin)


@pytest.mark.parametrize(
    "text",
    [
        DUMP.replace("\t", ""),
        DUMP.replace("\t", "\xa0 ").replace("\n", " \n\n  "),
        DUMP.replace("Initiated from", "Initiated\xa0from").replace("enhanced ", "enhanced\xa0"),
        "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in DUMP.splitlines()),
        DUMP.rstrip(),
        "[me@head ~]$ ibnetdiscover\n" + DUMP + "[me@head ~]$ ",
        "Chassis 1 (guid 0x1)\n" + DUMP.replace("[1]\t", "[1][ext 6]\t").replace("=0xa1", "=0xa1\t# Chassis 1"),
        DUMP.replace("4xHDR", "4xHDR s=0 w=2 v=4 e=4"),
        DUMP.replace("\n[3]\t", "\n[3](1/2/1) ").replace("\n[2](b9)", "\n[2](2)(b9)"),
        DUMP.replace("caguid=0xb0\n", ""),
    ],
    ids=[
        "no tabs",
        "pasted",
        "hard spaces",
        "coloured",
        "no last newline",
        "prompts",
        "-g",
        "-f",
        "ibdiagnet",
        "no guid line",
    ],
)
def test_other_forms_give_the_same_fabric(text):
    fabric = parse_fabric(text)
    assert (fabric, fabric.origin, fabric.warnings) == (parse_fabric(DUMP), End(0xB0, 2), [])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (DUMP.replace("\n[3]", "\nibwarn: [1] mad_rpc: failed\n[3]"), "may be incomplete"),
        (DUMP + "do Verbose 1\n", "1 console command"),
        (DUMP[: DUMP.rindex("vendid")], "1 node without a record.*beta"),
        (DUMP[: DUMP.rindex("[1](c0)")], "1 cable listed at one end only"),
        (DUMP.replace("2xFDR10", "2x???"), "unknown speed; HDR is assumed"),
        (DUMP.replace("2xFDR10", "4xEDR", 1), "the lower is taken"),
    ],
)
def test_repairs_come_with_one_warning(text, warning):
    fabric = parse_fabric(text)
    assert sizes(fabric) == (1, 2, 2)
    assert fabric.node("beta w=1").address(1) == Address(0xC0, 20)
    assert len(fabric.warnings) == 1
    assert re.search(warning, fabric.warnings[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DUMP + DUMP, "text:32: .* and so has .* on line 8"),
        (DUMP.replace("(c0)", "(b9)"), "port GUID 0x00000000000000b9, and so has alpha HCA-1:2"),
        (IBSIM.replace('[2] "s"[2]', '[2] "s"[1]'), "port 2 of b has two cables: to s:1 on line 11.* line 4"),
        (IBSIM.replace('[1] "a"', '[9] "a"'), "text:3: s has 4 ports, and no port 9"),
        (IBSIM.replace('[1] "a"', '[1] "typo"'), 'text:3: .*"typo"'),
        (IBSIM.replace('[1] "a"', "[1] a[1]"), "text:3: a port is written"),
        (IBSIM.replace('Hca 2 "b"', 'Hca 2 "a"'), "text:10: there is already"),
        (IBSIM.replace("Switch 4", "Switch 300"), "1 to 254"),
        (IBSIM.replace("w=1", "w=40"), "text:4: w= takes a bit mask"),
        (IBSIM.replace('[1] "a"', '[1] # "a"'), "text:3: a port is written"),
        (IBSIM + '[2] "s"[2]\n' * 600, "far more port lines"),
        (PORT_LIST[:-20], "text:6: .*cut short"),
        (SUBNET_LIST[:-20], "text:4: .*cut short"),
        ("", "no node was found"),
    ],
    ids=range(14),
)
def test_faults_are_named_with_their_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_fabric(text)


def test_ibsim_guids_and_options():
    fabric = parse_fabric(IBSIM)
    assert {node.name: node.guid for node in fabric.nodes.values()} == {"s": 0x5000, "a": 0x7000, "b": 0x7003}
    assert fabric.node("s").links == {1: Link(0x7000, 1, 4, Speed.SDR), 2: Link(0x7003, 2, 1, Speed.DDR)}
    assert fabric.node("b").address(2).guid == 0x7005
    assert parse_fabric("width=8\nextspeed=3\n" + IBSIM).node("a").links[1] == Link(0x5000, 1, 12, Speed.EDR)


def test_ibsim_modules_aliases_and_includes(tmp_path):
    (tmp_path / "box").write_text('Switch 2 "s"\n[1] "h"[1]\n@[2] "out"\n\nRt 1 "h"\n[1] "s"[1]\n')
    top = 'module="a"\ninclude "box"\nmodule="b"\ninclude "box"\nmodule=""\nSwitch 2 "t"\n[1] "a@out"\n[2] "b@out"\n'
    (tmp_path / "top").write_text(top)
    fabric = load_fabric(tmp_path / "top")
    assert (sizes(fabric), fabric.warnings) == ((3, 2, 4), [])
    assert fabric.label(fabric.cable("t:2").b) == "b#s:2"
    assert fabric.node("a#h").kind is NodeKind.ROUTER
    (tmp_path / "box").write_text('include "box"\n')
    with pytest.raises(LimitError, match="8 deep"):
        load_fabric(tmp_path / "top")


def test_port_list():
    fabric = parse_fabric(PORT_LIST)
    assert {node.name: node.guid for node in fabric.nodes.values()} == {"edge": 0xA0, "o'beta": 0xC0, "alpha": 0xB0}
    assert (fabric.node("edge").port_count, fabric.origin, fabric.warnings) == (8, End(0xB0, 2), [])
    assert fabric.node("alpha").address(2) == Address(0xB2, 12)
    assert fabric.node("alpha").links == {2: Link(0xA0, 1, 4, Speed.QDR)}


@pytest.mark.parametrize("offset", [0, 1])
def test_port_list_tells_adapters_with_adjacent_guids_apart(offset):
    text = "".join(
        f"DR path slid 0; dlid 0; 0,{n} -> new Channel Adapter {{{0xD0 + n:016x}}} portnum 1\n"
        f"CA 0 1 {0xD0 + n + offset:#x} 4x QDR - SW 0 {n + 1} 0xa0 ( 'h{n}' - 's' )\n"
        for n in range(3)
    )
    assert [parse_fabric(text).node(f"h{n}").guid for n in range(3)] == [0xD0, 0xD1, 0xD2]


def test_subnet_list_keeps_all_but_lmc_and_port_0():
    fabric, expected = (
        parse_fabric(SUBNET_LIST),
        parse_fabric(DUMP.replace("lmc 2", "lmc 0").replace("enhanced", "base")),
    )
    assert (fabric, fabric.origin) == (expected, expected.origin)


def test_an_old_subnet_list_has_no_speeds_and_runs_at_sdr():
    old = re.sub(" SPD=.*", "", SUBNET_LIST)
    assert {cable.speed for cable in parse_fabric(old).cables()} == {Speed.SDR} and not parse_fabric(old).warnings
    for cut in (old[:-2], SUBNET_LIST[: SUBNET_LIST.rindex(" SPD")]):
        with pytest.raises(InputError, match=r"text:4: .*cut short"):
            parse_fabric(cut)


@pytest.mark.parametrize("text", ['Ca 1 "H-00000000000000c0" # "solo"\n', 'Switch 8 "solo"\n'])
def test_a_failed_discovery_draws_a_warning(text):
    [warning] = parse_fabric(text).warnings
    assert "the dump has no cable" in warning and "solo" in warning


def test_a_source_is_a_file_or_a_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mesh:2x2").write_text(DUMP)
    assert (sizes(load_fabric("mesh:2x2")), sizes(load_fabric("mesh:2x3"))) == ((1, 2, 2), (6, 6, 13))
    with pytest.raises(InputError, match="neither a file nor a spec"):
        load_fabric("tours:4x4")


@pytest.mark.parametrize(
    "sample",
    [DUMP, IBSIM, PORT_LIST, SUBNET_LIST, DB_CSV, NET_DUMP, LINK_INFO, CABLING_LIST],
    ids=["dump", "ibsim", "-p", "lst", "db_csv", "net_dump", "iblinkinfo", "csv"],
)
@settings(max_examples=3 * settings().max_examples)
@given(data=st.data())
def test_fuzz_fabric_readers(sample, data):
    words = st.sampled_from(
        ["0", "255", "9" * 30, '"', "[", "]", "\n", "@", "#", ",", ":", "=", "(0)", "f" * 16, "\u017f", "\u0130"]
    )
    places = st.integers(0, len(sample))
    for at, length, new in data.draw(st.lists(st.tuples(places, st.integers(0, 9), words | st.text(max_size=3)))):
        sample = sample[:at] + new + sample[at + length :]
    with contextlib.suppress(EmuError):
        fabric = parse_fabric(sample)
        for cable in fabric.cables():
            assert fabric.cable(cable.b).b == cable.a
        again = diff(fabric, parse_fabric("".join(ibnetdiscover.write(fabric))))
        assert not (again.missing_cables or again.new_cables or again.moved_cables)


def test_awkward_files(corpus):
    for name, expected in json.loads((corpus / "awkward/expected.json").read_text()).items():
        if expected["exit"]:
            with pytest.raises(InputError):
                load_fabric(corpus / "awkward" / name)
            continue
        fabric = load_fabric(corpus / "awkward" / name)
        found = sizes(fabric.subnet(fabric.default_manager_port()))
        assert found == (expected["switches"], expected["hosts"], expected["links"]), name
        assert len(fabric.warnings) == (name in ("stderr-mixed.net", "unknown-speed.net", "one-sided.net")), name


def test_production_dumps(corpus):
    for row in csv.DictReader((corpus / "real/SOURCES.tsv").read_text().splitlines(), delimiter="\t"):
        fabric = load_fabric(corpus / "real" / row["file"])
        assert sizes(fabric) == (int(row["switches"]), int(row["hosts"]), int(row["links"])), row["file"]
        assert fabric.origin is not None and not fabric.warnings
