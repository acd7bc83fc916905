# ruff: noqa: E501
"""Write config.md, cli.md and api.md from the code: python docs/generate.py"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer

import hepgof
from hepgof.analysis import (
    Analysis,
    cards,
    config,
    load_reference,
    named,
    reading,
    region_keys,
    sections,
    templates,
)
from hepgof.cli import app
from hepgof.processors import Collected, collect
from hepgof.processors.expressions import functions, scope, syntax
from hepgof.report import export, page, plots
from hepgof.studies.diagnosis import Diagnosis
from hepgof.studies.explain import Explanation

NOTICE = "<!-- Written by docs/generate.py from the code. Edit the code, and run it again. -->"
SECTIONS = {
    "Top level": config.Config,
    "`data`": config.Ntuples,
    "`simulation`": config.Simulated,
    "`sum_of_weights`": config.SumOfWeights,
    "`nuisances`": config.Uncertainty,
    "`up` and `down`": config.Variation,
    "`histograms`": sections.Binning,
    "`regions`": region_keys.Category,
    "`backgrounds`": region_keys.Background,
    "`abcd`": region_keys.Ratio,
    "`control_regions`": config.Region,
    "`mask`": config.Masking,
    "`datacard` or `workspace`": cards.Card,
    "`templates`": templates.Templates,
}
API_GROUPS = {  # by the package that defines a name
    "inference": "Tests, results and studies",
    **dict.fromkeys(("studies", "monitoring"), "Tests, results and studies"),
    **dict.fromkeys(("inputs", "distributions", "model", "io"), "Samples, references and nuisances"),
    "search": "NPLM and scans",
    "classical": "Classical methods",
    "errors": "Errors",
}
FOR_THE_ENGINE = {"freeze", "reserve", "to_stored", "from_stored", "pieces", "compose"}
LANGUAGE = """\
An expression means the same in a TTree, an RNTuple and parquet. hepgof parses it itself, and it runs no code.

| Operators, loosest first | Notes |
|---|---|
| `c ? a : b` | Needs quotes in YAML |
| `\\|\\|`, `or` | |
| `&&`, `and` | |
| `not` | |
| `\\|`, then `&` | Logic on conditions, bits on numbers. `a > 1 & b > 2` needs no brackets; `(bits & 4) != 0` does |
| `==` `!=` `<` `<=` `>` `>=` | `60 < m < 120` is a range. Text compares with `==` and `!=` |
| `<<` `>>` | |
| `+` `-` | In 64 bits with a sign, whatever the branch's type |
| `*` `/` `%` | `/` never truncates |
| `!` `~` `-` | A leading `!` needs quotes in YAML |
| `^`, `**` | Both are the power |
| `x[i]` | A position (`-1` written out is the last), a condition on the items, or a branch of positions |

- `Muon.pt` and `Muon_pt` are the same name. Backticks quote a name with other characters. `Entry$` is the entry's number in its file.
- A name is a processor's column, else a definition, else a branch, else a feature or spectator. Within its own definition a name is the branch, so `MET: MET / 1000` works.
- Arithmetic on lists goes item by item. A cut, column or weight must give one value for each event.
- NaN, None and an item beyond the end of its list are *missing*. An event whose cut depends on a missing value fails that cut and its inverse. `nJet == 0 || Jet_pt[0] < 30` passes events without jets.

Functions take any letter case and ROOT's prefixes, such as `TMath::Abs`."""


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    """A Markdown table."""
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in line) + " |" for line in lines
    )


def default_of(value: Any) -> str:
    """A default as YAML, or nothing where it is empty."""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value}`" if isinstance(value, int | float | str | tuple | Path) else ""


def settings_of(name: str, build: Callable[..., Any]) -> tuple[str, str]:
    """A class's row: its name, and its settings with their defaults."""
    settings = [
        f"`{key}`" + (f" = {default}" if (default := default_of(parameter.default)) else "")
        for key, parameter in inspect.signature(build).parameters.items()
    ]
    return f"`{name}`", ", ".join(settings)


def config_page() -> Iterator[str]:
    """The paragraphs of config.md."""
    yield from ("# Config reference", NOTICE)
    yield (
        "Every key of `analysis.yaml`; [Running an analysis](analysis.md) shows them in use. "
        "Keys take any letter "
        "case. `define`, `preselection`, `cuts`, `features`, `spectators`, `data_spectators` and `shift` each take "
        "a mapping of names to "
        "[expressions](#expressions), a list of expressions, or a single one."
    )
    for title, section in SECTIONS.items():
        inherited = section.__bases__[0].model_fields
        rows = [
            (
                f"`{field.alias or name}`",
                "required" if field.is_required() else default_of(field.default),
                field.description,
            )
            for name, field in section.model_fields.items()
            if name not in inherited
        ]
        yield f"## {title}"
        yield from [inspect.getdoc(section)] * (section is not config.Config)
        yield table(("Key", "Default", "Meaning"), rows)
    methods = []
    for name in filter(named.is_method, hepgof.__all__):
        kind = getattr(hepgof, name)
        methods.append(settings_of(name, kind))
        methods += [settings_of(f"{name}.{key}", getattr(kind, key)) for key in named.variants_of(kind)]
    yield from ("## `methods`", "The settings are the arguments of the Python class.")
    yield table(("Method", "Settings"), methods)
    yield "## `constraints`"
    yield table(
        ("Constraint", "Settings"), [settings_of(name, getattr(hepgof, name)) for name in named.CONSTRAINTS]
    )
    yield from ("## Expressions", LANGUAGE)
    by_meaning: dict[str, list[str]] = {}
    for name, function in functions.FUNCTIONS.items():
        aliases = [alias for alias, target in functions.ALIASES.items() if target == name]
        by_meaning.setdefault(function.meaning, []).extend(f"`{word}`" for word in (name, *aliases))
    yield table(
        ("Functions", "Meaning"), [(", ".join(names), meaning) for meaning, names in by_meaning.items()]
    )
    limits = {
        "Bytes in a config": reading.MAX_BYTES,
        "Nesting of its keys": reading.MAX_DEPTH,
        "Its values, with aliases spelled out": reading.MAX_VALUES,
        "Bins of a histogram": sections.MAX_BINS,
        "Characters in an expression": syntax.MAX_LENGTH,
        "Nesting of an expression": syntax.MAX_NESTING,
        "The same, with its definitions": scope.MAX_DEPTH,
    }
    yield from (
        "## Limits",
        table(("What", "At most"), [(what, f"{most:,}") for what, most in limits.items()]),
    )


def cli_page() -> Iterator[str]:
    """The paragraphs of cli.md."""
    yield from ("# Command line reference", NOTICE)
    yield (
        "`python -m hepgof` is the same as `hepgof`. Results go to standard output, and progress "
        "to standard error. "
        "Bad input ends in one line that starts with `error:`, and exit status 1."
    )
    for name, command in typer.main.get_command(app).commands.items():
        words, rows = ["hepgof", name], []
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                label = parameter.name.upper() + "..." * (parameter.nargs < 0)
                words.append(label if parameter.required else f"[{label}]")
            else:
                label = ", ".join(parameter.opts)
            default = "" if parameter.default is False else default_of(parameter.default)
            rows.append((f"`{label}`", default, parameter.help or ""))
        yield from (f"## {name}", f"```\n{' '.join(words)} [OPTIONS]\n```")
        yield re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.cleandoc(command.help))
        yield table(("Argument", "Default", "Meaning"), rows)


def call_of(name: str, item: Any) -> str:
    """How something is called, with its defaults and without its types."""
    signature = inspect.signature(item)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for key, parameter in signature.parameters.items()
        if key != "self" and not key.startswith("_")
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", text).replace("<factory>", "...")


def described(item: Any) -> Iterator[str]:
    """A docstring's paragraphs, with its Args and Attributes as tables."""
    for paragraph in inspect.cleandoc(item.__doc__ or "").split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:"):
            entries = (entry.partition(":") for entry in re.split(r"\n    (?=\S)", "\n" + body)[1:])
            rows = [(f"`{key}`", meaning) for key, _, meaning in entries]
            yield table(("Argument" if title == "Args:" else "Attribute", "Meaning"), rows)
        elif paragraph.startswith("    "):
            yield f"```\n{textwrap.dedent(paragraph)}\n```"
        elif paragraph:
            yield " ".join(paragraph.split())


def entry_of(name: str, item: Any, built: bool = True) -> Iterator[str]:
    """A function, or a class with its own members. Users do not call a class that is not `built`."""
    yield f"### {name.rpartition('.')[2]}"
    yield (
        "```\n"
        + textwrap.fill(call_of(name, item) if built else name, 110, subsequent_indent="    ")
        + "\n```"
    )
    yield from described(item)
    rows, detailed = [], []
    for key, member in vars(item).items() if isinstance(item, type) else ():
        if (
            key.startswith("_")
            or key in FOR_THE_ENGINE
            or not (inspect.isroutine(member) or isinstance(member, property))
        ):
            continue
        if text := list(described(found := getattr(item, key))):
            label = call_of(key, found) if callable(found) else key
            rows.append((f"`{label}`", " ".join(part for part in text if not part.startswith(("| ", "```")))))
            for part in text:
                detailed += [f"`{key}` takes:", part] * part.startswith("| ")
    yield from [table(("Member", "Meaning"), rows)] * bool(rows) + detailed


def api_page() -> Iterator[str]:
    """The paragraphs of api.md."""
    yield from ("# API reference", NOTICE)
    yield "The public names, with their arguments and defaults. [Running an analysis](analysis.md) and the other pages show them in use."
    groups: dict[str, dict[str, Any]] = {title: {} for title in API_GROUPS.values()}
    for name in hepgof.__all__:
        item = getattr(hepgof, name)
        groups[API_GROUPS[item.__module__.split(".")[1]]][f"hepgof.{name}"] = item
    groups[API_GROUPS["inference"]] |= {"Explanation": Explanation, "Diagnosis": Diagnosis}
    groups["In a coffea processor"] = {"hepgof.processors.collect": collect, "Collected": Collected}
    groups["A config's steps"] = {
        f"hepgof.analysis.{item.__name__}": item for item in (Analysis, load_reference)
    }
    groups["Reports and plots"] = {
        f"{item.__module__}.{item.__name__}": item for item in (page.write_report, export.write_root)
    } | {f"hepgof.report.plots.{name}": getattr(plots, name) for name in plots.__all__}
    returned = (hepgof.Result, hepgof.Calibration, hepgof.HepgofError, Explanation, Diagnosis, Collected)
    for title, items in groups.items():
        yield f"## {title}"
        for name, item in items.items():
            yield from entry_of(name, item, built=item not in returned)


def pages() -> dict[Path, str]:
    """Each page's text."""
    written = {"config.md": config_page(), "cli.md": cli_page(), "api.md": api_page()}
    return {Path(__file__).with_name(name): "\n\n".join(parts) + "\n" for name, parts in written.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
