import re

import pytest

import emu
from tests.report.pages import ODD_NAMES, Parsed, oddly_named


def test_fabrics_results_verdicts_and_studies_draw_themselves():
    result = emu.run(oddly_named())
    for thing in (oddly_named(), result, result.verdict, emu.study_failures(oddly_named(), samples=2, jobs=1)):
        shown = Parsed(thing._repr_html_())
        assert "svg" in shown.tags and not shown.tags & {"script", "img", "style"}
    assert ODD_NAMES[0] in Parsed(result.fabric._repr_html_()).text


def test_a_fabric_in_pieces_or_with_no_switch_and_an_unsound_verdict():
    fabric = emu.load_fabric("mesh:4")
    fabric.remove("sw-1")
    assert "largest part" in fabric._repr_html_() and "0 switches" in emu.Fabric()._repr_html_()
    assert "credit loop" in emu.run("torus:5", engine="minhop").verdict._repr_html_()


@pytest.mark.parametrize("spec", ["mesh:3x3", "fattree:radix=8,levels=3", "torus:4x4x4"])
def test_the_report_names_every_switch_and_shows_them_appear_in_order(tmp_path, spec):
    result = emu.run(spec, discovery="random", engine="updn")
    emu.write_report(result, tmp_path / "run.html")
    text, names = (tmp_path / "run.html").read_text(), [result.fabric.nodes[g].name for g in result.discovery_order]
    assert all(f">{name}</text>" in text or f">{name.removeprefix('sw-')}</text>" in text for name in names)
    appearing = re.findall(r'animation-delay:([\d.]+)s"><rect[^>]*><title>(\S+)', text)
    assert [name for _, name in sorted(appearing, key=lambda each: float(each[0]))] == names
    assert len(re.findall(r'animation-delay:[\d.]+s"><path', text)) == len(names) - 1
