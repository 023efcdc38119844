"""Config groups, from real Hydra jobs."""

import json
import shutil
from pathlib import Path

import pytest
import support

import composable_logs as cl

pytestmark = [
    pytest.mark.warm("basics"),
    pytest.mark.filterwarnings("error::composable_logs.LoggingWarning"),
]


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """A sweep, and then a further seed of the defaults, which has no override for either group."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("sweep"))
        body = "instantiate(cfg.logging).log({'score': cfg.algo.rate * cfg.env.size + cfg.seed}, 1)"
        app = support.hydra_app(body)
        defaults = "defaults: [composable_logs, {algo: ppo}, {env: small}, _self_]"
        support.write("config.yaml", f"{defaults}\nseed: 0")
        support.write("algo/ppo.yaml", "rate: 1\nclip: 0.2")
        support.write("algo/dqn.yaml", "rate: 2\nbuffer: {size: 9}")
        support.write("env/small.yaml", "size: 10")
        support.write("env/large.yaml", "size: 100")
        support.python(app, "-m", "algo=ppo,dqn", "env=small,large", "seed=0,2", "logger=[csv]")
        support.python(app, "seed=4", "logger=[csv]")
        support.python(app, "algo.clip=0.3", "logger=[csv]", "logging.root_dir=tuned")
        return Path.cwd()


@pytest.fixture(params=["stored", "from the overrides"])
def logs(launched, request):
    shutil.copytree(launched, ".", dirs_exist_ok=True)
    for path in Path().glob("*/*/run.json") if request.param != "stored" else ():
        run = json.loads(path.read_text())
        del run["choices"]
        path.write_text(json.dumps(run))


def test_a_choice_works_wherever_a_param_does(logs, cli):
    sweep = cl.load_sweep("logs")
    assert {"algo", "env", "algo.rate"} <= set(sweep.runs) and "logger" not in sweep.runs
    assert sweep.runs.run[0].startswith("app_algo-dqn_env-large_seed-0_")
    assert list(sweep.series("score")) == "run step wall_time value algo env seed".split()  # noqa: SIM905
    found = sweep.summary("score", by=["algo", "env"])
    assert (found.n.tolist(), found["mean"].tolist()) == ([2, 2, 2, 3], [201, 21, 101, 12])
    assert [line[:4] for line in cli("compare", "-m", "score", "--where", "env=small").lines] == [
        ["algo", "n", "mean", "std"],
        ["----", "-", "-----", "-----"],
        ["dqn", "2", "21.00", "1.414"],
        ["ppo", "3", "12.00", "2.000"],
    ]


def test_keys_that_follow_a_choice_are_folded_for_people_only(logs, cli):
    assert cli("runs").lines[0] == ["run", "status", "last_step", "axis", "algo", "env", "seed"]
    assert "algo.buffer.size" in cli("runs", "-f", "csv").out
    cli("plot", "-m", "score", "--panels", "env", "-o", "a.svg")
    figure = Path("a.svg").read_text()
    assert all(f">{text}<" in figure for text in ("algo=dqn (n=2)", "algo=ppo (n=2-3)", "large"))


def test_a_key_that_was_set_by_hand_stays_apart(logs, cli):
    lines = cli("compare", "logs", "tuned", "-m", "score", "--where", "env=small").lines
    assert lines[0][:3] == ["algo", "algo.clip", "n"]
    assert ["ppo", "0.2", "3"] in [line[:3] for line in lines] and len(lines) == 5


def test_a_format_1_run_has_the_choices_in_its_overrides():
    for algo in ("ppo", "dqn"):
        path = Path(shutil.copytree(support.ROOT / "tests/fixtures/format-1", f"logs/{algo}"))
        run = json.loads((path / "run.json").read_text())
        run["params"]["algo"] = {"name": algo.upper()}
        run["overrides"] = [f"algo={algo}", "lr=0.1", "logger=[csv]", "hydra/launcher=joblib"]
        (path / "run.json").write_text(json.dumps(run))
    runs = cl.load_sweep("logs").runs
    assert list(runs)[3:-1] == ["algo.name", "algo"] and runs.algo.tolist() == ["dqn", "ppo"]
