import re
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.formats import ibnetdiscover, records

LINES = "".join(ibnetdiscover.write(emu.torus([3]))).split("\n")
PORT_LINES = [at for at, line in enumerate(LINES) if line.startswith("[")]
EDITS = [
    lambda line: "",
    lambda line: f"{line}\n{line}",
    lambda line: re.sub(r"4x\w+", "1xSDR", line),
    lambda line: re.sub(r"4x\w+", "4x???", line),
    lambda line: re.sub(r"\(\w+\)", "", line),
    *(lambda line, port=port: re.sub(r"^\[\d+", f"[{port}", line) for port in (0, 2, 9)),
    *(lambda line, port=port: re.sub(r'"\[\d+', f'"[{port}', line) for port in (0, 2, 9)),
]


def outcome(text):
    try:
        fabric = records.parse(text, "ring.net")
    except emu.InputError as error:
        return str(error)
    return fabric, fabric.warnings


def test_a_consistent_dump_takes_the_quick_way():
    with mock.patch.object(records._Reader, "_claim_cables", side_effect=AssertionError):
        assert records.parse("\n".join(LINES), "ring.net").cable_count == 6


@given(st.dictionaries(st.sampled_from(PORT_LINES), st.sampled_from(EDITS), max_size=3))
def test_the_quick_way_to_lay_cables_agrees_with_the_careful_one(edits):
    text = "\n".join(edits[at](line) if at in edits else line for at, line in enumerate(LINES))
    with mock.patch.object(records._Reader, "_lay_plain_cables", return_value=False):
        careful = outcome(text)
    assert outcome(text) == careful
