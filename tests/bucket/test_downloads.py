"""`download`, while it is under way."""

from pathlib import Path

from bucket.cloud import train

from composable_logs.run.manifest import run_dirs


def test_a_download_is_no_run_until_it_is_whole(cloud, cli):
    with cloud.manager("csv") as log:
        train(log, 10)
    root, seen = Path("local").absolute(), []

    def look(request):
        if request.method == "GET" and request.path.endswith("1.json"):
            seen.append(list(run_dirs(root, deep=True)))

    cloud.gateway.fault = look
    cli("download", cloud.address(), root)
    assert seen == [[]]
    assert [path.name for path in root.iterdir()] == ["run"]
