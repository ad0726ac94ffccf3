"""pip install ./sdk/python && xjob run -- python examples/push.py"""

import xjob

loss = xjob.gauge("loss")
steps = xjob.counter("steps", description="Batches done")
for epoch in range(3):
    with xjob.region("epoch"):
        loss.set(0.5**epoch)
        steps.add(1)
