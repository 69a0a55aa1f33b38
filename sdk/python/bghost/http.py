"""An HTTP client. The manifest must declare `Net`.

The host does TLS, and adds the secrets that the task is granted. Redirects are not followed.
"""

import io
import json as jsonlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from . import _host
from ._streams import Reader, Writer
from .errors import DeniedError, Error, InvalidError
from .wait import Pollable, poll

Headers = Mapping[str, str]


class Response:
    """An answer, with any status. Its body is read as it is asked for, and only once."""

    def __init__(self, status: int, headers: Headers, body: io.BufferedIOBase) -> None:
        self.status = status
        self.headers = headers
        """By their names in lower case. Repeated ones are joined with commas."""
        self.body = body
        """A binary file."""

    @property
    def ok(self) -> bool:
        """Whether the status is 2xx."""
        return 200 <= self.status < 300

    def text(self) -> str:
        """The body, as UTF-8."""
        return self.body.read().decode(errors="replace")

    def json(self) -> Any:
        """The body, as JSON."""
        return jsonlib.loads(self.text())

    def lines(self) -> Iterator[str]:
        """The body's lines as they arrive, without their endings."""
        return (line.decode(errors="replace").rstrip("\r\n") for line in self.body)


def get(url: str, *, headers: Headers | None = None, timeout: float | None = 60) -> Response:
    """Sends a GET `request`."""
    return request("GET", url, headers=headers, timeout=timeout)


def post(
    url: str,
    *,
    headers: Headers | None = None,
    body: bytes | str | None = None,
    json: object = None,
    timeout: float | None = 60,
) -> Response:
    """Sends a POST `request`."""
    return request("POST", url, headers=headers, body=body, json=json, timeout=timeout)


def request(
    method: str,
    url: str,
    *,
    headers: Headers | None = None,
    body: bytes | str | None = None,
    json: object = None,
    timeout: float | None = 60,
) -> Response:
    """Sends a request with a `body` or `json`. `timeout` bounds each silence, not the whole."""
    fields = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        body = jsonlib.dumps(json)
        fields.setdefault("content-type", "application/json")
    data = body.encode() if isinstance(body, str) else body
    if data is not None:
        fields["content-length"] = str(len(data))

    outgoing = _outgoing(method.upper(), url, fields)
    sink = outgoing.body()
    try:
        future = _host.handler.handle(outgoing, None)
    except _host.Err as failure:
        raise _error(url, failure.value) from None
    # If the body cannot be sent, the response or its error says why.
    with suppress(BrokenPipeError, _host.Err):
        if data:
            with Writer(sink.write(), [sink], timeout) as writer:
                writer.write(data)
        _host.http.OutgoingBody.finish(sink, None)

    if not poll(Pollable(future.subscribe), timeout=timeout):
        raise Error(f"{url}: no answer within {timeout:g} s")
    answer = future.get().value
    if isinstance(answer, _host.Err):
        raise _error(url, answer.value)
    return _response(answer.value, timeout)


def _outgoing(method: str, url: str, headers: Headers) -> Any:
    http, parts = _host.http, urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise InvalidError(f"`{url}` is not an http or https URL")
    fields = http.Fields()
    for name, value in headers.items():
        try:
            fields.append(_host.text(name), value.encode())
        except _host.Err:
            raise InvalidError(f"the header `{name}` is malformed, or the host's to set") from None
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    outgoing = http.OutgoingRequest(fields)
    try:
        known = getattr(http, f"Method_{method.title()}", None) if method != "OTHER" else None
        outgoing.set_method(known() if known else http.Method_Other(_host.text(method)))
        outgoing.set_scheme(http.Scheme_Https() if parts.scheme == "https" else http.Scheme_Http())
        outgoing.set_authority(_host.text(parts.netloc))
        outgoing.set_path_with_query(quote(path, safe="%/?:@!$&'()*+,;=[]"))
    except _host.Err:
        raise InvalidError(f"`{method} {url}` is not a valid request") from None
    return outgoing


def _response(incoming: Any, timeout: float | None) -> Response:
    headers: dict[str, str] = {}
    with incoming.headers() as fields:
        for name, raw in fields.entries():
            key, value = name.lower(), raw.decode(errors="replace")
            headers[key] = f"{headers[key]}, {value}" if key in headers else value
    body = incoming.consume()
    reader = Reader(body.stream(), [body], timeout)
    return Response(incoming.status(), headers, io.BufferedReader(reader))


def _error(url: str, code: Any) -> Error:
    if isinstance(code, _host.http.ErrorCode_HttpRequestDenied):
        return DeniedError(f"{url}: the request is denied")
    detail = getattr(code, "value", None)
    name = type(code).__name__.removeprefix("ErrorCode_")
    words = "".join(f" {c.lower()}" if c.isupper() else c for c in name).strip()
    return Error(f"{url}: {detail if isinstance(detail, str) else words}")
