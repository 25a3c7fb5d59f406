"""A consumer: it declares the exchange and its own queue, and prints the messages that wait."""

import asyncio
import json
import os

import aio_pika


async def main():
    async with await aio_pika.connect(os.environ["AMQP_URL"]) as connection:
        channel = await connection.channel()
        exchange = await channel.declare_exchange("github", "topic", durable=True)
        queue = await channel.declare_queue("builds", durable=True)
        await queue.bind(exchange, "#")
        while message := await queue.get(fail=False):
            print(message.routing_key, json.loads(message.body)["repository"]["full_name"])
            await message.ack()


asyncio.run(main())
