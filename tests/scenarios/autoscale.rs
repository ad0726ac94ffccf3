//! The example of a service that grows with its load.
