import pickle

from emu.base.errors import LimitError


def test_an_input_error_keeps_its_place_between_processes():
    error = pickle.loads(pickle.dumps(LimitError("too long", "f.net", 3)))
    assert (type(error), str(error), error.line) == (LimitError, "f.net:3: too long", 3)
