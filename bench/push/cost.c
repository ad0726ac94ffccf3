/* push-cost-c BURSTS CALLS push|clock|udp PORT: prints the mean nanoseconds of a call. */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <xjob.h>

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int main(int count, char **words) {
    if (count != 5) errx(2, "usage: push-cost-c BURSTS CALLS push|clock|udp PORT");
    if (!xjob_in_job()) errx(1, "not in a job");
    int bursts = atoi(words[1]), calls = atoi(words[2]), udp = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in sink = {
        .sin_family = AF_INET, .sin_port = htons(atoi(words[4])), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (connect(udp, (struct sockaddr *)&sink, sizeof sink)) err(1, "connect");

    static const char line[] = "value:0.25|g";
    xjob_metric gauge = xjob_gauge("value");
    int64_t spent = 0;
    for (int burst = 0; burst < bursts; burst++) {
        int64_t began = now();
        if (!strcmp(words[3], "push")) {
            for (int call = 0; call < calls; call++) xjob_push(gauge, call);
        } else if (!strcmp(words[3], "clock")) {
            for (int call = 0; call < calls; call++) now();
        } else {
            for (int call = 0; call < calls; call++)
                if (send(udp, line, sizeof line - 1, 0) < 0) err(1, "send");
        }
        spent += now() - began;
        usleep(20000);
    }
    if (xjob_dropped()) errx(1, "pushes were dropped");
    printf("%f\n", (double)spent / bursts / calls);
    return 0;
}
