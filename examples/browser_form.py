"""Fill in a form in a real browser, which may reach only the site that this program serves."""

import asyncio
import tempfile

from toolberth import Runtime
from toolberth_env_browser import Browser

PAGE = """<title>Guest book</title><input aria-label=Name>
<button onclick="document.body.append('Thanks, ' + document.querySelector('input').value)">Sign"""


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(65536)
    writer.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{PAGE}".encode())
    writer.close()


async def main(folder: str) -> None:
    site = await asyncio.start_server(serve, "127.0.0.1", 0)
    host = f"127.0.0.1:{site.sockets[0].getsockname()[1]}"

    environments = {"web": Browser(allow=(host,))}
    async with Runtime(journal=f"{folder}/journal.db", environments=environments) as runtime:
        session = await runtime.create_session(tools=["*@web"])
        await session.call("browser_navigate", {"url": f"http://{host}/"})
        await session.call("browser_fill", {"selector": "input", "text": "Ada"})
        await session.call("browser_click", {"selector": "button"})
        print((await session.call("browser_inspect", {})).text)
        await session.end()  # `close` would leave the browser for a later process.


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
