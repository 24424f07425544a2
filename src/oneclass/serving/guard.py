"""Decide who may use the server: whoever has the token, and no other web site."""

import base64
import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

# Browsers then show no reply inside another site's page, even as a picture or a frame.
HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_ASK_FOR_TOKEN = {"WWW-Authenticate": 'Basic realm="oneclass"'}  # so that browsers ask for it


def is_loopback(host: str) -> bool:
    """Say whether a name or an address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check(request: Request, token: str | None) -> None:
    """Raise 401 or 403 unless the request may go on."""
    if _is_from_another_site(request):
        raise HTTPException(403, "other web sites may not use this server")
    if token is None:
        # A site can point its own name at 127.0.0.1, and a browser then takes us for that site.
        if not is_loopback(_host_name(request)):
            raise HTTPException(403, "call it localhost or 127.0.0.1, or set ONECLASS_TOKEN")
    elif request.scope["path"] != "/health" and not secrets.compare_digest(
        _given_token(request), token.encode()
    ):
        message = "send the server's token, as in 'Authorization: Bearer TOKEN'"
        raise HTTPException(401, message, _ASK_FOR_TOKEN)


def _is_from_another_site(request: Request) -> bool:
    headers = request.headers
    if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
        return True
    follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_a_link


def _host_name(request: Request) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname or ""
    return ""


def _given_token(request: Request) -> bytes:
    """Read a bearer token, or the password that a browser has asked for."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
