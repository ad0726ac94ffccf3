//! An XML document as a list of nodes, within our limits and with undeclared prefixes allowed.

use std::rc::Rc;

use roxmltree::{Document, Error, ParsingOptions, TextPos};

use super::{Fault, XJOB};
use crate::document::quoted;

const MOST_DEPTH: usize = 32;
/// Of an element and those around it. The parser's cost is quadratic in them.
const MOST_ATTRIBUTES: usize = 128;
const MOST_ELEMENTS: usize = 250_000;
const MOST_UNDECLARED: usize = 8;
const NAMESPACE_BYTES: usize = 1024;
const UNDECLARED: &str = "urn:undeclared";
const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// An element or an attribute. The root is the first, and each is followed by all inside it.
pub(super) struct Node {
    pub name: String,
    pub space: Space,
    pub is_attribute: bool,
    pub text: String,
    pub at: usize,
    pub parent: usize,
    pub children: Vec<usize>,
    /// The first node that is not inside it.
    pub end: usize,
}

#[derive(Clone, PartialEq)]
pub(super) enum Space {
    Unstated,
    /// By the last part of its URI, as files differ in the rest.
    Standard(Rc<str>),
    Xjob,
    /// Hints for validators.
    Schema,
    /// By a hash of its URI.
    Foreign(u64),
}

impl Space {
    pub(super) fn of(uri: &str) -> Self {
        let lower = uri.trim().trim_end_matches('/').to_ascii_lowercase();
        let is_standard = lower.contains("ggf.org/jsdl/") || lower.contains("ogf.org/jsdl/");
        match uri {
            "" | UNDECLARED => Self::Unstated,
            XJOB => Self::Xjob,
            SCHEMA_INSTANCE => Self::Schema,
            _ if is_standard => Self::Standard(lower.rsplit('/').next().unwrap_or_default().into()),
            _ => Self::Foreign(xjob_schemas::stable_hash(&[uri])),
        }
    }
}

/// With the warnings.
pub(super) fn parse(text: &str) -> Result<(Vec<Node>, Vec<Fault>), Fault> {
    let after_root_name = measure(text)?;
    let start = text.len() - text.trim_start().len();
    let (mut added, mut warnings) = (String::new(), Vec::new());
    loop {
        let mended = [&text[start..after_root_name], &added, &text[after_root_name..]].concat();
        let shift = added.len();
        let place = |at: usize| match at + start {
            at if at <= after_root_name => at,
            at => at.saturating_sub(shift).max(after_root_name),
        };
        let error = match Document::parse_with_options(&mended, ParsingOptions::default()) {
            Ok(document) => {
                let mut nodes = Vec::new();
                add(&mut nodes, document.root_element(), 0, &place)?;
                return Ok((nodes, warnings));
            }
            Err(error) => error,
        };
        let at = place(offset(&mended, error.pos()));
        match &error {
            Error::UnknownNamespace(prefix, _) if warnings.len() < MOST_UNDECLARED => {
                let uri = if prefix == "xsi" { SCHEMA_INSTANCE } else { UNDECLARED };
                added += &format!(" xmlns:{prefix}=\"{uri}\"");
                let prefix = quoted(prefix);
                warnings.push((
                    at,
                    format!("the prefix {prefix} is not declared; it is read as JSDL's"),
                ));
            }
            Error::UnclosedRootNode | Error::UnexpectedEndOfStream => {
                return Err((text.len(), "the file ends before its elements are closed".into()));
            }
            Error::MalformedEntityReference(_) | Error::UnknownEntityReference(..) => {
                return Err((at, "not XML: write & as &amp;".into()));
            }
            _ => {
                let cause = error.to_string().replace(&format!(" at {}", error.pos()), "");
                let shown = cause.chars().filter(|c| !c.is_control()).take(200);
                return Err((at, format!("not XML: {}", shown.collect::<String>())));
            }
        }
    }
}

fn offset(text: &str, TextPos { row, col }: TextPos) -> usize {
    let line: usize = text.split_inclusive('\n').take(row as usize - 1).map(str::len).sum();
    line + text[line..].chars().take(col as usize - 1).map(char::len_utf8).sum::<usize>()
}

/// Holds the tags to the limits before the parser sees them, and finds the end of the first one's name.
fn measure(text: &str) -> Result<usize, Fault> {
    let (mut at, mut open, mut elements, mut root) = (0, Vec::new(), 0, None);
    while let Some(start) = text[at..].find('<').map(|found| at + found) {
        let rest = &text[start..];
        let refuse = |cause: &str| Err((start, cause.into()));
        let passages = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>"), ("</", ">")];
        if let Some((first, last)) = passages.into_iter().find(|(first, _)| rest.starts_with(first))
        {
            open.truncate(open.len().saturating_sub(usize::from(first == "</")));
            at = rest[first.len()..].find(last).map_or(text.len(), |end| start + first.len() + end);
            continue;
        } else if rest.starts_with("<!DOCTYPE") {
            return refuse("a DTD is not allowed, since its entities could expand without limit");
        }
        let (mut quote, mut attributes) = (None, open.last().copied().unwrap_or(0));
        let end = rest.bytes().position(|byte| {
            match (quote, byte) {
                (None, b'"' | b'\'') => (quote, attributes) = (Some(byte), attributes + 1),
                (Some(opening), _) if opening == byte => quote = None,
                _ => {}
            }
            quote.is_none() && byte == b'>'
        });
        let tag = &rest[..end.unwrap_or(rest.len())];
        root.get_or_insert(start + tag.find([' ', '\t', '\n', '/']).unwrap_or(tag.len()));
        elements += 1;
        if open.len() >= MOST_DEPTH {
            return refuse("elements are nested more than 32 deep");
        } else if elements > MOST_ELEMENTS {
            return refuse("there are more than 250,000 elements");
        } else if attributes > MOST_ATTRIBUTES {
            return refuse("an element and those around it have more than 128 attributes");
        }
        open.extend((!tag.ends_with('/')).then_some(attributes));
        at = start + tag.len();
    }
    root.ok_or((0, "not XML: it has no element".into()))
}

fn add(
    nodes: &mut Vec<Node>,
    element: roxmltree::Node,
    parent: usize,
    place: &dyn Fn(usize) -> usize,
) -> Result<(), Fault> {
    let id = nodes.len();
    let mut push = |uri: Option<&str>, name: &str, text: String, at: usize| {
        if uri.is_some_and(|uri| uri.len() > NAMESPACE_BYTES) {
            return Err((place(at), "a namespace has more than 1,024 bytes".to_string()));
        }
        let (own, space) = (nodes.len(), Space::of(uri.unwrap_or_default()));
        let (is_attribute, at, end) = (own != id, place(at), own + 1);
        let parent = if is_attribute { id } else { parent };
        nodes.push(Node {
            name: name.into(),
            space,
            is_attribute,
            text,
            at,
            parent,
            children: Vec::new(),
            end,
        });
        nodes[parent].children.extend((own > 0).then_some(own));
        Ok(())
    };
    let text = element.children().filter(|child| child.is_text()).filter_map(|child| child.text());
    let (name, mut text) = (element.tag_name(), text.collect::<String>());
    if element.first_element_child().is_some() {
        text = text.trim().into();
    }
    push(name.namespace(), name.name(), text, element.range().start)?;
    for attribute in element.attributes() {
        push(
            attribute.namespace(),
            attribute.name(),
            attribute.value().into(),
            attribute.range().start,
        )?;
    }
    for child in element.children().filter(|child| child.is_element()) {
        add(nodes, child, id, place)?;
    }
    nodes[id].end = nodes.len();
    Ok(())
}
