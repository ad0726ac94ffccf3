/* numbers FILE COUNT: pushes 1 to COUNT, and notes in the file that it has begun and what it has pushed. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <xjob.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int file = open(argv[1], O_WRONLY | O_APPEND), count = atoi(argv[2]);
    const char *job = getenv("XJOB_JOB"), *unit = getenv("XJOB_UNIT");
    dprintf(file, "start %s %s %s\n", job, unit, getenv("XJOB_ATTEMPT"));
    for (int number = 1; number <= count; number++) {
        xjob_push(xjob_gauge("number"), number);
        usleep(20000);
    }
    return dprintf(file, "end %s %s %d %d\n", job, unit, count, (int)xjob_dropped()) < 0;
}
