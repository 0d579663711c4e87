//! Reads a template's tokens, to reroute its comparisons and to list the filters and tests that it names.
//!
//! MiniJinja's `<` orders any two values by their type, and cannot be replaced. Its tests can be,
//! so `a < b` is compiled as `(a) is lt(b)`.

use minijinja::Error;
use minijinja::machinery::{Token, tokenize};

use super::strict::NUMBER_LITERAL;
use crate::flows::number;

/// Whether a source is a template or a bare expression.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Template,
    Expression,
}

/// What a name in a template is looked up as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callable {
    Filter,
    Test,
}

/// A source as tokens.
pub(super) struct TokenizedSource<'a> {
    /// Each token with its text, which includes whatever lies between it and the token before.
    tokens: Vec<(Token<'a>, &'a str)>,
    trailing: &'a str,
}

/// What a token is to a comparison.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Open,
    Close,
    /// It binds less tightly than a comparison, so it ends one.
    Boundary,
    /// A comparison operator, with the test that replaces it if it orders its operands.
    Operator(Option<&'static str>),
    /// The `in` of `not in`.
    OperatorEnd,
    Operand,
}

impl<'a> TokenizedSource<'a> {
    pub fn read(source: &'a str, syntax: Syntax) -> Result<Self, Error> {
        let (mut tokens, mut start) = (Vec::new(), 0);
        for token in tokenize(source, syntax == Syntax::Expression, Default::default()) {
            let (token, span) = token?;
            let end = span.end_offset as usize;
            tokens.push((token, &source[start..end]));
            start = end;
        }
        Ok(Self { tokens, trailing: &source[start..] })
    }

    /// The source with `<`, `<=`, `>` and `>=` written as tests.
    pub fn with_strict_comparisons(&self) -> String {
        self.rewrite_group(&mut (0..self.tokens.len())) + self.trailing
    }

    /// The filters and tests that it names, also as the literal argument of `map` or `select` and their like.
    pub fn callables(&self) -> Vec<(Callable, &'a str)> {
        let mut found = Vec::new();
        for (at, (token, _)) in self.tokens.iter().enumerate() {
            let Token::Ident(name) = *token else { continue };
            let opens_filter_block =
                self.keyword(at, 1) == Some("filter") && matches!(self.before(at, 2), Some(Token::BlockStart));
            if self.is_test_name(at) {
                found.push((Callable::Test, name));
            } else if opens_filter_block || matches!(self.before(at, 1), Some(Token::Pipe)) {
                found.push((Callable::Filter, name));
                found.extend(self.callable_argument(name, at));
            }
        }
        found
    }

    fn callable_argument(&self, filter: &str, at: usize) -> Option<(Callable, &'a str)> {
        use Token::{Comma, ParenClose, ParenOpen, Str};
        let next: Vec<_> = self.tokens[at + 1..].iter().take(5).map(|(token, _)| token).collect();
        match (filter, next.as_slice()) {
            ("map", [ParenOpen, Str(name), Comma | ParenClose, ..]) => Some((Callable::Filter, *name)),
            ("select" | "reject", [ParenOpen, Str(name), Comma | ParenClose, ..])
            | ("selectattr" | "rejectattr", [ParenOpen, _, Comma, Str(name), Comma | ParenClose]) => {
                Some((Callable::Test, *name))
            }
            _ => None,
        }
    }

    /// Rewrites up to and including the bracket that closes the present group.
    fn rewrite_group(&self, positions: &mut impl Iterator<Item = usize>) -> String {
        let (mut written, mut chain) = (String::new(), Chain::default());
        while let Some(at) = positions.next() {
            let text = self.tokens[at].1;
            match self.role(at) {
                Role::Operand => chain.push(text),
                Role::Open => {
                    chain.push(text);
                    chain.push(&self.rewrite_group(positions));
                }
                Role::Operator(test) => chain.links.push(Link { operator: text.into(), test, operand: String::new() }),
                Role::OperatorEnd => chain.links.last_mut().into_iter().for_each(|link| link.operator.push_str(text)),
                Role::Boundary => written.extend([&std::mem::take(&mut chain).write(), text]),
                Role::Close => return written + &chain.write() + text,
            }
        }
        written + &chain.write()
    }

    fn role(&self, at: usize) -> Role {
        use Token::*;
        let next = self.tokens.get(at + 1).map(|(token, _)| token);
        match self.tokens[at].0 {
            ParenOpen | BracketOpen | BraceOpen => Role::Open,
            ParenClose | BracketClose | BraceClose => Role::Close,
            TemplateData(_) | VariableStart | VariableEnd | BlockStart | BlockEnd | Comma | Colon | Assign => {
                Role::Boundary
            }
            Lt => Role::Operator(Some("lt")),
            Lte => Role::Operator(Some("le")),
            Gt => Role::Operator(Some("gt")),
            Gte => Role::Operator(Some("ge")),
            Eq | Ne => Role::Operator(None),
            _ if matches!(self.before(at, 1), Some(BlockStart)) => Role::Boundary,
            _ if self.keyword(at, 1) == Some("is") || self.is_test_name(at) => Role::Operand,
            _ => match self.keyword(at, 0) {
                Some("not") if matches!(next, Some(Ident("in"))) => Role::Operator(None),
                Some("in") if self.keyword(at, 1) == Some("not") => Role::OperatorEnd,
                Some("in") => Role::Operator(None),
                Some("and" | "or" | "not" | "if" | "else") => Role::Boundary,
                Some("recursive") if matches!(next, Some(BlockEnd)) => Role::Boundary,
                _ => Role::Operand,
            },
        }
    }

    fn is_test_name(&self, at: usize) -> bool {
        match self.keyword(at, 1) {
            Some("is") => self.keyword(at, 0) != Some("not"),
            Some("not") => self.keyword(at, 2) == Some("is"),
            _ => false,
        }
    }

    /// The word `distance` tokens before `at`, unless it names a field or a filter.
    fn keyword(&self, at: usize, distance: usize) -> Option<&'a str> {
        match (self.before(at, distance + 1), self.before(at, distance)?) {
            (Some(Token::Dot | Token::Pipe), _) => None,
            (_, Token::Ident(word)) => Some(word),
            _ => None,
        }
    }

    fn before(&self, at: usize, distance: usize) -> Option<&Token<'a>> {
        Some(&self.tokens[at.checked_sub(distance)?].0)
    }
}

/// Operands with comparison operators between them, such as `0 < x <= 9`.
#[derive(Default)]
struct Chain {
    first: String,
    links: Vec<Link>,
}

struct Link {
    operator: String,
    test: Option<&'static str>,
    operand: String,
}

impl Chain {
    fn push(&mut self, text: &str) {
        self.links.last_mut().map_or(&mut self.first, |link| &mut link.operand).push_str(text);
    }

    fn write(self) -> String {
        if self.links.iter().all(|link| link.test.is_none()) {
            return self.links.iter().fold(self.first, |text, link| text + &link.operator + &link.operand);
        }
        let mut left = &self.first;
        let mut comparisons = Vec::new();
        for Link { operator, test, operand } in &self.links {
            // Line breaks are kept, so that an error still names the right line.
            let space = operator.trim_end_matches(['<', '>', '=']);
            comparisons.push(match test {
                Some(test) => format!("({}){space} is {test}({})", unrounded(left), unrounded(operand)),
                None => format!("({left}){operator}({operand})"),
            });
            left = operand;
        }
        format!(" ({})", comparisons.join(" and "))
    }
}

/// Passes a number literal through a string, to keep the digits that a float would round.
fn unrounded(operand: &str) -> String {
    let literal = operand.trim();
    match number::decimal(&literal.into()) {
        Some(_) => operand.replace(literal, &format!("'{literal}'|{NUMBER_LITERAL}")),
        None => operand.to_owned(),
    }
}
