//! The elements of a JSDL document that is being written.

use std::fmt::Write;

use super::XJOB;

pub(super) const NAMESPACES: [(&str, &str); 6] = [
    ("jsdl", "http://schemas.ggf.org/jsdl/2005/11/jsdl"),
    ("posix", "http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"),
    ("spmd", "http://schemas.ogf.org/jsdl/2007/02/jsdl-spmd"),
    ("xjob", XJOB),
    ("sweep", "http://schemas.ogf.org/jsdl/2009/03/sweep"),
    ("func", "http://schemas.ogf.org/jsdl/2009/03/sweep/functions"),
];

#[derive(Clone, Default)]
pub(super) struct Element {
    pub name: String,
    pub attributes: Vec<(&'static str, String)>,
    pub text: Option<String>,
    pub children: Vec<Element>,
}

pub(super) fn leaf(name: &str, text: impl ToString) -> Element {
    Element { name: name.into(), text: Some(text.to_string()), ..Element::default() }
}

pub(super) fn branch(name: &str, children: impl IntoIterator<Item = Element>) -> Element {
    Element { name: name.into(), children: children.into_iter().collect(), ..Element::default() }
}

pub(super) fn document(children: impl IntoIterator<Item = Element>) -> String {
    let mut body = String::new();
    children.into_iter().for_each(|child| print(&child, 1, &mut body));
    let used = NAMESPACES.iter().filter(|(prefix, _)| body.contains(&format!("<{prefix}:")));
    let declarations: String =
        used.map(|(prefix, uri)| format!("\n    xmlns:{prefix}=\"{uri}\"")).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<jsdl:JobDefinition{declarations}>\n{body}</jsdl:JobDefinition>\n"
    )
}

fn print(Element { name, attributes, text, children }: &Element, depth: usize, out: &mut String) {
    let indent = "  ".repeat(depth);
    let attributes: String =
        attributes.iter().map(|(name, value)| format!(" {name}=\"{value}\"")).collect();
    let _ = write!(out, "{indent}<{name}{attributes}");
    let _ = match text {
        Some(text) => writeln!(out, ">{}</{name}>", escaped(text)),
        None if children.is_empty() => writeln!(out, "/>"),
        None => {
            out.push_str(">\n");
            children.iter().for_each(|child| print(child, depth + 1, out));
            writeln!(out, "{indent}</{name}>")
        }
    };
}

pub(super) fn is_xml(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{FFFD}' | '\u{10000}'..)
}

fn escaped(text: &str) -> String {
    let text = text.replace(|c| !is_xml(c), "\u{FFFD}").replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('\r', "&#13;")
}
