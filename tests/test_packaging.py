import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest
import support
from packaging.requirements import Requirement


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


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_each_python_is_offered_the_hydras_that_work_on_it(python):
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())["project"]
    assert f"Programming Language :: Python :: {python}" in project["classifiers"]
    (hydra,) = (
        wanted.specifier
        for wanted in map(Requirement, project["dependencies"])
        if wanted.name == "hydra-core" and wanted.marker.evaluate({"python_version": python})
    )
    assert hydra.contains("1.3.8") == (python != "3.14")
    assert hydra.contains("1.4.0") and hydra.contains("1.4.0rc3", prereleases=True)
