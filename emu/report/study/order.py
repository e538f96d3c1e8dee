"""What an order study found, in words, tables and pictures."""

import collections
from collections.abc import Iterator, Sequence

from emu.base.text import counted
from emu.report.graphics.charts import Measure, Series, histograms
from emu.report.graphics.drawing import discovery_drawing, draw_fabric, drawing_note
from emu.report.graphics.layout import lay_out
from emu.report.graphics.scales import Colouring, number, percent
from emu.report.page import Facts, Plots, Section
from emu.report.study.view import StudyView, span, with_figures
from emu.report.terminal import Fact, Table
from emu.study.order import OrderRow, OrderStudy, Runs, Setting
from emu.study.statistics import Share

_LABELS = {
    "engine": "{}", "discovery": "{} walk", "mesh": "mesh {}", "max_smps": "window {}", "jitter": "jitter {:g} s",
    "switch_order": "{} order", "climb": "climb by {}", "given_order": "found as {}", "params": "{}",
}  # fmt: skip
"""How each field of a setting is written in its name."""
_OF_DISCOVERY = ("max_smps", "discovery", "jitter", "given_order")


class OrderView(StudyView[OrderStudy]):
    TITLE = "Does the order of replies change the routing?"

    def answer(self) -> Iterator[str]:
        settings = self.study.settings
        varying = sum(runs.distinct_routings > 1 for runs in settings.values())
        if all(row.failed for row in self.study.rows):
            yield "No run gave a routing, so there is nothing to compare."
            return
        if self.study.complete and not varying and not any(row.failed for row in self.study.rows):
            if self.study.subject.manager_name:
                yield "No: the choices of which reply lands next were explored to the end, and each order was run."
            else:
                yield "No, and that is proved: every order that a timing of replies can give was run."
        elif all(runs.distinct_discovery_orders < 2 for runs in settings.values()) and not varying:
            yield "No setting saw more than one discovery order, so this study cannot tell."
        elif not varying and any(row.failed for row in self.study.rows):
            yield "Some runs gave no routing. In the others, the order of replies did not change the routing."
        elif not varying:
            yield "No: the order of replies changed, and the routing did not."
        else:
            where = f" in {varying} of {len(settings)} settings" if len(settings) > 1 else ""
            yield f"Yes: the order of replies changes the routing{where}."
        for setting, runs in settings.items():
            yield f"{self._name(setting)}: {'. '.join(self._findings(setting, runs))}."
        yield from self._coverage()
        if (moved := self.study.overall.spread("switches_moved")) and moved.median:
            swapped = self.study.overall.spread("pairs_swapped")
            yield (
                f"A typical order has {counted(int(moved.median), 'switch')} in other places than the plain run's,"
                f" and {percent(swapped.median if swapped else 0)} of the pairs of switches the other way round."
            )

    def _findings(self, setting: Setting, runs: Runs) -> Iterator[str]:
        orders, routings = _distinct(runs)
        if not (lanes := runs.spread("lanes")):
            yield f"{orders} gave no routing"
            return
        if self.study.is_complete(setting) and not any(row.failed for row in runs.rows):
            orders = f"all {orders}" if len(runs.rows) > 1 else "the only order"
        yield f"{orders} gave {routings}, on {span(lanes, ' to ')} {'lanes' if lanes.most > 1 else 'lane'}"
        if runs.one_order_has_several_routings:
            yield "Some runs with one order of the switches differ, so other replies or chance count too"
        if entries := max(runs.values("entries_changed"), default=0):
            yield f"Up to {counted(int(entries), 'table entry', 'table entries')} changed"
        elif pairs := max(runs.values("levels_changed"), default=0):
            yield f"The paths stayed, and up to {counted(int(pairs), 'host pair')} changed service level"
        if (exceeding := runs.exceeding_lanes).count:
            yield f"{self._share(exceeding)} exceeded the limit of {counted(self.study.subject.max_lanes, 'lane')}"
        if runs.unsound.count > exceeding.count:
            yield f"{self._share(runs.unsound)} ended unsound"
        if (goal := self.study.search) and (row := getattr(runs, goal)).step and not row.failed:
            figures = f"{counted(row.lanes or 0, 'lane')}, with {row.max_channel_routes:,} routes on the busiest link"
            moved = counted(row.departures or 0, "switch")
            yield f"The {goal} order found needs {figures}, and differs from the plain order by moving {moved}"
        elif goal and not row.failed:
            yield f"No order was found that is {'worse' if goal == 'worst' else 'better'} than the plain one"

    def _coverage(self) -> Iterator[str]:
        """How many of the possible orders were seen. Settings with the same answer share a sentence."""
        settings = self.study.settings
        names_by_text = collections.defaultdict(list)
        for setting, runs in settings.items():
            names_by_text[self._coverage_of(setting, runs)].append(self._name(setting))
        in_all = self.study.overall.distinct_discovery_orders
        differ = any(runs.distinct_discovery_orders != in_all for runs in settings.values())
        for text, names in names_by_text.items():
            if len(names_by_text) > 1:
                yield f"{'; '.join(names)}: the runs {text}."
            else:
                yield f"In each setting, the runs {text}." if differ else f"The runs {text}."
        if differ:
            yield f"The settings together covered {counted(in_all, 'order')}."

    def _coverage_of(self, setting: Setting, runs: Runs) -> str:
        study = self.study
        seen, of_timings, of_cabling = study.coverage(setting)
        text = f"covered {counted(seen, 'order')}"
        if of_timings:
            cause = "the choices of replies" if study.subject.manager_name else "the walk and the window"
            text += f" of the {of_timings:,} that {cause} can give"
            if of_cabling and of_cabling.value != of_timings:
                text += f" (the cabling allows {of_cabling})"
        elif of_cabling:
            text += f" of {'the ' if of_cabling.exact else ''}{of_cabling} that the cabling allows"
        if study.exhaustive and not study.is_complete(setting):
            text += ", so the study is not complete"
            if len(runs.rows) == study.parameters["seeds"] or study.subject.manager_name:
                text += "; a larger --seeds goes further"
        elif self._is_sample and runs.repeated_share and seen != of_timings:
            text += f"; in {percent(runs.repeated_share)} of the runs the order was one that came up again"
        return text

    def _share(self, share: Share) -> str:
        low, high = map(percent, share.interval)
        interval = f" ({low} to {high}, with 95% confidence)" if self._is_sample else ""
        return f"{share.count:,} of {counted(share.runs, 'run')}{interval}"

    @property
    def _is_sample(self) -> bool:
        """Whether seeds gave the orders. Chosen orders are no random sample, and get no confidence interval."""
        return not (self.study.exhaustive or self.study.search)

    def table(self) -> Table:
        header = ["setting", "runs", "orders", "routings", "lanes", "busiest link", "bandwidth", "entries changed"]
        header.append("unsound (95% interval)" if self._is_sample else "unsound")
        return Table(header, [self._cells(setting, runs) for setting, runs in self.study.settings.items()])

    def _cells(self, setting: Setting, runs: Runs) -> list[object]:
        interval = f" ({'-'.join(map(percent, runs.unsound.interval))})" if self._is_sample else ""
        return [
            self._name(setting),
            len(runs.rows),
            runs.distinct_discovery_orders,
            runs.distinct_routings,
            span(runs.spread("lanes")),
            span(runs.spread("max_channel_routes")),
            span(runs.spread("permutation_bandwidth"), format="{:.1%}".format),
            span(runs.spread("entries_changed")),
            percent(runs.unsound.count / len(runs.rows)) + interval,
        ]

    def replays(self) -> list[Fact]:
        lines = []
        for setting, runs in self.study.settings.items():
            same = runs.best.badness() == runs.worst.badness()
            any_run = "any seed" if self._is_sample else "any order"
            for word, row in [(any_run, runs.best)] if same else [("best", runs.best), ("worst", runs.worst)]:
                label = f"{self._name(setting)}, {word}" + (", unsound" if runs.best.sound and not row.sound else "")
                lines.append((with_figures(label, row), self.study.short_replay(row)))
            if not same and not runs.worst.failed:
                lines.append((f"{self._name(setting)}, why", self.study.why(runs.best, runs.worst)))
        return lines

    def tiles(self) -> list[tuple[str, str]]:
        runs = self.study.overall
        return [
            (number(len(runs.rows)), "runs"),
            (number(runs.distinct_discovery_orders), "distinct discovery orders"),
            (number(runs.distinct_routings), "distinct routings"),
            (span(runs.spread("lanes")), "lanes needed"),
            (percent(runs.unsound.count / len(runs.rows)), "unsound or past the lanes"),
        ]

    def sections(self) -> Iterator[Section]:
        note = "Each bar counts runs. Changes are from the first seed's run with the same setting."
        yield Section("What the order does to the routing", note, self._routing_plots())
        yield Section("By setting", "A run that exceeds the lanes installs nothing, so it is unsound.", self.table())
        yield Section(
            "Best and worst runs", "Each command repeats its run exactly.", Facts(self.replays(), are_commands=True)
        )
        if self.study.overall.values("pairs_swapped"):
            yield Section("How far the orders differ", note, self._order_plots())
        yield from self._drawings()

    def _routing_plots(self) -> Plots:
        measures = {
            "lanes": Measure("Lanes needed", limit=self.study.subject.max_lanes),
            "max_channel_routes": Measure("Routes on the busiest link"),
            "permutation_bandwidth": Measure("Bandwidth under permutations", percent),
            "entries_changed": Measure("Table entries changed"),
        }
        if any(self.study.overall.values("levels_changed")):
            measures["levels_changed"] = Measure("Host pairs on another SL")
        rows = [
            Series([runs.values(name) for name in measures], self._name(setting), _distinct(runs))
            for setting, runs in self.study.settings.items()
        ]
        return Plots({"routings": histograms("Runs by their routing", list(measures.values()), rows, "run")})

    def _order_plots(self) -> Plots:
        by_walk: dict[str, Runs] = {}
        for setting, runs in self.study.settings.items():
            by_walk.setdefault(self._name(setting, _OF_DISCOVERY), runs)
        rows = [
            Series([runs.values("switches_moved"), runs.values("pairs_swapped")], name, _distinct(runs)[:1])
            for name, runs in by_walk.items()
        ]
        measures = [Measure("Switches found in another place"), Measure("Pairs found the other way round", percent)]
        return Plots({"orders": histograms("Runs by their discovery order", measures, rows, "run")})

    def _drawings(self) -> Iterator[Section]:
        """For the setting with the worst run: its best and worst orders, and how far each switch moves among orders."""
        fabric = self.study.subject.subnet
        switches = self.study.subject.fabric.switches
        if (layout := lay_out(fabric)) is None:
            return

        def order_of(row: OrderRow) -> list[int]:
            return [switches[at].guid for at in row.discovery_order if 0 <= at < len(switches)]

        runs = max(self.study.settings.values(), key=lambda runs: runs.worst.badness())
        pictures = {}
        differ = runs.best is not runs.worst
        for word, row in [("best", runs.best), ("worst", runs.worst)] if differ else [("worst", runs.worst)]:
            title = f"Order {row.step}" if row.step else f"Seed {row.seed}"
            title += f", the {word}" if differ else ""
            pictures[f"{word}-seed"] = discovery_drawing(title, fabric, layout, order_of(row))
        places = collections.defaultdict(set)
        for row in runs.rows:
            for place, guid in enumerate(order_of(row)):
                places[guid].add(place)
        ranges = {guid: max(seen) - min(seen) for guid, seen in places.items()}
        colouring = Colouring("Places between earliest and latest", ranges)
        pictures["unsteadiness"] = draw_fabric("How far each switch moves", fabric, layout, switches=colouring)
        note = f"For {self._name(runs.best.setting)}. {drawing_note(layout)}"
        yield Section(f"The {layout.shape} as it was discovered", note, Plots(pictures))

    def _name(self, setting: Setting, among: Sequence[str] = tuple(_LABELS)) -> str:
        """Name a setting by its values for the fields in `among` that vary within the study."""
        varied = [name for name in among if len({getattr(other, name) for other in self.study.settings}) > 1]
        if not varied and (manager := self.study.subject.manager_name):
            return manager
        return ", ".join(_LABELS[name].format(getattr(setting, name)) for name in varied or among[:1])


def _distinct(runs: Runs) -> tuple[str, str]:
    return counted(runs.distinct_discovery_orders, "order"), counted(runs.distinct_routings, "routing")
