//! Scenarios on the real binary, with real processes, a real nats-server and others' readers.

mod accuracy;
mod cgroups;
mod exports;
mod faults;
mod inspect;
#[path = "../support/nats.rs"]
mod nats;
mod paraver;
mod transparency;
mod traps;
mod units;
mod usage;
mod world;
