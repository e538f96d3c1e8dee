import pytest

from tests.programs.running import compile_acts


@pytest.fixture(scope="session")
def acts(tmp_path_factory):
    return compile_acts(tmp_path_factory.mktemp("acts"))
