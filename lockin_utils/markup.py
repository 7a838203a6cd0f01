"""What the inspector's HTML shares with the report's: the templates, and pictures that are part of the page."""

import base64

import jinja2

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("lockin_utils"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def data_url(picture: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
