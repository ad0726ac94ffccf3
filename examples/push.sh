#!/bin/sh
# xjob run -- sh examples/push.sh
for loss in 1 0.5 0.25; do
    xjob metric set loss $loss
    xjob metric set steps 1 --add
done
