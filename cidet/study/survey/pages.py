"""Turning templates into responses."""

from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from cidet.study.survey.codes import spelt
from cidet.study.survey.design import ANSWER_WORDS, Design

_DEFAULTS: dict[str, Any] = {
    "who": None,
    "is_stranger": False,
    "errors": {},
    "sent": {},
    "query": "",
    "root": "",
}


class Pages:
    def __init__(self, design: Design) -> None:
        self._templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters["spelt"] = spelt
        texts = {
            name: as_html(getattr(design, name)) for name in ("consent", "gdpr", "instructions")
        }
        words = ANSWER_WORDS[design.trial_kind]
        self._templates.globals.update(design=design, texts=texts, words=words)

    def render(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        values = _DEFAULTS | values
        return HTMLResponse(self._templates.get_template(f"{template}.html").render(values), status)


def as_html(markdown: str) -> Markup:
    """The researcher's text, with its headings beneath the page's own. HTML in it stays text."""
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    parser.disable(["image", "code"])  # an indented paragraph is no program
    tokens = parser.parse(markdown)
    headings = [token for token in tokens if token.type in ("heading_open", "heading_close")]
    levels = sorted({token.tag for token in headings})
    for token in headings:
        token.tag = f"h{min(2 + levels.index(token.tag), 6)}"
    return Markup(parser.renderer.render(tokens, parser.options, {}))
