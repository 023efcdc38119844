"""Writes `api.md` from the docstrings: `python docs/make_api.py`.

It parses the source and imports none of it, so it needs no trainer and gives the same page on any
machine. The docstring of a constant or an attribute is the `#:` comment above it.
"""

import ast
import re
import textwrap
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/api.md"
PACKAGE = "composable_logs"

HEAD = """\
<!-- Made from the docstrings by `python docs/make_api.py`. Edit those, not this page. -->

# API reference

These are all the public Python names, and they keep working in later releases. A member that the
manual does not describe is internal, unless it belongs to a trainer's own interface. The config
keys are in [Configuration](configuration.md), and the flags in [The command](cli.md).
"""

#: Each section's title, its opening words and its names. A name is in the package itself unless a
#: module precedes it, and is followed by its public members. Whatever is listed here has to keep
#: working in every later release, so list only what the manual describes. `f()` stands for the
#: object that `f` returns, whose class is not public.
SECTIONS = [
    (
        "Open a run and log to it",
        "See [Logging and reading back](records.md) and [Resume and failure](resume.md). The "
        "`**options` are the [`logging.*` keys](configuration.md#logging).",
        [
            "compose_logger",
            "LoggerManager log log_train_data log_training_data log_test_data log_update_data"
            " log_info_data write log_params save_data restore_data checkpoint_path mark_checkpoint"
            " resume_at run_dir loggers summary_writer adapter_factory flush close finalize"
            " restore_logged_data",
        ],
    ),
    (
        "Log text and media",
        "Give these as values in any logging call. See [Values](records.md#values).",
        ["Text", "Image png", "Histogram distribution", "Video gif", "Audio wav", "Table frame"],
    ),
    (
        "Read runs back",
        "See [Reading back](records.md#reading-back), [Sweeps](sweeps.md#reading-a-sweep) and "
        "[statistics across tasks](papers.md#across-tasks).",
        [
            "load_run",
            "load_run() params status metrics media system error provenance tags note parent source"
            " path",
            "load_sweep",
            "load_sweep() runs metrics series summary best aggregate improvement profile damaged",
            "cli.main",
        ],
    ),
    (
        "Connect a trainer",
        "Each module needs its trainer's extra. See [Trainers](trainers.md), and for "
        "`SummaryWriter`, [Moving an existing project](adopting.md#a-script-with-a-summarywriter).",
        [
            "integrations.torch.Checkpointer save restore write best_path",
            "integrations.torch.watch",
            "integrations.lightning.LightningLogger callback experiment",
            "integrations.sb3.SB3Writer",
            "integrations.sb3.SB3Checkpoint best_path",
            "integrations.sb3.restore_normalization",
            "integrations.transformers.TransformersCallback",
            "integrations.accelerate.AccelerateTracker attach tracker",
            "integrations.tianshou.TianshouLoggerFactory from_config",
            "integrations.d3rlpy.restore",
            "integrations.tensorboard.SummaryWriter manager log_dir",
        ],
    ),
    (
        "Choose backends in Python",
        "See [Backends](backends.md) and [MLflow and W&B](services.md). The `**options` are the "
        "[keys of a backend](configuration.md#loggername). A local backend that is given a "
        "`log_dir` also [works alone](backends.md#a-backend-on-its-own), with the manager's calls.",
        [
            "CsvLogger",
            "JsonlLogger",
            "PandasLogger data",
            "TensorboardLogger summary_writer",
            "FileLogger",
            "ConsoleLogger",
            "MlflowLogger",
            "WandbLogger",
        ],
    ),
    (
        "Write and test a backend",
        "See [Writing a backend](backends.md#writing-a-backend) and "
        "[Testing](backends.md#testing).",
        [
            "Backend append log_dir kind holds batch_size start write_params tick sync finish",
            "Store position truncate read",
            "Record items",
            "testing.StoreContract store float32",
            "testing.MemoryLogger records points params status",
        ],
    ),
    (
        "Handle errors and warnings",
        "See [When a backend fails](resume.md#when-a-backend-fails).",
        ["LoggingError", "ConfigError", "LoggingWarning"],
    ),
    (
        "Use tianshou's logger interface",
        "See [Other loggers as children](backends.md#other-loggers-as-children).",
        [
            "BaseLogger write save_data restore_data restore_logged_data",
            "LazyLogger",
            "DataScope",
            "VALID_LOG_VALS_TYPE",
            "VALID_LOG_VALS",
        ],
    ),
    (
        "Use d3rlpy's logger interface",
        "These need no manager. See [d3rlpy's interface](backends.md#d3rlpys-interface).",
        [
            "adapters.D3RLPyLogger add_params add_metric measure_time commit save_model close",
            "adapters.LoggerAdapter write_params before_write_metric write_metric"
            " after_write_metric watch_model save_model close",
            "adapters.LoggerAdapterFactory create",
            "adapters.FileAdapter",
            "adapters.FileAdapterFactory",
            "adapters.TensorboardAdapter",
            "adapters.TensorboardAdapterFactory",
            "adapters.CombineAdapter",
            "adapters.CombineAdapterFactory",
            "adapters.NoopAdapter",
            "adapters.NoopAdapterFactory",
            "adapters.LOG",
            "adapters.set_log_context",
        ],
    ),
]


class Definition(NamedTuple):
    """A `class`, a `def` or an assignment, and the module that it is in."""

    module: str
    node: ast.stmt


class Entry(NamedTuple):
    """A name on the page. If `is_result`, the definition is the class that it returns."""

    module: str
    name: str
    is_result: bool
    definition: Definition
    members: list[str]


# Reading the source


@cache
def source(module):
    """A module's lines and its statements."""
    path = ROOT.joinpath(*module.split("."))
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
    return text.splitlines(), ast.parse(text).body


def defined_by(node):
    """The names that a statement defines, with `self.x` as `x`."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        return [ast.unparse(each).removeprefix("self.") for each in targets]
    return []


def find(module, name):
    """Where a module's name is defined, through any imports; None if that is another library."""
    for statement in source(module)[1]:
        for node in statement.body if isinstance(statement, ast.If) else [statement]:
            if name in defined_by(node):
                return Definition(module, node)
            if isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGE):
                for alias in node.names:
                    if name == (alias.asname or alias.name):
                        return find(node.module, alias.name)
    return None


def definitions_of(member, cls):
    """A member's definitions in a class and in its bases, nearest first."""
    setups = [node.body for node in cls.node.body if defined_by(node) == ["__init__"]]
    attributes = [node for body in setups for node in body if ast.unparse(node).startswith("self.")]
    for node in [*cls.node.body, *attributes]:
        if member in defined_by(node):
            yield Definition(cls.module, node)
    for base in cls.node.bases:
        if parent := find(cls.module, ast.unparse(base)):
            yield from definitions_of(member, parent)


def docstring(definition):
    module, node = definition
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return ast.get_docstring(node) or ""
    above, comment = source(module)[0][: node.lineno - 1], []
    while above and above[-1].lstrip().startswith("#:"):
        comment.insert(0, above.pop().lstrip().removeprefix("#:").strip())
    return "\n".join(comment)


def member_docstring(member, cls):
    """A member that overrides another, and has no docstring, takes the other's."""
    return next(filter(None, map(docstring, definitions_of(member, cls))), "")


def entry(line):
    path, *members = line.split()
    module, _, name = f"{PACKAGE}.{path}".removesuffix("()").rpartition(".")
    definition, is_result = find(module, name), path.endswith("()")
    if definition is None:
        raise LookupError(f"{module} has no {name}, which is public")
    if is_result:
        definition = find(definition.module, ast.unparse(definition.node.returns))
    for member in members:
        if not any(definitions_of(member, definition)):
            raise LookupError(f"{path} has no {member}, which is public")
    return Entry(module, name, is_result, definition, members)


def entries():
    return [entry(line) for _, _, lines in SECTIONS for line in lines]


def undocumented():
    """The names and members on the page that have no docstring."""
    missing = []
    for each in entries():
        name = getattr(each.definition.node, "name", each.name)
        missing += [] if docstring(each.definition) else [name]
        missing += [f"{name}.{m}" for m in each.members if not member_docstring(m, each.definition)]
    return missing


# Writing the page


def default(module, node):
    """A default as a user would type it: a constant's value, and not its name."""
    if isinstance(node, ast.Name) and (constant := find(module, node.id)):
        names, value = defined_by(constant.node), constant.node.value
        own = value.elts[names.index(node.id)] if len(names) > 1 else value
        return default(constant.module, own)
    return ast.unparse(node).replace("'", '"')


def parameters(function):
    """A function's parameters, without their types, `self` and the private ones."""
    module, args = function.module, function.node.args

    def shown(names, defaults):
        padded = [None] * (len(names) - len(defaults)) + defaults
        return [
            name.arg if value is None else f"{name.arg}={default(module, value)}"
            for name, value in zip(names, padded, strict=True)
            if name.arg not in ("self", "cls") and not name.arg.startswith("_")
        ]

    keywords = shown(args.kwonlyargs, args.kw_defaults)
    star = [f"*{args.vararg.arg}"] if args.vararg else ["*"] if keywords else []
    rest = [f"**{args.kwarg.arg}"] if args.kwarg else []
    return [*shown(args.posonlyargs + args.args, args.defaults), *star, *keywords, *rest]


def arguments(definition):
    """What a function or a class is called with; None for what a user does not call."""
    node = definition.node
    if isinstance(node, ast.FunctionDef):
        is_property = any(ast.unparse(each).endswith("property") for each in node.decorator_list)
        return None if is_property else parameters(definition)
    if not isinstance(node, ast.ClassDef):
        return None
    if "NamedTuple" in map(ast.unparse, node.bases):
        return [field.target.id for field in node.body if isinstance(field, ast.AnnAssign)]
    return next(map(parameters, definitions_of("__init__", definition)), None)


def signature(name, definition):
    given = arguments(definition)
    return name if given is None else f"{name}({', '.join(given)})"


def usage(each):
    """The import of a name, and its signature if it has one."""
    lines = [f"from {each.module} import {each.name}"]
    if (call := signature(each.name, each.definition)) != each.name:
        lines += ["", *textwrap.wrap(call, 96, subsequent_indent=" " * (len(each.name) + 1))]
    return "\n".join(["```text", *lines, "```"])


def member_item(member, cls):
    text = textwrap.indent(member_docstring(member, cls), "  ")
    return f"- **`{signature(member, next(definitions_of(member, cls)))}`**\n\n{text}".rstrip()


def title(each):
    return f"What `{each.name}` returns" if each.is_result else f"`{each.name}`"


def link(text, heading):
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text}](#{anchor})"


def page():
    index, parts = ["| To | Use |", "|---|---|"], []
    for heading, opening, lines in SECTIONS:
        section = [entry(line) for line in lines]
        names = ", ".join(link(title(each), title(each)) for each in section if not each.is_result)
        index.append(f"| {link(heading, heading)} | {names} |")
        parts += [f"## {heading}", opening]
        for each in section:
            parts += [f"### {title(each)}", "" if each.is_result else usage(each)]
            parts += [docstring(each.definition)]
            parts += [member_item(member, each.definition) for member in each.members]
    return "\n\n".join(filter(None, [HEAD.rstrip(), "\n".join(index), *parts])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
