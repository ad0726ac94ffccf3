//! cargo build -p xjob-example && xjob run -- target/debug/spans

use std::time::Duration;

use tracing_subscriber::prelude::*;

fn main() {
    tracing_subscriber::registry().with(xjob::RegionLayer::new()).init();
    for number in 0..3 {
        let _epoch = tracing::info_span!("epoch", number).entered();
        std::thread::sleep(Duration::from_millis(10));
    }
}
