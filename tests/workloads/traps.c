/* Programs that set one trap each for a job monitor, and two tools for the tests.
 * Where a mode says "holds", it prints "ready" and goes on when its standard input closes. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void hold(void) {
    char byte;
    if (write(1, "ready\n", 6) < 0) _exit(70);
    while (read(0, &byte, 1) > 0) {}
}

static void burn(long ms) {
    struct timespec t;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    while (t.tv_sec * 1000 + t.tv_nsec / 1000000 < ms);
}

static void touch(long mib) {
    memset(mmap(NULL, mib << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, mib << 20);
}

static void reap(void) { while (wait(NULL) > 0) {} }

static void in_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
}

static void *outlive_main(void *unused) {
    prctl(PR_SET_NAME, "worker");
    touch(64);
    burn(50);
    hold();
    exit(7);
}

static void *fork_a_child(void *unused) {
    if (fork() == 0) { prctl(PR_SET_NAME, "of-worker"); hold(); _exit(0); }
    reap();
    exit(0);
}

static void *exec_a_shell(void *unused) {
    execlp("sh", "sh", "-c", "exit 5", NULL);
    exit(70);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    long n = argc > 2 ? atol(argv[2]) : 0;

    if (!strcmp(mode, "can-perf")) {
        struct perf_event_attr dummy = {.type = PERF_TYPE_SOFTWARE, .size = sizeof dummy, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1};
        return syscall(SYS_perf_event_open, &dummy, 0, -1, -1, 0) < 0;
    } else if (!strcmp(mode, "deny-perf")) {
        /* Runs a command without the calls of ours that Docker's default filter refuses, or once did. */
        struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 3, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 2, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kcmp, 1, 0),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        };
        struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 70;
        execvp(argv[2], argv + 2);
        return 70;
    } else if (!strcmp(mode, "signals")) {
        /* Prints the number of each signal that it gets, and ends at SIGUSR2. */
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        dprintf(1, "ready\n");
        for (int got; (got = sigwaitinfo(&all, NULL)) != SIGUSR2;)
            if (got > 0) dprintf(1, "got %d\n", got);
    } else if (!strcmp(mode, "main-exits")) {
        in_thread(outlive_main);
        pthread_exit(NULL);
    } else if (!strcmp(mode, "thread-forks")) {
        in_thread(fork_a_child);
        for (;;) pause();
    } else if (!strcmp(mode, "thread-execs")) {
        in_thread(exec_a_shell);
        for (;;) pause();
    } else if (!strcmp(mode, "undumpable")) {
        prctl(PR_SET_DUMPABLE, 0);
        if (fork() == 0) { touch(64); burn(50); hold(); _exit(0); }
        reap();
    } else if (!strcmp(mode, "vfork")) {
        /* Holds in a child that borrows its parent's N MiB. */
        touch(n);
        if (vfork() == 0) { hold(); _exit(0); }
    } else if (!strcmp(mode, "page-cache")) {
        /* Holds with a mapped file read through, and nothing of its own. */
        int file = open(argv[2], O_RDONLY);
        long size = lseek(file, 0, SEEK_END);
        mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
        hold();
    } else if (!strcmp(mode, "faults")) {
        /* Children that each fault on N pages, and are waited for. */
        for (int i = 0; i < 20; i++) {
            if (fork() == 0) {
                volatile char *pages = mmap(NULL, n * getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                madvise((void *)pages, n * getpagesize(), MADV_NOHUGEPAGE);
                for (long page = 0; page < n; page++) pages[page * getpagesize()] = 1;
                _exit(0);
            }
            reap();
        }
    } else if (!strcmp(mode, "parallel-storm")) {
        /* Four workers fork N children each, so that records are written on all CPUs at once. */
        for (int worker = 0; worker < 4; worker++)
            if (fork() == 0) {
                for (long i = 0; i < n; i++) { if (fork() == 0) _exit(0); reap(); }
                _exit(0);
            }
        reap();
    } else if (!strcmp(mode, "reuse")) {
        /* Three children in turn get the same pid. Child I is named "holderI", uses I x N ms, and exits with I. */
        pid_t pid = 0;
        for (int i = 1; i <= 3; i++) {
            struct clone_args how = {.exit_signal = SIGCHLD, .set_tid = pid ? (unsigned long)&pid : 0, .set_tid_size = pid != 0};
            if ((pid = syscall(SYS_clone3, &how, sizeof how)) < 0) return 70;
            if (pid == 0) {
                char name[] = {'h', 'o', 'l', 'd', 'e', 'r', '0' + i, 0};
                prctl(PR_SET_NAME, name);
                burn(i * n);
                _exit(i);
            }
            reap();
        }
    } else {
        return 64;
    }
    return 0;
}
