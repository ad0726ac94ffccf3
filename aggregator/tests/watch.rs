//! Rules against a clock that the test turns.

use xjob_aggregator::watch::{Change, Origin, Watch};
use xjob_schemas::{Definition, MILLISECOND, MetricType, Nanos, Scope, Value};

/// Each firing's millisecond and value, for values given as millisecond, process and number.
fn firings(
    rule: &str,
    kind: MetricType,
    values: &[(Nanos, u32, f64)],
    end: Nanos,
) -> Vec<(Nanos, f64)> {
    let mut watch = Watch::default();
    watch.add_rule(rule.parse().unwrap(), 0, 0, None).unwrap();
    let slot = watch
        .intake
        .declare(Definition { name: "x".into(), kind, scope: Scope::Process, ..Default::default() })
        .unwrap();
    for now in 0..=end {
        for &(_, process, value) in values.iter().filter(|value| value.0 == now) {
            watch
                .push(
                    slot,
                    Origin { process, pid: Some(process) },
                    now * MILLISECOND,
                    Change::Push(Value::Float(value)),
                )
                .unwrap();
        }
        watch.rules.advance(now * MILLISECOND);
    }
    watch
        .rules
        .fired
        .iter()
        .map(|fired| (fired.time / MILLISECOND, fired.firing.value.number().unwrap()))
        .collect()
}

#[test]
fn a_condition_must_last_without_a_break() {
    let values =
        [(0, 1, 9.0), (90, 1, 0.0), (100, 1, 8.0), (150, 1, 7.0), (900, 1, 0.0), (950, 1, 6.0)];
    assert_eq!(
        firings("x > 5 for 100ms", MetricType::Float, &values, 2000),
        [(200, 7.0), (1050, 6.0)]
    );
}

#[test]
fn one_process_does_not_reset_a_condition_that_another_meets() {
    let values = [(1, 1, 9.0), (2, 2, 0.0), (3, 1, 9.0), (4, 1, 0.0), (5, 2, 8.0)];
    assert_eq!(firings("x > 5", MetricType::Float, &values, 9), [(1, 9.0), (5, 8.0)]);
    assert_eq!(firings("x > 20", MetricType::Counter, &values, 9), [(5, 26.0)]);
}

#[test]
fn a_rate_falls_when_values_stop() {
    let steady: Vec<_> = (0..300).map(|step| (step * 10, 1, 1.0)).collect();
    assert_eq!(firings("rate(x) > 99", MetricType::Counter, &steady, 5000), [(1000, 100.0)]);
    assert_eq!(firings("rate(x) < 1", MetricType::Counter, &steady, 5000), [(4000, 0.0)]);
}

#[test]
fn staleness_counts_from_the_last_value_or_the_rule() {
    assert_eq!(
        firings("stale(x) > 1s", MetricType::Float, &[(1500, 1, 0.0), (2400, 1, 0.0)], 5000),
        [(1001, 1.001), (3401, 1.001)]
    );
}

#[test]
fn a_flapping_value_fires_a_hundred_times_a_second_and_the_rest_are_counted() {
    let mut watch = Watch::default();
    watch.add_rule("x > 0".parse().unwrap(), 0, 0, None).unwrap();
    let slot = watch.intake.declare(Definition { name: "x".into(), ..Default::default() }).unwrap();
    for now in 0..=1000 {
        watch
            .push(
                slot,
                Origin::default(),
                now * MILLISECOND,
                Change::Set(Value::Integer((now + 1) % 2)),
            )
            .unwrap();
    }
    assert_eq!((watch.rules.fired.len(), watch.rules.fired[100].firing.suppressed), (101, 400));
}

#[test]
fn a_condition_in_lua_sees_every_value_and_the_recent_ones() {
    let values = [(1, 1, 9.0), (2, 1, 0.0), (3, 1, 8.0), (4, 1, 7.0), (5, 1, 9.0), (50, 1, 0.0)];
    let fired = |rule| firings(rule, MetricType::Float, &values, 99);
    assert_eq!(fired("lua(x > 5)"), fired("x > 5"));
    assert_eq!(fired("lua(metric('x') > 5) for 10ms"), [(13, 9.0)]);
    assert_eq!(fired("lua(#recent('x') > 2 and mean(recent('x', 3)) > 6)"), [(5, 9.0)]);
    assert_eq!(fired("lua(x > 5 and other > 5)"), []);
}

#[test]
fn a_costly_condition_is_put_off_and_then_sees_the_latest_value() {
    let mut values: Vec<_> = (0..500).map(|_| (1, 1, 0.0)).collect();
    values.push((1, 1, 9.0));
    let fired =
        firings("lua(for _ = 1, 50000 do end return x > 5)", MetricType::Float, &values, 5000);
    assert!(matches!(fired[..], [(2.., 9.0)]), "{fired:?}");
}
