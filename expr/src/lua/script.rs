//! The three kinds of script that administrators load: what each must define, and may return.

use std::ops::RangeInclusive;
use std::time::Duration;

use mlua::{Error, Function, LuaString, Table, Value};
use xjob_schemas::{Attribute, DAY, Nanos, SECOND, ScriptKind, nanos, seconds};

use super::meter::{Limits, charge};
use super::sandbox::{Sandbox, Source};
use super::{Datum, Failure, syntax};
use crate::{Ad, quantity};

const ON_NODES: Limits = Limits { steps: 5_000_000, cpu: Duration::from_secs(2), bytes: 8 << 20 };
const IN_MANAGERS: Limits =
    Limits { steps: 100_000, cpu: Duration::from_millis(200), bytes: 4 << 20 };
/// Of all that one call returns.
const MOST_VALUES: usize = 32;
const VALUE_BYTES: usize = 2048;

/// A script whose top level has run.
struct Loaded {
    sandbox: Sandbox,
    entry: Function,
    /// They show the first and the second source of a call.
    ads: [Table; 2],
}

fn attributes_of(ad: &dyn Ad) -> impl Fn(&str) -> mlua::Result<Option<Attribute>> {
    |name| Ok(ad.get(&name.to_ascii_lowercase()).map(|value| value.into_owned()))
}

impl Loaded {
    fn new(source: &str, entry: &str, limits: Limits, steps: &mut u64) -> Result<Self, Failure> {
        let sandbox = Sandbox::new(limits)?;
        let (entry, ads) = sandbox.run(&[], steps, || {
            let lua = &sandbox.lua;
            sandbox.compile(&syntax::clean(source))?.call::<()>(())?;
            let Value::Function(entry) = lua.globals().raw_get(entry)? else {
                return Err(Error::runtime(format!("it must define a global function `{entry}`")));
            };
            let refuse = sandbox.library("error('attributes cannot be set')")?;
            let ad = |source| {
                let (ad, meta) = (lua.create_table()?, sandbox.reading(source)?);
                meta.raw_set("__newindex", &refuse)?;
                ad.set_metatable(Some(meta)).map(|()| ad)
            };
            Ok((entry, [ad(0)?, ad(1)?]))
        })?;
        Ok(Self { sandbox, entry, ads })
    }

    fn setting(&self, name: &str) -> Result<Datum, Failure> {
        self.sandbox.run(&[], &mut 0, || self.sandbox.lua.globals().raw_get(name))
    }

    /// A number of seconds, or a text such as `"5m"`.
    fn duration(
        &self,
        name: &str,
        usual: Nanos,
        range: RangeInclusive<Nanos>,
    ) -> Result<Nanos, Failure> {
        let time = match self.setting(name)? {
            Datum::Nil => Some(usual),
            Datum::Integer(whole) => whole.checked_mul(SECOND),
            Datum::Real(number) => Some(nanos(number)),
            Datum::Text(text) => quantity::duration(&text),
            _ => None,
        };
        let (least, most) = (seconds(*range.start()), seconds(*range.end()));
        time.filter(|time| range.contains(time))
            .ok_or_else(|| format!("`{name}` must be from {least} to {most} seconds").into())
    }
}

/// `None` for what has no value, such as `0 / 0`.
fn attribute(datum: Datum, bytes: &mut usize) -> Result<Option<Attribute>, String> {
    *bytes += if let Datum::Text(text) = &datum { text.len() + 1 } else { 8 };
    Ok(match datum {
        Datum::Nil => None,
        Datum::Bool(flag) => Some(Attribute::Bool(flag)),
        Datum::Integer(whole) => Some(Attribute::Integer(whole)),
        Datum::Real(number) => number.is_finite().then_some(Attribute::Real(number)),
        Datum::Text(text) => Some(Attribute::Text(text)),
        Datum::List(items) => {
            let items = items.into_iter().filter_map(|item| attribute(item, bytes).transpose());
            Some(Attribute::List(items.collect::<Result<_, _>>()?))
        }
        Datum::Record(_) => return Err("it returned a table of names within a table".into()),
    })
}

/// One value takes the script's name. Those of a table take `NAME_KEY`.
fn published(name: &str, result: Datum) -> Result<Vec<(String, Attribute)>, Failure> {
    let fields = match result {
        Datum::Record(fields) => {
            fields.into_iter().map(|(key, value)| (format!("{name}_{key}"), value)).collect()
        }
        Datum::List(items) if items.is_empty() => Vec::new(),
        one => vec![(name.to_owned(), one)],
    };
    let (mut values, mut bytes) = (Vec::new(), 0);
    for (name, datum) in fields {
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("the keys that it returns may have only letters, digits and _"
                .to_owned()
                .into());
        }
        bytes += name.len();
        values.extend(attribute(datum, &mut bytes)?.map(|value| (name, value)));
    }
    if values.len() > MOST_VALUES || bytes > VALUE_BYTES {
        return Err(
            format!("it returned more than {MOST_VALUES} values or {VALUE_BYTES} bytes").into()
        );
    }
    Ok(values)
}

/// `function sense(node)`
pub struct Sensor {
    script: Loaded,
    pub interval: Nanos,
}

impl Sensor {
    pub fn new(source: &str) -> Result<Self, Failure> {
        let script = Loaded::new(source, "sense", ON_NODES, &mut 0)?;
        let interval = script.duration("interval", 10 * SECOND, SECOND / 10..=DAY)?;
        Ok(Self { script, interval })
    }

    /// `read` gives a file's bytes, or `None` if there is no such file.
    pub fn sense(
        &self,
        name: &str,
        node: &dyn Ad,
        read: impl Fn(&str) -> Result<Option<Vec<u8>>, String>,
    ) -> Result<Vec<(String, Attribute)>, Failure> {
        let Loaded { sandbox, entry, ads } = &self.script;
        let result = sandbox.run(&[&attributes_of(node)], &mut 0, || {
            sandbox.lua.scope(|scope| {
                let read = scope.create_function(|lua, path: LuaString| {
                    let bytes = read(&path.to_str()?).map_err(Error::runtime)?;
                    charge(1000 + bytes.as_ref().map_or(0, Vec::len) / 8)?;
                    bytes.map(|bytes| lua.create_string(bytes)).transpose()
                })?;
                sandbox.lua.globals().raw_set("read", read)?;
                entry.call(&ads[0])
            })
        });
        published(name, result?)
    }
}

/// `function derive(values, times, node)`
pub struct Derived {
    script: Loaded,
    /// The attribute that it is made of, in lower case.
    pub input: String,
    pub window: Nanos,
}

impl Derived {
    pub fn new(source: &str) -> Result<Self, Failure> {
        let script = Loaded::new(source, "derive", ON_NODES, &mut 0)?;
        let Datum::Text(input) = script.setting("input")? else {
            return Err("it must set `input` to the name of an attribute".to_owned().into());
        };
        let window = script.duration("window", 60 * SECOND, SECOND / 10..=DAY)?;
        Ok(Self { script, input: input.to_ascii_lowercase(), window })
    }

    /// The values are the oldest first, each with its time in seconds.
    pub fn derive<'a>(
        &self,
        name: &str,
        node: &dyn Ad,
        values: impl Iterator<Item = (f64, &'a Attribute)>,
    ) -> Result<Vec<(String, Attribute)>, Failure> {
        let Loaded { sandbox, entry, ads } = &self.script;
        let (times, values): (Vec<_>, Vec<_>) =
            values.map(|(time, value)| (time, Datum::from(value.clone()))).unzip();
        let call = || entry.call((values, times, &ads[0]));
        published(name, sandbox.run(&[&attributes_of(node)], &mut 0, call)?)
    }
}

/// `function rank(node, job)`
pub struct Policy(Loaded);

impl Policy {
    /// `steps` grows by the work that it took.
    pub fn new(source: &str, steps: &mut u64) -> Result<Self, Failure> {
        Loaded::new(source, "rank", IN_MANAGERS, steps).map(Self)
    }

    /// `None` rules the node out.
    pub fn rank(
        &self,
        node: &dyn Ad,
        job: &dyn Ad,
        steps: &mut u64,
    ) -> Result<Option<f64>, Failure> {
        let Loaded { sandbox, entry, ads } = &self.0;
        let sources: [Source; 2] = [&attributes_of(node), &attributes_of(job)];
        sandbox.run(&sources, steps, || match entry.call((&ads[0], &ads[1]))? {
            Value::Boolean(false) => Ok(None),
            Value::Nil | Value::Boolean(true) => Ok(Some(0.0)),
            Value::Integer(whole) => Ok(Some(whole as f64)),
            // The sum of several must be a number too.
            Value::Number(number) if !number.is_nan() => Ok(Some(number.clamp(-1e300, 1e300))),
            other => {
                let what = if other.is_number() {
                    "NaN".into()
                } else {
                    format!("a {}", other.type_name())
                };
                Err(Error::runtime(format!("`rank` must return a number or false, not {what}")))
            }
        })
    }
}

/// Runs a script's top level, to see that it defines what its kind must.
pub fn try_out(kind: ScriptKind, source: &str) -> Result<(), Failure> {
    match kind {
        ScriptKind::Sensor => Sensor::new(source).map(drop),
        ScriptKind::Metric => Derived::new(source).map(drop),
        ScriptKind::Policy => Policy::new(source, &mut 0).map(drop),
    }
}
