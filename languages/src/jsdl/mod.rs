//! JSDL 1.0, with its POSIX, HPC profile, SPMD and parameter sweep extensions.

mod element;
mod function;
mod job;
mod reading;
mod resources;
mod sweep;
mod tree;
mod write;
mod xpath;

use self::reading::Reading;
use self::sweep::Sweeps;
pub(crate) use self::write::write;
use crate::document::quoted;
use crate::{Document, Remark, Source};

const XJOB: &str = "urn:xjob:jsdl:1";
/// The `SPMDVariation` of processes that are no MPI program.
const PLAIN: &str = "urn:xjob:jsdl:1:plain";
/// In a `JobDescription`.
const MOST_NODES: usize = 20_000;
/// So many jobs of a sweep, and its last, are read at once for their warnings.
const TRIED: usize = 20;

/// A byte of the file, and what is wrong there.
type Fault = (usize, String);

pub(crate) fn recognises(text: &str) -> bool {
    text.trim_start().starts_with('<')
}

pub(crate) fn read(source: &Source) -> Result<Document, Remark> {
    let (reading, sweeps) = resolve(source).map_err(|(at, cause)| source.remark(at, cause))?;
    let (warnings, text) = (reading.warnings.take().remarks(source), source.text.to_string());
    let count = sweeps.count();
    let job = move |number| {
        let job = sweeps.job(&reading, number);
        reading.warnings.take();
        job.map_err(|(at, cause)| Remark::after(&text[..text.floor_char_boundary(at)], cause))
    };
    Ok(Document { count, job: Box::new(job), warnings, pieces: None })
}

fn resolve(source: &Source) -> Result<(Reading, Sweeps), Fault> {
    let (nodes, warnings) = tree::parse(source.text)?;
    let reading = Reading::new(nodes);
    warnings.into_iter().for_each(|(at, text)| reading.warnings.borrow_mut().add(at, text));
    let root = reading.item(0);
    let (name, at) = (&root.node().name, root.node().at);
    match name.to_ascii_lowercase().as_str() {
        "jobdefinition" => {}
        "job" | "multijob" if root.get("executable").or(root.get("job")).is_some() => {
            return Err((
                at,
                "this is a Globus Toolkit 4 job description, which is neither JSDL nor RSL".into(),
            ));
        }
        _ => {
            return Err((
                at,
                format!("this XML is not JSDL: its root is {}, not `JobDefinition`", quoted(name)),
            ));
        }
    }
    let description = root.need("JobDescription")?;
    if description.node().end - description.id > MOST_NODES {
        return Err(description.fault("has more than 20,000 elements and attributes"));
    }
    let sweeps = Sweeps::read(&reading, description, source)?;
    let count = sweeps.count();
    for number in (0..count.min(TRIED)).chain((count > TRIED).then(|| count - 1)) {
        sweeps.job(&reading, number)?;
    }
    reading.warn_of_the_rest();
    Ok((reading, sweeps))
}
