import os
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)

#: The first line is the address bar's, which costs each new window a second. This list takes the
#: place of Playwright's, so the rest repeats what that has against traffic and races.
FEATURES_OFF = """
    WebUIOmniboxPopup WebUIOmniboxAimPopup
    AimEnabled LensOverlay MediaRouter NetworkTimeServiceQuerying OptimizationHints
    PreconnectToSearch HttpsUpgrades HttpsFirstBalancedModeAutoEnable
    AvoidUnnecessaryBeforeUnloadCheckSync DestroyProfileOnBrowserClose PaintHolding
"""


@pytest.fixture(scope="module")
def browser():
    """It can resolve no name, and has its own traffic switched off."""
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "these tests need Chromium, which `make chromium` installs"
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        f"--disable-features={','.join(FEATURES_OFF.split())}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def page(browser):
    """The test fails if a script does, or if the page asks for anything beyond loopback."""
    context = browser.new_context(viewport={"width": 1400, "height": 1200})
    context.set_default_timeout(60_000)
    asked, faults = [], []
    context.on("request", lambda request: asked.append(request.url))
    context.on("weberror", lambda fault: faults.append(fault.error.stack))
    context.on("console", lambda line: faults.append(line.text) if line.type == "error" else None)
    yield context.new_page()
    context.close()
    assert asked
    assert [u for u in asked if not u.startswith(("http://127.0.0.1:", "file:", "data:"))] == []
    assert [fault for fault in faults if not fault.startswith("Failed to load resource")] == []


@pytest.fixture
def viewer():
    """Starts the real command and gives its address. `stop` is Ctrl-C, which must be clean."""
    started = []

    def start(*arguments, port=0):
        command = [sys.executable, "-m", "composable_logs.cli", "ui", "--port", str(port)]
        environment = {key: text for key, text in os.environ.items() if key != "PYTHONUNBUFFERED"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*command, *arguments], env=environment, **pipes))
        return started[-1].stdout.readline().strip()

    def stop():
        while started:
            (process := started.pop()).send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
            assert "Traceback" not in errors and process.returncode == 0, errors

    start.stop = stop
    yield start
    stop()
