//! Named values that running applications read.

pub fn check(_name: &str, _value: Option<&str>) -> crate::limits::Checked {
    Ok(())
}
