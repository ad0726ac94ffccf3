//! Named values that running applications read.
