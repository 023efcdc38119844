"""The page's HTML, for a server to hand out or as a file that holds everything."""

import json
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from composable_logs.ui.questions import Answer

PLOTLY = "plotly.js"
_TYPES = {".js": "text/javascript", ".css": "text/css"}


def assets() -> dict[str, tuple[bytes, str]]:
    """The scripts and styles by file name, with their media types."""
    found = {
        file.name: (file.read_bytes(), _TYPES[suffix])
        for file in (files(__package__) / "static").iterdir()
        if (suffix := Path(file.name).suffix) in _TYPES
    }
    package = find_spec("plotly")
    assert package is not None and package.origin is not None
    plotly = Path(package.origin).with_name("package_data") / "plotly.min.js"
    return found | {PLOTLY: (plotly.read_bytes(), _TYPES[".js"])}


def served_page() -> str:
    """Its addresses are relative, so it also works behind a proxy that adds a path."""
    return _page({name: f"./static/{name}" for name in assets()}, "'self'", None)


def whole_page(answers: Answer) -> str:
    """It loads nothing, and may ask nothing of any server."""
    urls = {
        name: f"data:{media_type};base64,{b64encode(content).decode()}"
        for name, (content, media_type) in assets().items()
    }
    return _page(urls, "data:", answers)


def _page(urls: dict[str, str], origin: str, answers: Answer | None) -> str:
    """The modules import one another by bare names, which the import map gives addresses."""
    modules = {name.removesuffix(".js"): url for name, url in urls.items() if name.endswith(".js")}
    imports, start = json.dumps({"imports": modules}), 'import "main";'
    hashes = (b64encode(sha256(script.encode()).digest()).decode() for script in (imports, start))
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data: blob:; "
        f"media-src data:; connect-src {origin}; style-src {origin} 'unsafe-inline'; "
        f"script-src {origin} " + " ".join(f"'sha256-{digest}'" for digest in hashes)
    )
    first = [url for name, url in urls.items() if name.endswith(".js") and name != PLOTLY]
    preloads = "".join(f'<link rel="modulepreload" href="{url}">' for url in first)
    template = Template((files(__package__) / "static" / "page.html").read_text("utf-8"))
    return template.substitute(
        policy=policy,
        style=urls["style.css"],
        imports=imports,
        preloads="" if answers else preloads,
        start=start,
        answers=json.dumps(answers, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c"),
    )
