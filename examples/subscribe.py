"""Prints every firing of every job with a plain NATS client: pip install nats-py msgpack

python examples/subscribe.py nats://127.0.0.1 [POSITION]
"""

import asyncio
import sys

import msgpack  # type: ignore[import-untyped]
import nats
from nats.js.api import ConsumerConfig, DeliverPolicy


async def main(url: str, after: int) -> None:
    connection = await nats.connect(url)
    start = ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=after + 1)
    firings = await connection.jetstream().subscribe("xjob.events.0.*.*.firing", ordered_consumer=True, config=start)
    async for message in firings.messages:
        _version, job, _unit, _writer, _seq, _time, body = msgpack.unpackb(message.data)
        firing = body["rule_fired"]
        print(message.metadata.sequence.stream, job, firing["rule"], firing["value"], sep="\t", flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 0))
