"""What the pages have in common. Each is one file that needs no network, and its template extends `page.html`."""

import base64
from pathlib import Path

import jinja2
from markupsafe import Markup

from dqn_cli.core.messages import printable


def render(template: str, **values: object) -> str:
    """`template` is a path within this package. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        # A macro's result has been escaped already.
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    return environment.get_template(template).render(values)


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
