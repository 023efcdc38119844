from chaos import harness


def test_a_short_seeded_round_of_kills():
    total, differences = harness.run_until(kills=15, seed=0)
    assert (differences, total["lost"]) == ([], 0)


def test_the_harness_notices_a_doubled_row_and_a_lost_checkpoint(tmp_path):
    harness.launch(tmp_path, seed=0)
    before = harness.contents(tmp_path)
    (path,) = tmp_path.glob("logs/*/file/lr.csv")
    path.write_text(path.read_text() + path.read_text().splitlines(keepends=True)[-1])
    assert harness.contents(tmp_path) != before
    with open("report", "a") as report:
        report.write("restored 3\n")
    assert harness.lost_checkpoints(tmp_path) == 1
