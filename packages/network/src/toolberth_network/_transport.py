"""The HTTP transport behind `guarded_client`."""

import ssl
from contextlib import suppress

import httpx2

from toolberth_network._connections import resolve
from toolberth_network._rules import AddressDenied, AddressRules

_PORTS = {"http": 80, "https": 443}


class GuardedTransport(httpx2.AsyncHTTPTransport):
    def __init__(self, rules: AddressRules, verify: ssl.SSLContext | bool) -> None:
        # The pool sees only IP addresses, so a kept connection could serve a name that its
        # certificate was never checked for.
        super().__init__(verify=verify, limits=httpx2.Limits(max_keepalive_connections=0))
        self._rules = rules

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        if url.scheme not in _PORTS:
            raise AddressDenied("Only http and https addresses can be fetched.")
        port = _PORTS[url.scheme] if url.port is None else url.port
        try:
            *others, last = await resolve(self._rules, url.raw_host.decode(), port)
        except OSError as error:
            raise httpx2.ConnectError(f"Cannot find {url.host}: {error}") from error
        for address in others:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await super().handle_async_request(_pinned(request, address))
        return await super().handle_async_request(_pinned(request, last))


def _pinned(request: httpx2.Request, address: str) -> httpx2.Request:
    """Aim a request at one IP address, keeping its name for the Host header and for TLS."""
    return httpx2.Request(
        request.method,
        request.url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
    )
