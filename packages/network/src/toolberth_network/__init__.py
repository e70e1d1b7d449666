"""Address rules, and connections that obey them."""

from toolberth_network._connections import guarded_client, open_connection, resolve
from toolberth_network._proxy import filtering_proxy
from toolberth_network._rules import AddressDenied, AddressRules, is_public

__all__ = [
    "AddressDenied",
    "AddressRules",
    "filtering_proxy",
    "guarded_client",
    "is_public",
    "open_connection",
    "resolve",
]
