//! The grammar and the types of a filter.
//!
//! ```text
//! expression = factor {["AND"] factor}
//! factor     = term {"OR" term}            (OR binds tighter than AND, as in AIP-160)
//! term       = ["NOT" | "-"] ("(" expression ")" | field comparator value | field ":*")
//! ```

use std::{iter::Peekable, vec};

use muster_api::{
    Time,
    store::{
        Filter, Value,
        filter::test::{Operator, Target},
    },
};
use muster_text::{parse_duration, quote};

use crate::{
    error::Error,
    token::{Token, split},
};

/// The limit on the length of a filter.
pub(crate) const MAX_BYTES: usize = 8192;
/// The limit on how deeply parentheses and negations may nest.
pub(crate) const MAX_DEPTH: usize = 10;

/// What a field can be compared with.
#[derive(Clone, Copy, Debug)]
pub enum FieldType {
    /// Any text.
    Text,
    /// One of these names, in any letter case.
    Choice(&'static [&'static str]),
    /// A whole number.
    Number,
    /// An RFC 3339 time.
    Time,
    /// A duration such as `90s`.
    Duration,
    /// `true` or `false`.
    Flag,
}

/// Parses a filter that may test `fields` and any label. An empty filter matches everything.
pub fn parse(filter: &str, fields: &[(&str, FieldType)]) -> Result<Filter, Error> {
    if filter.len() > MAX_BYTES {
        return Err(Error { message: format!("{} bytes is over the limit of {MAX_BYTES}", filter.len()), column: 1 });
    }
    let mut parser = Parser { tokens: split(filter)?.into_iter().peekable(), column: 1, fields };
    if parser.take_if(|token| *token == Token::End) {
        return Ok(Filter::default());
    }
    let filter = parser.expression(0)?;
    match parser.next() {
        Token::End => Ok(filter),
        other => parser.fail(format!("unexpected {}", other.describe())),
    }
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<(Token, usize)>>,
    /// The column of the most recently consumed token, for errors.
    column: usize,
    fields: &'a [(&'a str, FieldType)],
}

impl Parser<'_> {
    fn expression(&mut self, depth: usize) -> Result<Filter, Error> {
        let mut factors = vec![self.factor(depth)?];
        while !matches!(self.tokens.peek(), None | Some((Token::End | Token::Symbol(")"), _))) {
            self.take_keyword("AND");
            factors.push(self.factor(depth)?);
        }
        Ok(Filter::all(factors))
    }

    fn factor(&mut self, depth: usize) -> Result<Filter, Error> {
        let mut terms = vec![self.term(depth)?];
        while self.take_keyword("OR") {
            terms.push(self.term(depth)?);
        }
        Ok(Filter::any(terms))
    }

    fn term(&mut self, depth: usize) -> Result<Filter, Error> {
        if depth > MAX_DEPTH {
            return self.fail(format!("nested more than {MAX_DEPTH} deep"));
        }
        if self.take_keyword("NOT") || self.take_keyword("-") {
            return Ok(self.term(depth + 1)?.negated());
        }
        match self.next() {
            Token::Symbol("(") => {
                let inner = self.expression(depth + 1)?;
                match self.next() {
                    Token::Symbol(")") => Ok(inner),
                    _ => self.fail("a closing parenthesis is missing".to_owned()),
                }
            }
            Token::Word(word) => match word.strip_prefix('-') {
                Some(name) => Ok(self.restriction(name)?.negated()),
                None => self.restriction(&word),
            },
            other => self.fail(format!("expected a field, found {}", other.describe())),
        }
    }

    /// Parses the rest of a test whose first word, `name`, has been consumed.
    fn restriction(&mut self, name: &str) -> Result<Filter, Error> {
        if name == "labels" && self.take_if(|token| *token == Token::Symbol(":")) {
            return Ok(Filter::test(Target::Label(self.label_key()?), Operator::Present, None));
        }
        let (target, kind) = match name.strip_prefix("labels.") {
            Some("") => (Target::Label(self.label_key()?), FieldType::Text),
            Some(key) => (Target::Label(key.to_owned()), FieldType::Text),
            None => (Target::Field(name.to_owned()), self.type_of(name)?),
        };
        let symbol = match self.next() {
            Token::Symbol(symbol) if !"()*".contains(symbol) => symbol,
            other => {
                return self.fail(format!("expected a comparison such as = after {name}, found {}", other.describe()));
            }
        };
        if symbol == ":" {
            return match (self.next(), &target, kind) {
                (Token::Symbol("*"), Target::Field(_), FieldType::Text) => Ok(Filter::equal(name, "").negated()),
                (Token::Symbol("*"), _, FieldType::Flag) => Ok(Filter::default()),
                (Token::Symbol("*"), ..) => Ok(Filter::test(target, Operator::Present, None)),
                _ => self.fail(format!("use {name} = value to compare, or {name}:* to ask whether it is set")),
            };
        }
        if symbol.starts_with(['<', '>']) && !matches!(kind, FieldType::Number | FieldType::Time | FieldType::Duration)
        {
            return self.fail(format!("{name} has no order; compare it with = or !="));
        }

        let (value, wildcard) = self.value(name, kind)?;
        let test = |operator| Filter::test(target.clone(), operator, Some(value.clone()));
        let same = test(if wildcard { Operator::Prefix } else { Operator::Equal });
        Ok(match symbol {
            "!=" => same.negated(),
            "<" => test(Operator::Less),
            ">" => test(Operator::Greater),
            "<=" => Filter::any([test(Operator::Less), same]),
            ">=" => Filter::any([test(Operator::Greater), same]),
            _ => same,
        })
    }

    fn type_of(&self, name: &str) -> Result<FieldType, Error> {
        match self.fields.iter().find(|(field, _)| *field == name) {
            Some((_, kind)) => Ok(*kind),
            None => {
                let known = self.fields.iter().map(|(field, _)| *field).collect::<Vec<_>>().join(", ");
                self.fail(format!("unknown field {}; the fields are {known} and labels.KEY", quote(name)))
            }
        }
    }

    fn label_key(&mut self) -> Result<String, Error> {
        match self.next() {
            Token::Word(key) | Token::Text { text: key, wildcard: false } => Ok(key),
            other => self.fail(format!("expected a label's key, found {}", other.describe())),
        }
    }

    /// Parses a value, and says whether it ends in a wildcard.
    fn value(&mut self, name: &str, kind: FieldType) -> Result<(Value, bool), Error> {
        let (text, wildcard) = match self.next() {
            Token::Word(word) if word != "AND" && word != "OR" => (word, false),
            Token::Text { text, wildcard } => (text, wildcard),
            other => return self.fail(format!("expected a value for {name}, found {}", other.describe())),
        };
        let (value, expected) = match kind {
            FieldType::Text => return Ok((text.as_str().into(), wildcard)),
            FieldType::Choice(names) => (
                names.iter().find(|name| name.eq_ignore_ascii_case(&text)).map(|name| Value::from(*name)),
                format!("one of {}", names.join(", ")),
            ),
            FieldType::Number => (text.parse::<i64>().ok().map(Value::from), "a whole number".to_owned()),
            FieldType::Time => (
                text.parse::<Time>().ok().map(Value::from),
                r#"a time in quotes, as "2026-01-01T00:00:00Z""#.to_owned(),
            ),
            FieldType::Duration => (parse_duration(&text).ok().map(Value::from), "a duration such as 90s".to_owned()),
            FieldType::Flag => (text.to_lowercase().parse::<bool>().ok().map(Value::from), "true or false".to_owned()),
        };
        match value {
            Some(value) if !wildcard => Ok((value, false)),
            Some(_) => self.fail(format!("{name} takes {expected}, with no *")),
            None => self.fail(format!("{name} takes {expected}, not {}", quote(&text))),
        }
    }

    fn next(&mut self) -> Token {
        let (token, column) = self.tokens.next().unwrap_or((Token::End, self.column));
        self.column = column;
        token
    }

    fn take_if(&mut self, wanted: impl Fn(&Token) -> bool) -> bool {
        let found = self.tokens.peek().is_some_and(|(token, _)| wanted(token));
        if found {
            self.next();
        }
        found
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.take_if(|token| matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(keyword)))
    }

    fn fail<T>(&self, message: String) -> Result<T, Error> {
        Err(Error { message, column: self.column })
    }
}
