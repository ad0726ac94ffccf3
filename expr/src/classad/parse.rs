//! Tokens in, a tree out. The parser's depth bounds the tree's, and so every walk of it.

use std::ops::Range;
use std::sync::Arc;

use xjob_schemas::Attribute;

use super::SyntaxError;
use super::functions::Function;
use super::lex::{Token, tokens};
use super::tree::{Binary, Link, Name, Tree, Unary, Whose};

const MOST_BYTES: usize = 4096;
pub(super) const DEEPEST: usize = 40;

type Parsed<T = Tree> = Result<T, SyntaxError>;

/// With the first call that can only give `error`.
pub(super) fn parse(source: &str) -> Parsed<(Tree, Option<SyntaxError>)> {
    if source.len() > MOST_BYTES {
        let what =
            format!("an expression has at most {MOST_BYTES} bytes, and this one passes that");
        return Err(SyntaxError::new(source, source.floor_char_boundary(MOST_BYTES), what));
    }
    let tokens = tokens(source)?;
    let mut parser = Parser { source, tokens, next: 0, depth: 0, ads: 0, mistake: None };
    let tree = parser.expression()?;
    match parser.peek() {
        Token::End => Ok((tree, parser.mistake)),
        _ => Err(parser.expected_after_value("an operator")),
    }
}

struct Parser<'a> {
    source: &'a str,
    tokens: Vec<(Token, Range<usize>)>,
    next: usize,
    depth: usize,
    /// How many nested ads are open.
    ads: usize,
    mistake: Option<SyntaxError>,
}

impl Parser<'_> {
    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn at(&self) -> usize {
        self.tokens[self.next].1.start
    }

    fn since(&self, start: usize) -> Range<usize> {
        start..self.tokens[self.next - 1].1.end
    }

    fn sees(&self, symbols: &[&'static str]) -> bool {
        let ahead = self.tokens[self.next..].iter().map(|(token, _)| token);
        ahead.zip(symbols).all(|(token, symbol)| *token == Token::Symbol(symbol))
    }

    fn takes(&mut self, symbol: &'static str) -> bool {
        let seen = self.sees(&[symbol]);
        self.next += usize::from(seen);
        seen
    }

    fn expected(&self, what: &str) -> SyntaxError {
        SyntaxError::new(self.source, self.at(), format_args!("expected {what}"))
    }

    fn expected_after_value(&self, what: &str) -> SyntaxError {
        self.expected(if self.sees(&["="]) { "== to compare" } else { what })
    }

    fn close(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.takes(symbol) { Ok(()) } else { Err(self.expected_after_value(symbol)) }
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == DEEPEST {
            return Err(self.expected(&format!("at most {DEEPEST} levels of nesting")));
        }
        self.depth += 1;
        let tree = parse(self);
        self.depth -= 1;
        tree
    }

    fn expression(&mut self) -> Parsed {
        self.deeper(|parser| {
            let tree = parser.infix(0)?;
            if parser.takes("?") { parser.choice(tree) } else { Ok(tree) }
        })
    }

    fn choice(&mut self, condition: Tree) -> Parsed {
        let yes = self.expression()?;
        self.close(":")?;
        Ok(Tree::Choice(Box::new([condition, yes, self.expression()?])))
    }

    /// Takes the operators whose precedence is above the one given.
    fn infix(&mut self, above: u8) -> Parsed {
        let start = self.at();
        let mut tree = self.prefix()?;
        while let Token::Symbol(symbol) = self.peek()
            && let Some((operator, precedence)) = Binary::infix(symbol)
            && precedence > above
        {
            let left = self.since(start);
            self.next += 1;
            let right = self.at();
            let operand = self.deeper(|parser| parser.infix(precedence))?;
            tree = chain(tree, Link { operator, operand, left, right: self.since(right) });
        }
        Ok(tree)
    }

    fn prefix(&mut self) -> Parsed {
        let operator = match self.peek() {
            Token::Symbol("+") => Unary::Plus,
            Token::Symbol("-") => Unary::Minus,
            Token::Symbol("!") => Unary::Not,
            Token::Symbol("~") => Unary::Complement,
            _ => return self.primary().and_then(|tree| self.postfix(tree)),
        };
        self.next += 1;
        if let (Unary::Minus, Token::Integer(0x8000_0000_0000_0000)) = (operator, self.peek()) {
            self.next += 1;
            return Ok(Tree::Literal(Attribute::Integer(i64::MIN)));
        }
        Ok(Tree::Unary(operator, Box::new(self.deeper(Self::prefix)?)))
    }

    fn postfix(&mut self, mut tree: Tree) -> Parsed {
        loop {
            let (operator, operand) = if self.takes("[") {
                let index = self.expression()?;
                self.close("]")?;
                (Binary::Subscript, index)
            } else if self.takes(".") {
                (Binary::Select, Tree::Literal(Attribute::Text(self.name()?.lower)))
            } else if self.sees(&["?", ":"]) {
                self.next += 2;
                (Binary::Elvis, self.deeper(Self::prefix)?)
            } else {
                return Ok(tree);
            };
            tree = chain(tree, Link { operator, operand, left: 0..0, right: 0..0 });
        }
    }

    fn primary(&mut self) -> Parsed {
        if self.takes("(") {
            self.expression().and_then(|tree| self.close(")").map(|()| tree))
        } else if self.takes("{") {
            self.items("}").map(list)
        } else if self.takes("[") {
            self.ad()
        } else if matches!(self.peek(), Token::Name(_)) {
            self.named()
        } else if self.takes(".") {
            self.reference(Whose::Job)
        } else {
            self.literal()
        }
    }

    fn literal(&mut self) -> Parsed {
        let tree = match *self.peek() {
            Token::Symbol("undefined") => Tree::Undefined,
            Token::Symbol("error") => Tree::Error,
            Token::Symbol(word @ ("true" | "false")) => {
                Tree::Literal(Attribute::Bool(word == "true"))
            }
            Token::Real(real) => Tree::Literal(Attribute::Real(real)),
            Token::Integer(integer) => match integer.try_into() {
                Ok(integer) => Tree::Literal(Attribute::Integer(integer)),
                Err(_) => return Err(self.expected("a smaller number")),
            },
            Token::Text(_) => {
                let mut joined = String::new();
                while let Token::Text(text) = self.peek() {
                    joined += text;
                    self.next += 1;
                }
                return Ok(Tree::Literal(Attribute::Text(joined)));
            }
            _ => return Err(self.expected("a value")),
        };
        self.next += 1;
        Ok(tree)
    }

    fn name(&mut self) -> Parsed<Name> {
        let Token::Name(typed) = self.peek().clone() else { return Err(self.expected("a name")) };
        self.next += 1;
        Ok(Name { lower: typed.to_ascii_lowercase(), typed })
    }

    fn reference(&mut self, whose: Whose) -> Parsed {
        Ok(Tree::Reference(whose, Box::new(self.name()?)))
    }

    fn named(&mut self) -> Parsed {
        let at = self.at();
        let name = self.name()?;
        if self.takes("(") {
            return self.items(")").map(|arguments| self.call(at, &name, arguments));
        }
        let whose = match name.lower.as_str() {
            "other" | "target" => Whose::Node,
            "my" | "self" if self.ads > 0 => Whose::Nearest,
            "my" | "self" | "root" | "toplevel" => Whose::Job,
            "parent" => Whose::Parent,
            _ => return Ok(Tree::Reference(Whose::Nearest, Box::new(name))),
        };
        self.close(".").and_then(|()| self.reference(whose))
    }

    fn items(&mut self, end: &'static str) -> Parsed<Vec<Tree>> {
        let mut items = Vec::new();
        while !self.takes(end) {
            items.push(self.expression()?);
            if !self.takes(",") {
                return self.close(end).map(|()| items);
            }
        }
        Ok(items)
    }

    fn ad(&mut self) -> Parsed {
        let mut fields: Vec<(Name, Tree)> = Vec::new();
        self.ads += 1;
        while !self.takes("]") {
            if self.takes(";") {
                continue;
            }
            let name = self.name()?;
            self.close("=")?;
            fields.retain(|(earlier, _)| earlier.lower != name.lower);
            fields.push((name, self.expression()?));
            if !self.sees(&["]"]) {
                self.close(";")?;
            }
        }
        self.ads -= 1;
        Ok(Tree::Ad(fields))
    }

    fn call(&mut self, at: usize, name: &Name, arguments: Vec<Tree>) -> Tree {
        let tree = match name.lower.as_str() {
            "ifthenelse" => (arguments.try_into().map(Tree::Choice))
                .map_err(|_| "ifThenElse takes 3 arguments".to_owned()),
            _ => Function::find(&name.typed, arguments.len()).and_then(|function| {
                let pattern = function.compile(&arguments)?.map(Arc::new);
                Ok(Tree::Call(function, arguments, pattern))
            }),
        };
        tree.unwrap_or_else(|what| {
            self.mistake.get_or_insert_with(|| SyntaxError::new(self.source, at, what));
            Tree::Error
        })
    }
}

fn chain(left: Tree, link: Link) -> Tree {
    match left {
        Tree::Chain(first, mut links) => {
            links.push(link);
            Tree::Chain(first, links)
        }
        first => Tree::Chain(Box::new(first), vec![link]),
    }
}

/// A list of literals is a literal, which takes no allocation to evaluate.
fn list(items: Vec<Tree>) -> Tree {
    let literals = items.iter().map(|item| match item {
        Tree::Literal(literal) => Some(literal.clone()),
        _ => None,
    });
    match literals.collect() {
        Some(literals) => Tree::Literal(Attribute::List(literals)),
        None => Tree::List(items),
    }
}
