import json
import os
from pathlib import Path

import attrs
import pytest
from hypothesis import HealthCheck, settings

from emu.cli.main import execute

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=int(os.environ.get("EMU_EXAMPLES", "40")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("EMU_CORPUS")
    if not folder:
        pytest.skip("EMU_CORPUS does not name the folder of reference fabrics")
    return Path(folder)


@attrs.frozen
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run one command line in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = execute([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
