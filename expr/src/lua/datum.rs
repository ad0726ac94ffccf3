//! Values on their way into and out of Lua.

use mlua::{Error, FromLua, IntoLua, Lua, Result, Value};
use xjob_schemas::Attribute;

use super::meter::charge;

const DEEPEST: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Nil,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    /// Also a table with nothing in it.
    List(Vec<Datum>),
    /// In order of the names.
    Record(Vec<(String, Datum)>),
}

impl From<Attribute> for Datum {
    fn from(attribute: Attribute) -> Self {
        match attribute {
            Attribute::Bool(flag) => Self::Bool(flag),
            Attribute::Integer(whole) => Self::Integer(whole),
            Attribute::Real(number) => Self::Real(number),
            Attribute::Text(text) => Self::Text(text),
            Attribute::List(items) => Self::List(items.into_iter().map(Self::from).collect()),
        }
    }
}

impl IntoLua for Datum {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        Ok(match self {
            Self::Nil => Value::Nil,
            Self::Bool(flag) => Value::Boolean(flag),
            Self::Integer(whole) => Value::Integer(whole),
            Self::Real(number) => Value::Number(number),
            Self::Text(text) => Value::String(lua.create_string(text)?),
            Self::List(items) => {
                charge(items.len())?;
                Value::Table(lua.create_sequence_from(items)?)
            }
            Self::Record(fields) => Value::Table(lua.create_table_from(fields)?),
        })
    }
}

/// It is charged by the byte, as a small table can hold the same string or table many times over.
fn read(value: Value, depth: usize) -> Result<Datum> {
    charge(size_of::<Datum>() + value.as_string().map_or(0, |text| text.as_bytes().len()))?;
    let table = match value {
        Value::Nil => return Ok(Datum::Nil),
        Value::Boolean(flag) => return Ok(Datum::Bool(flag)),
        Value::Integer(whole) => return Ok(Datum::Integer(whole)),
        Value::Number(number) => return Ok(Datum::Real(number)),
        Value::String(text) => return Ok(Datum::Text(text.to_string_lossy())),
        Value::Table(table) if depth < DEEPEST => table,
        Value::Table(_) => {
            return Err(Error::runtime("a table is nested too deeply, or in itself"));
        }
        other => return Err(Error::runtime(format!("a {} is no data", other.type_name()))),
    };
    let (mut items, mut fields) = (Vec::new(), Vec::new());
    for pair in table.pairs::<Value, Value>() {
        let (key, value) = pair?;
        match (read(key, DEEPEST - 1)?, read(value, depth + 1)?) {
            (Datum::Integer(index), value) => items.push((index, value)),
            (Datum::Text(name), value) => fields.push((name, value)),
            _ => return Err(Error::runtime("a table's keys must be names or whole numbers")),
        }
    }
    items.sort_by_key(|&(index, _)| index);
    if fields.is_empty() && items.iter().zip(1..).all(|(&(index, _), place)| index == place) {
        return Ok(Datum::List(items.into_iter().map(|(_, value)| value).collect()));
    }
    fields.extend(items.into_iter().map(|(index, value)| (index.to_string(), value)));
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Datum::Record(fields))
}

impl FromLua for Datum {
    fn from_lua(value: Value, _: &Lua) -> Result<Self> {
        read(value, 0)
    }
}
