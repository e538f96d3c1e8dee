"""`emu study order`, `failures`, `origin` and `show`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from emu.cli.options import (
    combined,
    flags_of,
    jobs_option,
    run_options,
    run_options_but,
    scheduler_option,
    seed_option,
    type_of,
)
from emu.cli.output import check_outputs, json_option, print_json, print_warnings
from emu.report.terminal import progress_bar
from emu.scenario.options import OPTIONS

if TYPE_CHECKING:
    from emu.study.base import Study

_REPORT_NAME = "report.html"
_VARIED = {"engine": "engines", "mesh": "meshes", "max_smps": "windows", "switch_order": "switch_orders"}
"""The options of which `study order` takes lists, with its keyword for each."""


def _several(*names: str, of: "click.ParamType[Any]", metavar: str, help: str) -> Callable[[Any], Any]:
    """An option that takes a list, with commas or by being repeated."""

    def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any]:
        return [of.convert(item.strip(), option, context) for text in given for item in text.split(",")]

    return click.option(*names, multiple=True, callback=split, metavar=f"{metavar},...", help=help)


def _several_of(name: str, keyword: str) -> Callable[[Any], Any]:
    option = OPTIONS[name]
    metavar, text = (
        "|".join(option.choices) or option.metavar or name.upper(),
        f"{option.help}  [default: {option.default}]",
    )
    return _several(*flags_of(name), keyword, of=type_of(name), metavar=metavar, help=text)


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
@click.option(
    "--seeds", type=click.IntRange(1), default=100, metavar="N", help="Seeds to run, from --seed on.  [default: 100]"
)
@combined(*(_several_of(name, keyword) for name, keyword in _VARIED.items()))
@run_options_but(*_VARIED)
@_study_options
def order(**options: Any) -> int:
    """Does the order of replies change the routing?

    Runs each seed on FABRIC with every combination of the engines, mesh modes, windows and switch orders given.
    """
    from emu.study.order import study_order

    return _run_study(study_order, **options)


@command.command("failures")
@click.argument("fabric")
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
@run_options
@_study_options
def failures(parts: list[str], **options: Any) -> int:
    """Which cable or switch can the fabric least afford to lose?

    Fails each part of FABRIC in turn, lets the manager heal, and ranks the parts by the harm done.
    """
    from emu.study.failures import study_failures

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
    from emu.study.origin import study_origin

    return _run_study(study_origin, **options)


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
    from emu.study.ledger import FILE_NAME
    from emu.study.stored import load_study

    def load(*, out: str | None, **_: Any) -> "Study[Any]":
        study = load_study(folder)
        if out is not None:
            if Path(out, FILE_NAME).exists():
                raise click.UsageError(f"{out} holds a study, whose files would be replaced; give another --out")
            study.write(out)
        return study

    return _run_study(load, fabric=str(Path(folder, FILE_NAME)), **options)


def _run_study(
    function: "Callable[..., Study[Any]]",
    *,
    out: str | None,
    report: str | None,
    plot: str | None,
    plots: Literal["svg", "png"] | None,
    as_json: bool,
    **options: Any,
) -> int:
    from emu.report import documents

    check_outputs(options["fabric"], out, report, plot)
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
    if out is not None:
        documents.write_report(study, Path(out, _REPORT_NAME))
        if plots:
            documents.save_plots(study, out, plots)
    if report is not None:
        documents.write_report(study, report)
    if plot is not None:
        documents.save_plot(study, plot)
    return 0 if study.sound else 1
