/* push-stream-c rate SECONDS: pushes a million numbered values a second, and prints how many it dropped.
 * push-stream-c spikes COUNT: pushes the wall clock in seconds and then 0, after pauses of uneven length. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xjob.h>

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words) {
    if (count != 3) errx(2, "usage: push-stream-c rate SECONDS | spikes COUNT");
    xjob_metric gauge = xjob_gauge("value");
    long size = atol(words[2]);
    if (!strcmp(words[1], "rate")) {
        double began = now(CLOCK_MONOTONIC);
        for (long value = 1; value <= size * 1000000; value++) {
            xjob_push(gauge, value);
            while (value % 1000 == 0 && now(CLOCK_MONOTONIC) - began < value / 1e6) usleep(200);
        }
        printf("%lu\n", (unsigned long)xjob_dropped());
        return 0;
    }
    sleep(1);
    for (long spike = 0; spike < size; spike++) {
        /* After the longest pause the supervisor has stopped looking, and must be woken. */
        usleep(spike % 50 ? 11000 + random() % 20000 : 400000);
        xjob_push(gauge, now(CLOCK_REALTIME));
        xjob_push(gauge, 0);
    }
    return 0;
}
