"""Filling a template. Everything is escaped, since questions and responses may hold anything."""

from typing import Any

import jinja2

from cgttrl.printable import printable
from cgttrl.wording import counted


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def _fit_to_show(value: Any) -> Any:
    return type(value)(printable(value)) if isinstance(value, str) else value  # markup stays markup


def _clip(text: str, most: int) -> str:
    """The middle goes, since a question and a response both come to their point at the end."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]} […] {text[-(most // 3) :]}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cgttrl.report"),
    autoescape=True,
    finalize=_fit_to_show,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(clip=_clip, counted=counted, percent="{:.0%}".format, thousands="{:,}".format)
