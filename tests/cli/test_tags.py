from concurrent.futures import ThreadPoolExecutor

import pytest
import support

import composable_logs as cl
from composable_logs.run.tags import editing


def test_tags_and_a_note_come_from_the_config_and_from_the_command_on_a_live_run(cli):
    config = "logging.tags=[base,2026]", "logging.note=first", "logging.resume=true"
    with cl.compose_logger(*config) as log:
        run = log.run_dir
        assert (cl.load_run(run).tags, cl.load_run(run).note) == (["base", "2026"], "first")
        assert cli("tag", run, "--add", "a, b", "--remove", "base").out.endswith(": 2026, a, b\n")
        assert cli("note", run, "two\nlines \x1b[2J").out == "It replaces: first\n"
        log.save_data(1, 0, 0)
    with cl.compose_logger(*config, "logging.tags=[base,new]") as log:
        log.save_data(log.restore_data()[0] + 1, 0, 0)
    assert cl.load_run(run).tags == ["2026", "a", "b", "new"]
    assert cli("note", run).out == "two\nlines \\x1b[2J\n"
    assert "2026, a, b, new" in cli("show", run).out and "\x1b" not in cli("show", run).out
    cli("note", run, "")
    assert cl.load_run(run).note is None


def test_editors_at_the_same_moment_lose_no_tag(make_run):
    def add(number):
        with editing(run) as tags:
            tags.change([str(number)])

    run = make_run(1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(40)))
    assert len(cl.load_run(run).tags) == 40


def test_where_takes_a_tag_and_a_status_unless_a_param_has_that_name(cli, make_run):
    runs = [
        make_run(1, status, seed=i) for i, status in enumerate(["finished", "failed", "failed"])
    ]
    cli("tag", *runs[:2], "--add", "paper")

    def seeds(*conditions):
        found = cli("runs", *(word for one in conditions for word in ("--where", one))).lines[2:]
        return [[run.name for run in runs].index(line[0]) for line in found]

    assert (seeds("tag=paper,other"), seeds("status=failed")) == ([0, 1], [1, 2])
    assert seeds("tag=paper", "status=failed") == [1]
    assert "Did you mean paper" in cli("runs", "--where", "tag=papr", code=1).err
    assert cl.load_sweep("logs").runs.tags.tolist() == [["paper"], ["paper"], []]
    runs.append(make_run(1, tag="paper"))
    assert (seeds("tag=paper"), seeds("run.tag=paper")) == ([3], [0, 1])


def test_ignored_runs_are_left_out_of_comparisons_and_counted(cli, make_run):
    runs = [
        make_run(score, seed=seed, lr=lr)
        for seed, (score, lr) in enumerate([(1, 1), (3, 1), (99, 2)])
    ]
    cli("tag", runs[2], "--add", "ignore")
    done = cli("compare", "-m", "test/score")
    assert done.lines[2][:2] == ["2", "2.000"] and "1 of 3 runs are tagged ignore" in done.err
    assert "1 of 3 runs are tagged ignore" in cli("plot", "-m", "test/score").err
    with pytest.warns(cl.LoggingWarning, match="tagged ignore"):
        assert cl.load_sweep("logs").summary("test/score")["mean"].tolist() == [2]
    assert len(cli("runs").lines) == 2 + 3


def test_a_mistake_changes_no_run_and_a_damaged_file_is_named(cli, make_run):
    run = make_run(1)
    assert "is not a run" in cli("tag", run, "nowhere", "--add", "a", code=1).err
    assert "--add has" in cli("tag", run, "--add", "a\nb", code=1).err
    assert cl.load_run(run).tags == []
    support.write(run / "tags.json", '{"tags": "a"')
    assert "tags.json is damaged" in cli("tag", run, "--add", "a", code=1).err
