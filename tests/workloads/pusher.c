/* Pushes known values through the C SDK, also in ways that no program should. */
#define _GNU_SOURCE
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xjob.h>

static void hold(void) {
    char byte;
    if (write(1, "ready\n", 6) < 0) _exit(70);
    while (read(0, &byte, 1) > 0 && byte != '\n') {}
}

static void *work(void *unused) {
    xjob_region_begin("work");
    for (int value = 1; value <= 1000; value++) {
        xjob_push(xjob_counter("steps"), 1);
        xjob_push(xjob_histogram("latency"), value);
    }
    xjob_region_end();
    return NULL;
}

/* Four processes of four threads. The parent has pushed before it forks. */
static void crowd(void) {
    pthread_t threads[4];
    xjob_push(xjob_gauge("pid"), getpid());
    for (int child = 0; child < 3 && fork(); child++) {}
    xjob_push(xjob_gauge("pid"), getpid());
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, work, NULL);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    while (wait(NULL) > 0) {}
}

static void bad(void) {
    static char name[100000];
    xjob_push(xjob_gauge("loss"), 0.5);
    xjob_push(xjob_gauge("loss"), NAN);
    xjob_push(xjob_gauge("loss"), INFINITY);
    xjob_push_text(xjob_gauge("loss"), "low");
    xjob_push(xjob_counter("loss"), 1);
    xjob_push(xjob_counter("steps"), -1);
    xjob_push(xjob_gauge("cpu_s"), 1);
    xjob_push(xjob_gauge(memset(name, 'n', sizeof name - 1)), 1);
    for (int index = 0; index < 1100; index++) {
        sprintf(name, "many%d", index);
        xjob_push(xjob_gauge(name), index);
    }
}

/* 25 processes with 900 series each, all alive at once. */
static void series(void) {
    int done[2], gate[2];
    char name[20];
    if (pipe(done) || pipe(gate)) err(1, "pipe");
    for (int child = 0; child < 25; child++) {
        if (fork()) continue;
        for (int index = 0; index < 900; index++) {
            sprintf(name, "many%d", index);
            xjob_push(xjob_gauge(name), index);
        }
        close(done[1]), close(gate[1]);
        _exit(read(gate[0], name, 1));
    }
    close(done[1]);
    if (read(done[0], name, 1)) err(1, "read");
    hold();
}

/* Overwrites the shared memory's start, where the positions and the first lane are, again and again. */
static void scribble(unsigned seed) {
    char line[500];
    uint64_t *words = NULL;
    xjob_push(xjob_gauge("loss"), 1);
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, "memfd:xjob")) words = (uint64_t *)strtoull(line, NULL, 16);
    if (!words) errx(1, "no shared memory");
    srandom(seed);
    for (uint64_t turn = 1; turn <= 40; turn++) {
        for (int index = 3; index < 30000; index++) words[index] = (uint64_t)random() << 33 >> (random() % 2 * 56) ^ random() % 64;
        /* Sensible positions, so that the records themselves get read. */
        if (turn % 4) words[1] = 1, words[16] = turn * 400;
        else words[1] = words[2] = random();
        usleep(5000);
    }
}

/* Floods a supervisor that the test has stopped. Any system call but these few kills the process. */
static void flood(void) {
    xjob_metric steps = xjob_counter("steps"), loss = xjob_gauge("loss");
    xjob_push(steps, 0);
    hold();
    xjob_push(loss, 0);
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
    struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_write), ALLOW(SYS_exit_group),
                                   ALLOW(SYS_clock_gettime), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) err(1, "seccomp");
    for (int value = 1; value <= 100000; value++) xjob_push(steps, 1), xjob_push(loss, value);
    char line[30];
    _exit(write(1, line, sprintf(line, "%lu\n", (unsigned long)xjob_dropped())) < 0);
}

static void params(void) {
    char mode[6] = "plain";
    xjob_param_text("mode", mode, sizeof mode);
    printf("%g %ld %d %s\n", xjob_param("rate", 0.5), (long)xjob_param_integer("rate", -1), xjob_param_flag("fast", false), mode);
}

/* A child that was forked after the first read prints each change, until "stop" is set. */
static void changes(void) {
    xjob_change change;
    xjob_param("rate", 0);
    if (fork()) exit(wait(NULL) < 0);
    setlinebuf(stdout);
    while (xjob_next_change(&change, 0)) printf("was %s=%s\n", change.name, change.value);
    puts("ready");
    while (xjob_next_change(&change, 90) && strcmp(change.name, "stop"))
        printf("%s=%s\n", change.name, change.is_set ? change.value : "(unset)");
    params();
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "crowd")) crowd();
    else if (!strcmp(mode, "bad")) bad();
    else if (!strcmp(mode, "series")) series();
    else if (!strcmp(mode, "scribble")) scribble(atoi(words[2]));
    else if (!strcmp(mode, "params")) params();
    else if (!strcmp(mode, "changes")) changes();
    else if (!strcmp(mode, "flood")) flood();
    else if (!strcmp(mode, "die")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        xjob_region_begin("open");
        for (int value = 1; value <= 1000; value++) xjob_push(xjob_gauge("x"), value);
        raise(atoi(words[2]));
    } else if (!strcmp(mode, "values")) {
        for (int index = 3; index < count; index++) xjob_push(xjob_gauge(words[2]), atof(words[index]));
    } else errx(2, "unknown mode");
    return 0;
}
