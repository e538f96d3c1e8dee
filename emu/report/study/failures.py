"""What a failure study found, in words, tables and pictures."""

import contextlib
from collections.abc import Iterator, Sequence

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.fabric.model import End
from emu.report.graphics.charts import Measure, Series, histograms, ranked_bars
from emu.report.graphics.drawing import Colouring, draw_fabric, drawing_note
from emu.report.graphics.layout import lay_out
from emu.report.graphics.scales import Scale, number, percent
from emu.report.page import Facts, Plots, Section, Table
from emu.report.study.view import StudyView
from emu.study.failures import FailureRow, FailureStudy

_TOP = 10
_TOP_IN_PAGE = 100
_BARS = 15
_KINDS = {"switch": "switch", "switch-cable": "cable between switches", "host-cable": "host cable"}
_FIGURES = ("hosts_cut_off", "bandwidth_lost", "lanes", "blocks_rewritten")


class FailureView(StudyView[FailureStudy]):
    TITLE = "Which part can the fabric least afford to lose?"

    def is_all_well(self) -> bool:
        return self.study.sound and not any(row.hosts_cut_off for row in self.study.rows)

    def answer(self) -> Iterator[str]:
        study, measured = self.study, self._measured()
        if (intact := study.baseline) and not intact.sound:
            yield f"The routes of {intact.engine} are not sound even with nothing failed."
        if not measured:
            yield "No run came to an end, so there is nothing to rank."
            return
        worst = measured[0]
        among = " of those tried" * (len(study.rows) < study.possible)
        yield f"Losing {worst.name} hurts most{among}: {_effect(worst)}."
        if worst.hosts_cut_off and (peers := sum(row.hosts_cut_off == worst.hosts_cut_off for row in measured) - 1):
            yield f"{counted(peers, 'other failure')} cut{'s' * (peers == 1)} off as many hosts."
        for kind, row in self._worst_by_kind().items():
            if row is not worst:
                yield f"The worst {kind} to lose is {row.name}: {_effect(row)}."
        costliest = max(measured, key=lambda row: row.bandwidth_lost or 0)
        if costliest is not worst and costliest not in self._worst_by_kind().values():
            yield f"The most bandwidth goes with {costliest.name}: {_effect(costliest)}."
        yield from self._healing(measured)
        if study.finished and len(study.rows) < study.possible:
            total = f"{study.possible:,}" if study.possible < 10**15 else "countless"
            yield f"This is a sample: {len(study.rows):,} of the {total} possible failures."

    def _healing(self, measured: Sequence[FailureRow]) -> Iterator[str]:
        intact, lanes = self.study.baseline, max(measured, key=lambda row: row.lanes or 0)
        sound_before = intact is None or intact.sound
        if sound_before and (unsound := [row for row in measured if not row.sound]):
            yield f"After {counted(len(unsound), 'failure')}, such as {unsound[0].name}, what is left is not sound."
        elif self.study.sound:
            yield "After every failure, the manager healed what was left."
        if intact and (lanes.lanes or 0) > intact.lanes:
            yield f"The lanes needed rise from {intact.lanes} to as many as {lanes.lanes}, without {lanes.name}."
        if loops := sum(bool(row.loop_while_healing) for row in measured) * sound_before:
            yield f"In {counted(loops, 'recovery', 'recoveries')} the half-programmed tables held a loop."
        if standbys := sum(row.standby is not None for row in measured):
            yield f"For {counted(standbys, 'failure')} that would kill or strand the manager, a standby took over."

    def table(self, most: int = _TOP) -> Table:
        header = "rank", "failure", "kind", "hosts cut off", "% bandwidth lost", "lanes", "LFT blocks", "rest sound"
        worst = list(self._worst_by_kind().values())
        rows = [
            (
                rank,
                row.name,
                row.kind,
                row.hosts_cut_off,
                None if row.bandwidth_lost is None else round(100 * row.bandwidth_lost, 2),
                row.lanes,
                row.blocks_rewritten,
                row.sound,
            )
            for rank, row in enumerate(self.study.ranking, 1)
            if rank <= most or row in worst
        ]
        return Table(header, rows)

    def replays(self) -> list[tuple[str, str]]:
        worst = self._worst_by_kind() or {"failure": self.study.ranking[0]}
        lines = [(f"Worst {kind}", self.study.replay(row)) for kind, row in worst.items()]
        failed = [row for row in self.study.rows if row.failed and row not in worst.values()]
        return lines + [("A run that failed", self.study.replay(row)) for row in failed[:1]]

    def tiles(self) -> list[tuple[str, str]]:
        rows = self.study.rows
        return [
            (number(len(rows)), "failures tried"),
            (number(sum(bool(row.hosts_cut_off) for row in rows)), "cut hosts off"),
            (percent(max(row.bandwidth_lost or 0 for row in rows)), "most bandwidth lost"),
            (number(max(row.lanes or 0 for row in rows)), "most lanes needed"),
            (number(sum(not row.sound for row in rows)), "leave the rest unsound"),
        ]

    def sections(self) -> Iterator[Section]:
        if measured := self._measured():
            yield from self._charts(measured)
        note = f"The first {_TOP_IN_PAGE}, and the worst of each kind. The CSV file has them all."
        yield Section("Try it", "", Facts(self.replays(), True))
        yield Section("The ranking", note * (len(self.study.rows) > _TOP_IN_PAGE), self.table(_TOP_IN_PAGE))

    def _charts(self, measured: list[FailureRow]) -> Iterator[Section]:
        measures = [
            Measure("Hosts cut off"),
            Measure("Bandwidth lost", percent),
            Measure("Lanes needed", limit=self.study.subject.max_lanes),
            Measure("LFT blocks rewritten"),
        ]
        kinds = {kind: [row for row in measured if row.kind == kind] for kind in (*_KINDS, "mixed")}
        kinds = {kind: rows for kind, rows in kinds.items() if rows}
        pictures = {}
        for kind, rows in {"all": measured, **(kinds if len(kinds) > 1 else {})}.items():
            bars = [(row.name, [getattr(row, name) or 0 for name in _FIGURES]) for row in rows[:_BARS]]
            pictures[f"worst-{kind}"] = ranked_bars(kind.replace("-", " ").capitalize(), measures, bars)
        note = "Ranked by the columns from left to right. Bandwidth is that of all hosts under random permutations."
        yield Section("The worst failures", note, Plots(pictures))
        yield from self._drawing(measured)
        series = [
            Series(
                [[value for row in rows if (value := getattr(row, name)) is not None] for name in _FIGURES],
                kind.replace("-", " "),
                [counted(len(rows), "failure")],
            )
            for kind, rows in kinds.items()
        ]
        picture = histograms("Failures by their cost", measures, series, "failure")
        yield Section("All the failures", "Each bar counts failures.", Plots({"costs": picture}))

    def _drawing(self, measured: list[FailureRow]) -> Iterator[Section]:
        fabric = self.study.subject.subnet
        routing = None
        with contextlib.suppress(UsageError):  # a stored study has not kept it
            routing = self.study.intact.routing
        if (layout := lay_out(fabric, routing)) is None:
            return
        pictures = {}
        for name, title, wording in (
            ("bandwidth_lost", "Bandwidth lost", percent),
            ("hosts_cut_off", "Hosts cut off", number),
        ):
            switches: dict[int, float] = {}
            cables: dict[End, float] = {}
            for row in sorted(measured, key=lambda row: getattr(row, name)):
                for part in row.ends:
                    if not part.port:
                        switches[part.guid] = getattr(row, name)
                    elif fabric.nodes[part.guid].is_switch:
                        cables[part] = cables[fabric.cable(part).b] = getattr(row, name)
            by_switch = Colouring(
                switches, Scale.over(f"{title} if a switch fails", switches.values(), wording=wording)
            )
            by_cable = Colouring(cables, Scale.over(f"{title} if a cable fails", cables.values(), wording=wording))
            pictures[name.replace("_", "-")] = draw_fabric(
                title, fabric, layout, switches=by_switch if switches else None, cables=by_cable if cables else None
            )
        note = f"Each part is coloured for the worst failure that it was in, and grey if none. {drawing_note(layout)}"
        yield Section(f"Where the {layout.shape} is weak", note, Plots(pictures))

    def _measured(self) -> list[FailureRow]:
        return [row for row in self.study.ranking if row.hosts_cut_off is not None and row.bandwidth_lost is not None]

    def _worst_by_kind(self) -> dict[str, FailureRow]:
        worst: dict[str, FailureRow] = {}
        if self.study.parameters["at_once"] == 1:
            for row in self._measured():
                worst.setdefault(_KINDS.get(row.kind, row.kind), row)
        return worst


def _effect(row: FailureRow) -> str:
    hosts = f"cuts off {counted(row.hosts_cut_off, 'host')}" if row.hosts_cut_off else "cuts off no host"
    lost = row.bandwidth_lost or 0
    return f"it {hosts} and costs {percent(lost) if lost > 0 else 'none'} of the bandwidth"
