//! The languages whose parsers are xjob's own.

mod batch;
mod jdl;
mod rsl;
#[path = "../samples/mod.rs"]
mod samples;

use std::path::Path;

use samples::{assert_jobs, resaved, seeds, specs, survives_damage};
use serde_json::Value;

#[track_caller]
fn assert_warnings(warnings: &[String], parts: &[&str]) {
    let are_alike = warnings.iter().zip(parts).all(|(warning, part)| warning.contains(part));
    assert!(are_alike && warnings.len() == parts.len(), "{warnings:#?} is not {parts:#?}");
}

/// With a part of each warning. The file must also stand being saved otherwise, and damage.
#[track_caller]
fn check(text: &str, expected: Value, warnings: &[&str]) {
    let (jobs, given) = specs(text);
    assert_jobs(&jobs, expected);
    assert_warnings(&given, warnings);
    resaved(text).iter().for_each(|text| assert_eq!(specs(text).0, jobs, "{text:?}"));
    seeds(60).for_each(|mut rng| survives_damage("job", text, &mut rng));
}

/// `None`, and a word on it, where the public files are not beside the repository.
fn public(file: &str) -> Option<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus");
    if !folder.exists() {
        eprintln!("skipped: {} is absent", folder.display());
        return None;
    }
    Some(std::fs::read_to_string(folder.join(file)).unwrap())
}
