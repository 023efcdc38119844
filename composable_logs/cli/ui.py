"""`ui` and `report`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from composable_logs.analysis.entry import listed
from composable_logs.analysis.index import absolute
from composable_logs.bucket.address import Address
from composable_logs.bucket.trees import Refresher
from composable_logs.cli.comparing import (
    Axis,
    Band,
    By,
    Over,
    Smooth,
    Statistic,
    WhichBand,
    WhichStatistic,
    X,
    check_smooth,
)
from composable_logs.cli.labels import Labels
from composable_logs.cli.options import Alias, Pattern, Roots, Where, aliases_in, conditions_in
from composable_logs.cli.terminal import say, tell, track
from composable_logs.core.disk import replacing
from composable_logs.core.errors import LoggingError, require_extra

if TYPE_CHECKING:
    from composable_logs.ui.viewer import Viewer

_PORTS = range(6060, 6080)


def ui(
    roots: Roots = None,
    port: Annotated[
        int | None,
        Option(
            min=0,
            max=65535,
            metavar="N",
            help="The port, or 0 for any that is free.",
            show_default=f"the first free one from {_PORTS[0]}",
        ),
    ] = None,
    where: Where = None,
    alias: Alias = None,
    pattern: Pattern = None,
) -> None:
    """Look at runs in a browser, also while they train."""
    for module in ("plotly", "starlette", "uvicorn"):
        require_extra(module, "ui", "ui")
    from composable_logs.ui import server

    app = server.application(_viewer(roots, where, alias, pattern, is_live=True))
    with server.listen(_PORTS if port is None else range(port, port + 1)) as listener:
        say(f"http://{server.HOST}:{listener.getsockname()[1]}/")
        tell("Open that address in a browser. Ctrl-C stops the viewer.")
        with suppress(KeyboardInterrupt):
            server.serve(app, listener)


def report(
    roots: Roots = None,
    output: Annotated[Path, Option("--output", "-o", help="An .html file.")] = Path("report.html"),
    metric: Annotated[
        list[str] | None,
        Option("--metric", "-m", help="Only this series. May be repeated.", show_default="all"),
    ] = None,
    over: Over = None,
    by: By = None,
    where: Where = None,
    statistic: WhichStatistic = Statistic.mean,
    band: WhichBand = Band.ci,
    smooth: Smooth = 0,
    x: Axis = X.step,
    alias: Alias = None,
    pattern: Pattern = None,
) -> None:
    """Write the viewer's pages, with their data, as one HTML file that needs no server."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise BadParameter("it must end in .html", param_hint="--output")
    check_smooth(smooth)
    local = absolute([root for root in roots or () if not Address.parse(root)])
    for root in local:
        if not root.exists():
            raise LoggingError(f"{root} does not exist")
    require_extra("plotly", "ui", "report")
    from composable_logs.ui import report as reports

    keys = [listed(given) if given else None for given in (by, over)]
    settings = reports.Settings(keys[0], keys[1], statistic.value, band.value, smooth, x.value)
    viewer = _viewer(roots, where, alias, pattern, is_live=False)
    page = reports.report(viewer, listed(metric or []), settings, track).encode()
    (output := output.expanduser()).parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as file:
        file.write(page)
    tell(f"Wrote {output} ({len(page) / 1e6:.1f} MB)")


def _viewer(
    roots: Sequence[Path] | None,
    where: Sequence[str] | None,
    alias: Sequence[str] | None,
    pattern: Sequence[str] | None,
    *,
    is_live: bool,
) -> "Viewer":
    from composable_logs.analysis.catalog import Catalog
    from composable_logs.ui.viewer import Viewer

    given = {Address.parse(root) or absolute([root])[0]: None for root in roots or [Path("logs")]}
    refresher = Refresher([root for root in given if isinstance(root, Address)], is_live=is_live)
    paths = [root if isinstance(root, Path) else refresher.dir_of(root) for root in given]
    options = {"where": where, "alias": alias, "pattern": pattern}
    words = [f"--{name}={value}" for name, values in options.items() for value in values or ()]
    catalog = Catalog(
        paths, aliases_in(alias), pattern or (), conditions_in(where), lambda: refresher.notes
    )
    return Viewer(catalog, Labels(None, [], []).pairs, [*map(str, given), *words])
