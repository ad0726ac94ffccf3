//! Scenarios on the real binary, with real processes, a real nats-server and others' readers.

mod accounts;
mod accuracy;
mod buffers;
mod cgroups;
mod crashes;
mod exports;
mod faults;
mod http;
mod identity;
mod inspect;
mod lab;
mod metrics;
#[path = "../support/nats.rs"]
mod nats;
mod paraver;
mod placement;
mod rights;
mod rules;
mod sdk;
mod site;
mod sources;
mod steering;
mod submit;
mod subscriptions;
mod transparency;
mod traps;
mod units;
mod usage;
mod views;
mod workflows;
mod world;
