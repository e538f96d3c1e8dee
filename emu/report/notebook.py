"""Fabrics, verdicts, results and studies in a notebook: the answer, and the main picture.

These are fragments, with no script and no style sheet, so they take the notebook's fonts and leave its page alone.
"""

from collections.abc import Iterable, Sequence

from emu.fabric.model import End, Fabric
from emu.report.documents import page_of, view_of
from emu.report.facts import describe_fabric, verdict_facts, verdict_sentence
from emu.report.graphics.drawing import draw_fabric, load_drawing
from emu.report.graphics.layout import lay_out
from emu.report.graphics.picture import Picture, escaped, svg
from emu.report.page import list_html, table_html
from emu.report.run import run_facts
from emu.report.terminal import Fact, Table
from emu.scenario.result import Result
from emu.study.base import Study
from emu.verify.verdict import Verdict

_MOST_CABLES_DRAWN = 20_000
_TOO_LARGE = "It has too many cables to be drawn here; `emu.write_report` draws a run's."


def html_for(thing: object) -> str:
    if isinstance(thing, Fabric):
        return _with_drawing(describe_fabric(thing), [], thing)
    if isinstance(thing, Verdict):
        return _with_drawing(verdict_sentence(thing), _lines(verdict_facts(thing)), thing.fabric, thing)
    if isinstance(thing, Result):
        page = page_of(thing)
        lines = [page.subject, *_lines(run_facts(thing)), *page.warnings]
        if thing.fabric.cable_count > _MOST_CABLES_DRAWN:
            return _fragment(page.answer[0], [*lines, _TOO_LARGE])
        return _fragment(page.answer[0], lines, page.main_picture)
    assert isinstance(thing, Study)
    page = page_of(thing)
    lines = [page.subject, *page.answer[1:], *page.warnings]
    return _fragment(f"{page.title} {page.answer[0]}", lines, page.main_picture, view_of(thing).table())


def _with_drawing(heading: str, lines: list[str], fabric: Fabric, verdict: Verdict | None = None) -> str:
    if fabric.cable_count > _MOST_CABLES_DRAWN:
        return _fragment(heading, [*lines, _TOO_LARGE])
    drawn = max(_subnets(fabric), key=lambda subnet: len(subnet.switches), default=fabric)
    if len(drawn.switches) < len(fabric.switches):
        lines = [*lines, "Its switches are not all connected, and only the largest part is drawn."]
    if (layout := lay_out(drawn)) is None:
        return _fragment(heading, lines)
    picture = draw_fabric(heading, drawn, layout) if verdict is None else load_drawing(drawn, layout, verdict)
    return _fragment(heading, lines, picture)


def _subnets(fabric: Fabric) -> Iterable[Fabric]:
    seen: set[int] = set()
    for switch in fabric.switches:
        if switch.guid not in seen:
            subnet = fabric.subnet(End(switch.guid, 0))
            seen.update(subnet.nodes)
            yield subnet


def _lines(facts: Iterable[Fact]) -> list[str]:
    return [f"{label}: {text}" if label else text for label, text in facts]


def _fragment(heading: str, lines: Sequence[str], picture: Picture | None = None, table: Table | None = None) -> str:
    parts = [f"<p><b>{escaped(heading)}</b></p>", list_html(lines)]
    if table:
        parts += table_html(table)
    if picture:
        parts.append("".join(svg(picture)).replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1))
    # The classes keep MathJax from reading the dollar signs in users' names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
