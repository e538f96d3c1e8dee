"""What the summaries of all studies share. A view gives the words and tables for both the terminal and the page."""

import abc
import collections
from collections.abc import Iterator
from typing import ClassVar, Generic

import attrs

from emu.base.text import counted, qualified
from emu.base.version import VERSION
from emu.report.facts import describe_fabric
from emu.report.graphics.scales import Format, number
from emu.report.page import Page, Section
from emu.report.terminal import Fact, Table, labelled, print_facts, print_line, print_table, print_verdict
from emu.study.base import S
from emu.study.rows import Row
from emu.study.statistics import Spread

_MOST_ERRORS = 3


@attrs.define(slots=False)
class StudyView(abc.ABC, Generic[S]):
    TITLE: ClassVar[str]
    """The question that the study answers."""

    study: S

    @abc.abstractmethod
    def answer(self) -> Iterator[str]:
        """The findings in sentences, of which the first answers the title."""

    @abc.abstractmethod
    def table(self) -> Table:
        """The one table that the terminal and a notebook show."""

    @abc.abstractmethod
    def replays(self) -> list[Fact]:
        """The commands that repeat the notable runs, each with a label."""

    @abc.abstractmethod
    def tiles(self) -> list[tuple[str, str]]:
        """The large figures at the top of the page, each with its caption."""

    @abc.abstractmethod
    def sections(self) -> Iterator[Section]:
        """The rest of the page."""

    def is_all_well(self) -> bool:
        """Whether the answer is shown in green."""
        return self.study.sound

    def page(self) -> Page:
        return Page(
            title=self.TITLE,
            subject=self._subject(),
            answer=self._sentences(),
            good=self.is_all_well(),
            tiles=self.tiles(),
            sections=list(self.sections()),
            warnings=self.study.warnings,
        )

    def print(self, files: str = "") -> None:
        resumed = self.study.resumed
        print_line(self._subject() + (f" ({resumed:,} already saved)" if resumed else ""))
        print_line()
        print_table(*self.table())
        print_line()
        headline, *sentences = self._sentences()
        print_line(self.TITLE)
        print_verdict(headline, self.is_all_well())
        for sentence in sentences:
            for line in f"- {sentence}".replace("\n", "\n  ").split("\n"):  # a crash comes with its traceback
                print_line(line)
        print_line()
        print_facts(self.replays() + labelled("Files", [files] if files else []))

    def _subject(self) -> str:
        subject = self.study.subject
        text = describe_fabric(subject.subnet, subject.source) if self.study.has_fabric else subject.source
        if subject.manager_name:
            text += f", managed by {subject.manager_name}"
        text += f"; {counted(len(self.study.rows), 'run')}"
        return text if self.study.finished else f"{text}, unfinished"

    def _sentences(self) -> list[str]:
        headline, *others = (*self.answer(), *self._reservations())
        return [qualified(headline, self.study.subject.caveat), *others]

    def _reservations(self) -> Iterator[str]:
        """The runs that failed, and what a stored study lacks."""
        study = self.study
        errors = collections.Counter(row.error for row in study.rows if row.failed)
        for error, runs in errors.most_common(_MOST_ERRORS):
            yield f"{counted(runs, 'run')} failed: {error}"
        if len(errors) > _MOST_ERRORS:
            yield f"Runs also failed in {counted(len(errors) - _MOST_ERRORS, 'other way')}; each row gives its error."
        if not study.finished:
            total = f"{study.planned_runs:,}" if study.planned_runs else "its"
            yield f"The study is unfinished: this is from {len(study.rows):,} of {total} runs."
        if (release := study.parameters.get("emu")) != VERSION:
            yield f"It was made by emu {release}, and only that release repeats its runs exactly."
        if not study.has_fabric:
            yield "Its fabric was not found, so there is no drawing, and commands name nodes by GUID."


def with_figures(label: str, row: Row) -> str:
    """A label with a row's figures, such as `Best (2 lanes, load 36)`."""
    if row.lanes is None:
        return f"{label} (failed)"
    return f"{label} ({counted(row.lanes, 'lane')}, load {row.max_channel_routes:,})"


def span(spread: Spread | None, joint: str = "-", format: Format = number) -> str:
    """A range such as `2-5`, or just `2` if the least and the most look the same."""
    return joint.join(dict.fromkeys(map(format, (spread.least, spread.most)))) if spread else "-"
