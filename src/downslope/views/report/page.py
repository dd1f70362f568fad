"""From a template to the file."""

import base64
import hashlib
import os
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from downslope import __version__
from downslope.support.atomic import replacing
from downslope.support.errors import InputError
from downslope.views.text import printable


def check_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A report's path must be the name of a file, not {type(path).__name__}.")


def write_page(template: str, path: str | os.PathLike[str], **parts: Any) -> None:
    """Every value is escaped, and the page's policy lets nothing load and only our script run."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script, sheet = (_asset(name) for name in ("player.js", "report.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template(template).render(
        script=script, script_digest=digest, sheet=sheet, version=__version__, **parts
    )
    with replacing(path, "report") as stream:
        stream.write(page.encode())


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))
