"""Fabrics, verdicts, results and studies in a notebook: the answer, and the main picture.

These are fragments, with no script and no style sheet, so they take the notebook's fonts and leave its page alone.
"""

from collections.abc import Iterable, Sequence

from emu.fabric.model import End, Fabric
from emu.report.documents import view_of
from emu.report.fabric import describe_fabric
from emu.report.graphics.drawing import Colouring, draw_fabric
from emu.report.graphics.layout import lay_out
from emu.report.graphics.picture import Picture, escaped, svg
from emu.report.graphics.scales import Scale
from emu.report.page import Table, table_html
from emu.report.run import run_facts
from emu.report.run_page import run_page
from emu.report.verdict import verdict_facts, verdict_sentence
from emu.scenario.result import Result
from emu.study.base import Study
from emu.verify.verdict import Verdict

_MOST_CABLES_DRAWN = 20_000
_TOO_LARGE = "It has too many cables to be drawn here; `emu.write_report` draws a run's."


def html_for(thing: object) -> str:
    if isinstance(thing, Fabric):
        return _fabric(thing, describe_fabric(thing), [])
    if isinstance(thing, Verdict):
        lines = _lines(verdict_facts(thing.fabric, thing))
        return _fabric(thing.fabric, verdict_sentence(thing), lines, thing)
    if isinstance(thing, Result):
        page, small = run_page(thing), thing.fabric.cable_count <= _MOST_CABLES_DRAWN
        lines = [page.subject, *_lines(run_facts(thing)), *page.warnings, *[_TOO_LARGE] * (not small)]
        return _fragment(page.answer[0], lines, list(page.pictures.values())[:small])
    assert isinstance(thing, Study)
    page = (view := view_of(thing)).page()
    lines = [page.subject, *page.answer[1:], *page.warnings]
    return _fragment(f"{page.title} {page.answer[0]}", lines, list(page.pictures.values())[:1], view.table())


def _fabric(fabric: Fabric, heading: str, lines: list[str], verdict: Verdict | None = None) -> str:
    if fabric.cable_count > _MOST_CABLES_DRAWN:
        return _fragment(heading, [*lines, _TOO_LARGE], [])
    drawn = max(_subnets(fabric), key=lambda subnet: len(subnet.switches), default=fabric)
    if len(drawn.switches) < len(fabric.switches):
        lines = [*lines, "Its switches are not all connected, and only the largest part is drawn."]
    if (layout := lay_out(drawn)) is None:
        return _fragment(heading, lines, [])
    if verdict is None:
        return _fragment(heading, lines, [draw_fabric(heading, drawn, layout)])
    load = Colouring[End](verdict.channel_routes, Scale.over("Routes on a link", verdict.channel_routes.values()))
    loop = [channel.sender for channel in verdict.credit_loop or () if channel.sender.guid in drawn.nodes]
    return _fragment(heading, lines, [draw_fabric("By load", drawn, layout, cables=load, loop=loop)])


def _subnets(fabric: Fabric) -> Iterable[Fabric]:
    seen: set[int] = set()
    for switch in fabric.switches:
        if switch.guid not in seen:
            seen.update((subnet := fabric.subnet(End(switch.guid, 0))).nodes)
            yield subnet


def _lines(facts: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{label}: {text}" if label else text for label, text in facts]


def _fragment(heading: str, lines: Sequence[str], pictures: Sequence[Picture], table: Table | None = None) -> str:
    parts = [f"<p><b>{escaped(heading)}</b></p>"]
    parts += [f"<ul>{''.join(f'<li>{escaped(line)}</li>' for line in lines)}</ul>"] if lines else []
    parts += table_html(table) if table else []
    parts += ["".join(svg(each)).replace("<svg ", '<svg style="max-width:100%;height:auto" ', 1) for each in pictures]
    # The classes keep MathJax from reading the dollar signs in users' names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
