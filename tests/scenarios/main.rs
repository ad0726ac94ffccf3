//! Scenarios on the real binary, with real processes, a real nats-server and others' readers.

mod accuracy;
mod buffers;
mod cgroups;
mod crashes;
mod placement;
mod site;
mod steering;
mod submit;
mod workflows;
mod exports;
mod faults;
mod inspect;
mod metrics;
#[path = "../support/nats.rs"]
mod nats;
mod paraver;
mod rules;
mod sdk;
mod sources;
mod subscriptions;
mod transparency;
mod traps;
mod units;
mod usage;
mod views;
mod world;
