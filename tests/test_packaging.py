import shutil
import zipfile
from pathlib import Path

import support


def test_the_wheel_has_every_module_and_config():
    homes = {"composable_logs": "composable_logs", "conf": "composable_logs/conf"}
    homes["hydra_plugins"] = "hydra_plugins"
    expected = set()
    for source, home in homes.items():
        copy = Path("project", source)
        shutil.copytree(support.ROOT / source, copy, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{home}/{p.relative_to(copy)}" for p in copy.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(support.ROOT / name, "project")
    support.python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "project")
    (wheel,) = Path("dist").iterdir()
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in n} == expected


def test_another_hydra_app_pays_next_to_nothing_for_our_plugin():
    code = """
import sys
from hydra import compose, initialize
with initialize(version_base="1.3"):
    compose()
print([name for name in sys.modules if name.startswith("composable_logs")])
"""
    done = support.python(support.write("app.py", code))
    assert done.stdout == "['composable_logs', 'composable_logs.conf']\n"
