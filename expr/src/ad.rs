//! What expressions and scripts see of a node or a job.

use std::borrow::Cow;

use xjob_schemas::{Attribute, Attributes};

pub trait Ad {
    /// The name is in lower case.
    fn get(&self, name: &str) -> Option<Cow<'_, Attribute>>;
}

impl Ad for Attributes {
    fn get(&self, name: &str) -> Option<Cow<'_, Attribute>> {
        self.iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| Cow::Borrowed(value))
    }
}
