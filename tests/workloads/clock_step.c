/* Preloaded, this sets a process's wall clock an hour back once the file $CLOCK_STEP exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access(getenv("CLOCK_STEP"), F_OK) == 0) time->tv_sec -= 3600;
    return failed;
}
