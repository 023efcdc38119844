"""CSV files in the hands of spreadsheets, and at the extremes of shape."""

import csv
import os

import pandas as pd
import pytest
import support

import composable_logs as cl

FILES = {"csv": "train.csv", "pandas": "train_log.csv", "file": "train_r.csv"}
RESAVED = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "crlf with no last line end": lambda text: text.replace("\n", "\r\n")[:-2],
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "all quoted": lambda text: "".join('"' + r.replace(",", '","') + '"\n' for r in text.split()),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "mac line ends": lambda text: text.replace("\n", "\r"),
    "a title row": lambda text: "My results\n\n" + text,
    "spaces": lambda text: text.replace(",", " , "),
    "other case": str.upper,
}
REFUSED = {
    "decimal commas": (lambda text: text.replace(",2.5\n", ',"2,5"\n'), "decimal points"),
    "rounded step": (
        lambda text: text.replace("\n3,", "\n3.2E+00,").replace(",3,", ",3.2,"),
        "step",
    ),
}


def stored(source, change):
    log = support.manager(source)
    for step in range(1, 5):
        log.log_train_data({"r": step + 0.5}, step)
        if step == 2:
            log.save_data(1, 2, 0)
    support.crash(log)
    path = log.run_dir / source / FILES[source]
    path.write_bytes(change(path.read_text()).encode())
    return log.run_dir


@pytest.mark.parametrize("source", FILES)
@pytest.mark.parametrize("how", RESAVED)
def test_a_resaved_file_reads_and_resumes_like_a_clean_one(source, how):
    run = stored(source, RESAVED[how])
    assert support.points(run, source) == {"train/r": [(step, step + 0.5) for step in range(1, 5)]}
    with support.manager(source, resume=True) as log:
        log.log_train_data({"r": -3, "new": 1}, 3)
    expected = {"train/r": [(1, 1.5), (2, 2.5), (3, -3)], "train/new": [(3, 1)]}
    assert support.points(run) == support.points(run, source) == expected


@pytest.mark.parametrize("source", FILES)
@pytest.mark.parametrize("how", REFUSED)
def test_a_file_that_could_be_misread_names_itself_and_the_cause(source, how):
    change, cause = REFUSED[how]
    with pytest.raises(cl.LoggingError, match=f"{FILES[source]}.*({cause})"):
        cl.load_run(stored(source, change), source)


@pytest.mark.parametrize("source", FILES)
def test_resuming_into_a_file_with_semicolons_sets_it_aside_whole(source):
    run = stored(source, RESAVED["semicolons"])
    before = (run / source / FILES[source]).read_bytes()
    with pytest.warns(match="made whole"), support.manager(source, resume=True) as log:
        log.restore_data()
        log.log_train_data({"r": 1}, 3)
    assert [path.read_bytes() for path in (run / source / "rewound").iterdir()] == [before]
    assert support.points(run, source) == {"train/r": [(1, 1.5), (2, 2.5), (3, 1)]}


def test_columns_that_were_moved_about():
    def reverse(text):
        return "".join(",".join(row.split(",")[::-1]) + "\n" for row in text.split())

    assert support.points(stored("csv", reverse), "csv")["train/r"][-1] == (4, 4.5)


@pytest.mark.parametrize("source", ["csv", "pandas"])
def test_text_stays_text_in_a_spreadsheet(source):
    texts = ["=1+1", "+x", "-x", "@x", "\t=x", "'q", "12", "nan", "", "a;=1", "plain", "a\n=b"]
    with support.manager(source) as log:
        for step, text in enumerate(texts):
            log.log({"t": text, "=name": -1.5}, step)
    assert cl.load_run(log.run_dir, source).media.value.tolist() == texts
    with next((log.run_dir / source).glob("*.csv")).open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[-1] == "'=name"
    assert all(row[-2][0] == "'" or row[-2][0].isalpha() for row in rows)
    assert {row[-1] for row in rows} == {"-1.5"}


def test_a_metric_that_first_appears_at_row_50000():
    with support.manager("csv") as log:
        for step in range(50_010):
            log.log({"a": step / 7, "late": 1.5 if step >= 50_000 else None}, step)
    frame = pd.read_csv(log.run_dir / "csv/metrics.csv", float_precision="round_trip")
    assert list(frame) == ["step", "wall_time", "a", "late"]
    assert frame.a.tolist() == [step / 7 for step in range(50_010)]
    assert frame.late.dropna().index.tolist() == list(range(50_000, 50_010))


def test_5000_names_keep_no_file_open():
    before = len(os.listdir("/dev/fd"))
    with support.manager() as log:
        for step in range(2):
            log.log({f"m{i}": i for i in range(5000)}, step)
            log.flush()
        assert len(os.listdir("/dev/fd")) <= before + 1
    for source in support.STORES:
        assert len(cl.load_run(log.run_dir, source).metrics) == 10_000


@pytest.mark.parametrize("source", ["csv", "pandas"])
def test_empty_cells_anywhere_in_a_row_leave_the_others_in_their_columns(source):
    names = ["a", "b", "c", "d"]
    records = [{n: s + i / 8 for i, n in enumerate(names) if s >> i & 1} for s in range(1, 40)]
    with support.manager(source) as log:
        for step, record in enumerate(records, 2**60):
            log.log(record, step)
    expected = {n: [(s, r[n]) for s, r in enumerate(records, 2**60) if n in r] for n in names}
    assert support.points(log.run_dir, source) == expected

    (file,) = (log.run_dir / source).glob("*.csv")
    file.write_text(file.read_text().replace(f"{2**60 + 4},", ","))
    with pytest.raises(cl.LoggingError, match="row 6: the step ''"):
        support.points(log.run_dir, source)
