//! JSDL 1.0.

use crate::{Document, Remark, Source, Spec};

pub(crate) fn recognises(text: &str) -> bool {
    text.trim_start().starts_with('<')
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    Err(source.remark(0, "unwritten"))
}

pub(crate) fn write(_jobs: &[Spec]) -> Result<(String, Vec<String>), String> {
    Err("unwritten".into())
}
