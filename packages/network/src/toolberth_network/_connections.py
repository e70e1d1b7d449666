"""Connections that go to the very address that was checked, so DNS cannot change in between."""

import asyncio
import socket
from typing import TYPE_CHECKING, Any

from toolberth_network._rules import AddressDenied, AddressRules

if TYPE_CHECKING:
    import httpx2

_CONNECT_SECONDS = 10


async def resolve(rules: AddressRules, host: str, port: int) -> list[str]:
    """Return the allowed IP addresses of a host. Raises `AddressDenied` or `OSError`."""
    rules.check(host, port)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError as error:
        raise OSError(f"{host!r} is not a valid host name") from error
    allowed, refusals = [], []
    for address in dict.fromkeys(str(info[4][0]) for info in found):
        try:
            rules.check(host, port, address)
        except AddressDenied as refusal:
            refusals.append(refusal)
        else:
            allowed.append(address)
    if not allowed:
        raise refusals[0]
    return allowed


async def open_connection(
    rules: AddressRules, host: str, port: int
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open a TCP connection that the rules allow. Raises `AddressDenied` or `OSError`."""
    *others, last = await resolve(rules, host, port)
    for address in others:
        try:
            return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
        except OSError:
            continue
    return await asyncio.wait_for(asyncio.open_connection(last, port), _CONNECT_SECONDS)


def guarded_client(rules: AddressRules, **options: Any) -> "httpx2.AsyncClient":
    """Make an HTTP client whose every request, redirects included, may raise `AddressDenied`.

    `options` go to `httpx2.AsyncClient`. Proxy variables and `.netrc` are ignored.
    """
    import httpx2

    from toolberth_network._transport import GuardedTransport

    transport = GuardedTransport(rules, options.pop("verify", True))
    return httpx2.AsyncClient(transport=transport, trust_env=False, **options)
