"""The manual's measured tables. Each follows a comment that gives its title: `<!-- measured: Loading -->`."""

import re

from benchmarks.measure import ROOT

PAGES = sorted((ROOT / "docs").glob("*.md"))
MEASURED = re.compile(r"^(<!-- measured: (.+) -->\n)(?:\|.*\n)*", re.MULTILINE)
_PRINTED = re.compile(r"^## (.+)\n\n((?:\|.*\n)+)", re.MULTILINE)


def with_tables(page, output):
    """A page's text, with each table replaced by the one of the same title that a benchmark printed."""
    tables = dict(_PRINTED.findall(output))
    return MEASURED.sub(lambda old: old[1] + tables[old[2]] if old[2] in tables else old[0], page)
