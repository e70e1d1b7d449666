"""The rules are pure: nothing here makes a connection or a lookup."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toolberth_network import AddressDenied, AddressRules, is_public

PUBLIC = "93.184.216.34"


@pytest.mark.parametrize(
    "address",
    [
        *["127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.0.1"],
        *["100.64.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1"],
        *["fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"],
    ],
)
def test_private_addresses_are_refused_by_default(address):
    with pytest.raises(AddressDenied, match="private"):
        AddressRules().check("example.com", 80, address)
    with pytest.raises(AddressDenied, match="private"):
        AddressRules().check(address, 80)


@pytest.mark.parametrize(
    ("allow", "host", "port", "address", "allowed"),
    [
        (["*"], "example.com", 443, PUBLIC, True),
        (["*"], "example.com", 443, "2606:2800:220:1::1", True),
        (["*"], "example.com", 443, f"64:ff9b::{PUBLIC}", True),
        (["*:443"], "example.com", 80, PUBLIC, False),
        ([], "example.com", 80, PUBLIC, False),
        ([" Example.COM. "], "EXAMPLE.com.", 80, PUBLIC, True),
        (["example.com"], "www.example.com", 80, None, False),
        (["*.example.com"], "a.b.example.com", 80, PUBLIC, True),
        (["*.example.com"], "badexample.com", 80, None, False),
        (["*.example.com"], "localhost\0.example.com", 80, None, False),
        (["*.example.com"], "a.example.com", 80, "10.0.0.1", False),
        (["*.example.com", "10.0.0.0/8"], "a.example.com", 80, "10.0.0.1", True),
        (["10.0.0.0/8"], "unlisted.example", 80, None, False),
        (["wiki.corp"], "wiki.corp", 80, "10.0.0.1", True),
        (["wiki.corp"], "wiki.corp", 80, "169.254.0.1", False),
        (["bücher.example"], "xn--bcher-kva.example", 80, PUBLIC, True),
        (["127.0.0.1:8000"], "127.0.0.1", 8000, None, True),
        (["127.0.0.1:8000"], "127.0.0.1", 8001, None, False),
        (["127.0.0.1"], "127.0.0.1", 70000, None, False),
        (["[::1]:8000"], "::1", 8000, None, True),
        (["::1"], "::1", 9, None, True),
    ],
)
def test_an_entry_allows_exactly_what_it_names(allow, host, port, address, allowed):
    rules = AddressRules(allow)
    if allowed:
        rules.check(host, port, address)
    else:
        with pytest.raises(AddressDenied):
            rules.check(host, port, address)


@pytest.mark.parametrize(
    "entry", ["", "https://a.com", "a.com/x", "a.com:99999", "a*.com", "1.2.3"]
)
def test_a_malformed_entry_is_named(entry):
    with pytest.raises(ValueError, match="is not a host"):
        AddressRules([entry])


@settings(derandomize=True)
@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_does_not_change_its_verdict(address):
    assert is_public(f"::ffff:{address}") == is_public(str(address))


@settings(derandomize=True)
@given(st.text(), st.text())
def test_no_entry_lets_an_unlisted_name_reach_a_link_local_address(entry, host):
    with suppress(ValueError):
        rules = AddressRules([entry])
        with pytest.raises(AddressDenied):
            rules.check(host, 80, "169.254.0.1")
