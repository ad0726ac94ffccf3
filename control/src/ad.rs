//! The attributes that expressions and policies read of a node and of a job.

use std::borrow::Cow;

use xjob_expr::Ad;
use xjob_schemas::{Amount, Attribute, Attributes, Nanos, NodeReport, SECOND, SUPPLIED};

use crate::Node;

const MIB: i64 = 1 << 20;
const TEN_YEARS_MINUTES: i64 = 10 * 365 * 24 * 60;

pub struct NodeAd<'a> {
    pub node: &'a Node,
    pub report: Option<&'a NodeReport>,
    /// What no job has taken.
    pub free: &'a Amount,
}

/// What a name of the Glue schema is called here.
fn unglued(name: &str) -> Option<&'static str> {
    Some(match name.strip_prefix("glue")? {
        "ceuniqueid" | "ceinfohostname" | "hostname" => "name",
        "cestatefreecpus" | "cestatefreejobslots" => "freecpus",
        "ceinfototalcpus" | "hostarchitecturesmpsize" => "cpus",
        "cestaterunningjobs" | "cestatetotaljobs" => "jobs",
        "hostmainmemoryramsize" => "memory",
        "hostmainmemoryramavailable" => "availablememory",
        "hostprocessorloadlast1min" => "load",
        "hostapplicationsoftwareruntimeenvironment" | "hostapplicationrte" => "software",
        "hostarchitectureplatformtype" => "arch",
        "hostoperatingsystemname" => "opsysname",
        "hostoperatingsystemrelease" => "opsysversion",
        "hostprocessormodel" => "cpumodel",
        "hostprocessorclockspeed" => "cpumhz",
        "sitename" | "siteuniqueid" => "site",
        _ => return None,
    })
}

impl NodeAd<'_> {
    fn supplied(&self, name: &str) -> Option<Attribute> {
        let (all, free) = (&self.node.capacity, self.free);
        Some(Attribute::Integer(match name {
            "name" => return Some(Attribute::Text(self.node.spec.name.clone())),
            "load" => return self.report?.load.map(Attribute::Real),
            "diskused" => return self.report?.disk_used.map(Attribute::Real),
            "cpus" => all.cpus,
            "freecpus" => free.cpus.max(0),
            "memory" => all.memory_bytes / MIB,
            "freememory" => free.memory_bytes / MIB,
            "availablememory" => self.report?.memory_available_bytes? / MIB,
            "gpus" => all.gpus,
            "freegpus" => free.gpus,
            "jobs" => self.node.holds.len() as i64,
            _ => match name.strip_prefix("free").filter(|name| all.others.contains_key(*name)) {
                Some(name) => free.other(name),
                None => *all.others.get(name)?,
            },
        }))
    }

    /// The Glue names that stand for no attribute of ours.
    fn glue(&self, name: &str) -> Option<Attribute> {
        Some(match name.strip_prefix("glue")? {
            "cestatestatus" => {
                Attribute::Text(if self.node.drained { "Draining" } else { "Production" }.into())
            }
            "cestatewaitingjobs" => Attribute::Integer(0),
            "cestateestimatedresponsetime" | "cestateworstresponsetime" => {
                Attribute::Integer(if self.free.cpus > 0 { 0 } else { 60 })
            }
            "cepolicymaxcputime" | "cepolicymaxwallclocktime" => {
                Attribute::Integer(TEN_YEARS_MINUTES)
            }
            "hostnetworkadapteroutboundip" => Attribute::Bool(true),
            _ => return None,
        })
    }

    /// All but the Glue names.
    pub fn attributes(&self) -> Attributes {
        let mut all = self.report.map(|report| report.attributes.clone()).unwrap_or_default();
        all.extend(self.node.spec.offer.attributes.clone());
        let counted =
            self.node.capacity.others.keys().flat_map(|name| [name.clone(), format!("Free{name}")]);
        let names = SUPPLIED.map(String::from).into_iter().chain(counted);
        all.extend(
            names.filter_map(|name| self.supplied(&name.to_lowercase()).map(|value| (name, value))),
        );
        all
    }
}

impl Ad for NodeAd<'_> {
    fn get(&self, name: &str) -> Option<Cow<'_, Attribute>> {
        self.supplied(name)
            .map(Cow::Owned)
            .or_else(|| Ad::get(&self.node.spec.offer.attributes, name))
            .or_else(|| Ad::get(&self.report?.attributes, name))
            .or_else(|| self.get(unglued(name)?))
            .or_else(|| self.glue(name).map(Cow::Owned))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct JobAd<'a> {
    pub owner: &'a str,
    pub cpus: i64,
    pub memory_bytes: i64,
    pub gpus: i64,
    pub time_limit: Option<Nanos>,
    pub units: u32,
}

impl JobAd<'_> {
    pub(crate) const NAMES: [&'static str; 6] =
        ["owner", "requestcpus", "requestmemory", "requestgpus", "timelimit", "units"];
}

impl Ad for JobAd<'_> {
    fn get(&self, name: &str) -> Option<Cow<'_, Attribute>> {
        Some(Cow::Owned(Attribute::Integer(match name {
            "owner" => return Some(Cow::Owned(Attribute::Text(self.owner.into()))),
            "requestcpus" => self.cpus,
            "requestmemory" => self.memory_bytes / MIB,
            "requestgpus" => self.gpus,
            "timelimit" => self.time_limit? / SECOND,
            "units" => self.units.into(),
            _ => return None,
        })))
    }
}
