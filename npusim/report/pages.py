"""Self-contained HTML: whole pages, and summaries for notebooks. It is ASCII, so any encoding can save it."""

import shlex
from functools import cache
from importlib import metadata
from typing import Any

import jinja2

from npusim.report import advice_text, captions, colours, points, sweep_text, text, timing_text
from npusim.report.memory_layout import MemoryLayout
from npusim.study.advice import Advice, advise
from npusim.study.conditions import Occupancy
from npusim.study.sweep import Sweep
from npusim.timing.result import Timing


def timing_page(timing: Timing, advice: Advice | None = None) -> str:
    """Without `advice`, it tries the changes that need no compiler."""
    from npusim.report import plots

    return render("timing", timing=timing, advice=advice or advise(timing), plots=plots)


def sweep_page(sweep: Sweep) -> str:
    from npusim.report import plots

    return render("sweep", sweep=sweep, plots=plots, key_pairs=plots.responses.key_pairs)


def summary(result: object) -> str:
    """What a notebook shows for a Timing or a Sweep."""
    kind = "timing" if isinstance(result, Timing) else "sweep"
    return render(f"{kind}_summary", **{kind: result})


def render(name: str, **values: Any) -> str:
    html = _environment().get_template(f"{name}.html.j2").render(values)
    return html.encode("ascii", "xmlcharrefreplace").decode()


def _interactive(plot: Any) -> Any:
    """matplotlib is imported only by a page that has plots."""
    from npusim.report.plots.interactive import interactive

    return interactive(plot)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("npusim.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    figures = text.byte_size, text.counted, text.duration, text.energy, text.percent
    filters = *figures, text.clipped, text.printable, text.short_name
    environment.filters |= {"commas": "{:,}".format} | {function.__name__: function for function in filters}
    environment.globals.update(
        Occupancy=Occupancy,
        advice_text=advice_text,
        MemoryLayout=MemoryLayout,
        captions=captions,
        colours=colours,
        interactive=_interactive,
        point_texts=points,
        shell=shlex.join,
        enumerate=enumerate,
        sweep_text=sweep_text,
        timing_text=timing_text,
        version=metadata.version("npusim"),
    )
    return environment
