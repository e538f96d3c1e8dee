import csv
import sys
from xml.etree import ElementTree

import pytest

import emu
from emu.base.errors import UsageError
from emu.report.documents import save_plot, save_plots, write_report
from emu.report.graphics.layout import lay_out
from emu.report.graphics.picture import WIDTH
from emu.report.graphics.scales import percent, ticks
from emu.study.failures import study_failures
from emu.study.order import study_order
from emu.study.origin import study_origin
from tests.report.pages import ODD_NAMES, Parsed, oddly_named

FINDINGS = {
    "run": emu.run,
    "order": lambda fabric, **options: study_order(fabric, seeds=3, jobs=1, **options),
    "failures": lambda fabric, **options: study_failures(fabric, jobs=1, **options),
    "origin": lambda fabric, **options: study_origin(fabric, jobs=1, **options),
}


def page_of(finding, folder):
    write_report(finding, folder / "report.html")
    return Parsed((folder / "report.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize("kind", FINDINGS)
def test_names_stay_text_in_a_page_that_needs_nothing_else(kind, tmp_path):
    finding = FINDINGS[kind](oddly_named())
    page = page_of(finding, tmp_path)
    assert "svg" in page.tags and not page.tags & {"script", "img"} and page.links == ["data:,"]
    assert all(name.replace("\x1b", r"\x1b") in page.text for name in ODD_NAMES)
    plots = save_plots(finding, tmp_path)
    assert plots and all(ElementTree.parse(plot).getroot().tag.endswith("svg") for plot in plots)


def cells_of(folder):
    with (folder / "runs.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_names_stay_text_in_the_csv(tmp_path):
    study_origin(oddly_named(), out=tmp_path, jobs=1)
    names = {row["origin"] for row in cells_of(tmp_path)}
    assert names >= {ODD_NAMES[0], "'=SUM(A1:A9)", ODD_NAMES[2], "a;'@b \\x1b[31m$x^$"}


def test_the_corpus_of_odd_names(corpus, tmp_path):
    page = page_of(study_failures(corpus / "awkward/odd-names.net", out=tmp_path, jobs=1), tmp_path)
    assert "<script>alert(1)</script> [red]:1" in page.text and "script" not in page.tags
    assert "'=SUM(A1:A9):1 <-> l1-0-0:2" in {row["name"] for row in cells_of(tmp_path)}


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ("torus:5", {"engine": "minhop"}, "cyan: a credit loop"),
        ("torus:6x6", {"engine": "lash", "max_lanes": 1}, "the limit is 1"),
        ("torus:3x3x3", {"cut": ["sw-0-0-0:2"], "fail": ["sw-1-1-1"]}, "dashes: a missing cable"),
        ("fattree:radix=4,levels=3", {}, "level 2"),
        ("irregular:switches=12", {}, "The irregular fabric"),
        ("fattree:down=3,levels=1", {}, "Sound"),
    ],
)
def test_the_page_of_a_run_shows_what_happened(spec, options, words, tmp_path):
    assert words in page_of(emu.run(spec, **options), tmp_path).text


@pytest.mark.parametrize("kind", ["order", "failures", "origin"])
def test_a_study_whose_runs_all_fail_still_has_a_page(kind, tmp_path):
    def engine(fabric, options, previous):
        if kind != "failures" or previous:
            raise KeyError("oops")
        return emu.route(fabric)

    assert "runs failed: KeyError: 'oops'" in page_of(FINDINGS[kind]("mesh:3x2", engine=engine), tmp_path).text


def test_two_hosts_with_no_switch_have_a_page_and_no_plot(tmp_path):
    fabric = emu.Fabric()
    fabric.connect(*(fabric.add(emu.Node(guid, emu.NodeKind.HOST, f"h{guid}", 1)) for guid in (16, 32)))
    assert "it cuts off 2 hosts" in page_of(FINDINGS["failures"](fabric), tmp_path).text
    assert "cannot tell" in page_of(FINDINGS["order"](fabric), tmp_path).text
    with pytest.raises(UsageError, match="nothing to plot"):
        save_plot(emu.run(fabric), tmp_path / "plot.svg")


@pytest.mark.parametrize(
    ("spec", "shape", "rows"),
    [
        ("torus:6x4,shuffle=all,cut=1", "6x4 torus", 4),
        ("torus:5x8x6", "8x6x5 torus", 12),
        ("mesh:40", "line of 40", 1),
        ("fattree:radix=8,levels=3,shuffle=all", "tree", 3),
        ("fattree:down=2x2,up=2", "tree", 2),
        ("irregular:switches=400,hosts=1", "irregular fabric", None),
    ],
)
def test_a_fabric_is_laid_out_by_its_shape(spec, shape, rows):
    fabric = emu.load_fabric(spec)
    layout = lay_out(fabric)
    places = set(layout.places.values())
    assert layout.shape == shape and len(places) == len(fabric.switches)
    assert all(0 < x < WIDTH and 0 < y < layout.height for x, y in places)
    assert rows in (None, len({y for _, y in places}))


def test_png_is_drawn_by_matplotlib(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    save_plot(emu.run(oddly_named()), tmp_path / "plot.PNG")
    pixels = image.imread(tmp_path / "plot.PNG")
    assert pixels.shape[1] == 2 * WIDTH and 0.5 < pixels.mean() < 1


def test_png_without_matplotlib_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = emu.run("mesh:2x2")
    with pytest.raises(UsageError, match="plot extra"):
        save_plot(result, tmp_path / "plot.png")
    save_plot(result, tmp_path / "plot.svg")
    assert [path.name for path in tmp_path.iterdir()] == ["plot.svg"]


def test_figures_are_worded_briefly():
    assert [percent(share) for share in (0, 0.0012, 0.1, 0.125, 1, -0.02)] == [
        "0%",
        "0.12%",
        "10%",
        "12.5%",
        "100%",
        "-2%",
    ]
    assert ticks(3, 47, 5, whole=True) == [10, 20, 30, 40]
    assert ticks(2, 3, 9, whole=True) == [2, 3]
