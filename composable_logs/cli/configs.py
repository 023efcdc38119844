"""`check` and `presets`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from composable_logs.cli.options import ConfigDirs
from composable_logs.cli.tables import Table
from composable_logs.cli.terminal import say
from composable_logs.core.errors import ConfigError, printable
from composable_logs.core.options import INTERVALS
from composable_logs.core.text import shown

if TYPE_CHECKING:
    from composable_logs.children.child import Child

_YAML = (".yaml", ".yml")


def check(
    overrides: Annotated[
        list[str] | None,
        Argument(help="As for the app, such as preset=cluster. Or a config's or preset's file."),
    ] = None,
    config: Annotated[
        str,
        Option(
            "--config", "--config-name", "-cn", help="An app's config: a file, or a name in -cd."
        ),
    ] = "composable_logs",
    config_dirs: ConfigDirs = None,
) -> None:
    """Print which backends would write where and how often, or what is wrong. Writes nothing."""
    from composable_logs.config.catalog import plan

    dirs, given = list(config_dirs or ()), list(overrides or ())
    files = [word for word in given if word.endswith(_YAML) and Path(word).is_file()]
    files += [word for word in given if word.endswith(_YAML) and "=" not in word]
    given, chosen = [word for word in given if word not in files], []
    for word in given:
        if "=" not in word and not word.startswith("~"):
            raise ConfigError(f"{word!r} is not KEY=VALUE or a .yaml file. Is it preset={word}?")
    if config.endswith(_YAML) and (Path(config).is_file() or not dirs):
        files.append(config)
    for file in map(_config_file, dict.fromkeys(files)):
        if file.parent.name == "preset":
            dirs.append(file.parent.parent)
            chosen.append(f"'{file.stem}'")
        else:
            dirs.insert(0, file.parent)
            config = file.name
    if chosen:
        given.insert(0, f"preset=[{','.join(chosen)}]")
    planned = plan(given, dirs, config)
    manager, settings = planned.manager, planned.manager._settings
    if settings.append_to:
        say(printable(f"Results would be added to {settings.append_to}, in its own backends."))
        return
    if not planned.children:
        say("No backend is selected, so nothing would be written.")
        return
    site = manager._site()
    say(f"{'run':<12}{printable(str(site.root / '<run>'))}")
    if str(site) != str(site.root):
        say(f"{'sent to':<12}{printable(f'{site}/<run>')}")
    say(f"{'resume':<12}{shown(settings.resume)}, restoring from {settings.restore_from}")
    if settings.fork_from:
        say(f"{'fork of':<12}{printable(str(settings.fork_from))}")
    epochs = manager.save_interval or 1
    say(f"{'checkpoint':<12}every {'epoch' if epochs == 1 else f'{epochs} epochs'}")
    head = ["backend", "where", *(key.removesuffix("_interval") for key in INTERVALS[:4]), "log()"]
    rows = [
        [
            child.name,
            _where(child),
            *(child.options[key] for key in INTERVALS),
            child.options["flush_secs"],
            _notes(child, planned.own_settings.get(child.name, {})),
        ]
        for child in planned.children
    ]
    say(f"\n{Table([*head, 'flush_secs', 'settings'], rows).table()}")
    say("\ntrain to log(): the least distance in steps between two written records.")


def _config_file(name: str) -> Path:
    if not (path := Path(name).absolute()).is_file():
        raise ConfigError(f"{name} does not exist")
    if path.suffix != ".yaml":
        raise ConfigError(f"Hydra reads only files that end in .yaml. Rename {name}")
    return path


def _where(child: "Child") -> str:
    if not child.backend.keeps_records:
        return "the terminal" if child.backend.kind == "console" else "not on disk"
    return str(child.fixed_dir or (child.root or Path()) / "<run>" / child.subdir)


def _notes(child: "Child", own: dict[str, Any]) -> str:
    usual = {
        "reduce": "last",
        "on_error": "continue",
        "exclude_arrays": True,
        "background": False,
        "system": False,
    }
    notes = [(key, child.options[key]) for key in usual if child.options[key] != usual[key]]
    notes += [("include", list(globs)) for globs in child.filter.includes]
    notes += [("exclude", list(child.filter.excludes))] * bool(child.filter.excludes)
    return " ".join(f"{key}={shown(value)}" for key, value in (*notes, *own.items()))


def presets(config_dirs: ConfigDirs = None) -> None:
    """List the presets and the backends on offer, a line each."""
    from composable_logs.config.catalog import offers

    tables = []
    for group in ("preset", "logger"):
        rows = [
            [offer.name, offer.description + f" (from {offer.origin})" * bool(offer.origin)]
            for offer in offers(group, config_dirs or ())
        ]
        tables.append(Table([f"{group}=", "what it is for"], rows).table())
    say("\n\n".join(tables))
