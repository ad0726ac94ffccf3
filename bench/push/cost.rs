//! push-cost-rust BURSTS CALLS: prints the mean nanoseconds of a push.

use std::time::{Duration, Instant};

fn main() {
    let numbers: Vec<u32> = std::env::args().skip(1).filter_map(|word| word.parse().ok()).collect();
    let [bursts, calls] = numbers[..] else { panic!("usage: push-cost-rust BURSTS CALLS") };
    assert!(xjob::in_job(), "not in a job");
    let (gauge, mut spent) = (xjob::gauge("value"), Duration::ZERO);
    for _ in 0..bursts {
        let began = Instant::now();
        (0..calls).for_each(|call| gauge.set(call.into()));
        spent += began.elapsed();
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(xjob::dropped(), 0, "pushes were dropped");
    println!("{}", spent.as_nanos() as f64 / f64::from(bursts * calls));
}
