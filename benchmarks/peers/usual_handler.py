"""The handler that most teams write: verify, then one commit for each request, in a thread.

python -m benchmarks.peers.usual_handler DATABASE_URL PORT SECRET
"""

import hmac
import sys

import uvicorn
from sqlalchemy import JSON, Column, Integer, LargeBinary, MetaData, Table, create_engine, event
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

url, port, secret = sys.argv[1:]
engine = create_engine(url)
events = Table(
    "events",
    MetaData(),
    Column("id", Integer, primary_key=True),
    Column("headers", JSON),
    Column("body", LargeBinary),
)


@event.listens_for(engine, "connect")
def be_durable(connection, _):
    if url.startswith("sqlite"):
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")


def store(headers, body):
    with engine.begin() as connection:
        added = connection.execute(events.insert(), {"headers": headers, "body": body})
        return added.inserted_primary_key[0]


async def hook(request):
    body = await request.body()
    expected = hmac.new(secret.encode(), body, "sha256").hexdigest()
    if not hmac.compare_digest(expected, request.headers.get("x-webhook-signature", "")):
        return Response(status_code=401)
    return JSONResponse({"id": await run_in_threadpool(store, dict(request.headers), body)})


events.create(engine)
app = Starlette(routes=[Route("/hooks/hr", hook, methods=["POST"])])
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", access_log=False)
