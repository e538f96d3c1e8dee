import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.base.enums import NodeKind
from emu.fabric.groups import Members, MulticastTables, gid_text
from emu.formats.settings.partitions import parse, read_partitions
from emu.formats.tables import mcfdbs

MANAGER = 0x99
FABRIC = emu.load_fabric("mesh:2x1")
FIRST, SECOND = (switch.guid for switch in FABRIC.switches)


def keys(text, guid, kind=NodeKind.HOST):
    return parse(text, "p.conf").keys_of(kind, guid, MANAGER)


@pytest.mark.parametrize(
    ("text", "guid", "expected"),
    [
        ("Default=0x7fff : ALL=full ;", 1, (0xFFFF,)),
        ("a=0x10 : 1=full ;", 2, (0x7FFF,)),
        ("a=0x10 : 1=full ;", MANAGER, (0xFFFF,)),
        ("Default=0x7fff : ALL=limited ;", MANAGER, (0x7FFF,)),
        ("Default : ALL_SWITCHES=full ;", 1, (0x7FFF,)),
        ("Default : ALL_CAS=f ;", 1, (0xFFFF,)),
        ("a=0x8010 : 1=both ;", 1, (0x7FFF, 0x8010)),
        ("a=0x10 : 1=full ; b=0x10 : ALL ;", 1, (0x7FFF, 0x10)),
        ("a=0x10, defmember=full : 1, 2=limi ; a=0x10 : 3 ;", 1, (0x7FFF, 0x8010)),
        ("a=0x10, defmember=full : 1, 2=limi ; a=0x10 : 3 ;", 2, (0x7FFF, 0x10)),
        ("a=0x10, defmember=full : 1, 2=limi ; a=0x10 : 3 ;", 3, (0x7FFF, 0x10)),
        ("a=0x10 : defmember=full : 1 ;", 1, (0x7FFF, 0x8010)),
        ("a=0x10, indx0 : 1 ;", 1, (0x10, 0x7FFF)),
        ("a=1 : NONE ; b : 1 ; c : 1 ; b : 1=full ;", 1, (0x7FFF, 0x8002, 3)),
        ("0x22 : 1 ; : 1", 1, (0x7FFF, 0x22, 1)),
        ("a = 0x10 :  # tenants; of: it\n 0x1 = full ,\n 0x2\n ;\n", 2, (0x7FFF, 0x10)),
    ],
)
def test_the_keys_that_a_file_gives_a_port(text, guid, expected):
    assert keys(text, guid) == expected


def test_groups_take_their_partitions_key_and_flags():
    lines = [
        "a=0x10,ipoib,mtu=5,rate=7,scope=2,scope=5:",
        "mgid=ff12:601b::16 # IP",
        "mgid=ff12::1,sl=1,Q_Key=0x77",
        "ALL;",
    ]
    groups = {gid_text(group.gid): group for group in read_partitions(lines).groups}
    in_one_scope = ["ff12:401b:8010::ffff:ffff", "ff12:601b:8010::16", "ff12::1"]
    assert sorted(groups) == in_one_scope + [name.replace("ff12", "ff15") for name in in_one_scope]
    assert [groups[name][1:6] for name in in_one_scope] == [(0x10, 0xB1B, 0, 5, 7)] * 2 + [(0x10, 0x77, 1, 5, 7)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a=0x10 ALL ;", "a rule starts NAME=KEY:"),
        ("a=0x10000 : ALL ;", "a P_Key is a number up to 0xffff"),
        ("a=0x10 : node01 ;", "a member is a port GUID"),
        ("a=0x10 : 0x1 0x2 ;", "a member is a port GUID"),
        ("a=0x10 : ALL=fulll ;", 'a membership is full, limited or both, not "fulll"'),
        ("a=0x10 : ALL= ;", "a membership is"),
        ("a=0x10, ipiob : ALL ;", "a flag is"),
        ("a=0x10, mtu=2048 : ALL ;", "mtu is a number from 1 to 5"),
        ("a=0x10 : mgid=fe80::1", "an mgid is a multicast GID"),
        ("a=0x10 : mgid=ff12:401b:8011::1", "names P_Key 0x0011"),
        ("a=0x10 : mgid=ff12:401b::1,mtu=5", "the mtu and the rate of its partition"),
        ("a=0x10 : ALL, b=0x11 : ALL ;", "the one before has no semicolon"),
    ],
)
def test_a_bad_line_is_an_error_with_its_place(line, cause):
    with pytest.raises(emu.InputError, match=f"^p.conf:2: .*{cause}"):
        parse(f"Default=0x7fff : ALL=full ;\n{line}\n", "p.conf")


def test_a_file_without_a_rule_is_an_error():
    with pytest.raises(emu.InputError, match="no rule was found"):
        parse("# nothing\n", "p.conf")


def test_multicast_tables_come_back_as_they_were_written():
    tables = MulticastTables({FIRST: {0xC000: frozenset({1, 2}), 0xC021: frozenset({0})}}, {0xC021: Members("", 3)})
    text = "".join(mcfdbs.write(tables))
    assert f"\nSwitch {FIRST:#018x}\nLID    : Out Port(s)\n0xC000 : 0x001  0x002 \n" in text
    assert mcfdbs.parse(text, "m", FABRIC) == (tables, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [("0x0001 : 0x001", "a multicast LID is"), ("0xC000 : 0x0FF", "has no port 255"), ("0xC000 : 0x0", "expected")],
)
def test_a_bad_multicast_row_is_an_error_with_its_place(row, cause):
    with pytest.raises(emu.InputError, match=f"^m:2: .*{cause}"):
        mcfdbs.parse(f"Switch {SECOND:#018x}\n{row}\n", "m", FABRIC)


def texts(*words):
    return st.lists(st.sampled_from([*words, "\n", "#", " ", "9" * 5000]) | st.text(max_size=3)).map("".join)


@given(
    texts("a=0x10:", "Default", "=", ":", ";", ",", "ALL", "0x1", "=full", ",ipoib", ",sl=", "mgid=", "ff12:401b::1")
)
def test_fuzz_partitions(text):
    with contextlib.suppress(emu.InputError):
        partitions = parse(text, "p.conf")
        assert all(key & 0x7FFF > 0 and key <= 0xFFFF for key in partitions.keys_of(NodeKind.HOST, 1, MANAGER))
        assert all(group.gid >> 120 == 0xFF for group in partitions.groups)


@given(texts(f"Switch {FIRST:#018x}\n", "0xC000 :", " 0x001", " 0xFFF", "0xFFFF :", "# 0xC000 uses SL ", "3", "LID :"))
def test_fuzz_multicast_tables(text):
    with contextlib.suppress(emu.InputError):
        tables = emu.route(FABRIC).tables
        tables.multicast, _ = mcfdbs.parse(text, "m", FABRIC)
        assert not emu.check(FABRIC, tables).failures
