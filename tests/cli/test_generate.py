import subprocess
import sys

import pytest

from emu.formats.fabrics.load import load_fabric, parse_fabric
from tests.formats.samples import PORT_LIST


def test_the_text_is_the_same_on_standard_output_in_json_and_in_a_file(cli, tmp_path):
    text = cli("generate", "mesh:2x3").out
    assert parse_fabric(text) == load_fabric("mesh:2x3")
    result = cli("generate", "mesh:2x3", "--json").json
    assert (result["text"], result["switches"], result["hosts"], result["links"]) == (text, 6, 6, 13)
    assert cli("generate", "mesh:2x3", "-o", tmp_path / "f").out == ""
    assert (tmp_path / "f").read_text() == text


def test_a_file_is_converted(cli, tmp_path):
    (tmp_path / "f").write_text(PORT_LIST)
    assert parse_fabric(cli("generate", tmp_path / "f").out) == parse_fabric(PORT_LIST)


def test_a_refused_spec_writes_nothing(cli, tmp_path):
    outcome = cli("generate", "torus:1000x1000x1000", "-o", tmp_path / "f")
    assert (outcome.status, list(tmp_path.iterdir())) == (2, [])
    assert "49,151" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "module"), [(["generate", "mesh:2"], "numpy"), (["trace", "mesh:2", "host-0", "host-1"], "networkx")]
)
def test_a_light_command_does_not_load_a_heavy_module(arguments, module):
    code = f"import sys; from emu.cli.main import execute; sys.exit(execute({arguments}) or {module!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)
