//! MPI programs, and launchers of the user.
