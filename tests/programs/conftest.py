import subprocess
from pathlib import Path

import pytest

from tests import peers


@pytest.fixture(scope="session")
def acts(tmp_path_factory):
    """The program of `acts.c`. OpenSM's package brings the libibumad that it is linked with."""
    peers.require("cc", "opensm")
    program = tmp_path_factory.mktemp("acts") / "acts"
    source = Path(__file__).with_name("acts.c")
    subprocess.run(["cc", "-g", "-o", program, source, "-pthread", "-l:libibumad.so.3"], check=True)
    return program
