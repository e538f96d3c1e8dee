"""Every `console` and `python` block of the manual runs, page by page, in an empty folder.

A `python` block that starts with a comment such as `# cut.py` is saved under that name, for a later command to run.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import references
from tests import peers
from tests.releases.surface import declared_members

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


def is_printed(line, output):
    """In a line of the manual, `...` stands for any text."""
    return not line or re.search("^" + ".*".join(map(re.escape, line.split("..."))) + "$", output, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, request):
    shutil.copytree(ROOT / "scenarios", tmp_path / "scenarios")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= peers.peer_environment(tmp_path) | {"PATH": environment["PATH"]}

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    text = page.read_text()
    for language, block in BLOCK.findall(text):
        if saved := re.match(r"# (\w+\.py)\n", block):
            assert text.count(saved[1]) > 1, f"no command runs {saved[1]}"
            (tmp_path / saved[1]).write_text(block)
            continue
        if language == "python":
            (tmp_path / "example.py").write_text(block)
            runner = ["-m", "pytest", "-q"] if "def test_" in block else []
            done = run(sys.executable, *runner, "example.py")
            assert done.returncode == 0, block + done.stdout + done.stderr
            continue
        for command, shown in commands_in(block):
            peers.require(*PEER_PROGRAM.findall(command), *["ibsim-run"] * ("emu serve" in command))
            if command.endswith(" &\n"):
                words = ["bash", "-c", f"exec {command[:-2]}"]
                server = subprocess.Popen(words, cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL)
                request.addfinalizer(server.wait)
                request.addfinalizer(server.terminate)
                peers.wait_until_listening(server, environment)
                continue
            done = run("bash", "-c", command)
            assert done.returncode in (0, 1), command + done.stderr
            assert "Traceback" not in done.stderr, command + done.stderr
            printed = done.stdout + done.stderr
            assert [line for line in shown.splitlines() if not is_printed(line, printed)] == [], printed


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], target


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize(
    ("variable", "kind"),
    [("net", "Subnet"), ("emulator", "Emulator"), ("fabric", "Fabric"), ("tables", "Tables"), ("verdict", "Verdict")],
)
def test_each_member_that_the_manual_shows_is_declared_public(variable, kind):
    text = "\n".join(page.read_text() for page in PAGES if page.name != "architecture.md")
    shown = set(re.findall(rf"(?<![\w/-]){variable}\.(?!(?:net|txt|py|md)\b)([a-z_]+)", text))
    assert shown - set(declared_members()[kind]) == set()


def test_the_generated_references_are_current():
    for path, text in references.pages().items():
        assert path.read_text() == text, "run: python docs/references.py"
