"""A report in a real browser."""

import contextlib
import functools
import http.server
import json
import os
import subprocess
import threading

from emu.report.documents import write_report
from emu.study.failures import study_failures
from tests.peers import require
from tests.report.pages import ODD_NAMES, Parsed, oddly_named

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def load(folder, name):
    """The page as the browser built it, its console's lines, and all that the page asked for."""
    log = folder / "network.json"
    with serving(folder) as site:
        files = [f"--user-data-dir={folder}/profile", f"--log-net-log={log}"]
        command = ["chromium", *FLAGS, *files, "--dump-dom", f"{site}/{name}"]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True)
    events = [event.get("params", {}) for event in json.loads(log.read_text())["events"]]
    asked = {event["url"].removeprefix(site) for event in events if "url" in event and event.get("initiator") == site}
    return Parsed(done.stdout), [line for line in done.stderr.splitlines() if ":CONSOLE" in line], asked


def test_a_report_loads_with_no_console_error_and_no_request(tmp_path):
    require("chromium")
    write_report(study_failures(oddly_named(), jobs=1), tmp_path / "report.html")
    page, console, asked = load(tmp_path, "report.html")
    assert (console, asked) == ([], set())
    assert "svg" in page.tags and not page.tags & {"script", "img"}
    assert ODD_NAMES[0] in page.text and ODD_NAMES[2] in page.text


def test_the_browser_would_show_an_error_or_a_request(tmp_path):
    require("chromium")
    (tmp_path / "bad.html").write_text('<img src="elsewhere.png"><svg><rect width="-1"/></svg>')
    _, console, asked = load(tmp_path, "bad.html")
    assert console and "/elsewhere.png" in asked
