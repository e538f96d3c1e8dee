"""Every `console` and `python` block of the manual runs, page by page, in an empty folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import emu
from emu.cli.main import group
from tests import peers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PEER_PROGRAM = re.compile(r"\b(opensm|ibsim-run|ibnetdiscover|iblinkinfo|smpquery|ibroute|tshark|ibdmchk)(?=\s|$)")


def commands_in(block):
    """Each command, with its continuation lines and here-documents, and the output shown for it."""
    for piece in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        tag = re.search(r"<<-?\s*['\"]?(\w+)", piece.partition("\n")[0])
        end = re.search(rf"^{tag[1]}\n" if tag else r"(?<!\\)\n", piece, re.MULTILINE).end()
        yield piece[:end], piece[end:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path):
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= peers.peer_environment(tmp_path) | {"PATH": environment["PATH"]}

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            (tmp_path / "example.py").write_text(block)
            runner = ["-m", "pytest", "-q"] if "def test_" in block else []
            done = run(sys.executable, *runner, "example.py")
            assert done.returncode == 0, block + done.stdout + done.stderr
            continue
        for command, shown in commands_in(block):
            peers.require(*PEER_PROGRAM.findall(command), *["ibsim-run"] * ("emu serve" in command))
            done = run("bash", "-c", command)
            assert done.returncode in (0, 1), command + done.stderr
            assert "Traceback" not in done.stderr, command + done.stderr
            printed = (done.stdout + done.stderr).splitlines()
            assert [line for line in shown.splitlines() if line and line != "..." and line not in printed] == [], (
                printed
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_references_name_every_option_and_every_export():
    def options(command, context):
        for parameter in (each for each in command.params if not getattr(each, "hidden", False)):
            yield from (name for name in parameter.opts if name.startswith("--"))
        if isinstance(command, click.Group):
            for name in command.list_commands(context):
                yield from options(command.get_command(context, name), context)

    commands, api = ((ROOT / "docs" / name).read_text() for name in ("commands.md", "api.md"))
    assert {
        name for name in options(group, click.Context(group)) if not re.search(rf"{name}(?![\w-])", commands)
    } == set()
    assert [name for name in emu.__all__ if f"`{name}" not in api] == []
