//! Interactive jobs.
