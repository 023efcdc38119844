import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import support
from services.servers import mlflow_runs, until
from support import manager

import composable_logs as cl
from composable_logs.run import output_log
from composable_logs.run.redact import Redactor
from composable_logs.run.secrets import Secrets

SECRET = "dummy-s3cret-value"


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def commit():
    git("init", "-q")
    git("add", "-A")
    git("commit", "-qm", "work", "--allow-empty")
    return git("rev-parse", "HEAD")


def show(run, *options):
    return support.python("-m", "composable_logs.cli", "show", run, *options).stdout


def commands(run):
    return show(run).partition(" again\n")[2].partition("\n\n")[0]


def one_record(**options):
    with manager("csv", **options) as log:
        log.save_data(log.restore_data()[0] + 1, 0, 0)
    return log.run_dir


@pytest.mark.parametrize("launcher", [None, "basic", "joblib"])
def test_the_commands_that_show_prints_rebuild_the_code_and_launch_that_job(launcher, tmp_path):
    body = """
        import helper, new_module
        with instantiate(cfg.logging) as log:
            log.log({"value": helper.FACTOR * new_module.OFFSET * cfg.lr}, 1)
    """
    support.hydra_app(body, "lr: 1")
    support.write("helper.py", "FACTOR = 2\n")
    head = commit()
    support.write("helper.py", "token = max(3, 0)\nFACTOR = token\n")
    support.write("new_module.py", "OFFSET = 5\n")
    sweep = ["-m", f"hydra/launcher={launcher}", "lr=7,11"] if launcher else ["lr=7"]
    support.python("app.py", *sweep, env={"SLURM_JOB_ID": "42", "LOGNAME": "user1"})
    (run,) = Path("logs").absolute().glob("app_lr-7*")
    found = cl.load_run(run).provenance
    facts = {"user": "user1", "git_commit": head, "git_dirty": True, "scheduler_job": "slurm 42"}
    assert found.items() >= facts.items() and found["python"] == sys.version.split()[0]
    assert found["packages"]["pytest"] == pytest.__version__ and "+OFFSET = 5" in found["diff"]
    assert ".hydra" not in found["diff"] and git("status", "--short", "helper.py") == "M helper.py"
    support.write("helper.py", "FACTOR = 0\n")
    os.remove("new_module.py")
    commit()
    script = commands(run)
    (elsewhere := tmp_path / "else where").mkdir()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(
        ["sh", "-ec", script], cwd=elsewhere, env=os.environ | {"PATH": path}, check=True
    )
    assert support.points(support.only_run(elsewhere)) == {"value": [(1, 105)]}


@pytest.mark.warm("basics")
def test_those_commands_make_a_new_run_also_of_a_resume_or_a_fork():
    body = """
        with instantiate(cfg.logging) as log:
            for epoch in range(log.restore_data()[0] + 1, 4):
                log.log({"lr": cfg.lr}, epoch)
                log.save_data(epoch, 0, 0)
    """
    app = support.hydra_app(body, f"lr: 1\nlogging: {{root_dir: '{Path.cwd()}/my logs'}}")
    commit()
    support.python(app)
    parent = support.only_run("my logs")
    support.python(app, f"logging.resume='{parent}'", "logging.resume_epoch=2")
    options = f"logging.fork_from='my logs/{parent.name}'", "logging.resume_epoch=1"
    support.python(app, "lr=2", *options, "logging.resume=true")
    before = {run: (run / "run.json").read_bytes() for run in support.runs("my logs")}
    for run in before:
        subprocess.run(["sh", "-ec", commands(run)], check=True)
    assert {run: (run / "run.json").read_bytes() for run in before} == before
    found = [support.points(run)["lr"] for run in support.runs("my logs") if run not in before]
    assert sorted(found) == [[(1, 1), (2, 1), (3, 1)], [(1, 1), (2, 2), (3, 2)]]


def test_a_resume_on_other_code_warns():
    support.write("code.py", "a = 1\n")
    commit()
    run = one_record()
    with pytest.warns(cl.LoggingWarning, match="other code .the uncommitted changes differ"):
        support.write("code.py", "a = 2\n")
        one_record(resume=run)
    with pytest.warns(cl.LoggingWarning, match="other code .commit") as told:
        git("commit", "-qam", "more")
        one_record(resume=run)
        one_record(resume=run)
    assert len(told) == 1
    dirty = [cl.load_run(run, attempt=n).provenance["git_dirty"] for n in (1, 2, 3)]
    assert dirty == [False, True, False]


@pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")
@pytest.mark.warm("basics")
def test_with_no_git_a_hanging_git_or_a_huge_diff_the_run_goes_on(monkeypatch, tmp_path):
    assert cl.load_run(one_record()).provenance["git_commit"] is None
    support.write("data.csv", "1\n")
    support.write("code.py", "a = 1\n")
    support.write(".gitignore", "logs\n")
    commit()
    support.write("data.csv", "2\n" * 2_000_000)
    support.write("code.py", "a = 2\n")
    run = one_record()
    diff = cl.load_run(run).provenance["diff"]
    assert "+a = 2" in diff and "data.csv" not in diff and "only source files" in show(run)
    quiet = cl.load_run(one_record(record_code=False))
    assert (quiet.provenance["git_dirty"], quiet.provenance["diff"]) == (True, None)
    assert not (quiet.path / "provenance").exists()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert cl.load_run(one_record()).provenance["git_commit"] is None
    waits = f"#!{sys.executable}\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    support.write("bin/git", f"{waits}\nopen('answered', 'w')").chmod(0o755)
    assert cl.load_run(one_record(patience_secs=0.1)).status == "finished"
    assert not Path("answered").exists()
    Path("go").touch()


@pytest.mark.parametrize("how", ["with", "hydra", "multirun", "exit"])
@pytest.mark.warm("basics")
def test_a_failed_run_keeps_its_traceback_until_it_goes_on(how):
    body = """
        def diverge():
            raise FloatingPointError("the loss is NaN")
        log = instantiate(cfg.logging)
        log.save_data(log.restore_data()[0] + 1, 0, 0)
        if os.environ["HOW"] == "with":
            with log:
                diverge()
        elif os.environ["HOW"] != "mended":
            diverge()
    """
    command = [support.hydra_app(body), "logging.resume=true", *["-m"] * (how == "multirun")]
    if how == "exit":
        support.write(
            "app.py",
            """
            import os
            from composable_logs import compose_logger
            def diverge():
                raise FloatingPointError("the loss is NaN")
            log = compose_logger("logging.resume=true")
            log.save_data(log.restore_data()[0] + 1, 0, 0)
            os.environ["HOW"] == "mended" or diverge()
        """,
        )
    assert support.python(*command, env={"HOW": how}, check=False).returncode == 1
    run = support.only_run()
    error = cl.load_run(run).error
    assert "in diverge" in error and error.endswith("FloatingPointError: the loss is NaN\n")
    assert error.strip() in show(run)
    support.python(*command, env={"HOW": "mended"})
    assert cl.load_run(run).error is None and "in diverge" not in show(run)
    assert cl.load_run(run, attempt=1).error == error and "in diverge" in show(run, "--attempt", 1)


def test_a_killed_attempt_shows_when_it_was_last_alive():
    log = manager("csv", flush_secs=1)
    log.log({"a": 1}, 1)
    log.flush()
    quiet_since = time.time() + 2  # by then the last record is in run.json

    def alive():
        return json.loads((log.run_dir / "run.json").read_text())["attempts"][0]["alive"]

    until(lambda: alive() > quiet_since)
    support.crash(log)
    assert f"last alive at {time.strftime('%F %T', time.localtime(alive()))}" in show(log.run_dir)


@pytest.mark.warm("services")
def test_mlflow_gets_the_user_the_commit_and_the_error(monkeypatch, tmp_path):
    from mlflow import MlflowClient

    def job():
        return cl.LoggerManager([cl.MlflowLogger(close_timeout=180)], resume=True)

    monkeypatch.setenv("LOGNAME", "user1")
    head = commit()
    with pytest.raises(ValueError), job() as log:
        log.save_data(1, 0, 0)
        raise ValueError(f"refused password={SECRET}")
    client = MlflowClient(f"sqlite:///{tmp_path}/logs/mlflow.db")
    (remote,) = mlflow_runs(client, "run")
    tags = remote.data.tags
    assert (remote.info.user_id, tags["mlflow.source.git.commit"]) == ("user1", head)
    assert tags["composable_logs.error"] == "ValueError: refused password=***"
    assert "Traceback" in tags["composable_logs.traceback"] and SECRET not in repr(tags)
    with job() as log:
        log.save_data(log.restore_data()[0] + 1, 0, 0)
    assert "composable_logs.error" not in mlflow_runs(client, "run")[0].data.tags


@pytest.mark.warm("basics")
def test_a_secret_in_the_command_the_diff_a_traceback_or_the_output_is_masked():
    body = f"""
        log = instantiate(cfg.logging)
        print("connecting with", cfg.db.password, os.environ["LAB_TOKEN"])
        os.system("echo from a child: pin={SECRET}-4 https://me:{SECRET}-5@example.invalid")
        raise KeyError(cfg.db.password)
    """
    support.hydra_app(
        body, "db: {password: none}\nlogging: {capture_output: true, secret_keys: [pin]}"
    )
    support.write("settings.yaml", "a: 1\n")
    commit()
    support.write("settings.yaml", f"a: 1\napi_key: {SECRET}-6\n")
    support.write("client.py", f'headers = {{"Authorization": "Bearer {SECRET}-7"}}\n')
    overrides = f"db.password={SECRET}-1", f"logging.note=token-is-{SECRET}-1"
    done = support.python("app.py", *overrides, env={"LAB_TOKEN": f"{SECRET}-2"}, check=False)
    assert f"{SECRET}-1 {SECRET}-2" in done.stdout
    run = cl.load_run(support.only_run())
    assert run.provenance["command"].count("***") == 2 and "KeyError: '***'" in run.error
    assert "+api_key: ***" in run.provenance["diff"] and "put back by hand" in show(run.path)
    output = (run.path / "output.log").read_text()
    assert "connecting with *** ***" in output and "pin=*** https://me:***@" in output
    assert output.endswith(run.error)
    assert not [p for p in run.path.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]


@pytest.mark.parametrize(
    ("text", "is_python", "expected"),
    [
        ("export WANDB_API_KEY=abc", False, "export WANDB_API_KEY=***"),
        ("  password: 'a b'  # old", False, "  password: '***'  # old"),
        ("run --api-key abc --lr 1", False, "run --api-key *** --lr 1"),
        ("Authorization: Bearer abc", False, "Authorization: Bearer ***"),
        ("{'secret': 'abc', 'n': 1}", False, "{'secret': '***', 'n': 1}"),
        ('os.environ["HF_TOKEN"] = "abc"', True, 'os.environ["HF_TOKEN"] = "***"'),
        ('token: str = "abc"', True, 'token: str = "***"'),
        ('get("http://h/?token=abc&x=1")', True, 'get("http://h/?token=***&x=1")'),
        ("x = 1  # password=abc", True, "x = 1  # password=***"),
        ('os.getenv("DB_PASSWORD", "abc")', True, 'os.getenv("DB_PASSWORD", "***")'),
        ("{'api_keys': ['a', 'b'], 'n': 1}", False, "{'api_keys': [***], 'n': 1}"),
        ("password=Pa(ss Authorization: Token abc", False, "password=*** Authorization: Token ***"),
        ("token = tokens[0]; secret = [a, b]", True, None),
        ("login(password=password)", True, None),
        ("if token == other: pass", True, None),
        ("api_key: ${oc.env:KEY}", False, None),
        ("ms/token: 12.5 pad_token=x use_auth: true", False, None),
    ],
)
def test_how_text_is_masked(text, is_python, expected):
    assert Redactor(Secrets(), []).text(text, is_python=is_python) == (expected or text)


def test_a_flags_value_is_masked_in_a_command():
    words = ["train.py", "--api-key", "a b", "--token=abc", "--auth", "--lr", "1"]
    masked = ["train.py", "--api-key", "***", "--token=***", "--auth", "--lr", "1"]
    assert Redactor(Secrets(), []).command(words) == masked


PRINTING = """
    import ctypes, os, sys
    from tqdm import tqdm
    from composable_logs import compose_logger

    print("before", flush=True)
    with compose_logger("logger=[csv]", *sys.argv[1:]):
        print("terminal:", sys.stdout.isatty(), flush=True)
        for _ in tqdm(range(3), desc="outer", mininterval=0):
            for _ in tqdm(range(20), desc="inner", mininterval=0, leave=False):
                pass
        ctypes.PyDLL(None).write(1, b"x" * 200_000 + b"\\n", 200_001)  # with the GIL in hand
        os.write(2, b"\\x1b[31mlast words \\xff")
        if "CRASH" in os.environ:
            os.abort()
    print("after")
"""


@pytest.mark.parametrize("crashes", [False, True])
def test_the_output_is_copied_with_bars_collapsed_and_still_printed(crashes):
    command = [sys.executable, support.write("job.py", PRINTING), "logging.capture_output=true"]
    env = os.environ | ({"CRASH": "1"} if crashes else {})
    done = subprocess.run(command, capture_output=True, env=env, timeout=300)
    assert done.returncode == (-signal.SIGABRT if crashes else 0)
    assert done.stdout == b"before\nterminal: False\n" + b"x" * 200_000 + b"\n" + b"after\n" * (
        not crashes
    )
    assert done.stderr.count(b"inner") > 60 and done.stderr.endswith(b"last words \xff")
    lines = (support.only_run() / "output.log").read_text().splitlines()
    starts = sorted(re.sub(r"\|.*|(?<=xx)x+", "", line) for line in lines)
    assert starts == ["last words \\xff", "outer: 100%", "terminal: False", "xx"]


def test_a_terminal_stays_one_and_by_default_nothing_is_copied():
    script = support.write("job.py", PRINTING)
    subprocess.run(
        [sys.executable, script, "logging.root_dir=default"], capture_output=True, check=True
    )
    assert not (support.only_run("default") / "output.log").exists()
    terminal, its_end = pty.openpty()
    command = [sys.executable, script, "logging.capture_output=true"]
    with subprocess.Popen(command, stdout=its_end, stderr=its_end):
        seen = b""
        while not seen.endswith(b"after\r\n"):
            seen += os.read(terminal, 1 << 16)
    os.close(terminal)
    os.close(its_end)
    assert b"terminal: True\r\n" in seen
    assert (support.only_run() / "output.log").read_text().startswith("terminal: True\n")


def test_a_notebooks_streams_are_copied_and_given_back(capsys):
    before = sys.stdout
    with manager("csv", capture_output=True) as log:
        print("in the run")
    print("after it")
    assert sys.stdout is before and capsys.readouterr().out == "in the run\nafter it\n"
    assert (log.run_dir / "output.log").read_text() == "in the run\n"


def test_two_runs_that_overlap_each_get_their_time_and_a_trainers_secret_is_masked():
    script = f"""
        import os
        from composable_logs import compose_logger

        before = os.fstat(1)
        options = "logger=[csv]", "logging.capture_output=true"
        first, second = (compose_logger(*options, f"logging.root_dir={{n}}") for n in "ab")
        print("both")
        first.close()
        second.log_params({{"api_key": "{SECRET}"}})
        print("second {SECRET}")
        second.close()
        assert os.path.samestat(before, os.fstat(1))
    """
    assert support.python(support.write("job.py", script)).stdout == f"both\nsecond {SECRET}\n"
    logs = [(support.only_run(root) / "output.log").read_text() for root in "ab"]
    assert logs == ["both\n", "both\nsecond ***\n"]


def test_a_reader_that_goes_away_still_ends_the_job():
    script = (
        "import composable_logs as cl\nwith cl.compose_logger('logging.capture_output=true'):\n"
    )
    command = [sys.executable, "-c", script + "  while True: print('more')"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        job.stdout.readline()
        job.stdout.close()
        assert job.wait(120)
    assert "BrokenPipeError" in cl.load_run(support.only_run()).error


def test_past_its_limit_the_file_keeps_its_beginning_and_its_end(tmp_path):
    log = output_log.OutputLog(tmp_path / "output.log", Redactor(Secrets(), []))
    for number in range(250):
        log.add([f"{number} {'x' * 50_000}"])
    text = (tmp_path / "output.log").read_text()
    assert len(text) < 10 << 20 and text.count("for the size limit") == 1
    assert text.startswith("0 x") and text.splitlines()[-1].startswith("249 x")
