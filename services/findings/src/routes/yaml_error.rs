//! Saying why the routes file is not the YAML that is expected.
//!
//! The parser's own messages may quote the file, and so a secret. Only the kind of an error is used here.

use serde_saphyr::{Error, ExternalMessageSource, granit_parser::ErrorKind};

const SHAPE: &str = "expected `routes:` and a list. Each route has name and url, and may have format, secret, token, labels, \
                     failing_lines (true or false), and the lists namespaces, kinds, classes and severities";

/// The line, the cause and the fix.
pub(super) fn describe(error: &Error) -> String {
    format!("line {}: {}", error.location().map_or(1, |location| location.line().max(1)), cause(error))
}

fn cause(error: &Error) -> String {
    let cause = match error.without_snippet() {
        Error::AliasError { error, .. } => return cause(error),
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) => syntax_cause(error.kind()),
            _ => SHAPE,
        },
        Error::SerdeMissingField { field, .. } => return format!("the route has no {field}; add one"),
        Error::SerdeUnknownField { .. } => return format!("a field is unknown, or is indented wrongly; {SHAPE}"),
        Error::DuplicateMappingKey { .. } => "a field is given twice; remove one, or begin a new route with `- `",
        Error::MultipleDocuments { .. } => "a second document begins; remove `---`, and put all routes in one list",
        Error::UnknownAnchor { .. } => "a value begins with *, which YAML takes for an alias; put it in quotes",
        Error::NullIntoString { .. } => "a field has no value; give it one, in quotes if it begins with #",
        Error::InvalidBooleanStrict { .. } | Error::InvalidScalar { .. } => "failing_lines takes true or false",
        Error::Unexpected { expected: "sequence start", .. } => {
            return format!("a list is missing, as in [a, b] or with `- ` before each item; {SHAPE}");
        }
        Error::Unexpected { expected: "string scalar", .. } => {
            "a field takes one value, and has a list or more fields; write labels as team=web, and quote what begins with [ or {"
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasExpansionLimitExceeded { .. } => {
            "the file is nested too deeply, or has too many values or aliases; write each route out"
        }
        _ => SHAPE,
    };
    cause.to_owned()
}

fn syntax_cause(kind: &ErrorKind) -> &'static str {
    use ErrorKind::*;
    match kind {
        TabNotAllowed | TabInBlockIndentation | TabInIndentation | TabInPlainScalar | TabAtBlockScalarStart => {
            "YAML allows no tab here; indent with spaces"
        }
        UnclosedQuotedScalar | InvalidQuotedScalarIndent | DocumentIndicatorInQuotedScalar => {
            "a quote is not closed, on this line or an earlier one; close it"
        }
        InvalidTrailingSingleQuotedScalar | InvalidTrailingDoubleQuotedScalar => {
            "text follows a closing quote; put the whole value in one pair of quotes"
        }
        UnknownQuotedScalarEscape | InvalidQuotedScalarHexEscape | InvalidUnicodeEscape => {
            "a backslash in double quotes begins an escape; use single quotes"
        }
        UnclosedFlowCollection { .. }
        | MismatchedFlowCollectionEnd { .. }
        | MisplacedFlowCollectionEnd
        | ExpectedFlowMappingSeparator
        | ExpectedFlowSequenceSeparator
        | InvalidIndentation
        | InvalidFlowScalarIndent
        | BlockEntryInFlowCollection
        | UnexpectedEofFlowMapping
        | UnexpectedEofFlowSequence
        | UnexpectedEofImplicitFlowMapping => {
            "a bracket or a comma is missing or extra, on this line or an earlier one; close each [ and {"
        }
        ExpectedBlockMappingKey | ExpectedBlockSequenceEntry | BlockSequenceEntryNotAllowed => {
            "the indentation is wrong; line up each route's `- `, and the fields of each route"
        }
        MappingValueNotAllowed | InvalidColonPlacement => {
            "a colon is out of place; line the field up with the others, or put a value that has `: ` in quotes"
        }
        SimpleKeyExpected | InvalidSimpleKey => "a field has no colon and space after its name; write `name: value`",
        UnexpectedCharacter { .. } | MissingAnchorOrAliasName | InvalidBlockScalarHeader | ExpectedNodeContent => {
            "a character here has a meaning in YAML, or is not allowed in it; put the value in quotes"
        }
        BomInsideDocument => "a byte order mark (BOM) is inside the file, as after joining two files; remove it",
        _ => "it is not valid YAML; check the indentation, and put values that have punctuation in quotes",
    }
}
