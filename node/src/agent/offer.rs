//! What a node publishes of itself for matchmaking.

mod data;
mod gpus;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xjob_collectors::{Occupants, Platform};
use xjob_schemas::{Attribute, Attributes, Holdings, MOST_RESOURCES, Offer};

const OFFER_BYTES: usize = 16 << 10;
const MOST_ATTRIBUTES: usize = 128;
/// Those that the agent keeps up to date, and those of a job, which a node's would hide.
const TAKEN: &str =
    "otherload idleseconds owner requestcpus requestmemory requestgpus timelimit units";
const KEYWORDS: &str =
    "true false undefined error is isnt my self other target parent root toplevel";

/// What the agent was told to offer.
#[derive(Clone, Default)]
pub struct OfferOptions {
    pub site: Option<String>,
    pub labels: Vec<String>,
    pub software: Vec<String>,
    /// They replace those that the agent finds by itself.
    pub attributes: Vec<(String, Attribute)>,
    pub gpus: Option<u32>,
    pub resources: Vec<(String, u32)>,
    /// Absolute, and with no colon.
    pub data: Vec<PathBuf>,
}

impl OfferOptions {
    /// For a pilot, which has its cluster's attributes and no GPU.
    pub fn of_cluster(attributes: &Attributes) -> Self {
        let mut options = Self { gpus: Some(0), ..Self::default() };
        for (name, value) in attributes {
            match name.to_ascii_lowercase().as_str() {
                "site" => options.site = words(value).pop(),
                "labels" => options.labels = words(value),
                "software" => options.software = words(value),
                _ => options.attributes.push((name.clone(), value.clone())),
            }
        }
        options
    }

    /// Whether an agent could publish them.
    pub fn check(&self) -> Result<()> {
        offer(self, &gpus::Gpus::default()).map(drop)
    }
}

fn words(value: &Attribute) -> Vec<String> {
    match value {
        Attribute::Text(text) => vec![text.clone()],
        Attribute::List(items) => items.iter().flat_map(words).collect(),
        Attribute::Bool(truth) => vec![truth.to_string()],
        Attribute::Integer(number) => vec![number.to_string()],
        Attribute::Real(number) => vec![number.to_string()],
    }
}

pub(super) struct Offering {
    /// For `node_joined`.
    pub offer: Offer,
    /// What `CUDA_VISIBLE_DEVICES` calls each GPU, in the order of a slot's bits.
    pub devices: Vec<String>,
    /// For the environment of every unit.
    pub variables: Vec<(String, String)>,
    changing: Arc<Mutex<Attributes>>,
    data: data::Data,
}

impl Offering {
    pub(super) fn new(agent: &super::AgentOptions) -> Result<Self> {
        let (options, timeout) = (&agent.offer, Duration::from_nanos(agent.timeout as u64));
        let gpus = gpus::find(options.gpus)?;
        let offer = offer(options, &gpus)?;
        let mut variables = Vec::new();
        if !options.data.is_empty() {
            let folders = std::env::join_paths(&options.data)?;
            variables.push(("XJOB_DATA".into(), folders.to_string_lossy().into()));
        }
        // On its submitter's own machine a unit keeps the submitter's numbering.
        let order = gpus.order.filter(|_| !agent.on_demand);
        variables.extend(order.map(|order| (gpus::ORDER.into(), order)));
        let period = (timeout / 20).clamp(Duration::from_millis(500), Duration::from_secs(2));
        Ok(Self {
            offer,
            devices: gpus.devices,
            variables,
            changing: watch_occupants(period)?,
            data: data::Data::watch(options.data.clone(), timeout / 3)?,
        })
    }

    /// For each report. It never blocks.
    pub(super) fn changing(&mut self) -> Attributes {
        self.changing.lock().map(|changing| changing.clone()).unwrap_or_default()
    }

    /// If they are to be published now, as they are after a join. It never blocks.
    pub(super) fn holdings(&mut self, joins: bool) -> Option<Holdings> {
        self.data.due(joins)
    }
}

fn texts(texts: &[String]) -> Attribute {
    Attribute::List(texts.iter().cloned().map(Attribute::Text).collect())
}

fn found(options: &OfferOptions, gpus: &gpus::Gpus) -> Attributes {
    let (platform, host) = (Platform::read(), nix::unistd::gethostname().ok());
    let text = |text: Option<String>| text.map(Attribute::Text);
    let found = [
        ("Host", text(host.and_then(|host| host.into_string().ok()))),
        ("Site", text(options.site.clone())),
        ("Labels", Some(texts(&options.labels))),
        ("Software", Some(texts(&options.software))),
        ("Arch", text(Some(std::env::consts::ARCH.into()))),
        ("OpSys", text(Some("LINUX".into()))),
        ("OpSysName", text(platform.system)),
        ("OpSysVersion", text(platform.system_version)),
        ("Kernel", text(platform.kernel)),
        ("CpuModel", text(platform.cpu_model)),
        ("CpuMhz", platform.cpu_mhz.map(Attribute::Integer)),
        ("CpuFlags", platform.cpu_flags.as_deref().map(texts)),
        ("GpuModel", text(gpus.model.clone())),
        ("GpuMemory", gpus.memory_bytes.map(|bytes| Attribute::Integer(bytes >> 20))),
    ];
    found.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

fn offer(options: &OfferOptions, gpus: &gpus::Gpus) -> Result<Offer> {
    ensure!(
        options.attributes.len() <= MOST_ATTRIBUTES,
        "give at most {MOST_ATTRIBUTES} of --attribute"
    );
    ensure!(
        options.resources.len() <= MOST_RESOURCES,
        "give at most {MOST_RESOURCES} of --resource"
    );
    let (mut attributes, mut resources) = (found(options, gpus), BTreeMap::new());
    let mut given = BTreeSet::new();
    let mut take = |name: &str| {
        let lower = name.to_ascii_lowercase();
        let is_among = |names: &str| names.split(' ').any(|other| other == lower);
        let is_supplied = xjob_schemas::SUPPLIED.iter().any(|own| own.eq_ignore_ascii_case(name));
        ensure!(!is_supplied && !is_among(TAKEN), "the attribute {name} is one that xjob supplies");
        ensure!(!is_among(KEYWORDS), "{name} is a word of the expression language");
        ensure!(
            !is_among("site labels software"),
            "{name} is given with --site, --label or --software"
        );
        ensure!(given.insert(lower), "the attribute {name} is given twice");
        Ok(())
    };
    for (name, value) in &options.attributes {
        take(name)?;
        attributes.retain(|other, _| !other.eq_ignore_ascii_case(name));
        attributes.insert(name.clone(), value.clone());
    }
    for (name, count) in &options.resources {
        for name in [name, &format!("Free{name}")] {
            take(name)?;
            let is_new = attributes.keys().all(|other| !other.eq_ignore_ascii_case(name));
            ensure!(is_new, "the attribute {name} is one that xjob supplies");
        }
        resources.insert(name.to_ascii_lowercase(), *count);
    }
    let offer = Offer { gpus: gpus.devices.len() as u32, resources, attributes, outpost: None };
    let bytes = rmp_serde::to_vec_named(&offer)?.len();
    ensure!(bytes <= OFFER_BYTES, "the node's attributes take {bytes} bytes, and may take 16 KiB");
    Ok(offer)
}

fn watch_occupants(period: Duration) -> Result<Arc<Mutex<Attributes>>> {
    let attributes = |occupants: &Occupants| {
        let load = occupants.load().map(|load| Attribute::Real((load * 100.0).round() / 100.0));
        let idle = Attribute::Integer(occupants.idle().as_secs() as i64);
        let load = load.map(|load| ("OtherLoad".into(), load));
        load.into_iter().chain([("IdleSeconds".into(), idle)]).collect::<Attributes>()
    };
    let mut occupants = Occupants::watch();
    let latest = Arc::new(Mutex::new(attributes(&occupants)));
    let shared = Arc::downgrade(&latest);
    let watch = move || -> Option<()> {
        loop {
            std::thread::sleep(period);
            occupants.look();
            *shared.upgrade()?.lock().ok()? = attributes(&occupants);
        }
    };
    std::thread::Builder::new()
        .name("occupants".into())
        .spawn(watch)
        .context("cannot start a thread")?;
    Ok(latest)
}
