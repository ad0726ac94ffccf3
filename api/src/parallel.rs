//! What the units of a parallel job ask of each other.
