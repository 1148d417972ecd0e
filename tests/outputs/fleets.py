"""Speaking to a test's broker without starting a command."""

import asyncio

from underwatch._credentials import Tls
from underwatch._fleet import overview, streams
from underwatch._fleet.access import Access, Login
from underwatch._fleet.broker import Broker


def through(server, work, login=None, tls=None):
    async def main():
        broker = Broker(Access.checked([server.url], login or Login(), tls or Tls()), "fleet")
        try:
            return await work(broker)
        finally:
            await broker.close()

    return asyncio.run(main())


def prepare(server, **access):
    through(server, lambda broker: streams.create(broker, 1), **access)


def seen(server, kind, **access):
    events = through(server, lambda broker: overview.snapshot(broker, 7, print), **access)
    return [event for event in events if event["type"] == kind]


def member(server, more=""):
    return f'[nats]\nservers = "{server.url}"\nheartbeat_seconds = 1\n{more}'
