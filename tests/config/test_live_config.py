"""However an app holds its config, a run has the params that the app used."""

import json
import os
from pathlib import Path

import hydra
import pytest
import support
from omegaconf import OmegaConf

from composable_logs.integrations.tianshou import TianshouLoggerFactory

pytestmark = pytest.mark.warm("basics")

HEAD = """
import copy, itertools, pickle
from omegaconf import OmegaConf

def run(node, name, **more):
    with instantiate(node, experiment_name=name, **more) as log:
        log.log({"x": 1}, 0)
"""


def launch(body, config, *overrides, **options):
    app = support.hydra_app(HEAD + body, config)
    return support.python(app, "logger=[csv]", *overrides, timeout=200, **options)


def stored(key=None):
    found = (json.loads((run / "run.json").read_text()) for run in support.runs())
    return {run["experiment_name"]: run["params"][key] if key else run["params"] for run in found}


@pytest.mark.parametrize("first", ["", "OmegaConf.resolve(cfg)"])
def test_the_manager_as_another_objects_argument(first):
    body = f"""
{first}
with instantiate(cfg.trainer)["manager"] as log:
    log.log({{"x": 1}}, 0)
"""
    config = "fold: 0\ntrainer: {_target_: builtins.dict, manager: '${logging}'}"
    launch(body, config)
    launch(body, config, "logging.resume=true", "logging.flush_secs=1")
    assert stored() == {"app": {"fold": 0, "trainer": {"_target_": "builtins.dict"}}}
    assert len(support.runs()) == 1


def test_a_resolved_config_that_is_edited_copied_merged_pickled_or_saved():
    body = """
OmegaConf.resolve(cfg)
OmegaConf.save(cfg, "saved.yaml")
copies = {
    "same": cfg,
    "shallow": copy.copy(cfg),
    "deep": copy.deepcopy(cfg),
    "merged": OmegaConf.merge(cfg, {}),
    "pickled": pickle.loads(pickle.dumps(cfg)),
    "saved": OmegaConf.load("saved.yaml"),
}
for name, one in copies.items():
    one.fold = name
for name, one in copies.items():
    run(one.logging, name)
"""
    done = launch(body, "fold: none")
    names = "same", "shallow", "deep", "merged", "pickled", "saved"
    assert stored("fold") == {name: name for name in names}
    assert "apart from its config" not in done.stdout + done.stderr


def test_a_node_that_has_left_its_config_says_so_unless_it_is_given_params():
    body = """
plain = OmegaConf.to_container(cfg, resolve=True)
run(plain["logging"], "given", params={"fold": 1})
print("now without", flush=True)
run(plain["logging"], "old")
"""
    before, after = launch(body, "fold: 0").stdout.split("now without")
    assert "apart from its config" not in before and "apart from its config" in after
    assert stored("fold") == {"given": 1, "old": 0}


@pytest.mark.parametrize("resolved", [False, True])
def test_a_pickled_config_in_another_program(resolved):
    body = f"""
if {resolved}:
    OmegaConf.resolve(cfg)
with open("cfg.pkl", "wb") as file:
    pickle.dump(cfg, file)
"""
    launch(body, "fold: 0\nlr: 1", "lr=2")
    worker = f"""
    import pickle
    from hydra.utils import instantiate
    {"" if resolved else "import composable_logs.config"}

    with open("cfg.pkl", "rb") as file:
        cfg = pickle.load(file)
    cfg.fold = 3
    instantiate(cfg.logging).close()
    """
    support.python(support.write("worker.py", worker))
    assert stored() == {"app" if resolved else "run": {"fold": 3, "lr": 2}}


@pytest.mark.parametrize("order", ["composable_logs, _self_", "_self_, composable_logs"])
def test_resolving_hides_no_secret_and_no_param_that_differs_at_each_launch(order):
    body = """
OmegaConf.resolve(cfg)
cfg.fold = 1
cfg.url = cfg.url.replace("east", os.environ["SITE"])
run(cfg.logging, "app")
"""
    config = """
    fold: 0
    stamp: ${now:%f}
    header: Bearer ${oc.env:MY_TOKEN}
    api_key: s3cr3t
    url: east/${api_key}
    """
    app = support.hydra_app(HEAD + body, config)
    text = Path("config.yaml").read_text()
    Path("config.yaml").write_text(text.replace("composable_logs, _self_", order))
    for site in ("west", "west", "north"):
        env = {"MY_TOKEN": "t0k3n-s3cr3t", "SITE": site}
        support.python(app, "logger=[csv]", "logging.resume=true", env=env)
    assert sorted(
        len(json.loads((run / "run.json").read_text())["attempts"]) for run in support.runs()
    ) == [1, 2]
    assert stored("fold") == {"app": 1}
    assert not [p for p in Path("logs").rglob("*") if p.is_file() and b"s3cr3t" in p.read_bytes()]


def test_resolvers_that_draw_a_value():
    body = """
numbers = itertools.count()
OmegaConf.register_new_resolver("draw", lambda *_: next(numbers), use_cache=True)
OmegaConf.register_new_resolver("fresh", lambda: next(numbers))
OmegaConf.register_new_resolver("upper", str.upper, use_cache=True)
run(cfg.logging, "app")
print(cfg.seed, cfg.other, cfg.loud)
"""
    config = """
    seed: ${draw:}
    other: ${draw:${seed}}
    noise: ${fresh:}
    api_key: s3cr3t
    loud: ${upper:${api_key}}
    """
    done = launch(body, config)
    params = stored()["app"]
    assert done.stdout.splitlines()[-1] == f"{params['seed']} {params['other']} S3CR3T"
    assert params["loud"] == "***"
    assert "each reading of noise gives another value" in done.stderr


def test_our_config_under_another_key_is_refused_at_once():
    app = support.hydra_app("instantiate(cfg.x.logging)")
    support.write("config.yaml", "defaults: [composable_logs@x, _self_]")
    done = support.python(app, check=False, timeout=200)
    assert "list composable_logs_standalone in its place" in done.stderr
    assert not os.path.exists("logs")


def test_an_app_gets_no_warning_about_our_config():
    """Hydra 1.4 and OmegaConf 2.4 warn about much that their forerunners require."""
    app = support.hydra_app("instantiate(cfg.logging).close()")
    lines = support.python("-W", "always", app).stderr.splitlines()
    assert not [line for line in lines if "Warning" in line and "composable_logs" in line]


def test_tianshous_factory_has_the_params_of_the_moment_when_it_is_made():
    with hydra.initialize(version_base="1.3"):
        config = hydra.compose("composable_logs", ["logger=[csv]", "+fold=0"])
    OmegaConf.resolve(config)
    config.fold = 1
    factory = TianshouLoggerFactory.from_config(config.logging)
    with pytest.raises(ValueError, match="log_dir is a gs:// address"):
        factory.create_logger("gs://x", "trial", None)
    factory.create_logger("kept", "trial", None).close()
    assert stored("fold") == {"trial": 1}


RESUMING = """
with instantiate(cfg.logging) as log:
    print("in", log.run_dir.name, done := log.restore_data()[0])
    log.save_data(done + 1, 0, 0)
"""


def places(done):
    return [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("in ")]


def test_the_environment_beside_a_value_of_the_launch_still_tells_runs_apart():
    def run(name, *more):
        config = "data: ${now:%f}_${oc.env:DATASET}_${hydra:runtime.cwd}\njob: ${now:%f}"
        done = launch(RESUMING, config, "logging.resume=true", *more, env={"DATASET": name})
        return *places(done)[0], "is resumed with another data" in done.stderr

    cifar, mnist = run("cifar")[0], run("mnist", "logging.resume=false")[0]
    assert run("cifar") == (cifar, "1", False)
    assert run("svhn") == (mnist, "1", True)
    assert run("stl", "logging.resume_ignore=[data]") == (mnist, "2", False)


def test_jobs_that_differ_only_in_their_number_each_keep_a_run():
    def sweep(name):
        options = "logging.resume=true", "logging.note=a,b,c", f"hydra.sweep.dir={name}", "-m"
        done = launch(RESUMING, "seed: ${hydra:job.num}", *options)
        assert "Warning" not in done.stderr
        return places(done)

    first = sweep("one")
    assert len({name for name, _ in first}) == 3
    assert sweep("two") == [[name, "1"] for name, _ in first]


def test_a_copy_of_only_the_logging_config_keeps_the_params():
    body = """
OmegaConf.resolve(cfg)
run(OmegaConf.masked_copy(cfg, ["logging", "logger"]).logging, "copy")
"""
    assert "instantiated apart from its config" in launch(body, "lr: 0.1").stdout
    assert stored() == {"copy": {"lr": 0.1}}
