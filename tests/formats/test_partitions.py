import contextlib
import gzip
import re

import pytest
from hypothesis import given, strategies as st

import emu
from emu.base.enums import NodeKind
from emu.fabric.groups import Members, MulticastTables, gid_text
from emu.formats.settings.partitions import parse, read_partitions
from emu.formats.tables import mcfdbs
from emu.formats.tables.dumps import write_mcfdbs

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
        "a=0x10,ipoib,mtu=5,rate=7,TClass=4,sl=2:",
        "mgid=ff12:601b::16 # IP",
        "mgid=ff12::1,sl=1,Q_Key=0x77,scope=2,s=5",
        "ALL;",
    ]
    partitions = read_partitions(lines)
    assert {gid_text(group.gid): group[1:7] for group in partitions.groups} == {
        "ff12:401b:8010::ffff:ffff": (0x10, 0xB1B, 0, 5, 7, 4),
        "ff12:601b:8010::16": (0x10, 0xB1B, 0, 5, 7, 0),
        "ff12::1": (0x10, 0x77, 1, 5, 7, 0),
        "ff15::1": (0x10, 0x77, 1, 5, 7, 0),
    }
    assert "partitions:1: a partition's sl= counts only under the real OpenSM with qos on" in partitions.warnings[0]


OPENS = "OpenSM cannot parse line 2, and would then ignore the whole file and let all hosts talk"
MAY_OPEN = "OpenSM may misread line 2, or fail to parse it"
NO_GROUP = "OpenSM would leave this group out"


@pytest.mark.parametrize(
    ("line", "cause", "consequence"),
    [
        ("a=0x10 ALL ;", "a rule starts NAME=KEY:", OPENS),
        ("a=0x10000 : ALL ;", "a P_Key is a number up to 0xffff", "low bits"),
        ("10gig : ALL ;", "a P_Key is a number", OPENS),
        ("a=0x10 : node01 ;", "a member is a port GUID", OPENS),
        ("a=0x10 : 0x1 0x2 ;", "a member is a port GUID", OPENS),
        ("a=0x10 : 0200000100000201 ;", "lacks its 0x", "leave the port out"),
        ("a=0x10 : 0002c90300001234 ;", "lacks its 0x", OPENS),
        ("a=0x10 : ALL=fulll ;", 'a membership is full, limited or both, not "fulll"', "make it a limited member"),
        ("a=0x10 : ALL= ;", "a membership is", "make it a full member"),
        ("a=0x10 : defmember=full : 1 ;", "belongs before the colon", OPENS),
        ("a=0x10, ipiob : ALL ;", "a flag is", "pass it over"),
        ("a=0x10, ipoib=0 : ALL ;", "takes no value", "set the flag"),
        ("a=0x10, mtu=2048 : ALL ;", "mtu is a number from 1 to 5", "leave out the groups"),
        ("a=0x10, ipoib, rate=23 : ALL ;", "rate is a number from 2 to 22", "leave out the groups"),
        ("a=0x10 : mgid=fe80::1", "an mgid is a multicast GID", NO_GROUP),
        ("a=0x10 : mgid=ff32::1", "reserved flag", NO_GROUP),
        ("a=0x10 : mgid=ff12:401b::1", "needs the broadcast group", NO_GROUP),
        ("a=0x10, ipoib : mgid=ff12:401b:8011::1", "names P_Key 0x8011", NO_GROUP),
        ("a=0x10, ipoib : mgid=ff12:401b:10::1", "where 0 or 0x8010 belongs", NO_GROUP),
        ("a=0x10, ipoib : mgid=ff12:401b::1,mtu=5", "the mtu and the rate of its partition", NO_GROUP),
        ("a=1 : mgid=ff12::1,sl=0; b=2 : mgid=ff12::1,sl=0;", "a group of another partition", NO_GROUP),
        ("a=0x10 : mgid=ff12::1, ALL ;", "what follows an mgid", "pass it over"),
        ("a=0x10 : mgid=ff12::1 # once, mtu=5", 'a comment holds "mtu=5"', "take that for the group's flag"),
        ("a=1 : mgid=ff12::1;", "follows an mgid that has no flags", OPENS),
        ("a=0x10 : ALL, b=0x11 : ALL ;", "the one before has no semicolon", OPENS),
        ("a=0x10 : ALL ;;", "a semicolon that ends no rule", OPENS),
        ("a=0x10 : ALL ;\r", "Windows line ends", OPENS),
        ("a=0x10 :\xa0ALL ;", "no-break space", OPENS),
        ("a=0x10 : " + "0x1234, " * 512 + "ALL ;", "longer than 4,094 bytes", MAY_OPEN),
    ],
)
def test_what_opensm_would_not_do_is_an_error_with_line_cause_and_consequence(line, cause, consequence):
    with pytest.raises(emu.InputError, match=f"^p.conf:2: .*{cause}.*{consequence}") as caught:
        parse(f"Default=0x7fff : ALL=full ;\n{line}\n", "p.conf")
    assert isinstance(caught.value, emu.UnsoundError)


def test_a_line_that_opens_the_fabric_is_named_before_a_word_that_is_passed_over():
    with pytest.raises(emu.InputError, match=OPENS):
        parse("a=1, ipiob : ALL ;\nb=2 : nobody ;\n", "p.conf")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a=1 :\n  0x0200000100000201\n;\n", "p.conf:3: its semicolon stands alone.* OpenSM cannot parse line 3"),
        (b"# mine\r\na=1 : ALL ;\r\n", "p.conf:2: .*Windows line ends"),
        ("a=1 : ALL ;\n".encode("utf-8-sig"), "p.conf:1: the file starts with a byte-order mark"),
        ("a=1 : ALL ;\n".encode("utf-16"), "p.conf:1: the file is in UTF-16"),
        ("a=1 : ALL ;\n".encode("utf-16-le"), "p.conf:1: it holds a NUL byte"),
        (gzip.compress(b"a=1 : ALL ;\n", mtime=0), "p.conf:1: the file is gzipped"),
        (b"# nothing\n", "p.conf:1: no rule was found"),
    ],
)
def test_a_file_that_opensm_drops_ends_the_run_with_status_1(cli, tmp_path, data, words):
    (tmp_path / "p.conf").write_bytes(data)
    outcome = cli("run", "fattree:radix=4,levels=2", "-P", tmp_path / "p.conf")
    assert outcome.status == 1 and re.search(f"{words}.*let all 56 host pairs talk", outcome.err)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a=1 : 0x5, ALL_VCAS=full ;", "virtual ports are not modelled.*open-source OpenSM rejects it"),
        ("a=1 :\n 0x5\n ;\n", "only thanks to the lengths of the lines before"),
        ("a : 0x5 ;\nb=1 : 0x6 ;\n", "the two are merged"),
        (": 0x5 ;", "another P_Key at each sweep"),
        ("a=1, ipoib, scope=5 : 0x5 ;", "link-local"),
    ],
)
def test_what_is_read_but_may_surprise_gets_a_warning(text, words):
    [warning] = parse(text, "p.conf").warnings
    assert re.search(words, warning)
    assert (keys(text, 5), keys(text, 7)) == ((0x7FFF, 1), (0x7FFF,))


SAMPLES = [
    "Default=0x7fff : ALL, SELF=full ;\n# the tenants\nred=0x10, defmember=full :\n  0x201,\n  0x301=limited ; # two\n",
    "a=0x123,ipoib,mtu=5:\n\tmgid=ff12:401b::16 # IGMP\n\tmgid=ff12::12,sl=12\n\tALL_SWITCHES=full; b : ALL_CAS;\n",
]


def assert_no_prefix_is_misread_in_silence(text):
    """Only a prefix that ends between two rules may pass without a word."""
    for length in range(len(text)):
        prefix = text[:length]
        if not re.sub("#.*", "", prefix).rstrip().endswith(";"):
            with contextlib.suppress(emu.InputError):
                assert "may be cut short" in str(parse(prefix, "p.conf").warnings), prefix
    assert "cut short" not in str(parse(text, "p.conf").warnings)


@pytest.mark.parametrize("text", SAMPLES)
def test_no_prefix_of_a_file_is_misread_in_silence(text):
    assert_no_prefix_is_misread_in_silence(text)


@pytest.mark.parametrize("name", ["all-vcas.conf", "forty-partitions.conf", "ipoib.conf"])
def test_no_prefix_of_a_reference_file_is_misread_in_silence(corpus, name):
    assert_no_prefix_is_misread_in_silence((corpus / "faults" / name).read_text())


def test_multicast_tables_come_back_as_they_were_written():
    tables = MulticastTables({FIRST: {0xC000: frozenset({1, 2}), 0xC021: frozenset({0})}}, {0xC021: Members("", 3)})
    text = "".join(write_mcfdbs(tables))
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
