import functools

import numpy as np
import pytest

from emu.collectives.buffers import is_correct, sample_data
from emu.collectives.ranks import OPERATIONS


@pytest.mark.parametrize("name", ["sum", "prod", "band", "bor", "bxor", "first"])
@pytest.mark.parametrize("lost", [0, 77, 126])
def test_the_check_notices_one_rank_left_out_among_many(name, lost):
    operation = OPERATIONS[name]
    data = sample_data("reduce", 128, 1024, 0, operation)
    whole, short = (functools.reduce(operation.function, rows) for rows in (data, np.delete(data, lost, axis=0)))
    assert is_correct("reduce", data, 0, operation, [whole])
    assert not is_correct("reduce", data, 0, operation, [short])
