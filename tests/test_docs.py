"""The README's and the manual's examples run, and their tables and reference match the code."""

import ast
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import support
import yaml

import composable_logs as cl

PAGES = [support.ROOT / "README.md", *sorted(support.ROOT.glob("docs/*.md"))]
API = runpy.run_path(str(support.ROOT / "docs/make_api.py"))


def block(page, containing):
    blocks = re.findall(r"```\w*\n(.*?)```", (support.ROOT / page).read_text(), re.DOTALL)
    (found,) = (text for text in blocks if containing in text)
    return found


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", script], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_first_run():
    for name in ("config.yaml", "train.py"):
        support.write(name, block("README.md", f"# {name}"))
    done = shell(block("README.md", "python train.py"))
    assert "Warning" not in done.stderr
    assert [len(support.points(run, "csv")["loss"]) for run in support.runs()] == [20_000] * 3
    assert cl.load_sweep("sweep").summary("test/reward").n.tolist() == [3, 3]
    assert Path("reward.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_extend_and_fork():
    os.symlink(support.ROOT / "examples", "examples")
    done = shell(block("docs/reuse.md", "evaluate.py"))
    assert "Warning" not in done.stderr and "forked_at_epoch" in done.stdout
    assert [len(support.points(run)["test/accuracy"]) for run in support.runs()] == [8, 12, 12]
    assert len(support.points(support.runs()[0])["test/held_out_accuracy"]) == 3


def test_tags_and_notes():
    for name in ("config.yaml", "train.py"):
        support.write(name, block("README.md", f"# {name}"))
    shell(block("docs/provenance.md", "--add paper").replace("_20260105093000", "_*"))
    run = cl.load_run(support.only_run())
    assert (run.tags, run.note) == (["baseline", "paper"], "Diverged after the data fix")


def test_the_loop_that_resumes():
    code = block("docs/resume.md", "def save_checkpoint")
    support.python("-W", "error", "-c", code.replace("done + 1, 6", "done + 1, 3"))
    support.python("-W", "error", "-c", code)
    steps, weights = zip(*support.points(support.only_run())["weight"], strict=True)
    assert steps == tuple(range(1, 501))
    assert weights == pytest.approx([0.99**step for step in steps])


def test_the_first_overrides():
    for name in ("config.yaml", "train.py"):
        support.write(name, block("README.md", f"# {name}").replace("range(2000)", "range(20)"))
    shell(block("docs/configuration.md", "logging.root_dir=runs"))
    shell(block("docs/backends.md", "python train.py"))
    (run,) = Path("runs").iterdir()
    assert len(support.points(run, "csv")["loss"]) == 20


def test_kill_it_and_run_it_again():
    os.symlink(support.ROOT / "examples", "examples")
    # On a busy machine, ten seconds may be over before the first checkpoint.
    until_saved = "until ls logs/*/csv/.csv-marks; do sleep 0.1; kill -0 $!; done"
    script = block("README.md", "kill -9").replace("sleep 10", until_saved)
    done = shell(script.replace("epochs=400", "epochs=100"))
    assert "interrupted" in done.stdout
    steps = [step for step, _ in support.points(support.only_run())["test/accuracy"]]
    assert steps == [2048 * epoch for epoch in range(1, 101)]


@pytest.mark.parametrize(
    ("page", "containing", "printed"),
    [
        ("README.md", "compose_logger(", "finished {'lr': 0.1}"),
        ("docs/records.md", "logging.interval=10", "accuracy"),
        ("docs/records.md", "Image(pixels)", "sample"),
        ("docs/backends.md", "MemoryLogger(", ""),
        ("docs/backends.md", "add_pr_curve", ""),
        ("docs/backends.md", "PandasLogger(", "'reward': 2.5"),
    ],
)
def test_python_examples(page, containing, printed):
    assert printed in support.python("-W", "error", "-c", block(page, containing)).stdout


@pytest.mark.parametrize(
    ("page", "containing"), [("configuration", "@package"), ("records", "grad_norm")]
)
def test_yaml_examples(page, containing):
    text = block(f"docs/{page}.md", containing).removeprefix("# @package _global_\n")
    support.write("conf/preset/p.yaml", f"# @package _global_\n{text}")
    assert "mean" in str(cl.compose_logger("preset=p", config_dir="conf").loggers[1].reduce)


def test_the_manuals_backend_is_the_tested_one():
    example = support.ROOT / "examples/sqlite_backend"
    assert block("docs/backends.md", "import sqlite3") == (example / "sqlite_logger.py").read_text()
    assert block("docs/backends.md", "@sqlite") == (example / "conf/logger/sqlite.yaml").read_text()


def test_every_config_key_is_in_the_manual():
    conf, manual = support.ROOT / "conf", "".join(page.read_text() for page in PAGES)
    keys = {*yaml.safe_load((conf / "composable_logs.yaml").read_text())["logging"]}
    keys |= {*yaml.safe_load((conf / "composable_logs_child.yaml").read_text())}
    for path in conf.glob("logger/*.yaml"):
        keys |= {*yaml.safe_load(path.read_text())[path.stem]}
    assert not [k for k in keys if k[0] != "_" and not re.search(rf"[`.]{k}`", manual)]


def test_the_api_page_is_up_to_date():
    is_current = API["PAGE"].read_text("utf-8") == API["page"]()
    assert is_current, "docs/api.md is out of date. Run: python docs/make_api.py"


def test_every_public_name_and_member_has_a_docstring():
    missing = API["undocumented"]()
    assert not missing, f"Write a docstring, or a `#:` comment, for {', '.join(missing)}"


def test_the_api_page_has_the_exported_names_and_no_others():
    exported = set()
    for path in support.ROOT.glob("composable_logs/**/*.py"):
        module = ".".join(path.relative_to(support.ROOT).with_suffix("").parts)
        for names in re.findall(r"^__all__ = (\[.*?\])", path.read_text("utf-8"), re.M | re.S):
            exported |= {(module.removesuffix(".__init__"), n) for n in ast.literal_eval(names)}
    listed = {(entry.module, entry.name) for entry in API["entries"]()}
    assert listed == exported, "SECTIONS, in docs/make_api.py, must have the names in `__all__`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
