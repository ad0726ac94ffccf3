// An MPI program. Each rank prints what it knows, once all have talked; then one may misbehave.
//
//   ranks [abort|crash|exit|quit RANK | read | wait]
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void say_signal(int signal) {
    (void)signal;
    if (write(1, "signal\n", 7) < 0) _exit(1);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int rank, size, sum, local, neighbours, *shared;
    MPI_Comm node;
    MPI_Win window;
    MPI_Aint bytes;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    // The first rank of each node writes its number into memory that the others there read.
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local);
    MPI_Comm_size(node, &neighbours);
    MPI_Win_allocate_shared(local ? 0 : sizeof(int), 1, MPI_INFO_NULL, node, &shared, &window);
    MPI_Win_shared_query(window, 0, &bytes, &(int){0}, &shared);
    if (!local) *shared = rank;
    MPI_Barrier(node);
    signal(SIGUSR1, say_signal);
    printf("rank %d=%s of %d sum %d on %s with %d from %d\n", rank, getenv("XJOB_RANK"), size, sum,
           getenv("XJOB_NODE"), neighbours, *shared);
    fflush(stdout);
    MPI_Win_free(&window);
    MPI_Barrier(MPI_COMM_WORLD);

    if (!strcmp(mode, "read")) {
        char line[64] = "";
        if (!rank && scanf("%63s", line) != 1) return 1;
        MPI_Bcast(line, sizeof line, MPI_CHAR, 0, MPI_COMM_WORLD);
        printf("rank %d heard %s\n", rank, line);
    } else if (argc > 2 && atoi(argv[2]) == rank) {
        if (!strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(mode, "crash")) raise(SIGKILL);
        return strcmp(mode, "quit") ? 3 : 0;
    } else if (*mode) {
        for (alarm(120);;) pause();
    }
    return MPI_Finalize();
}
