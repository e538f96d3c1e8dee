"""A report as one HTML file. It holds no script and fetches nothing, and its policy forbids both."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import attrs

from emu.base.version import VERSION
from emu.report.graphics.picture import ANIMATION, Picture, escaped, svg
from emu.report.terminal import Fact, Table, cell_text

_STYLE = """
:root{color-scheme:light;--ink:#1c2430;--muted:#5d6878;--line:#dde2e9;--good:#1d7a4c;--bad:#b92d2d}
*{box-sizing:border-box}
body{margin:0;background:#f4f6f9;color:var(--ink);font:15px/1.5 system-ui,Helvetica,Arial,sans-serif}
main{max-width:1130px;margin:auto;padding:36px 20px}
h1{margin:0;font-size:29px;line-height:1.2;letter-spacing:-.01em}
h2{margin:0 0 4px;font-size:18px}
h1,p,li,dd,code{overflow-wrap:anywhere}
header p,.note,footer{margin:6px 0 12px;color:var(--muted)}
.note,footer{font-size:13.5px}
section,.tile{background:#fff;border:1px solid var(--line);border-radius:10px}
section{margin:16px 0;padding:20px 24px}
.answer{border-left:5px solid var(--good)}.answer.bad{border-left-color:var(--bad)}
.answer p{margin:0;font-size:18px;font-weight:600}
.answer ul{margin:8px 0 0;padding-left:20px}li{margin:3px 0}
.tiles{display:grid;grid-template-columns:repeat(auto-fit,minmax(150px,1fr));gap:12px}
.tile{padding:12px 18px;color:var(--muted);font-size:13px}
.tile b{display:block;color:var(--ink);font-size:25px;font-weight:600}
.wide{overflow-x:auto}
svg{display:block;width:100%;min-width:720px;height:auto}svg text{pointer-events:none}
table{width:100%;margin-top:6px;border-collapse:collapse;font-size:13.5px;font-variant-numeric:tabular-nums}
th,td{padding:5px 10px;border-bottom:1px solid var(--line);text-align:left;vertical-align:top}
th{color:var(--muted);font-weight:600;vertical-align:bottom}.n{text-align:right}tbody tr:hover{background:#f4f6f9}
dl{display:grid;grid-template-columns:max-content 1fr;gap:5px 22px;margin:8px 0 0;font-size:14px}
dt{color:var(--muted)}dd{margin:0}
code{padding:2px 6px;border-radius:4px;background:#eef1f5;font:13px ui-monospace,Menlo,Consolas,monospace}
code{user-select:all}
.tabs{display:flex;flex-wrap:wrap;gap:8px 6px;margin-top:8px}
.tabs input{position:absolute;opacity:0}
.tabs label{padding:4px 14px;border:1px solid var(--line);border-radius:16px;font-size:13.5px;cursor:pointer}
.tabs .wide{display:none;order:1;width:100%}
.tabs :checked+label{background:var(--ink);color:#fff}.tabs :focus-visible+label{outline:2px solid #3470b8}
.tabs :checked+label+.wide{display:block}
@media print{body{background:#fff}section{break-inside:avoid}svg{min-width:0}.tabs .wide{display:block;order:0}}
"""
_FIGURE = re.compile(r"[-0-9,.%() ]+")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Facts(NamedTuple):
    lines: Sequence[Fact]
    are_commands: bool = False


class Plots(NamedTuple):
    """Pictures, each under the name of the file that it would be saved as. Several are shown as tabs."""

    pictures: dict[str, Picture]


Block: TypeAlias = Table | Facts | Plots


class Section(NamedTuple):
    heading: str
    note: str
    block: Block


@attrs.frozen(kw_only=True)
class Page:
    title: str
    subject: str
    answer: Sequence[str]
    """Sentences, of which the first is the headline."""
    good: bool
    tiles: Sequence[tuple[str, str]]
    """Each is a large figure and its caption."""
    sections: Sequence[Section]
    warnings: Sequence[str]

    @property
    def pictures(self) -> dict[str, Picture]:
        """The pictures of all the sections, by name."""
        plots = (section.block for section in self.sections if isinstance(section.block, Plots))
        return {name: picture for block in plots for name, picture in block.pictures.items()}

    @property
    def main_picture(self) -> Picture | None:
        return next(iter(self.pictures.values()), None)


def html_of(page: Page) -> Iterator[str]:
    yield (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">\n'
        f"<title>{escaped(page.title)}</title><style>{_STYLE}{ANIMATION}</style></head><body><main>\n"
        f"<header><h1>{escaped(page.title)}</h1><p>{escaped(page.subject)}</p></header>\n"
        f'<section class="answer{"" if page.good else " bad"}"><p>{escaped(page.answer[0])}</p>'
        f"{list_html(page.answer[1:])}</section>\n"
    )
    tiles = (f'<div class="tile"><b>{escaped(figure)}</b>{escaped(label)}</div>' for figure, label in page.tiles)
    yield f'<div class="tiles">{"".join(tiles)}</div>\n'
    for number, section in enumerate(page.sections):
        yield f"<section><h2>{escaped(section.heading)}</h2>"
        if section.note:
            yield f'<p class="note">{escaped(section.note)}</p>\n'
        match section.block:
            case Table():
                yield from table_html(section.block)
            case Facts():
                yield from _facts(section.block)
            case Plots():
                yield from _plots(section.block, number)
        yield "</section>\n"
    if page.warnings:
        yield f"<section><h2>Warnings</h2>{list_html(page.warnings)}</section>\n"
    yield f"<footer>Made by emu {VERSION}. Point at a bar, a switch or a cable to see its figures.</footer>\n"
    yield "</main></body></html>\n"


def list_html(items: Iterable[str]) -> str:
    text = "".join(f"<li>{escaped(item)}</li>" for item in items)
    return text and f"<ul>{text}</ul>"


def table_html(table: Table) -> Iterator[str]:
    columns = zip(*table.rows, strict=True)
    are_figures = (all(_FIGURE.fullmatch(cell_text(value)) for value in column) for column in columns)
    styles = [' class="n"' if is_figure else "" for is_figure in are_figures]

    def line(tag: str, values: Sequence[object]) -> str:
        cells = (f"<{tag}{style}>{escaped(cell_text(v))}</{tag}>" for v, style in zip(values, styles, strict=True))
        return f"<tr>{''.join(cells)}</tr>\n"

    yield f'<div class="wide"><table><thead>{line("th", table.header)}</thead><tbody>\n'
    yield from (line("td", row) for row in table.rows)
    yield "</tbody></table></div>"


def _facts(facts: Facts) -> Iterator[str]:
    form = "<code>{}</code>" if facts.are_commands else "{}"
    yield "<dl>"
    yield from (f"<dt>{escaped(label)}</dt><dd>{form.format(escaped(text))}</dd>\n" for label, text in facts.lines)
    yield "</dl>"


def _plots(plots: Plots, group: int) -> Iterator[str]:
    """Tabs are radio buttons, so they need no script. `group` keeps those of different sections apart."""
    has_tabs = len(plots.pictures) > 1
    yield '<div class="tabs">' if has_tabs else "<div>"
    for at, picture in enumerate(plots.pictures.values()):
        if has_tabs:
            yield f'<input type="radio" name="tabs{group}" id="tab{group}-{at}"{"" if at else " checked"}>'
            yield f'<label for="tab{group}-{at}">{escaped(picture.title)}</label>'
        yield '<div class="wide">'
        yield from svg(picture, animated=at > 0)  # it plays when its tab is chosen
        yield "</div>"
    yield "</div>"
