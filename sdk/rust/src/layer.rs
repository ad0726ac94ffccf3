//! Spans of the `tracing` crate as regions.

use std::cell::RefCell;

use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::raw;

thread_local! {
    /// This thread's entered spans, outermost first, each with the depth of its region.
    static ENTERED: RefCell<Vec<(Id, u32)>> = const { RefCell::new(Vec::new()) };
}

/// Makes a region, with the span's name, of each stretch for which a thread is in a span.
/// An instrumented future gives one for each poll. Fields and events are left out.
///
/// ```
/// use tracing_subscriber::layer::SubscriberExt;
///
/// let subscriber = tracing_subscriber::registry().with(xjob::RegionLayer::new());
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RegionLayer;

impl RegionLayer {
    pub fn new() -> Self {
        Self
    }
}

// A span can be entered while its thread is ending, when `ENTERED` is gone.
impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for RegionLayer {
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.metadata(id) else { return };
        let _ = ENTERED.try_with(|entered| {
            let depth = raw::begin(raw::region(span.name()));
            entered.borrow_mut().push((id.clone(), depth));
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            if let Some(index) = entered.iter().rposition(|(other, _)| other == id) {
                raw::end(entered[index].1);
                entered.truncate(index);
            }
        });
    }
}
