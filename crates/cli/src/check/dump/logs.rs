//! Taking out the containers' logs that `kubectl cluster-info dump` prints between its lists.
//!
//! A log may hold anything, even text that looks like a Kubernetes object, so none of it is parsed.

const START: &str = "==== START logs for ";
/// Some versions of kubectl end their output with this.
const FAREWELL: &str = "Cluster info dumped to ";

/// Text from which the logs have been taken out.
pub(super) struct WithoutLogs {
    /// It has an empty line for each line of a log, so that line numbers stay right.
    pub text: String,
    /// The line on which a log began that never ended.
    pub unfinished: Option<usize>,
}

pub(crate) fn has_any(text: &str) -> bool {
    text.lines().any(|line| line.starts_with(START) || line.starts_with(FAREWELL))
}

pub(super) fn remove(text: &str) -> WithoutLogs {
    let mut kept = String::new();
    // The line that will end the current log, and the number of the line that began it.
    let mut open: Option<(String, usize)> = None;
    for (index, line) in text.lines().enumerate() {
        match &open {
            // A log whose last line has no line feed runs straight into its end mark.
            Some((end_mark, _)) if line.trim_end().ends_with(end_mark) => open = None,
            Some(_) => {}
            None if line.starts_with(START) => open = Some((line.trim_end().replacen("START", "END", 1), index + 1)),
            None if line.starts_with(FAREWELL) => {}
            None => kept.push_str(line),
        }
        kept.push('\n');
    }
    WithoutLogs { text: kept, unfinished: open.map(|(_, line)| line) }
}
