//! Puts the jobs of a file after those that they name.

use std::collections::HashMap;

use serde_json::Value;

use super::values::Fields;
use crate::document::quoted;

const MOST_DEPENDENCIES: usize = 1_000_000;

/// The file's order, as far as `after` allows. The error has the number of a job, and the cause.
pub(super) fn order(jobs: &[Fields], defaults: &Fields) -> Result<Vec<usize>, (usize, String)> {
    let field = |job: usize, name: &str| jobs[job].get(name).or(defaults.get(name));
    let name = |job: usize| field(job, "name").and_then(Value::as_str);
    let mut named = HashMap::<_, Vec<usize>>::new();
    for job in 0..jobs.len() {
        named.entry(name(job)).or_default().push(job);
    }
    let (mut needs, mut dependencies) = (vec![Vec::new(); jobs.len()], 0);
    for (job, needs) in needs.iter_mut().enumerate() {
        let lists =
            ["after", "after_failure", "after_any"].map(|list| field(job, list)?.as_array());
        for other in lists.into_iter().flatten().flatten().filter_map(Value::as_str) {
            dependencies += 1;
            match named.get(&Some(other)).map(Vec::as_slice) {
                _ if dependencies > MOST_DEPENDENCIES => {
                    return Err((job, "a file can have at most 1,000,000 dependencies".into()));
                }
                Some(&[only]) => needs.push(only),
                Some(_) => {
                    return Err((
                        job,
                        format!(
                            "it comes after {}, but several jobs have that name",
                            quoted(other)
                        ),
                    ));
                }
                None => {}
            }
        }
    }
    let (mut order, mut entered, mut placed) =
        (Vec::new(), vec![false; jobs.len()], vec![false; jobs.len()]);
    let mut path: Vec<usize> = (0..jobs.len()).rev().collect();
    while let Some(&job) = path.last() {
        entered[job] = true;
        match needs[job].pop() {
            Some(other) if placed[other] => {}
            Some(other) if entered[other] => {
                let [job_name, other] =
                    [job, other].map(|job| quoted(name(job).unwrap_or_default()));
                return Err((
                    job,
                    format!(
                        "a cycle: {job_name} comes after {other}, which cannot start before it"
                    ),
                ));
            }
            Some(other) => path.push(other),
            None => {
                order.extend(path.pop().filter(|_| !placed[job]));
                placed[job] = true;
            }
        }
    }
    Ok(order)
}
