import contextlib

import pytest
from hypothesis import given, strategies as st

from emu.base.errors import EmuError, InputError
from emu.base.files import write_file
from emu.fabric.model import End
from emu.formats.fabrics.load import parse_fabric
from emu.formats.settings import lists
from emu.formats.settings.lists import read_hop_weights
from tests.formats.samples import DUMP

FABRIC = parse_fabric(DUMP)


def saved(folder, text):
    write_file(folder / "f", [text])
    return folder / "f"


def test_weights_are_c_literals_and_strangers_are_warnings(tmp_path):
    path = saved(tmp_path, "# slow\n0xa0 1 0x10 # why\n\n160,3,010\n0xb0 1 2\n0xa0 9 2\n")
    weights, warnings = read_hop_weights(path, FABRIC)
    assert weights == {End(0xA0, 1): 16, End(0xA0, 3): 8}
    assert [warning.split(":")[1] for warning in warnings] == ["5", "6"]


@pytest.mark.parametrize(
    "line", ["0xa0 1", "0xa0 0 1", "0xa0 1 0", "0xa0 1 256", "0xa0 1 1.5", "edge 1 1", "0xa0 1 1 1"]
)
def test_a_malformed_weight_is_an_error(tmp_path, line):
    with pytest.raises(InputError, match="f:2: "):
        read_hop_weights(saved(tmp_path, f"0xa0 1 1\n{line}\n"), FABRIC)


def test_an_empty_weights_file_is_a_warning(tmp_path):
    assert read_hop_weights(saved(tmp_path, ""), FABRIC) == ({}, [f"{tmp_path / 'f'}: no weight was found"])


def test_guid_lists(tmp_path):
    guids = lists.read_guids(saved(tmp_path, "# roots\n0xB0 spine-1\n0002000100000010\n17\n0xb0\n"))
    assert guids == (0xB0, 0x0002000100000010, 17)
    assert lists.read_guids(saved(tmp_path, "".join(lists.write_guids(guids)))) == guids


@pytest.mark.parametrize("text", ["spine-1", "0x0", "0x1 0x2", "# nothing", "7.8E+14"])
def test_a_malformed_guid_list_is_an_error(tmp_path, text):
    with pytest.raises(InputError):
        lists.read_guids(saved(tmp_path, text))


@given(words=st.lists(st.sampled_from(["0xa0 ", "1 ", "255 ", "\n", "#", "0", "9" * 5000]) | st.text(max_size=4)))
def test_fuzz_weights_and_guid_lists(tmp_path, words):
    path = saved(tmp_path, "".join(words))
    with contextlib.suppress(EmuError):
        assert all(0 < guid < 1 << 64 for guid in lists.read_guids(path))
    with contextlib.suppress(EmuError):
        assert all(1 <= weight <= 255 for weight in read_hop_weights(path, FABRIC)[0].values())
