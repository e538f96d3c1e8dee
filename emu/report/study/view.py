"""What the three studies' summaries share. One view serves both the terminal and the page."""

import abc
import collections
from collections.abc import Callable, Iterator
from typing import ClassVar, Generic

from emu.base.text import counted, qualified
from emu.base.version import VERSION
from emu.report.fabric import describe_fabric
from emu.report.graphics.scales import number
from emu.report.page import Page, Section, Table
from emu.report.terminal import print_facts, print_line, print_table, print_verdict
from emu.study.base import S
from emu.study.rows import Row
from emu.study.statistics import Spread

_MOST_ERRORS = 3


class StudyView(abc.ABC, Generic[S]):
    TITLE: ClassVar[str]

    def __init__(self, study: S) -> None:
        self.study = study

    @abc.abstractmethod
    def answer(self) -> Iterator[str]:
        """In sentences, of which the first answers the title."""

    @abc.abstractmethod
    def table(self) -> Table: ...

    @abc.abstractmethod
    def replays(self) -> list[tuple[str, str]]:
        """Labelled commands."""

    @abc.abstractmethod
    def tiles(self) -> list[tuple[str, str]]: ...

    @abc.abstractmethod
    def sections(self) -> Iterator[Section]: ...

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
        print_line(self._subject() + f" ({resumed:,} already saved)" * bool(resumed))
        print_line()
        print_table(*self.table())
        print_line()
        headline, *sentences = self._sentences()
        print_line(self.TITLE)
        print_verdict(headline, self.is_all_well())
        for sentence in sentences:
            first, *others = sentence.split("\n")  # a crash comes with its traceback
            for line in (f"- {first}", *(f"  {line}" for line in others)):
                print_line(line)
        print_line()
        print_facts([*self.replays(), *[("Files", files)] * bool(files)])

    @staticmethod
    def described(word: str, row: Row) -> str:
        if row.lanes is None:
            return f"{word} (failed)"
        return f"{word} ({counted(row.lanes, 'lane')}, load {row.max_channel_routes:,})"

    def _sentences(self) -> list[str]:
        headline, *others = (*self.answer(), *self._errors(), *self._reservations())
        return [qualified(headline, self.study.subject.caveat), *others]

    def _subject(self) -> str:
        study, subject = self.study, self.study.subject
        fabric = describe_fabric(subject.subnet, subject.source) if study.has_fabric else subject.source
        fabric += f", managed by {subject.manager_name}" * bool(subject.manager_name)
        return f"{fabric}; {counted(len(study.rows), 'run')}" + ", unfinished" * (not study.finished)

    def _reservations(self) -> Iterator[str]:
        """About a stored study."""
        study, release = self.study, self.study.parameters.get("emu")
        if not study.finished:
            total = f"{study.planned_runs:,}" if study.planned_runs else "its"
            yield f"The study is unfinished: this is from {len(study.rows):,} of {total} runs."
        if release != VERSION:
            yield f"It was made by emu {release}, and only that release repeats its runs exactly."
        if not study.has_fabric:
            yield "Its fabric was not found, so there is no drawing, and commands name nodes by GUID."

    def _errors(self) -> Iterator[str]:
        errors = collections.Counter(row.error for row in self.study.rows if row.failed)
        for error, runs in errors.most_common(_MOST_ERRORS):
            yield f"{counted(runs, 'run')} failed: {error}"
        if len(errors) > _MOST_ERRORS:
            yield f"Runs also failed in {counted(len(errors) - _MOST_ERRORS, 'other way')}; each row gives its error."


def span(spread: Spread | None, joint: str = " to ", wording: Callable[[float], str] = number) -> str:
    return joint.join(dict.fromkeys(map(wording, (spread.least, spread.most)))) if spread else "-"
