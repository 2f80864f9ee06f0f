"""The report: one HTML file, with no script and nothing to fetch."""

from pathlib import Path

import jinja2

from ..atomic import atomic
from .changes import CaseChanges
from .sheet import ScoreSheet
from .tables import tables_of


def write_page(path: Path, cases: list[CaseChanges], sheet: ScoreSheet | None) -> None:
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    page = template.render(
        cases=sorted(cases, key=lambda case: -case.pixels),
        tables=[] if sheet is None else tables_of(sheet),
    )
    with atomic(path) as draft:
        draft.write_text(page, "utf-8", "backslashreplace")
