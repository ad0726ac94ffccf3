//! Named values that running applications read.

use std::collections::BTreeMap;

use anyhow::Result;
use xjob_aggregator::Params;
use xjob_node::Outage;
use xjob_schemas::{Body, JobId, Message};
use xjob_store::{Error, Position, Record};

use crate::Service;

pub fn check(name: &str, value: Option<&str>) -> crate::limits::Checked {
    Params::check(name, value)
}

fn missing(job: JobId, name: &str) -> Error {
    Error::refused(404, format!("job {job} has no parameter {name:?}"))
}

impl Service {
    fn fold_params(&self, job: JobId) -> Result<Params> {
        let mut params = Params::default();
        for entry in self.log().replay(Params::filter(job), Position::START)? {
            let _ = Message::decode(&entry?.payload).map(|message| _ = params.apply(&message));
        }
        Ok(params)
    }

    pub fn params(&self, job: JobId) -> Result<BTreeMap<String, String>> {
        Ok(self.fold_params(job)?.values)
    }

    pub fn param(&self, job: JobId, name: &str) -> Result<String> {
        Ok(self.params(job)?.remove(name).ok_or_else(|| missing(job, name))?)
    }

    /// No value takes it away.
    pub fn set_param(&self, job: JobId, name: &str, value: Option<&str>) -> Result<()> {
        check(name, value).map_err(|cause| Error::refused(400, cause))?;
        let params = self.fold_params(job)?;
        if value.is_none() && !params.values.contains_key(name) {
            return Err(missing(job, name).into());
        } else if !params.has_room_for(name) {
            let cause = format!("a job can have at most {} parameters", Params::MOST);
            return Err(Error::refused(409, cause).into());
        }
        let body = Body::ParamSet { name: name.into(), value: value.map(Into::into) };
        let record = [Record::from(&xjob_node::lone(job, 0, body))];
        Ok(Outage::ride(|| self.log().append(&record))?)
    }
}
