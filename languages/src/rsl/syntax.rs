//! Text in, a tree out.

use crate::batch::Slip;

const DEEPEST: usize = 32;

pub(super) enum Tree<'a> {
    /// `&`, `|` or `+`, and where it stands. It has at least one member.
    Group(char, usize, Vec<Tree<'a>>),
    Relation {
        at: usize,
        name: &'a str,
        operator: &'static str,
        terms: Vec<Term<'a>>,
    },
}

pub(super) enum Term<'a> {
    Joined(Vec<Piece<'a>>),
    List(Vec<Term<'a>>),
}

pub(super) enum Piece<'a> {
    Text(String),
    Variable { at: usize, name: String, default: Vec<Piece<'a>> },
    Word(&'a str),
}

pub(super) struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The first quotation over several lines, which is the likely cause of an error after it.
    suspect: Option<usize>,
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "()=<>!\"'^#$".contains(c)
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, suspect: None }
    }

    pub(super) fn file(mut self) -> Result<Tree<'a>, Slip> {
        let tree = self.tree()?;
        match self.peek()? {
            None => Ok(tree),
            Some('(') => self.fail("several relations need & before them"),
            Some(')') => self.fail("this ) closes nothing"),
            Some(_) => self.fail("expected ( or the end of the file"),
        }
    }

    /// Whether it starts as a request does, be it without its operator.
    pub(super) fn resembles(mut self) -> Result<bool, Slip> {
        let has_operator = self.takes(&['&', '|', '+'])?;
        Ok(self.takes(&['('])?
            && (has_operator
                || self.takes(&['&', '|', '+'])?
                || (!self.word().is_empty() && self.takes(&['='])?)))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn fail<T>(&self, cause: &str) -> Result<T, Slip> {
        Err((self.at, cause.into()))
    }

    /// Passes blanks and comments.
    fn peek(&mut self) -> Result<Option<char>, Slip> {
        loop {
            self.at = self.text.len() - self.rest().trim_start().len();
            match self.rest().strip_prefix("(*").map(|comment| comment.find("*)")) {
                Some(Some(length)) => self.at += length + 4,
                Some(None) => return self.fail("a comment is not closed with *)"),
                None => return Ok(self.rest().chars().next()),
            }
        }
    }

    fn takes(&mut self, marks: &[char]) -> Result<bool, Slip> {
        let is_next = self.peek()?.is_some_and(|next| marks.contains(&next));
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    fn word(&mut self) -> &'a str {
        let word = self.rest().split(ends_word).next().unwrap_or_default();
        self.at += word.len();
        word
    }

    /// From a `(` to its `)`.
    fn within<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T, Slip>) -> Result<T, Slip> {
        if self.depth == DEEPEST {
            return self.fail("at most 32 parentheses can be open");
        }
        let open = self.at;
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        let inner = inner(self)?;
        self.depth -= 1;
        match self.peek()? {
            Some(')') => self.at += 1,
            None => return Err((open, "this ( is not closed".into())),
            Some(mark @ ('=' | '<' | '>' | '!')) => {
                return self.fail(&format!(
                    "a value with {mark} must be quoted, unless a ) is missing before it"
                ));
            }
            Some(_) => return self.fail("expected )"),
        }
        Ok(inner)
    }

    fn tree(&mut self) -> Result<Tree<'a>, Slip> {
        let (next, at) = (self.peek()?, self.at);
        match next {
            Some('(') => self.within(Self::tree),
            Some(operator @ ('&' | '|' | '+')) => {
                self.at += 1;
                let mut members = Vec::new();
                while self.peek()? == Some('(') {
                    members.push(self.within(Self::tree)?);
                }
                if members.is_empty() {
                    return self.fail(&format!("expected ( after {operator}"));
                }
                Ok(Tree::Group(operator, at, members))
            }
            _ => self.relation(),
        }
    }

    fn relation(&mut self) -> Result<Tree<'a>, Slip> {
        let at = self.at;
        // ARC writes the names in quotes.
        let is_quoted = self.takes(&['"'])?;
        let name = self.word();
        if name.is_empty() || (is_quoted && !self.takes(&['"'])?) {
            return Err((at, "expected an attribute's name, or one of & | +".into()));
        }
        self.peek()?;
        let mut operators = ["!=", "<=", ">=", "=", "<", ">"].into_iter();
        let Some(operator) = operators.find(|operator| self.rest().starts_with(operator)) else {
            return self.fail("expected = after the attribute's name");
        };
        self.at += operator.len();
        Ok(Tree::Relation { at, name, operator, terms: self.terms()? })
    }

    fn terms(&mut self) -> Result<Vec<Term<'a>>, Slip> {
        let mut terms = Vec::new();
        loop {
            match self.peek()? {
                Some('(') => terms.push(Term::List(self.within(Self::terms)?)),
                None | Some(')' | '=' | '<' | '>' | '!') if !terms.is_empty() => return Ok(terms),
                _ => terms.push(Term::Joined(self.joined()?)),
            }
        }
    }

    fn joined(&mut self) -> Result<Vec<Piece<'a>>, Slip> {
        let mut pieces = Vec::new();
        loop {
            let piece = self.piece()?;
            let is_variable = matches!(piece, Piece::Variable { .. });
            let touches =
                |c: char| c == '$' || (is_variable && (!ends_word(c) || "\"'^".contains(c)));
            pieces.push(piece);
            if !self.rest().starts_with(touches) && !self.takes(&['#'])? {
                return Ok(pieces);
            }
        }
    }

    fn piece(&mut self) -> Result<Piece<'a>, Slip> {
        let (next, at) = (self.peek()?, self.at);
        match next {
            Some('"' | '\'' | '^') => self.quotation().map(Piece::Text),
            Some('$') if self.rest().starts_with("$(") => {
                self.at += 1;
                self.within(|parser| {
                    let name = match parser.piece()? {
                        Piece::Text(name) => name,
                        Piece::Word(name) => name.into(),
                        Piece::Variable { .. } => {
                            return Err((at, "expected a variable's name".into()));
                        }
                    };
                    let has_default = !matches!(parser.peek()?, None | Some(')'));
                    let default = if has_default { parser.joined()? } else { Vec::new() };
                    Ok(Piece::Variable { at, name, default })
                })
            }
            Some('$') => self.fail("a variable is written $(NAME); quote any other $"),
            Some('#') => self.fail("# joins two values; a comment is written (* … *)"),
            Some('“' | '”' | '‘' | '’') => {
                self.fail("this is a typographic quote; type \"")
            }
            Some(c) if !ends_word(c) => Ok(Piece::Word(self.word())),
            _ => self.fail("expected a value; an empty one is \"\""),
        }
    }

    fn quotation(&mut self) -> Result<String, Slip> {
        let (open, mut text) = (self.at, String::new());
        let mut chars = self.rest().strip_prefix('^').unwrap_or(self.rest()).chars();
        let quote = chars.next();
        while let Some(c) = chars.next() {
            if Some(c) == quote {
                if !chars.as_str().starts_with(c) {
                    self.at = self.text.len() - chars.as_str().len();
                    return Ok(text);
                }
                chars.next();
            } else if c == '\n' {
                self.suspect.get_or_insert(open);
            }
            text.push(c);
        }
        Err((self.suspect.unwrap_or(open), "a quotation is not closed".into()))
    }
}
