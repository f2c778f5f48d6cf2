"""Self-contained HTML: whole pages, and summaries for notebooks. It is ASCII, so any encoding can save it."""

import inspect
from functools import cache
from importlib import metadata
from typing import Any

import jinja2

from npusim.report import colours, summary, sweep_text, text
from npusim.study.advice import Advice, advise, memory_of
from npusim.study.sweep import Sweep
from npusim.timing.result import Timing


def timing_page(timing: Timing, advice: Advice | None = None) -> str:
    """Without `advice`, it tries the changes that need no compiler."""
    from npusim.report import plots

    return _render("timing", timing=timing, advice=advice or advise(timing), plots=plots)


def sweep_page(sweep: Sweep) -> str:
    from npusim.report import plots

    return _render("sweep", sweep=sweep, plots=plots, key_pairs=plots.sweeps.key_pairs)


def timing_summary(timing: Timing) -> str:
    return _render("timing_summary", timing=timing)


def sweep_summary(sweep: Sweep) -> str:
    return _render("sweep_summary", sweep=sweep)


def _render(name: str, **values: Any) -> str:
    html = _environment().get_template(f"{name}.html.j2").render(values)
    return html.encode("ascii", "xmlcharrefreplace").decode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("npusim.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"commas": "{:,}".format, **_functions(text)}
    environment.globals |= _functions(summary) | _functions(sweep_text)
    environment.globals.update(
        cause_colours=colours.CAUSES,
        enumerate=enumerate,
        memory_of=memory_of,
        version=metadata.version("npusim"),
    )
    return environment


def _functions(module: object) -> dict[str, Any]:
    return dict(inspect.getmembers(module, inspect.isfunction))
