import asyncio
import ssl

import httpx2
import pytest
import trustme
from toolberth_network import AddressDenied, AddressRules, filtering_proxy, guarded_client


@pytest.fixture
async def serve():
    """Start loopback servers that give one fixed answer, and keep the requests that they get."""
    servers = []

    async def start(head="200 OK", **options):
        requests = []

        async def answer(reader, writer):
            requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(f"HTTP/1.1 {head}\r\nContent-Length: 2\r\n\r\nhi".encode())
            writer.close()

        servers.append(await asyncio.start_server(answer, "127.0.0.1", 0, **options))
        return servers[-1].sockets[0].getsockname()[1], requests

    yield start
    for server in servers:
        server.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1"])
async def test_loopback_is_refused_under_any_spelling(serve, host):
    port, requests = await serve()
    async with guarded_client(AddressRules()) as client:
        with pytest.raises(AddressDenied, match="private"):
            await client.get(f"http://{host}:{port}/")
    assert requests == []


async def test_a_redirect_is_judged_like_the_first_request(serve):
    inner, inner_requests = await serve()
    outer, outer_requests = await serve(f"302 Found\r\nLocation: http://127.0.0.1:{inner}/")
    async with guarded_client(AddressRules([f"127.0.0.1:{outer}"])) as client:
        with pytest.raises(AddressDenied, match=str(inner)):
            await client.get(f"http://127.0.0.1:{outer}/", follow_redirects=True)
    assert (len(outer_requests), inner_requests) == (1, [])


async def test_the_name_is_kept_for_the_host_header_and_the_certificate(serve):
    authority = trustme.CA()
    served, trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("localhost").configure_cert(served)
    authority.configure_trust(trusted)
    port, requests = await serve(ssl=served)
    rules = AddressRules(["localhost", "127.0.0.1"])
    async with guarded_client(rules, verify=trusted) as client:
        response = await client.get(f"https://localhost:{port}/")
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            await client.get(f"https://127.0.0.1:{port}/")
    assert (response.text, response.url.host) == ("hi", "localhost")
    assert f"Host: localhost:{port}" in requests[0]


async def through(proxy, port):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(proxy).port)
    writer.write(b"\5\1\0" + b"\5\1\0\3\x09127.0.0.1" + port.to_bytes(2))
    code = (await reader.readexactly(12))[3]
    if code == 0:
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
    body = await reader.read()
    writer.close()
    return code, body[-2:]


async def test_the_proxy_relays_only_what_is_allowed_and_reports_the_rest(serve):
    (allowed, _), (other, requests) = await serve(), await serve()
    failures = []
    rules = AddressRules([f"127.0.0.1:{allowed}"])
    async with filtering_proxy(rules, lambda *failure: failures.append(failure)) as proxy:
        assert await through(proxy, other) == (2, b"")
        assert await through(proxy, allowed) == (0, b"hi")
    assert requests == []
    assert [(port, type(error)) for _, port, error in failures] == [(other, AddressDenied)]
