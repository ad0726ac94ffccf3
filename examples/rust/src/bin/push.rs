//! cargo build -p xjob-example && xjob run -- target/debug/push

fn main() {
    let loss = xjob::gauge("loss");
    let steps = xjob::Metric::named("steps").description("Batches done").counter();
    for value in [1.0, 0.5, 0.25] {
        let _epoch = xjob::region("epoch");
        loss.set(value);
        steps.add(1);
    }
}
