//! Seeded inputs, and reading as the tests of several languages do it.
#![allow(dead_code)]

use fastrand::Rng;
use serde_json::{Value, json};
use xjob_languages::{Document, Remark, Spec};

pub(crate) fn open(name: &str, bytes: &[u8]) -> Result<Option<Document>, Remark> {
    let include = |path: &str| match path {
        "lines.txt" => Ok("\u{feff}a b\r\n\r\nç\r\n".into()),
        "model.in" => Ok("t=T1 u=T10 v=V\n".into()),
        _ => Err("no such file".into()),
    };
    xjob_languages::read(name, bytes, None, &include)
}

/// With the warnings. The file's name says nothing.
pub(crate) fn specs(text: &str) -> (Vec<Spec>, Vec<String>) {
    let document = open("job", text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let document = document.unwrap_or_else(|| panic!("not recognised:\n{text}"));
    let warnings = document.warnings.iter().map(Remark::to_string).collect();
    (document.jobs().map(Result::unwrap).collect(), warnings)
}

#[track_caller]
pub(crate) fn assert_jobs(jobs: &[Spec], expected: Value) {
    assert_eq!(jobs, serde_json::from_value::<Vec<Spec>>(expected).unwrap());
}

#[track_caller]
pub(crate) fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, cause: &str) {
    let error = open(name, bytes.as_ref()).err().expect(cause).to_string();
    assert!(error.contains(cause), "{error:?} lacks {cause:?}");
}

pub(crate) fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    let times = std::env::var("XJOB_SEEDS").map_or(1, |times| times.parse().unwrap());
    (0..count * times).map(Rng::with_seed)
}

/// Made from the schema of `Spec`, so that a new field is tested as soon as it exists.
pub(crate) fn any_spec(rng: &mut Rng) -> Spec {
    thread_local!(static SCHEMA: Value = schemars::schema_for!(Spec).into());
    let share = rng.f64();
    SCHEMA.with(|root| serde_json::from_value(any(rng, root, root, "", share)).unwrap())
}

fn any(rng: &mut Rng, root: &Value, schema: &Value, field: &str, share: f64) -> Value {
    let list = |key: &str| schema[key].as_array();
    if let Some(path) = schema["$ref"].as_str() {
        return any(rng, root, root.pointer(&path[1..]).unwrap(), field, share);
    } else if let Some(choices) = list("anyOf").or(list("oneOf")) {
        let choice = rng.choice(choices).unwrap();
        return any(rng, root, choice, field, share);
    } else if let Some(choices) = list("enum") {
        return rng.choice(choices).unwrap().clone();
    } else if let Some(only) = schema.get("const") {
        return only.clone();
    }
    let large = rng.u64(..) >> rng.u32(..64);
    match list("type").map_or(&schema["type"], |types| &types[0]).as_str().unwrap() {
        "string" if ["require", "rank", "condition"].contains(&field) => {
            json!(rng.choice(["-Load", "Site == \"a'b\" &&\n Cpus < 4"]))
        }
        "string" => any_text(rng).into(),
        "boolean" => rng.bool().into(),
        "number" => json!(rng.choice([large as f64, large as f64 / 1000.0, 5400.0])),
        "integer" if rng.bool() => rng.u32(..9).into(),
        "integer" => match schema["format"].as_str().unwrap() {
            "int32" => (large as i32).into(),
            "uint32" => (large as u32).into(),
            "int64" => ((large >> 1) & !rng.choice([0, 0xFFFFF]).unwrap()).into(),
            _ => large.into(),
        },
        "array" => (0..rng.u32(..4)).map(|_| any(rng, root, &schema["items"], "", share)).collect(),
        "object" if schema.get("properties").is_none() => {
            let each = &schema["additionalProperties"];
            (0..rng.u32(..3)).map(|_| (any_text(rng), any(rng, root, each, "", share))).collect()
        }
        "object" => {
            let fields =
                schema["properties"].as_object().unwrap().iter().filter_map(|(name, own)| {
                    let is_required =
                        list("required").is_some_and(|names| names.contains(&json!(name)));
                    (is_required || rng.f64() < share)
                        .then(|| (name, any(rng, root, own, name, share)))
                });
            fields.collect()
        }
        _ => Value::Null,
    }
}

fn any_text(rng: &mut Rng) -> String {
    const PIECES: &str = "a|Zed|cpu|run.sh|/| |\n|\r|\t|\"|'|'''|\\|é|日本|\u{feff}|\0|\u{1b}|<|&|]]>|{|{job}|${JOB_ID}|#|%|%41|:|https://u:p@h/|*|-|1|\n#SBATCH -N 2\n|\nqueue\n";
    let pieces: Vec<_> = PIECES.split('|').collect();
    let among = if rng.bool() { &pieces[..4] } else { &pieces };
    (0..rng.u32(..5)).map(|_| *rng.choice(among).unwrap()).collect()
}

/// Damages the text, which must then read or be refused, with every remark inside it and on one line.
pub(crate) fn survives_damage(name: &str, text: &str, rng: &mut Rng) {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.u32(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..4).pow(3));
        let piece = match rng.u32(..4) {
            0 => Vec::new(),
            1 => text.as_bytes()[rng.usize(..text.len())..]
                .iter()
                .copied()
                .take(rng.usize(..60))
                .collect(),
            2 => vec![rng.u8(..)],
            _ => rng
                .choice(["-1", "0", "1e999", "99999999999", "é", "\"", "<", "[", "(", "\n"])
                .unwrap()
                .into(),
        };
        bytes.splice(start..end, piece);
    }
    let remarks = match open(name, &bytes) {
        Ok(Some(document)) => document
            .jobs()
            .take(30)
            .filter_map(Result::err)
            .chain(document.warnings.clone())
            .collect(),
        other => Vec::from_iter(other.err()),
    };
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    for remark in remarks {
        let line = text.split('\n').nth(remark.line - 1);
        let is_inside =
            line.is_some_and(|line| (1..=line.chars().count() + 1).contains(&remark.column));
        assert!(is_inside && !remark.text.contains('\n'), "{remark}\n{text}");
    }
}

/// The same file, as other editors save it.
pub(crate) fn resaved(text: &str) -> [String; 4] {
    let text = text.replace("\r\n", "\n");
    [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        format!("\n \n{text}\n\n"),
    ]
}
