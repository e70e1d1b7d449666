"""Which addresses may be reached. Nothing here touches the network."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

_Address = IPv4Address | IPv6Address

_ENTRY = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"\*|(\*\.)?([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
# A resolver may stop at a NUL or a space, and so look up another name than was judged.
_HOST = re.compile(r"[\w.:-]+", re.ASCII)
_NAT64 = IPv6Network("64:ff9b::/96")


class AddressDenied(Exception):
    """The operator's rules do not allow a connection. The message says why."""


@dataclass(frozen=True)
class _Entry:
    target: str | IPv4Network | IPv6Network
    port: int | None

    def matches_name(self, host: str) -> bool:
        if not isinstance(self.target, str):
            return False
        if self.target.startswith("*"):
            return host.endswith(self.target[1:])
        return host == self.target


class AddressRules:
    """An allow list of hosts, each with an optional `:port`.

    `*` is every public address, and `*.example.com` the public addresses of subdomains. An exact
    name, an IP address or a network such as `10.0.0.0/8` is allowed even where it is private.
    """

    def __init__(self, allow: Iterable[str] = ("*",)) -> None:
        self.allow = tuple(allow)
        self._entries = [_parse(entry) for entry in self.allow]

    def check(self, host: str, port: int, address: str | None = None) -> None:
        """Raise `AddressDenied` unless `host` may be reached on `port` at the IP `address`.

        Without `address`, say whether the name may be looked up: a query for a name that is not
        allowed would itself carry data out.
        """
        if not (_HOST.fullmatch(host) and 0 < port < 65536):
            raise AddressDenied(f"{host!r} and {port} are not a valid host and port.")
        host = host.lower().removesuffix(".")
        entries = [entry for entry in self._entries if entry.port in (None, port)]
        names = [entry.target for entry in entries if entry.matches_name(host)]
        ip = _as_address(address or host)
        if ip is not None and (names or _as_address(host)):
            networks = (entry.target for entry in entries if not isinstance(entry.target, str))
            if any(ip in network for network in networks):
                return
        where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if not names:
            raise AddressDenied(f"{where} is not in the operator's allow list.")
        # Whoever runs a listed name's DNS still must not reach a cloud's metadata service.
        if ip is None or is_public(str(ip)) or (host in names and not ip.is_link_local):
            return
        raise AddressDenied(f"{where} is a private address, which the operator has not allowed.")


def is_public(address: str) -> bool:
    """Say whether an IP address is on the public internet."""
    ip = _unwrapped(ip_address(address))
    if isinstance(ip, IPv6Address):
        if ip in _NAT64:
            return is_public(str(IPv4Address(ip.packed[-4:])))
        if ip.sixtofour or ip.teredo or ip.is_site_local:
            return False
    return ip.is_global and not (ip.is_multicast or ip.is_reserved)


def _unwrapped(ip: _Address) -> _Address:
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip


def _as_address(host: str) -> _Address | None:
    try:
        return _unwrapped(ip_address(host))
    except ValueError:
        return None


def _parse(entry: str) -> _Entry:
    text = entry.strip().lower()
    with suppress(ValueError):  # A bare IPv6 address has colons but no port.
        return _Entry(ip_network(text), None)
    match = _ENTRY.fullmatch(text)
    port = int(match["port"]) if match and match["port"] else None
    if match and (port is None or 0 < port < 65536):
        host = match["bracketed"] or match["host"]
        with suppress(ValueError):
            return _Entry(ip_network(host), port)
        with suppress(UnicodeError):
            name = host.removesuffix(".").encode("idna").decode()
            if _NAME.fullmatch(name):
                return _Entry(name, port)
    raise ValueError(
        f'"{entry}" is not a host. Write it without a scheme or a path, like "example.com", '
        '"*.example.com", "127.0.0.1:8000", "10.0.0.0/8" or "*".'
    )
