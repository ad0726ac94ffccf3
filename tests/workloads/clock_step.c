/* Preloaded, this sets a process's wall clock $CLOCK_AHEAD seconds ahead, and an hour back once the file $CLOCK_STEP exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    const char *step = getenv("CLOCK_STEP"), *ahead = getenv("CLOCK_AHEAD");
    if (clock == CLOCK_REALTIME && step && access(step, F_OK) == 0) time->tv_sec -= 3600;
    if (clock == CLOCK_REALTIME && ahead) time->tv_sec += atol(ahead);
    return failed;
}
