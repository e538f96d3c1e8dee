import numpy as np

from emu.fabric.hops import all_hops


def test_a_line_of_three_and_a_switch_apart():
    hops = all_hops(np.array([[1, 0, 1, 3], [0, 2, 2, 3]]), np.int16(99))
    assert hops.dtype == np.int16
    assert hops.tolist() == [[0, 1, 2, 99], [1, 0, 1, 99], [2, 1, 0, 99], [99, 99, 99, 0]]
