"""gateway.py ADDRESS PORT: pass connections on to the S3 server at that port of the loopback.

While a file "refusing" is in the working folder, answer every request as an overloaded S3 does.
"""

import asyncio
import os
import sys
from contextlib import closing, suppress

ERROR = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
HEADER = b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(ERROR)
METHODS = (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")


async def forward(reader, writer, back=None) -> None:
    """``back`` leads to the sender, if what it sends are requests."""
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(2**16):
            if back and data.startswith(METHODS) and os.path.exists("refusing"):
                back.write(HEADER + ERROR * (not data.startswith(b"HEAD ")))
                await reader.read()  # the rest of the request, until the sender closes
                return
            writer.write(data)
            await writer.drain()


async def serve(address: str, port: int) -> None:
    async def connect(requests, to_client) -> None:
        with closing(to_client), suppress(ConnectionError):
            answers, to_store = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                forward(requests, to_store, to_client), forward(answers, to_client)
            )

    await (await asyncio.start_server(connect, address, port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
