"""`emu study order`, `failures`, `origin`, `why` and `show`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args

import click

from emu.base.files import output_path
from emu.base.inputs import announce_outputs
from emu.cli.options import (
    combined,
    command_argument,
    flags_of,
    jobs_option,
    run_options,
    run_options_but,
    scheduler_option,
    seed_option,
    type_of,
)
from emu.cli.output import json_option, print_json, print_warnings
from emu.jobs.explain import explain
from emu.jobs.run import run
from emu.manager.settings import SwitchOrder
from emu.report import documents
from emu.report.terminal import print_line, progress_bar
from emu.scenario.options import OPTIONS, ORDER_OPTIONS
from emu.scenario.params import read_param_lists
from emu.scenario.setup import as_fabric
from emu.study.base import Study, paths_of_study
from emu.study.failures import study_failures
from emu.study.ledger import FILE_NAME
from emu.study.order import study_order
from emu.study.origin import study_origin
from emu.study.stored import load_study

_REPORT_NAME = "report.html"
_VARIED = {
    "engine": "engines", "mesh": "meshes", "max_smps": "windows", "switch_order": "switch_orders",
    "discovery": "discoveries", "jitter": "jitters", "climb": "climbs", "discovery_order": "discovery_orders",
}  # fmt: skip
"""The options of which `study order` takes lists, with its keyword for each."""


def _several(
    *names: str, of: "click.ParamType[Any]", metavar: str, help: str, is_one: Callable[[str], bool] = lambda text: False
) -> Callable[[Any], Any]:
    """An option that takes a list, with commas or by being repeated."""

    def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any]:
        items = (item for text in given for item in ([text] if is_one(text) else text.split(",")))
        return [of.convert(item.strip(), option, context) for item in items]

    return click.option(*names, multiple=True, callback=split, metavar=f"{metavar},...", help=help)


def _several_of(name: str, keyword: str) -> Callable[[Any], Any]:
    option = OPTIONS[name]
    metavar, text = (
        "|".join(option.choices) or option.metavar or name.upper(),
        option.help + f"  [default: {option.default}]" * (option.default is not None),
    )

    def is_one(given: str) -> bool:
        """A file may have a comma in its name, and names of switches make one list."""
        choices = (os.path.exists(item) or item.strip() in get_args(SwitchOrder) for item in given.split(","))  # noqa: PTH110
        return name in ORDER_OPTIONS and not any(choices)

    return _several(
        *flags_of(name), keyword, of=type_of(name), metavar=metavar.removesuffix("|NAME,..."), help=text, is_one=is_one
    )


_report_options = combined(
    click.option("--report", type=click.Path(dir_okay=False), metavar="FILE", help="Write the HTML report here."),
    click.option("--plot", type=click.Path(dir_okay=False), metavar="FILE", help="Main picture, as .svg or .png."),
    click.option("--plots", type=click.Choice(["svg", "png"]), help="Save every picture in the folder of --out."),
    json_option,
)
_study_options = combined(
    seed_option,
    jobs_option,
    scheduler_option,
    click.option(
        "--out", type=click.Path(file_okay=False), metavar="DIR",
        help="Save rows as they finish, resume from them, and write runs.csv, study.json and report.html.",
    ),
    _report_options,
)  # fmt: skip


@click.group("study")
def command() -> None:
    """Many runs, to answer one question. The exit status is 1 if any of them ends unsound."""


@command.command("order")
@click.argument("fabric")
@command_argument
@click.option(
    "--seeds", type=click.IntRange(1), metavar="N",
    help="Runs for each setting, from --seed on.  [default: 100; at most 10,000 with --exhaustive]",
)  # fmt: skip
@click.option("--exhaustive", is_flag=True, help="Run each discovery order that some timing of replies can give.")
@click.option("--search", type=click.Choice(["worst", "best"]), help="Search for the worst or the best order.")
@combined(*(_several_of(name, keyword) for name, keyword in _VARIED.items()))
@click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE,...", help=OPTIONS["params"].help,
    callback=lambda context, parameter, words: read_param_lists(words) or None,
)  # fmt: skip
@run_options_but(*_VARIED, "params")
@_study_options
def order(**options: Any) -> int:
    """Does the order of replies change the routing?

    Runs each seed on FABRIC with every combination of the options that are given as lists.
    """
    return _run_study(study_order, **options)


@command.command("failures")
@click.argument("fabric")
@command_argument
@_several(
    "--parts", of=click.Choice(["switch", "switch-cable", "host-cable"]), metavar="KIND",
    help="What may fail: switch, switch-cable, host-cable.  [default: all]",
)  # fmt: skip
@click.option(
    "-k", "--at-once", type=click.IntRange(1), default=1, metavar="K", help="Parts that fail together.  [default: 1]"
)
@click.option(
    "--samples", type=click.IntRange(1), metavar="N",
    help="Failures to draw at random.  [default: all, or 200 with --at-once]",
)  # fmt: skip
@click.option(
    "--nodes", multiple=True, metavar="HOSTLIST",
    help="A job on these machines, such as node-[01-64]: say what kills or slows it. May be repeated.",
)  # fmt: skip
@run_options
@_study_options
def failures(parts: list[str], **options: Any) -> int:
    """Which cable or switch can the fabric least afford to lose?

    Fails each part of FABRIC in turn, lets the manager heal, and ranks the parts by the harm done.
    """
    if parts:
        options["parts"] = parts
    return _run_study(study_failures, **options)


@command.command("origin", context_settings={"default_map": {"engine": "lash"}})
@click.argument("fabric")
@run_options
@_study_options
def origin(**options: Any) -> int:
    """Does the origin of a damaged mesh matter?

    Routes FABRIC with each switch as the origin, and sets the lanes needed against the distance from the defects.
    """
    return _run_study(study_origin, **options)


@command.command("why")
@click.argument("fabric")
@click.argument("first")
@click.argument("second")
@command_argument
@run_options
@seed_option
@json_option
def why(fabric: str, first: str, second: str, as_json: bool, **options: Any) -> int:
    """Why do two runs on FABRIC differ?

    FIRST and SECOND are each a seed, or an order as for --discovery-order. It tells where the orders part, what differs
    in tables and SLs, and which pair of switches forced an extra lane.
    """
    loaded, results = as_fabric(fabric), []
    with progress_bar() as progress:
        for word in (first, second):
            own: dict[str, Any] = (
                {"seed": int(word)} if re.fullmatch("-?[0-9]{1,40}", word) else {"discovery_order": word}
            )
            results.append(run(loaded, progress=progress, **options | own))
    explanation = explain(*results)
    print_warnings(dict.fromkeys(warning for result in results for warning in result.warnings))
    if as_json:
        print_json(explanation.to_json())
    else:
        for sentence in explanation.sentences:
            print_line(sentence)
    return 0 if all(result.sound for result in results) else 1


@command.command("show")
@click.argument("folder", metavar="DIR")
@click.option(
    "--out", type=click.Path(file_okay=False), metavar="DIR", help="Write runs.csv, study.json and report.html here."
)
@_report_options
def show(folder: str, **options: Any) -> int:
    """Show the study that is saved in DIR, without running anything.

    It may be unfinished, still running, or made by an earlier release. DIR is only read.
    """

    def load(*, out: str | None, **_: Any) -> Study[Any]:
        study = load_study(folder)
        if out is not None:
            if Path(out, FILE_NAME).exists():
                raise click.UsageError(f"{out} holds a study, whose files would be replaced; give another --out")
            study.write(out)
        return study

    return _run_study(load, **options)


def _run_study(
    function: Callable[..., Study[Any]],
    *,
    out: str | None,
    report: str | None,
    plot: str | None,
    plots: Literal["svg", "png"] | None,
    as_json: bool,
    **options: Any,
) -> int:

    own_report = None if out is None else output_path(out) / _REPORT_NAME
    if report and own_report and os.path.realpath(report) == os.path.realpath(own_report):
        own_report = None
    announce_outputs(*paths_of_study(out), own_report, report, plot)
    if plots and out is not None:  # which pictures there will be depends on the rows
        announce_outputs(*Path(out).glob(f"*.{plots}"))
    if plots and out is None:
        raise click.UsageError("--plots needs --out, for the folder to save them in")
    for suffix in ([Path(plot).suffix] if plot is not None else []) + ([plots] if plots else []):
        documents.require_plot_format(suffix)
    try:
        with progress_bar() as progress:
            study = function(out=out, progress=progress, **options)
    except KeyboardInterrupt:
        if out is not None:
            click.echo("The finished runs are saved; the same command resumes the study.", err=True)
        raise
    # The answer goes first, so that a file that cannot be written does not lose it.
    print_warnings(study.warnings)
    if as_json:
        print_json(study.to_json())
    else:
        documents.view_of(study).print(", ".join(filter(None, (out, report, plot))))
    if own_report is not None:
        documents.write_report(study, own_report)
    if plots and out is not None:
        documents.save_plots(study, out, plots)
    if report is not None:
        documents.write_report(study, report)
    if plot is not None:
        documents.save_plot(study, plot)
    return 0 if study.sound else 1
