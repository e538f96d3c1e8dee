import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.fabric.lids import assign_lids
from emu.formats.fabrics import ibnetdiscover, plain_dump, records
from emu.formats.text import read_text


def dump_of_a_ring():
    ring = emu.torus([3])
    assign_lids(ring)
    ring.origin, ring.switches[0].enhanced_port0 = ring.end("host-1"), True
    return "".join(ibnetdiscover.write(ring))


DUMP = dump_of_a_ring()
WORDS = re.findall(r"\w+|\W", DUMP)
LINES = DUMP.splitlines(keepends=True)
ODD_WORDS = ["", "0", "2", "9", "300", "65535", "1xSDR", "4xZDR", "3xEDR", "\n", "S", "Ca", '"', "#", "a b", "0x0"]


def outcome(text):
    try:
        fabric = records.parse(text, "ring.net")
    except emu.InputError as error:
        return str(error)
    return [(node, node.alias) for node in fabric.nodes.values()], fabric.origin, fabric.warnings


def assert_both_readers_agree(text):
    with mock.patch.object(plain_dump, "read", return_value=None):
        careful = outcome(text)
    assert outcome(text) == careful


def test_a_whole_dump_is_read_by_records():
    assert plain_dump.read(DUMP)[0].cable_count == 6
    assert_both_readers_agree(DUMP)


@pytest.mark.parametrize("name", ["ndr-pod", "two-level-fdr10"])
def test_real_dumps_are_plain(corpus, name):
    text = read_text(corpus / "real" / f"{name}.net.gz")
    assert plain_dump.read(text) is not None
    assert_both_readers_agree(text)


def test_no_single_changed_word_parts_the_readers():
    for at in range(WORDS.index("switchguid") + 160):
        for word in ODD_WORDS if WORDS[at].isalnum() else ODD_WORDS[:1]:
            assert_both_readers_agree("".join([*WORDS[:at], word, *WORDS[at + 1 :]]))


def test_a_port_line_that_is_not_plain_is_not_passed_over():
    """Both ends of one cable, so that what is left agrees with itself."""
    text = re.sub(r'(?m)^(.*# (?:lid \d+ lmc 0 "sw-0"|"host-0") lid .*)$', r"\1 s=2", DUMP)
    assert text.count(" s=2") == 2
    assert records.parse(text, "ring.net").cable_count == 6


def test_a_port_cabled_to_itself_does_not_make_up_for_a_cable_with_one_end():
    ring = emu.torus([3])
    switch = ring.node("sw-0")
    switch.links[1] = switch.links[1]._replace(peer_guid=switch.guid, peer_port=1)
    assert "port 1 of sw-0 is cabled to itself" in outcome("".join(ibnetdiscover.write(ring)))


@given(st.data(), st.sampled_from([WORDS, LINES]))
def test_fuzz_both_readers_agree_on_a_damaged_dump(data, pieces):
    places, others = st.integers(0, len(pieces) - 1), st.sampled_from(ODD_WORDS) | st.sampled_from(pieces)
    changes = data.draw(st.dictionaries(places, others, max_size=3))
    assert_both_readers_agree("".join(changes.get(at, piece) for at, piece in enumerate(pieces)))
