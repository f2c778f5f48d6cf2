"""The manual's tables that benchmarks write."""

from benchmarks.manual import MEASURED, PAGES, with_tables
from benchmarks.measure import ROOT, print_table


def test_a_printed_table_replaces_only_its_own(capsys):
    print_table("Loading", ["Model", "ms"], [["new", "1"]])
    others = "\nText.\n\n<!-- measured: Checking -->\n| Build |\n| --- |\n| old |\n"
    page = with_tables("<!-- measured: Loading -->\n| old |\n| --- |\n" + others, capsys.readouterr().out)
    assert page == "<!-- measured: Loading -->\n| Model | ms |\n| --- | --: |\n| new | 1 |\n" + others


def test_some_benchmark_prints_each_table():
    code = "".join(path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    titles = [title for page in PAGES for _, title in MEASURED.findall(page.read_text("utf-8"))]
    assert titles and [title for title in titles if f'"{title}"' not in code] == []
