"""A proxy on loopback before a real server. It can go away, or refuse requests as a team's gateway does."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit


@contextmanager
def proxy(url):
    """Set `is_away`, or `refuse`: a function from what a client has sent to a status, or to None."""
    target, loop = urlsplit(url), asyncio.new_event_loop()
    gate = SimpleNamespace(is_away=False, refuse=lambda sent: None)

    async def pass_on(reader, writer, client=None):
        with suppress(OSError):
            while (data := await reader.read(2**16)) and not gate.is_away:
                if client and (status := gate.refuse(data)):
                    client.write(b"HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno" % status)
                    await client.drain()
                    break
                writer.write(data.replace(*hosts) if client else data)
                await writer.drain()
        writer.close()

    async def connect(reader, writer):
        theirs = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(pass_on(reader, theirs[1], writer), pass_on(theirs[0], writer))

    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    own = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    gate.url, hosts = url.replace(target.netloc, own), (f"ost: {own}".encode(), f"ost: {target.netloc}".encode())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield gate
    finally:
        loop.call_soon_threadsafe(server.close)
