//! Frame.

pub(super) fn table() -> Vec<crate::http::Route> {
    Vec::new()
}
