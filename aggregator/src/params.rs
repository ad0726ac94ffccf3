//! A job's parameters: named values that its applications read.

use std::collections::{BTreeMap, VecDeque};

use xjob_schemas::{Body, Filter, JobId, Message, Stream, Topic, WriterId};

/// How many writers are remembered, so that an event which is in the log twice counts once.
const WRITERS_KEPT: usize = 256;

#[derive(Debug, Default)]
pub struct Params {
    pub values: BTreeMap<String, String>,
    writers: VecDeque<WriterId>,
}

impl Params {
    pub const MOST: usize = 256;
    pub const VALUE_BYTES: usize = 1024;

    pub fn filter(job: JobId) -> Filter {
        Filter::unit(Stream::Events, job, 0).about(Topic::Param)
    }

    /// The error is the cause.
    pub fn check(name: &str, value: Option<&str>) -> Result<(), String> {
        let is_value = |value: &str| value.len() <= Self::VALUE_BYTES && !value.contains('\0');
        if !xjob_expr::is_metric_name(name) {
            Err(xjob_expr::NAME_RULE.into())
        } else if !value.is_none_or(is_value) {
            Err("a parameter's value has at most 1,024 bytes, and no zero byte".into())
        } else {
            Ok(())
        }
    }

    pub fn has_room_for(&self, name: &str) -> bool {
        self.values.len() < Self::MOST || self.values.contains_key(name)
    }

    /// Returns the name and its new value, unless the message is a repeat or past a limit.
    pub fn apply<'a>(&mut self, message: &'a Message) -> Option<(&'a str, Option<&'a str>)> {
        let Body::ParamSet { name, value } = &message.body else { return None };
        if self.writers.contains(&message.writer) || Self::check(name, value.as_deref()).is_err() {
            return None;
        }
        self.writers.truncate(WRITERS_KEPT);
        self.writers.push_front(message.writer);
        match value {
            Some(_) if !self.has_room_for(name) => return None,
            Some(value) => _ = self.values.insert(name.clone(), value.clone()),
            None => _ = self.values.remove(name)?,
        }
        Some((name, value.as_deref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_what_is_past_a_limit_change_nothing() {
        let mut params = Params::default();
        let mut takes = |writer, name: &str, value: Option<&str>| {
            let body = Body::ParamSet { name: name.into(), value: value.map(Into::into) };
            params.apply(&Message::lone(xjob_schemas::node_id("n"), 0, writer, 0, body)).is_some()
        };
        assert!(takes(1, "a", Some("old")) && takes(2, "a", Some("new")));
        assert!(!takes(1, "a", Some("old")));
        assert!(!takes(3, "a", Some(&"x".repeat(1025))) && !takes(4, "a b", Some("")));
        assert_eq!((5..400).filter(|&n| takes(n, &format!("p{n}"), Some(""))).count(), 255);
        assert!(takes(400, "p5", None) && !takes(401, "p5", None) && takes(402, "b", Some("")));
        assert_eq!((params.values.len(), params.values["a"].as_str()), (256, "new"));
    }
}
