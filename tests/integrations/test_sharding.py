"""`Checkpointer`, `watch` and `log` on real ranks, which `ranked_app.py` runs over gloo."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

import pytest
import support
import torch

import composable_logs as cl

KILLED = -9


class Ended(NamedTuple):
    codes: list
    results: list
    said: list


@pytest.fixture(scope="module")
def launch():
    command = [sys.executable, Path(__file__).with_name("ranked_app.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as launcher:

        def launch(job, *, ranks=2, group=True, flock=True, check=True, cwd=".", **arguments):
            (cwd := Path(cwd).absolute()).mkdir(exist_ok=True)
            name = uuid.uuid4().hex
            how = {"ranks": ranks, "group": group, "flock": flock, "grace_secs": 120}
            order = {"id": name, "cwd": str(cwd), "job": job, "arguments": arguments, **how}
            print(json.dumps(order), file=launcher.stdin, flush=True)
            codes = json.loads(launcher.stdout.readline())
            said = [(cwd / f"{name}.{rank}.err").read_text() for rank in range(ranks)]
            assert not check or not any(codes), "\n".join(said)
            files = (cwd / f"{name}.{rank}.json" for rank in range(ranks))
            return Ended(
                codes, [json.loads(f.read_text()) if f.exists() else None for f in files], said
            )

        yield launch


@pytest.fixture(scope="module")
def unbroken(launch, tmp_path_factory):
    """For each kind of model, the end of four epochs on two ranks."""
    return {
        kind: launch("train", kind=kind, epochs=4, cwd=tmp_path_factory.mktemp(kind))
        for kind in ("fsdp", "ddp")
    }


def assert_equal(ended, expected):
    for ours, theirs in zip(ended.results, expected.results, strict=True):
        assert (ours["state"], ours["draws"]) == (theirs["state"], theirs["draws"])
    assert support.points(ended.results[0]["run"]) == support.points(expected.results[0]["run"])
    assert not [text for text in ended.said if "LoggingWarning" in text or "random state" in text]


def names_in(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def weights(result):
    return {k: v for k, v in result["state"]["model"].items() if "running" not in k}


@pytest.mark.parametrize("flock", [True, False])
@pytest.mark.parametrize("kind", ["fsdp", "ddp"])
def test_a_killed_training_ends_like_an_unbroken_one(kind, flock, launch, unbroken):
    first, second = unbroken[kind].results
    assert first["draws"] != second["draws"]
    assert (first["state"] != second["state"]) == (kind == "fsdp")  # the running means
    options = {"kind": kind, "epochs": 4, "flock": flock}
    assert launch("train", kill=[1, 3, 0], check=False, **options).codes == [1, KILLED]
    resumed = launch("train", seed=1, **options)
    assert [result["done"] for result in resumed.results] == [2, 2]
    assert_equal(resumed, unbroken[kind])
    suffix = ".dcp" if kind == "fsdp" else ".pt"
    kept = [f"epoch{n}_step{n}_update{n}{suffix}" for n in (3, 4)]
    assert names_in(support.only_run() / "checkpoints") == kept


@pytest.mark.parametrize("rank", [0, 1])
def test_a_kill_at_any_file_operation_leaves_a_checkpoint_whole_or_absent(rank, launch, unbroken):
    launch("train", kind="fsdp", epochs=2)
    run, files = support.only_run(), names_in(unbroken["fsdp"].results[0]["path"])
    assert files == [".metadata", "__0_0.distcp", "__1_0.distcp", "rank0.pt", "rank1.pt"]
    # Each launch goes on from what the kill before it has left, and gets one operation further.
    for count in range(0, 100, 2 - rank):
        ended = launch("train", kind="fsdp", epochs=3, seed=1, kill=[rank, 3, count], check=False)
        for checkpoint in run.glob("checkpoints/epoch*"):
            assert names_in(checkpoint) == files
        if not any(ended.codes):
            break
        assert ended.codes[rank] == KILLED, ended.said
    assert count >= 4 and ended.results[0]["done"] == 2
    assert_equal(launch("train", kind="fsdp", epochs=4, seed=2), unbroken["fsdp"])
    assert not list(run.glob("checkpoints/.*"))


def test_each_rank_of_an_unsharded_model_gets_back_its_own_place_in_the_data(launch):
    launch("positions")
    resumed = launch("positions")
    assert resumed.results == [{"small": 10, "large": 10}, {"small": 11, "large": 10}]
    assert "Every rank gets rank 0's 'large'" in resumed.said[1]
    assert "'small'" not in resumed.said[1]


def test_a_full_disk_on_one_rank_raises_on_all_and_marks_nothing(launch):
    for result in launch("fail_to_write").results:
        assert ["No space left" in error for error in result["errors"]] == [True, True]
        assert result["marked"].startswith("epoch1_")
    assert [name[:6] for name in names_in(support.only_run() / "checkpoints")] == [
        "epoch1",
        "epoch4",
    ]


def test_saving_a_sharded_model_on_one_rank_is_an_error_and_no_collective(launch):
    ended = launch("save_alone")
    assert ended.results == [3, 3]
    assert "Every rank must save a sharded model" in ended.said[0]


@pytest.mark.parametrize("optimizer", ["Adam", "Rows"])
def test_other_numbers_of_ranks_and_unsharded_models_load_it(optimizer, launch):
    options = {"epochs": 2, "build": {"optimizer": optimizer}}
    saved = launch("train", kind="fsdp", **options).results[0]
    three = launch("train", kind="fsdp", ranks=3, seed=1, **options)
    alone = launch("train", kind="plain", ranks=1, group=False, seed=1, **options)
    for result in (three.results[0], three.results[2], alone.results[0]):
        assert result["state"] == saved["state"]
    assert ["no random state" in text for text in three.said] == [False, False, True]
    options["epochs"] = 3  # each goes on from a checkpoint of the other kind
    saved = launch("train", kind="plain", ranks=1, group=False, **options).results[0]
    assert launch("train", kind="fsdp", seed=1, **options).results[1]["state"] == saved["state"]
    if optimizer == "Adam":
        launch("train", kind="fsdp", **options | {"epochs": 4})
        assert [name[5] for name in names_in(support.only_run() / "checkpoints")] == ["3", "4"]


def test_an_optimizer_that_is_not_shaped_like_its_parameters_goes_on_exactly(launch):
    options = {"kind": "fsdp", "build": {"optimizer": "Rows"}}
    launch("train", epochs=1, **options)
    assert_equal(
        launch("train", epochs=2, seed=1, **options), launch("train", epochs=2, cwd="b", **options)
    )


def test_torchs_own_loader_reads_the_model(unbroken):
    from torch.distributed import checkpoint

    saved, state = unbroken["fsdp"].results[0], {"model": {"1.weight": torch.zeros(5, 3)}}
    with pytest.warns(UserWarning, match="single process"):
        checkpoint.load(state, checkpoint_id=saved["path"])
    assert state["model"]["1.weight"].tolist() == saved["state"]["model"]["1.weight"]


def test_the_best_an_evaluation_going_back_and_a_fork(launch, unbroken):
    saving = {"keep": 2, "best": "score", "root_dir": "big"}
    options = {"kind": "fsdp", "saving": saving}
    first = launch("train", epochs=1, log={"ranks": "all"}, **options).results[0]
    ended = launch("train", epochs=4, log={"ranks": "all", "resume": True}, **options)
    run = ended.results[0]["run"]
    home = Path("big", Path(run).name)
    owner, *kept = names_in(home)
    assert owner.startswith(".run-") and [name[5] for name in kept] == ["1", "3", "4"]
    assert [result["best"] for result in ended.results] == [first["path"]] * 2

    script = {"append_to": run, "resume_epoch": "best"}
    alone = {"ranks": 1, "group": False, "restoring": {"only": ["model"]}}
    evaluated = launch("train", kind="plain", epochs=0, seed=1, log=script, **alone).results[0]
    assert evaluated["state"]["model"] == first["state"]["model"]
    assert not evaluated["state"]["optimizer"]["state"]

    back = launch("train", epochs=4, seed=1, log={"resume": True, "resume_epoch": 3}, **options)
    assert back.results[1]["state"] == unbroken["fsdp"].results[1]["state"]
    assert back.results[1]["path"].endswith("epoch4_step4_update4.2.dcp")

    fork = {"fork_from": run, "resume_epoch": 3, "resume": True, "ranks": "all"}
    launch("train", kind="fsdp", epochs=0, log=fork)
    shutil.rmtree(home)
    forked = launch("train", kind="fsdp", epochs=4, seed=1, log=fork).results[1]
    assert forked["run"] != run and forked["state"] == unbroken["fsdp"].results[1]["state"]


def test_a_sharded_evaluation_never_mixes_two_checkpoints(launch):
    saved = launch("train", kind="fsdp", epochs=2).results[1]
    assert launch("evaluate", run=saved["run"], epochs=[2, 2]).results[1] == saved["state"]["model"]
    for said in launch("evaluate", run=saved["run"], epochs=[1, 2], check=False).said:
        assert "the ranks have chosen different checkpoints" in said


def test_a_new_learning_rate_is_kept_on_each_rank(launch):
    launch("train", kind="fsdp", epochs=1)
    changed = {"build": {"lr": 0.2}, "restoring": {"keep_settings": True}}
    for result in launch("train", kind="fsdp", epochs=1, **changed).results:
        assert result["state"]["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.18)


def test_saving_at_the_same_counters_again_neither_overwrites_nor_piles_up(launch):
    launch("train", kind="fsdp", epochs=2, saves_again=True)
    kept = [name.partition("update")[2] for name in names_in(support.only_run() / "checkpoints")]
    assert kept == ["1.dcp", "2.3.dcp", "2.4.dcp"]


def test_unusual_states_come_back_on_each_rank(launch):
    saved = launch("unusual_states", factor=3).results
    assert saved[0]["summed"] == [0, 9, 18, 27] and saved[0]["stage"] != saved[1]["stage"]
    assert launch("unusual_states", factor=0).results == saved


def test_a_damaged_checkpoint_is_an_error_and_runs_no_code(launch):
    class Harm:
        def __reduce__(self):
            return os.mkdir, ("harm",)

    path = Path(launch("train", kind="fsdp", epochs=1).results[0]["path"])
    for name, content, message in [
        (".metadata", pickle.dumps(Harm()), "mkdir, which is not run"),
        ("__1_0.distcp", None, "__1_0.distcp is missing"),
        ("__1_0.distcp", b"torn", "cannot be read from"),
    ]:
        whole = (path / name).read_bytes()
        (path / name).write_bytes(content) if content else (path / name).unlink()
        ended = launch("train", kind="plain", epochs=1, ranks=1, group=False, check=False)
        assert ended.codes == [1] and message in ended.said[0].splitlines()[-1]
        (path / name).write_bytes(whole)
    assert not Path("harm").exists()


def test_a_released_checkpoint_with_only_rank_0s_part_is_refused(launch):
    launch("save_as_released")
    only = {"epochs": 1, "restoring": {"only": ["model"]}, "check": False}
    ended = launch("train", kind="fsdp", **only)
    assert ended.codes == [1, 1]
    code = """
import torch, composable_logs as cl
from composable_logs.integrations.torch import Checkpointer
with cl.LoggerManager([cl.JsonlLogger()], resume=True) as log:
    Checkpointer(log, {"model": torch.nn.Module()}).restore()
"""
    for said in (*ended.said, support.python("-c", code, check=False).stderr):
        assert "old.pt has only rank 0's part of 'model'" in said


def test_zero_is_saved_and_the_first_fsdp_is_refused(launch):
    for message in launch("other_wrappers").results:
        assert "'old' is sharded by FullyShardedDataParallel" in message


# Models that are not sharded


def test_ranks_with_no_process_group_get_their_random_states_back(launch):
    options = {"kind": "plain", "group": False}
    whole = launch("train", epochs=3, cwd="whole", **options).results
    launch("train", epochs=2, **options)
    resumed = launch("train", epochs=3, seed=1, **options).results
    assert [result["draws"] for result in resumed] == [result["draws"] for result in whole]


def test_only_rank_0_may_save(launch, unbroken):
    options = {"kind": "ddp", "log": {"resume": True, "patience_secs": 1}}
    ended = launch("train", epochs=4, savers=dict.fromkeys("1234", (0,)), **options)
    assert ended.said[0].count("Rank 1 has not saved") == 1
    assert "LoggingWarning" not in ended.said[0]
    resumed = launch("train", epochs=4, seed=1, **options)
    assert weights(resumed.results[1]) == weights(unbroken["ddp"].results[1])
    assert ["no random state of rank 1" in text for text in resumed.said] == [False, True]


def test_rank_0_may_save_alone_now_and_then(launch):
    log = {"resume": True, "patience_secs": 2, "stale_secs": 5}
    ended = launch("train", kind="ddp", epochs=4, savers={"3": [0]}, log=log, saving={"keep": None})
    assert "LoggingWarning: Rank 1 has not saved along with rank 0 at (3, 3, 3)" in ended.said[0]
    assert len(names_in(support.only_run() / "checkpoints")) == 4


def test_a_rank_that_dies_before_its_first_save_of_an_attempt_stops_the_mark(launch, unbroken):
    launch("train", kind="ddp", epochs=1)
    ended = launch("train", kind="ddp", epochs=4, kill=[1, 2, -1], check=False)
    assert "rank 1 has ended before it saved its random state" in ended.said[0]
    assert_equal(launch("train", kind="ddp", epochs=4, seed=1), unbroken["ddp"])


# Values


def test_watch_and_log_give_global_values_or_a_warning(launch):
    ended = launch("log_values", watchers=[0, 1])
    assert ended.results == [3, 3]
    found = support.points(support.only_run())
    logged = {name: points[0][1] for name, points in found.items() if "watch" not in name}
    assert logged == {"whole": 5, "same": 6, "computed": 3, "local": 1}
    for name in ("part", "in", "histogram"):
        assert f"'{name}' is left out: it is a DTensor" in ended.said[0]
    for name in ("uncomputed", "sum"):
        assert f"'{name}' is left out: its compute() waits" in ended.said[0]
    right = {"gradients/w/norm": 5, "weights/w/mean": 3, "weights/w/std": 2, "weights/w/max": 5}
    for name, value in (right | {"weights/same/mean": 3}).items():
        assert found[f"watch/{name}"] == [(step, value) for step in (0, 1, 1, 2)]
    media = cl.load_run(support.only_run()).media
    assert sum(media[media.name == "weights/w/histogram"].value.iloc[0].distribution.counts) == 4


def test_watch_on_one_rank_leaves_the_sharded_tensors_out(launch):
    ended = launch("log_values", watchers=[0], patience_secs=1)
    assert ended.results == [3, 3]
    assert ended.said[0].count("watch leaves out 'weights/w'") == 1
    watched = {name for name in support.points(support.only_run()) if name.endswith("/mean")}
    assert watched == {"watch/weights/same/mean"}
