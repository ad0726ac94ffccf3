//! Internal to xjob: how to speak to other batch systems.
