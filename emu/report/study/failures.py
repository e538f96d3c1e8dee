"""What a failure study found, in words, tables and pictures."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.fabric.model import End
from emu.report.graphics.charts import Measure, Series, histograms, ranked_bars
from emu.report.graphics.drawing import draw_fabric, drawing_note
from emu.report.graphics.layout import lay_out
from emu.report.graphics.scales import Colouring, Format, K, number, percent
from emu.report.page import Facts, Plots, Section
from emu.report.study.view import StudyView
from emu.report.terminal import Fact, Table
from emu.study.failures import EVEN_SPREAD, SAMPLED_PERMUTATIONS, FailureRow, FailureStudy

_TOP = 10
_TOP_FOR_JOBS = 30
_TOP_IN_PAGE = 100
_BARS = 15
_KINDS = {"switch": "switch", "switch-cable": "cable between switches", "host-cable": "host cable"}
_PLURALS = {"switch": "switches", "switch-cable": "cables", "host-cable": "host cables"}
_MEANINGS = {
    EVEN_SPREAD: "Bandwidth is what the cabling offers all hosts, with traffic spread over all shortest paths.",
    SAMPLED_PERMUTATIONS: "Bandwidth is that of all hosts under a sample of random permutations.",
}
_FIGURES = ("hosts_cut_off", "bandwidth_lost", "lanes", "blocks_rewritten")


class FailureView(StudyView[FailureStudy]):
    TITLE = "Which part can the fabric least afford to lose?"

    def is_all_well(self) -> bool:
        return self.study.sound and not any(row.hosts_cut_off for row in self.study.rows)

    def answer(self) -> Iterator[str]:
        study = self.study
        measured = self._measured
        if (intact := study.baseline) and not intact.sound:
            yield f"The routes of {intact.engine} are not sound even with nothing failed."
        if not measured:
            yield "No run came to an end, so there is nothing to rank."
            return
        worst = measured[0]
        among = " of those tried" if len(study.rows) < study.possible else ""
        yield f"Losing {self._any_of(worst)} hurts most{among}: {_effect(worst)}."
        peers = sum(row.hosts_cut_off == worst.hosts_cut_off for row in measured) - len(study.ties(worst))
        if worst.hosts_cut_off and peers:
            yield f"{counted(peers, 'other failure cuts', 'other failures cut')} off as many hosts."
        for kind, row in self._worst_by_kind.items():
            if row is not worst:
                yield f"The worst {kind} to lose is {self._any_of(row)}: {_effect(row)}."
        costliest = max(measured, key=lambda row: row.bandwidth_lost or 0)
        if costliest is not worst and costliest not in self._worst_by_kind.values():
            yield f"The most bandwidth goes with {self._any_of(costliest)}: {_effect(costliest)}."
        yield from map(_job_sentence, study.summary()["jobs"])
        yield from self._healing(measured)
        if study.finished and len(study.rows) < study.possible:
            total = f"{study.possible:,}" if study.possible < 10**15 else "countless"
            yield f"This is a sample: {len(study.rows):,} of the {total} possible failures."
        if study.bandwidth_figure == SAMPLED_PERMUTATIONS:
            yield "Its bandwidth is from sampled permutations, so like parts may differ by a point or two of noise."

    def _any_of(self, row: FailureRow) -> str:
        """Name a failure, or its whole group of ties, so that one part is not blamed when others are as bad."""
        count = len(self.study.ties(row))
        if count == 1:
            return row.name
        plural = _PLURALS.get(row.kind, "sets of parts") if len(row.ends) == 1 else "sets of parts"
        return f"any of {count:,} {plural} (such as {row.name})"

    def _healing(self, measured: Sequence[FailureRow]) -> Iterator[str]:
        intact = self.study.baseline
        sound_before = intact is None or intact.sound
        if sound_before and (unsound := [row for row in measured if not row.sound]):
            yield f"After {counted(len(unsound), 'failure')}, such as {unsound[0].name}, what is left is not sound."
        elif self.study.sound:
            yield "After every failure, the manager healed what was left."
        most = max(measured, key=lambda row: row.lanes or 0)
        if intact and (most.lanes or 0) > intact.lanes:
            yield f"The lanes needed rise from {intact.lanes} to as many as {most.lanes}, as without {most.name}."
        routes = max(row.max_channel_routes or 0 for row in measured)
        if intact and routes > intact.max_channel_routes:
            yield f"The routes on the busiest link rise from {intact.max_channel_routes:,} to as many as {routes:,}."
        if sound_before and (loops := sum(bool(row.loop_while_healing) for row in measured)):
            yield f"In {counted(loops, 'recovery', 'recoveries')} the half-programmed tables held a loop."
        if standbys := sum(row.standby is not None for row in measured):
            yield f"For {counted(standbys, 'failure')} that would kill or strand the manager, a standby took over."

    def table(self) -> Table:
        """The worst failures overall, of each kind, and for the jobs. Failures that do the same harm share a line."""
        worst = self._worst_by_kind.values()
        groups = _grouped(self.study.ranking, by_job=True)
        harming_jobs = [rows for rows in groups if rows[0].jobs_killed or rows[0].jobs_slowed]
        firsts = {row.key for row in worst} | {rows[0].key for rows in groups[:_TOP] + harming_jobs[:_TOP_FOR_JOBS]}
        return self._table([rows for rows in groups if rows[0].key in firsts])

    def _table(self, groups: Sequence[Sequence[FailureRow]]) -> Table:
        """One line for each group, with the highest figure where its failures differ. Ties share a rank."""
        study = self.study
        places = {row.key: place for place, row in enumerate(study.ranking, 1)}
        header = ["rank", "failure", "kind", "hosts cut off", "% bandwidth lost", "lanes", "LFT blocks", "rest sound"]
        lines = []
        for rows in groups:
            row = rows[0]
            line = [
                places[study.ties(row)[0].key],
                _names(rows),
                row.kind,
                row.hosts_cut_off,
                None if row.bandwidth_lost is None else round(100 * row.bandwidth_lost, 2),
                _highest(rows, "lanes"),
                _highest(rows, "blocks_rewritten"),
                row.sound,
            ]
            lines.append([*line, *_job_cells(row)] if study.nodes else line)
        return Table([*header, "kills", "slows"] if study.nodes else header, lines)

    def replays(self) -> list[Fact]:
        worst = self._worst_by_kind or {"failure": self.study.ranking[0]}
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
        if measured := self._measured:
            yield from self._charts(measured)
        yield Section("Try it", "", Facts(self.replays(), are_commands=True))
        ranking = self.study.ranking
        worst = self._worst_by_kind.values()
        shown = [[row] for place, row in enumerate(ranking) if place < _TOP_IN_PAGE or row in worst]
        note = f"The first {_TOP_IN_PAGE}, and the worst of each kind. The CSV file has them all."
        yield Section("The ranking", note if len(ranking) > _TOP_IN_PAGE else "", self._table(shown))
        if self.study.nodes and (harming := [row for row in ranking if row.jobs_killed or row.jobs_slowed]):
            yield self._job_section(harming)

    def _job_section(self, harming: Sequence[FailureRow]) -> Section:
        by_effect: dict[tuple[Any, ...], list[str]] = {}
        for row in harming:
            by_effect.setdefault((row.kind, *_job_cells(row)), []).append(row.name)
        lines = [(*effect, len(names), ", ".join(names)) for effect, names in by_effect.items()]
        note = "Every failure that harms a job. A job is slowed by the share of its rate that its slowest pair loses."
        return Section("The jobs", note, Table(("kind", "kills", "slows", "failures", "which"), lines))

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
            groups = _grouped(rows, by_job=False)[:_BARS]
            bars = [(_names(alike), [_highest(alike, name) or 0 for name in _FIGURES]) for alike in groups]
            pictures[f"worst-{kind}"] = ranked_bars(kind.replace("-", " ").capitalize(), measures, bars)
        note = f"Failures that tie share a bar. {_MEANINGS.get(self.study.bandwidth_figure, '')}"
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
        for name, title, format in (
            ("bandwidth_lost", "Bandwidth lost", percent),
            ("hosts_cut_off", "Hosts cut off", number),
        ):
            switches: dict[int, float] = {}
            cables: dict[End, float] = {}
            for row in sorted(measured, key=lambda row: getattr(row, name)):  # the worst is written last
                for part in row.ends:
                    if not part.port:
                        switches[part.guid] = getattr(row, name)
                    elif fabric.nodes[part.guid].is_switch:
                        cables[part] = cables[fabric.cable(part).b] = getattr(row, name)
            by_switch = _from_zero(f"{title} if a switch fails", switches, format)
            by_cable = _from_zero(f"{title} if a cable fails", cables, format)
            pictures[name.replace("_", "-")] = draw_fabric(title, fabric, layout, switches=by_switch, cables=by_cable)
        note = f"Each part is coloured for the worst failure that it was in, and grey if none. {drawing_note(layout)}"
        yield Section(f"Where the {layout.shape} is weak", note, Plots(pictures))

    @functools.cached_property
    def _measured(self) -> list[FailureRow]:
        """The ranking without the runs that failed."""
        return [row for row in self.study.ranking if row.hosts_cut_off is not None and row.bandwidth_lost is not None]

    @functools.cached_property
    def _worst_by_kind(self) -> dict[str, FailureRow]:
        """The worst switch, cable and host cable. It is empty if several parts fail at once."""
        worst: dict[str, FailureRow] = {}
        if self.study.parameters["at_once"] == 1:
            for row in self._measured:
                worst.setdefault(_KINDS.get(row.kind, row.kind), row)
        return worst


def _grouped(rows: Sequence[FailureRow], *, by_job: bool) -> list[list[FailureRow]]:
    """Group the failures that tie, keeping their order. With `by_job`, a group must also harm the jobs alike."""
    groups: dict[tuple[object, ...], list[FailureRow]] = {}
    for row in rows:
        for_jobs = (row.jobs_killed, row.jobs_slowed, row.job_slowdowns) if by_job else ()
        groups.setdefault((*row.cost, row.sound, *for_jobs), []).append(row)
    return list(groups.values())


def _names(rows: Sequence[FailureRow]) -> str:
    """Name a group of failures. The count comes first, so that it survives if the label is shortened."""
    return rows[0].name if len(rows) == 1 else f"{len(rows):,} like {rows[0].name}"


def _highest(rows: Sequence[FailureRow], figure: str) -> float | None:
    return max((value for row in rows if (value := getattr(row, figure)) is not None), default=None)


def _from_zero(label: str, values: Mapping[K, float], format: Format) -> Colouring[K] | None:
    """A colouring whose scale includes zero, so that a small difference gets a small change of colour."""
    if len(ends := set(values.values())) > 1:
        ends.add(0)
    return Colouring(label, values, format=format, low=min(ends), high=max(ends)) if values else None


def _job_cells(row: FailureRow) -> tuple[str | None, str | None]:
    slowed = [f"{job} by {percent(row.speed_lost(job) or 0)}" for job in row.jobs_slowed]
    return "; ".join(row.jobs_killed) or None, "; ".join(slowed) or None


def _job_sentence(job: Mapping[str, Any]) -> str:
    killed, slowed = (
        counted(count, "failure") if count else "no failure" for count in (job["killed_by"], job["slowed_by"])
    )
    by = f", by up to {percent(job['worst_slowdown'])}" if job["slowed_by"] else ""
    return f"The job on {job['nodes']} is killed by {killed}, and slowed by {slowed}{by}."


def _effect(row: FailureRow) -> str:
    hosts = f"cuts off {counted(row.hosts_cut_off, 'host')}" if row.hosts_cut_off else "cuts off no host"
    lost = row.bandwidth_lost or 0
    return f"it {hosts} and costs {percent(lost) if lost > 0 else 'none'} of the bandwidth"
