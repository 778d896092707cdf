"""`report.html`: the report's JSON, a script that lays it out, and BokehJS to draw the charts, all in one file."""

import importlib.metadata
import importlib.resources
import string
from pathlib import Path

_LIBRARY = ("bokeh/server/static/js/bokeh.min.js", "bokeh/server/static/js/bokeh-api.min.js")
_SCRIPTS = ("elements.js", "charts.js", "features.js", "sections.js")


def render(report_json: str) -> bytes:
    assets = importlib.resources.files(__package__) / "assets"
    bokeh = importlib.metadata.distribution("bokeh")  # Importing it would take longer than the whole report.
    page = string.Template((assets / "page.html").read_text("utf-8")).substitute(
        style=(assets / "page.css").read_text("utf-8"),
        # Without a "<", no name or token can end the element that holds the data.
        data=report_json.replace("<", "\\u003c"),
        library="\n".join(Path(str(bokeh.locate_file(path))).read_text("utf-8") for path in _LIBRARY),
        script="\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS),
    )
    return page.encode()
