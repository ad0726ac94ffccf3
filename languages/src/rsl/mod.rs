//! Frame.

use crate::{Document, Remark, Source};

pub(crate) fn recognises(_text: &str) -> bool {
    false
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    Err(source.remark(0, "unwritten"))
}
