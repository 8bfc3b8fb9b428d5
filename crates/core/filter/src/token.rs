//! Splitting a filter into words, strings and symbols.

use muster_text::quote;

use crate::error::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Word(String),
    /// A quoted string, and whether it ended in a `*` that was not escaped.
    Text {
        text: String,
        wildcard: bool,
    },
    Symbol(&'static str),
    End,
}

impl Token {
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Word(text) | Self::Text { text, .. } => quote(text),
            Self::Symbol(symbol) => quote(symbol),
            Self::End => "the end of the filter".to_owned(),
        }
    }
}

const SYMBOLS: [&str; 11] = ["<=", ">=", "!=", "==", "=", "<", ">", ":", "(", ")", "*"];

/// The tokens of `filter`, each with the column that it starts in. The last is [`Token::End`].
pub(crate) fn split(filter: &str) -> Result<Vec<(Token, usize)>, Error> {
    let mut tokens = Vec::new();
    let (mut rest, mut column) = (filter, 1);
    while let Some(first) = rest.chars().next() {
        let in_word = |c: char| c.is_alphanumeric() || "_-./".contains(c);
        let (token, length) = if first.is_whitespace() {
            (None, first.len_utf8())
        } else if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            (Some(Token::Symbol(symbol)), symbol.len())
        } else if first == '"' || first == '\'' {
            let (token, length) =
                string(rest, first).map_err(|message| Error { message: message.to_owned(), column })?;
            (Some(token), length)
        } else if in_word(first) {
            let length = rest.find(|c| !in_word(c)).unwrap_or(rest.len());
            (Some(Token::Word(rest[..length].to_owned())), length)
        } else {
            let message = format!("unexpected {first:?}; join conditions with AND or OR, and put text in quotes");
            return Err(Error { message, column });
        };
        tokens.extend(token.map(|token| (token, column)));
        column += rest[..length].chars().count();
        rest = &rest[length..];
    }
    tokens.push((Token::End, column));
    Ok(tokens)
}

/// Reads the quoted string at the start of `source`. Returns its token and its length in bytes.
fn string(source: &str, delimiter: char) -> Result<(Token, usize), &'static str> {
    let (mut text, mut wildcard) = (String::new(), false);
    let mut characters = source.char_indices().skip(1);
    while let Some((index, character)) = characters.next() {
        match character {
            _ if character == delimiter => return Ok((Token::Text { text, wildcard }, index + 1)),
            _ if wildcard => {
                return Err(r"* is allowed only at the end of a string; write \* for the character itself");
            }
            '*' => wildcard = true,
            '\\' => match characters.next() {
                Some((_, escaped @ ('\\' | '"' | '\'' | '*'))) => text.push(escaped),
                _ => return Err(r"a backslash must be followed by a quote, * or another backslash"),
            },
            '\0' => return Err("a string cannot hold the NUL character"),
            _ => text.push(character),
        }
    }
    Err("this string has no closing quote")
}
