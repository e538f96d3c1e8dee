from pathlib import Path

import pytest

from tests.releases.surface import surface

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def today():
    return set(surface())


@pytest.mark.parametrize("release", sorted(path.stem for path in HERE.glob("[0-9]*.txt")))
def test_every_name_parameter_flag_key_and_scenario_of_a_release_is_still_there(today, release):
    assert [line for line in (HERE / f"{release}.txt").read_text().splitlines() if line not in today] == []


def test_a_hunt_script_of_format_1_runs(cli, tmp_path):
    script = tmp_path / "seed.py"
    script.write_text((HERE / "hunt_script_format_1.txt").read_text())
    assert cli("scenario", script).status == 0
