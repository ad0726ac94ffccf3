//! The sensors and derived metrics in use on a node, and what they have measured.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xjob_aggregator::Scripts;
use xjob_expr::Ad;
use xjob_expr::lua::{Derived, Failure, Sensor};
use xjob_schemas::{Attribute, Attributes, Nanos, Offer, ScriptChange, ScriptKind, seconds};

use super::files;

const WINDOW_VALUES: usize = 1000;
/// A value is withdrawn this long after the next was due, as when a file does not answer.
const OVERDUE: Duration = Duration::from_secs(60);

/// What one script has returned last.
#[derive(Clone)]
pub(super) struct Reading {
    pub values: Attributes,
    pub expires: Instant,
}

fn duration(time: Nanos) -> Duration {
    Duration::from_nanos(time as u64)
}

/// The values of a derived metric's input, with when each came by both clocks. A new version with the same input keeps them.
#[derive(Default)]
struct Window {
    input: String,
    values: VecDeque<(Instant, Nanos, Attribute)>,
    has_changed: bool,
}

enum Code {
    Sensor(Sensor, Instant),
    Derived(Derived),
}

struct Instrument {
    id: u64,
    kind: ScriptKind,
    source: Arc<str>,
    /// Until it is loaded, there is none.
    code: Option<Code>,
    window: Window,
}

/// The node as scripts see it.
struct Known {
    /// What its agent offers, and what it said in its last report.
    fixed: Attributes,
    own: Attributes,
    /// By script.
    readings: BTreeMap<String, Reading>,
}

impl Ad for Known {
    fn get(&self, name: &str) -> Option<Cow<'_, Attribute>> {
        let measured = self.readings.values().map(|reading| &reading.values);
        [&self.fixed, &self.own]
            .into_iter()
            .chain(measured)
            .find_map(|values| Ad::get(values, name))
    }
}

pub(super) struct Instruments {
    node: String,
    folder: PathBuf,
    in_use: BTreeMap<String, Instrument>,
    known: Known,
}

impl Instruments {
    pub(super) fn new(node: &str, offer: &Offer, folder: PathBuf) -> Self {
        let mut fixed = offer.attributes.clone();
        fixed.insert("Name".into(), Attribute::Text(node.into()));
        let known = Known { fixed, own: Attributes::new(), readings: BTreeMap::new() };
        Self { node: node.into(), folder, in_use: BTreeMap::new(), known }
    }

    pub(super) fn follow(&mut self, scripts: &Scripts) {
        let mut before = std::mem::take(&mut self.in_use);
        for (name, script) in
            scripts.by_name.iter().filter(|(_, script)| script.kind != ScriptKind::Policy)
        {
            let Some(version) = script.usable().next_back() else { continue };
            let instrument = match before.remove(name) {
                Some(same) if same.id == version.id => same,
                other => Instrument {
                    id: version.id,
                    kind: script.kind,
                    source: version.source.clone(),
                    code: None,
                    window: other.map(|other| other.window).unwrap_or_default(),
                },
            };
            self.in_use.insert(name.clone(), instrument);
        }
        self.known.readings.retain(|name, _| self.in_use.contains_key(name));
    }

    pub(super) fn note_own(&mut self, own: Attributes) {
        self.note(&own);
        self.known.own = own;
    }

    fn note(&mut self, values: &Attributes) {
        for window in self.in_use.values_mut().map(|instrument| &mut instrument.window) {
            if let Some(value) = Ad::get(values, &window.input) {
                window.values.drain(..(window.values.len() + 1).saturating_sub(WINDOW_VALUES));
                window.values.push_back((Instant::now(), crate::now(), value.into_owned()));
                window.has_changed = true;
            }
        }
    }

    /// When a sensor is next to run.
    pub(super) fn due(&self) -> Option<Instant> {
        let due = |instrument: &Instrument| match instrument.code {
            Some(Code::Sensor(_, due)) => Some(due),
            _ => None,
        };
        self.in_use.values().filter_map(due).min()
    }

    /// Loads what is new, then runs the sensors that are due, then the metrics whose windows have
    /// changed. It stops at the first failure.
    pub(super) fn work(&mut self) -> Option<ScriptChange> {
        let names = Vec::from_iter(self.in_use.keys().cloned());
        [Self::load, Self::sense, Self::derive].into_iter().find_map(|step| {
            names.iter().find_map(|name| {
                let cause = step(self, name).err()?.to_string();
                let (id, node) = (self.in_use[name].id, Some(self.node.clone()));
                Some(ScriptChange::Failed { id, name: name.clone(), node, cause })
            })
        })
    }

    fn load(&mut self, name: &str) -> Result<(), Failure> {
        let Some(Instrument { kind, source, code: code @ None, window, .. }) =
            self.in_use.get_mut(name)
        else {
            return Ok(());
        };
        *code = Some(if *kind == ScriptKind::Sensor {
            *window = Window::default();
            Code::Sensor(Sensor::new(source)?, Instant::now())
        } else {
            let derived = Derived::new(source)?;
            window.values.retain(|_| window.input == derived.input);
            (window.input, window.has_changed) = (derived.input.clone(), true);
            Code::Derived(derived)
        });
        Ok(())
    }

    fn sense(&mut self, name: &str) -> Result<(), Failure> {
        let Some(Instrument { code: Some(Code::Sensor(sensor, due)), .. }) =
            self.in_use.get_mut(name)
        else {
            return Ok(());
        };
        if *due <= Instant::now() {
            let values = sensor.sense(name, &self.known, |file| files::read(&self.folder, file))?;
            // From its end, so that a slow one cannot keep the thread busy.
            *due = Instant::now() + duration(sensor.interval);
            let due = *due;
            self.publish(name, values, due);
        }
        Ok(())
    }

    fn derive(&mut self, name: &str) -> Result<(), Failure> {
        let Some(Instrument { code: Some(Code::Derived(derived)), window, .. }) =
            self.in_use.get_mut(name)
        else {
            return Ok(());
        };
        let length = duration(derived.window);
        let old = window.values.partition_point(|(came, ..)| came.elapsed() > length);
        window.values.drain(..old);
        if window.values.is_empty() {
            self.known.readings.remove(name);
        } else if std::mem::take(&mut window.has_changed) || old > 0 {
            let values = window.values.iter().map(|(_, time, value)| (seconds(*time), value));
            let values = derived.derive(name, &self.known, values)?;
            self.publish(name, values, Instant::now() + length);
        }
        Ok(())
    }

    /// A script does not replace what the agent itself says of the node.
    fn publish(&mut self, name: &str, values: Vec<(String, Attribute)>, due: Instant) {
        let is_free = |name: &str| {
            [&self.known.fixed, &self.known.own]
                .iter()
                .all(|own| Ad::get(*own, &name.to_lowercase()).is_none())
        };
        let values = values.into_iter().filter(|(name, _)| is_free(name)).collect();
        self.note(&values);
        self.known.readings.insert(name.into(), Reading { values, expires: due + OVERDUE });
    }

    pub(super) fn readings(&self) -> Vec<Reading> {
        self.known.readings.values().cloned().collect()
    }
}
