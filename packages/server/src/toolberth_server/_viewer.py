"""The viewer, as one document: its parts would each need the token if they were fetched."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from starlette.responses import HTMLResponse

SCRIPTS = ("dom.js", "api.js", "entries.js", "details.js", "timeline.js", "main.js")


def page(status: int = 200) -> HTMLResponse:
    html, policy = _assemble()
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return HTMLResponse(html, status, headers)


@cache
def _assemble() -> tuple[str, str]:
    def read(name: str) -> str:
        return (files(__package__) / "viewer" / name).read_text("utf-8")

    def source(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    style, script = read("style.css"), "\n".join(map(read, SCRIPTS))
    html = read("index.html").replace("<!-- style -->", f"<style>{style}</style>")
    html = html.replace("<!-- script -->", f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; script-src {source(script)}; style-src {source(style)}; "
        "connect-src 'self'; img-src blob: data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return html, policy
