"""`make versions`: the README's first run and the command, on other versions than the tests have.

With the interpreter that runs it, it tries the lowest versions that pyproject.toml allows, and
then the newest. Each argument is a further interpreter, which gets what `pip install .` chooses,
and then the newest Hydra. It needs only the standard library.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
REQUIREMENTS = [*PROJECT["dependencies"], *EXTRAS["plot"], *EXTRAS["ui"]]
#: A bound that is a pre-release lets pip take pre-releases of this one package.
NEWEST_HYDRA = ["--upgrade", "hydra-core>=0.dev0"]

#: Python hides most deprecations. In each process of a venv, this makes ours errors.
STRICT = 'import warnings; warnings.filterwarnings("error", module="composable_logs|hydra_plugins")'
#: Hydra 1.4 warns of an app that gives this argument, and 1.3 of one that does not.
NOT_OURS = r"train\.py:\d+: Hydra15MigrationWarning: The version_base parameter"
COMMAND_NAMES = """
from composable_logs.cli.app import app
print(*(command.callback.__name__ for command in app.registered_commands))
"""
WHAT_WAS_STORED = """
from pathlib import Path
from composable_logs import load_run, load_sweep
for run in Path("logs").iterdir():
    assert (load_run(run, "csv").metrics.name == "loss").sum() == 20_000
assert load_sweep("sweep").summary("test/reward").n.tolist() == [3, 3]
assert Path("reward.png").read_bytes().startswith(b"\\x89PNG")
"""


class Venv:
    """A new virtual environment, which knows nothing of the checkout or of the caller's own."""

    def __init__(self, python, directory):
        run([python, "-m", "venv", directory], directory.parent)
        self.dir, self.python = directory, directory / "bin" / "python"

    def install(self, *arguments):
        run([self.python, "-m", "pip", "install", "--prefer-binary", *arguments], self.dir)
        (site,) = self.dir.glob("lib/python*/site-packages")
        (site / "strict_warnings.pth").write_text(f"{STRICT}\n")

    def versions(self):
        names = {re.match(r"[\w-]+", requirement)[0] for requirement in REQUIREMENTS}
        listed = run([self.python, "-m", "pip", "freeze"], self.dir).stdout.split()
        return [line for line in listed if line.partition("==")[0].replace("_", "-") in names]

    def run(self, command, directory):
        """It must end well, and show no warning."""
        done = run(command, directory, PATH=f"{self.python.parent}{os.pathsep}{os.environ['PATH']}")
        if re.search(r"warning\b", re.sub(NOT_OURS, "", done.stderr), re.IGNORECASE):
            sys.exit(f"{command[-1]}\ngave a warning:\n{done.stderr[-5000:]}")
        return done.stdout


def run(command, directory, **variables):
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    done = subprocess.run(
        command, cwd=directory, env=env | variables, capture_output=True, text=True, timeout=1800
    )
    if done.returncode:
        words = " ".join(map(str, command))
        sys.exit(f"{words}\nfailed:\n{done.stdout[-2000:]}\n{done.stderr[-5000:]}")
    return done


def lowest(requirement):
    """`name>=1.2,<2; marker` as `name==1.2; marker`."""
    if not (found := re.fullmatch(r"([\w-]+)>=([\w.]+)[^;]*(;.*)?", requirement)):
        sys.exit(f"pyproject.toml gives {requirement!r} no floor, as in name>=1.2")
    return "{}=={}{}".format(*found.groups(""))


def readme_block(containing):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    (found,) = (b for b in re.findall(r"```\w*\n(.*?)```", text, re.DOTALL) if containing in b)
    return found


def copy_of_the_project(directory):
    """pip builds in place, and would take stale files from an earlier build."""
    for name in ("composable_logs", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    return directory


def try_out(venv, title):
    python = run([venv.python, "--version"], venv.dir).stdout.strip()
    print(f"{python}, {title}: {' '.join(venv.versions())}", flush=True)
    work = Path(tempfile.mkdtemp(dir=venv.dir.parent))
    for name in ("config.yaml", "train.py"):
        (work / name).write_text(readme_block(f"# {name}"), encoding="utf-8")
    venv.run(["sh", "-exc", readme_block("python train.py")], work)
    venv.run([venv.python, "-c", WHAT_WAS_STORED], work)
    venv.run([venv.python, "-c", readme_block("compose_logger(")], work)
    commands = (HERE / "commands.sh").read_text(encoding="utf-8")
    for name in venv.run([venv.python, "-c", COMMAND_NAMES], work).split():
        if f"\ncomposable-logs {name}" not in commands:
            sys.exit(f"{HERE / 'commands.sh'} does not run the command {name!r}")
        venv.run(["composable-logs", name, "--help"], work)
    venv.run(["sh", "-x", HERE / "commands.sh"], work)


def main(others):
    oldest, began = PROJECT["requires-python"].removeprefix(">="), time.monotonic()
    if not sys.version.startswith(f"{oldest}."):
        sys.exit(f"The lowest versions are those for Python {oldest}: set PYTHON=python{oldest}")
    for python in others:
        if not shutil.which(python):
            sys.exit(f"PYTHONS has {python!r}, which is not a program")
    with tempfile.TemporaryDirectory(prefix="composable-logs-versions-") as name:
        scratch = Path(name)
        project = f"{copy_of_the_project(scratch / 'project')}[plot,ui]"
        for venv_name, title, more in (
            ("lowest", "the lowest versions", map(lowest, REQUIREMENTS)),
            ("newest", "the newest Hydra", NEWEST_HYDRA),
        ):
            venv = Venv(sys.executable, scratch / venv_name)
            venv.install(project, *more)
            try_out(venv, title)
        for number, python in enumerate(others):
            venv = Venv(os.path.abspath(shutil.which(python)), scratch / f"other-{number}")
            venv.install(project)
            try_out(venv, "as pip chooses")
            chosen = venv.versions()
            venv.install(project, *NEWEST_HYDRA)
            if venv.versions() != chosen:
                try_out(venv, "the newest Hydra")
    print(f"All work, after {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
