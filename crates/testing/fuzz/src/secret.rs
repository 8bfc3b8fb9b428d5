//! Secrets that stay whole however an input is damaged. An input has only a mark where each one goes.

/// Stands for a token with its issuer's prefix, in the middle of a line.
const TOKEN_MARK: char = '§';
/// Stands for a line that sets a password.
const PASSWORD_MARK: char = '¶';
const SECRET: &str = "Zq7Lw2Xv9Rt4Km8Pn3Jd";

/// The input with a secret in place of each mark.
pub(crate) fn planted(input: &[u8]) -> String {
    // The x ends any terminal escape that the input has begun, which would otherwise take the token's first letter.
    let (token, password) = (format!(" x ghp_{SECRET} "), format!("\npassword={SECRET}\n"));
    // The fuzzer could write the secret itself, split by control characters that Muster then removes.
    // The secret has a capital X, so an input with none can never spell it.
    let text = String::from_utf8_lossy(input).replace('X', "x");
    text.replace(TOKEN_MARK, &token).replace(PASSWORD_MARK, &password)
}

/// Panics if `text` shows a planted secret.
#[track_caller]
pub(crate) fn assert_masked(text: &str) {
    assert!(!text.contains(SECRET), "a secret is in {text:?}");
}

#[test]
fn an_input_cannot_spell_the_secret_in_pieces() {
    let (start, end) = SECRET.split_at(16);
    assert_masked(&planted(format!("{start}\0{end}").as_bytes()).replace('\0', ""));
}
