//! The part of XPath that sweeps use to name a text.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::tree::{Node, Space};
use crate::document::quoted;

const MOST_STEPS: usize = 16;
const PATH_BYTES: usize = 1024;
const UNSUPPORTED: &str = "takes a path such as /a:X/a:Y[3], //a:Y[@name='N'] or //a:Y/@name, or substring(PATH, START, LENGTH)";

static SUBSTRING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?is)^(?:fn:)?substring\s*\(\s*(.*?)\s*,\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)$";
    Regex::new(pattern).expect("it is a pattern")
});
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?<attribute>@)?(?:(?<prefix>[\w.-]+|\*):)?(?<name>[\w.-]+|\*)";
    let test = r#"(?:\[\s*@(?<key>[\w.-]+)\s*=\s*(?<value>'[^']*'|"[^"]*")\s*\])?"#;
    let position = r"(?:\[\s*(?<position>\d+|last\(\))\s*\])?";
    Regex::new(&format!(r"^\s*(?<axis>//?)\s*{name}{test}{position}")).expect("it is a pattern")
});

/// The one node `within` those that it matches, and the bytes of its text. The error follows the word `Match`.
pub(super) fn select(
    nodes: &[Node],
    within: Range<usize>,
    bindings: &[(String, Space)],
    expression: &str,
) -> Result<(usize, Range<usize>), String> {
    if expression.len() > PATH_BYTES {
        return Err("has more than 1,024 bytes".into());
    }
    let substring = SUBSTRING.captures(expression);
    let path = substring.as_ref().map_or(expression, |found| &found[1]);
    let id = match follow(nodes, within.clone(), bindings, path.trim_end_matches("/text()"))?[..] {
        [id] if id > 0 && nodes[id].children.iter().all(|&child| nodes[child].is_attribute) => id,
        [_] => {
            return Err(
                "matches an element that has others inside; only a text can be swept".into()
            );
        }
        [] => return Err("matches nothing in the `JobDescription`".into()),
        ref several => return Err(format!("matches {} nodes, and must match one", several.len())),
    };
    let text = &nodes[id].text;
    let Some(substring) = &substring else { return Ok((id, 0..text.len())) };
    let number =
        |group| substring.get(group).and_then(|digits| digits.as_str().parse::<usize>().ok());
    let first = number(2).and_then(|start| text.char_indices().nth(start.checked_sub(1)?));
    let (start, _) = first.ok_or_else(|| {
        format!(
            "starts outside its text, whose characters count from 1 to {}",
            text.chars().count()
        )
    })?;
    let length = text[start..].chars().take(number(3).unwrap_or(usize::MAX)).map(char::len_utf8);
    Ok((id, start..start + length.sum::<usize>()))
}

fn follow(
    nodes: &[Node],
    within: Range<usize>,
    bindings: &[(String, Space)],
    mut path: &str,
) -> Result<Vec<usize>, String> {
    // `None` is the document, whose child is the root.
    let mut found: Vec<Option<usize>> = vec![None];
    for _ in 0..MOST_STEPS {
        let step = STEP.captures(path).ok_or(UNSUPPORTED)?;
        path = &path[step[0].len()..];
        let part = |name| step.name(name).map(|part| part.as_str());
        let space = part("prefix").filter(|&prefix| prefix != "*").map(|prefix| {
            let bound = bindings.iter().find(|(bound, _)| bound.eq_ignore_ascii_case(prefix));
            bound.map(|(_, space)| space).ok_or_else(|| {
                format!("has the prefix {}, which no `NamespaceBinding` gives", quoted(prefix))
            })
        });
        let (space, name, is_attribute) =
            (space.transpose()?, &step["name"], part("attribute").is_some());
        let test = part("key").zip(part("value").map(|value| &value[1..value.len() - 1]));
        let fits = |&id: &usize| {
            let node = &nodes[id];
            let mut attributes = node.children.iter().map(|&child| &nodes[child]);
            node.is_attribute == is_attribute
                && (name == "*" || node.name.eq_ignore_ascii_case(name))
                && space.is_none_or(|space| *space == node.space || node.space == Space::Unstated)
                && test.is_none_or(|(key, value)| {
                    attributes.any(|own| own.name.eq_ignore_ascii_case(key) && own.text == value)
                })
        };
        if &step["axis"] == "//" {
            found = with_descendants(nodes, within.clone(), &found);
        }
        let position = part("position").map(|position| position.parse::<usize>().ok());
        let children = |parent: Option<usize>| {
            let children = match parent {
                None => &[0],
                Some(0) => std::slice::from_ref(&within.start),
                Some(parent) => &nodes[parent].children[..],
            };
            let mut fitting = children.iter().copied().filter(fits);
            match position {
                None => fitting.collect(),
                Some(None) => Vec::from_iter(fitting.next_back()),
                Some(Some(number)) => {
                    Vec::from_iter(number.checked_sub(1).and_then(|n| fitting.nth(n)))
                }
            }
        };
        found = found.into_iter().flat_map(children).map(Some).collect();
        found.sort();
        if path.is_empty() {
            return Ok(found.into_iter().flatten().collect());
        }
    }
    Err("has more than 16 steps".into())
}

/// Each once, given that `tops` are in order.
fn with_descendants(
    nodes: &[Node],
    within: Range<usize>,
    tops: &[Option<usize>],
) -> Vec<Option<usize>> {
    let (mut all, mut next) = (Vec::new(), 0);
    for &top in tops {
        let inside = match top {
            Some(id) if id > 0 => id..nodes[id].end,
            _ => {
                all.extend([None, Some(0)].into_iter().filter(|&above| above >= top));
                within.clone()
            }
        };
        all.extend((inside.start.max(next)..inside.end).map(Some));
        next = next.max(inside.end);
    }
    all
}
