"""The least that a server can do with a request: uvicorn, and an app that parses the body and answers."""

import msgspec

_START = {
    "type": "http.response.start",
    "status": 202,
    "headers": [(b"content-type", b"application/json"), (b"content-length", b"28")],
}


async def app(scope, receive, send):
    if scope["method"] == "POST":
        msgspec.json.decode((await receive())["body"])
    await send(_START)
    await send({"type": "http.response.body", "body": b'{"accepted":1,"rejected":[]}'})
