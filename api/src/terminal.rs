//! Connects a front to an interactive job.
