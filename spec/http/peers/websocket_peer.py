"""Python's websockets, as a peer of gmp.websocket.

    websocket_peer.py serve [CERT KEY]    prints its port, and echoes each message in fragments
    websocket_peer.py dial URL [CAFILE]   checks an echo server
"""
import asyncio
import os
import ssl
import sys

import websockets


def fragments(message):
    size = max(len(message) // 3, 1)
    return [message[at:at + size] for at in range(0, len(message), size)] or message


async def echo(socket):
    try:
        while (message := await socket.recv()) != "close":
            await (await socket.ping(b"before"))
            await socket.send(fragments(message))
        await socket.close(4002, "as asked")
    except websockets.ConnectionClosed:
        pass
    print("closed", socket.close_code, flush=True)


async def serve(cert=None, key=None):
    context = cert and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if context:
        context.load_cert_chain(cert, key)
    options = dict(ssl=context, max_size=None, subprotocols=["echo"])
    async with websockets.serve(echo, "127.0.0.1", 0, **options) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.Future()


async def with_pings(socket, message):
    for fragment in fragments(message):
        yield fragment
        await (await socket.ping())


async def dial(url, cafile=None):
    context = cafile and ssl.create_default_context(cafile=cafile)
    options = dict(ssl=context, max_size=None, subprotocols=["other", "echo"])
    async with websockets.connect(url, **options) as socket:
        assert socket.subprotocol == "echo"
        for message in ["", "héllo 🙂", "é" * 70000, b"\0\xff", os.urandom(3 << 20)]:
            await socket.send(message)
            assert await socket.recv() == message
            await socket.send(with_pings(socket, message) if message else message)
            assert await socket.recv() == message
        await socket.close(4001, "done")
        assert socket.close_code == 4001
    async with websockets.connect(url, **options) as socket:
        try:
            await socket.send(bytes((8 << 20) + 1))
            await socket.recv()
        except websockets.ConnectionClosed:
            pass
    try:
        await websockets.connect(url, origin="https://elsewhere.test", **options)
        assert False
    except websockets.InvalidStatusCode as refusal:
        assert refusal.status_code == 403


asyncio.run({"serve": serve, "dial": dial}[sys.argv[1]](*sys.argv[2:]))
