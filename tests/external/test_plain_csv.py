from pathlib import Path

import pytest
import support

import composable_logs as cl

pytestmark = pytest.mark.filterwarnings("error::composable_logs.LoggingWarning")

CLEAN = "algo,seed,step,mean_return\n" + "".join(
    f"{algo},{seed},{step},{base + seed + step / 1000}\n"
    for algo, base in (("dqn", 0), ("ppo", 10))
    for seed in (0, 1)
    for step in (250, 1500)
)
SAVED = {
    "clean": str,
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: "Results, by seed and step\n\n" + text,
    "a typed header": lambda text: "Algo, Seed , STEP, Mean Return" + text[text.index("\n") :],
    "excel": lambda text: "\ufeff" + text.replace("\n", ",,\r\n") + ",,,,,\r\n",
    "mac": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "an index": lambda text: "".join(f"{i or ''},{row}\n" for i, row in enumerate(text.split())),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_sweep_in_one_file(how):
    Path("old.csv").write_bytes(SAVED[how](CLEAN).encode())
    sweep = cl.load_sweep("old.csv")
    assert sweep.series("mean_return").step.tolist() == [250, 1500] * 4
    found = sweep.summary("mean_return")[["algo", "n", "mean"]]
    assert found.to_numpy().tolist() == [["dqn", 2, 2], ["ppo", 2, 12]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'step,loss\n"1,000",2\n', "row 2: the comma in '1,000'"),
        (b"step,loss\n1,2\n2,3\nTotal,5\n", "row 4: 'Total' under 'step'"),
        (b"algo,step,loss\na,1,2\na,2,3\nTotal,3,5\n", "row 4: 'Total' under 'algo'"),
        (b"step,loss\n1,12%\n", "row 2: '12%' under 'loss'"),
        (b"step,loss\n1.5,1\n", "not a whole number"),
        (b"step,loss,loss\n1,2,3\n", "two columns with the title 'loss'"),
        (b"step,loss\n1,2,3\n", "cannot be read"),
        (b"x,y\n1,2\n", "no header with a column such as step"),
        ("step,loss\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_could_be_misread_is_refused(data, cause):
    Path("old.csv").write_bytes(data)
    with pytest.raises(cl.LoggingError, match=f"old.csv.*{cause}"):
        cl.load_run("old.csv")


def test_gaps_and_text_in_one_run():
    support.write("a.csv", "epoch,loss,acc,note\n1,0.5,,warm up\n2,nan,NA,\n3,1e-3,0.9,done\n")
    run = cl.load_run("a.csv")
    assert run.metrics.step.tolist() == [1, 2, 3, 3] and set(run.metrics.axis) == {"epoch"}
    assert run.metrics.value.fillna(-1).tolist() == [0.5, -1, 1e-3, 0.9]
    assert run.media.value.tolist() == ["warm up", "done"]


def test_a_number_left_of_the_seed_is_a_param():
    support.write("a.csv", "lr,seed,step,loss\n0.1,0,1,1\n0.1,1,1,3\n0.2,0,1,5\n0.2,1,1,7\n")
    found = cl.load_sweep("a.csv").summary("loss")[["lr", "mean"]]
    assert found.to_numpy().tolist() == [[0.1, 2], [0.2, 6]]
    with pytest.raises(cl.LoggingError, match="holds 4 runs; load_sweep"):
        cl.load_run("a.csv")


def test_a_file_a_run_and_a_file_a_scope():
    for seed in (1, 2):
        support.write(f"flat/sac_{seed}.csv", f"step,score\n1,{seed}\n")
    assert cl.load_sweep("flat", pattern="{algo}_{seed}.csv").runs.seed.tolist() == [1, 2]
    support.write("run/train.csv", "step,reward\n1,2\n")
    support.write("run/eval.csv", "step,reward\n1,3\n")
    assert support.points("run") == {"train/reward": [(1, 2)], "eval/reward": [(1, 3)]}


@pytest.mark.parametrize("header", ["seed,lr,step", "run,lr,epoch"])
def test_a_number_between_the_seed_and_the_step_is_a_param(header):
    support.write("a.csv", f"{header},loss\n0,0.1,1,1\n1,0.1,1,3\n0,0.2,1,5\n1,0.2,1,7\n")
    found = cl.load_sweep("a.csv").summary("loss", by="lr")[["lr", "mean"]]
    assert found.to_numpy().tolist() == [[0.1, 2], [0.2, 6]]


def test_rows_that_are_averaged_are_counted():
    support.write("sparse.csv", "step,loss,acc\n1,2,\n1,,0.5\n")
    assert support.points("sparse.csv") == {"loss": [(1, 2)], "acc": [(1, 0.5)]}
    support.write("a.csv", "seed,step,lr,loss\n0,1,0.1,1\n0,1,0.2,5\n")
    with pytest.warns(cl.LoggingWarning, match="1 rows .* repeat another's seed, step"):
        cl.load_sweep("a.csv")


def test_words_among_final_scores():
    support.write("a.csv", "seed,score,notes\n0,1,\n1,3,rerun\n2,diverged,\n")
    with pytest.warns(cl.LoggingWarning, match="row 4: 'diverged' under 'score' is not a number"):
        assert cl.load_sweep("a.csv").summary("score")[["n", "mean"]].to_numpy().tolist() == [
            [2, 2]
        ]


def test_final_scores_with_the_seed_last():
    support.write("a.csv", "algo,hours,score,seed\na,5,1,0\na,6,3,1\nb,7,5,0\nb,8,7,1\n")
    found = cl.load_sweep("a.csv").summary("score")[["algo", "n", "mean"]]
    assert found.to_numpy().tolist() == [["a", 2, 2], ["b", 2, 6]]
