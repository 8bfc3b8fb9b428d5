//! Completing kinds, namespaces and names in a shell. The shell runs `muster` again with the words typed so far.

use std::{collections::BTreeSet, ffi::OsStr, time::Duration};

use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use clap_complete::{ArgValueCompleter, CompletionCandidate};
use muster_model::kinds::{self, AnyRecord, KindInfo};
use muster_text::is_dns_name;

use crate::{
    Verb,
    kubectl::OBJECT_KINDS,
    reach::Target,
    select::{Noun, Scope, all_of},
    session::Session,
    terminal,
};

/// The person is waiting at their prompt, so a slow Muster gives no names.
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_RECORDS: usize = 500;

/// Gives the verbs' arguments their completers.
pub fn with_completers(command: Command) -> Command {
    command.mut_subcommands(|verb| {
        if !Verb::has_subcommand(verb.get_name()) {
            return verb;
        }
        verb.mut_args(|argument| match argument.get_id().as_str() {
            "namespace" => argument.add(ArgValueCompleter::new(|word: &OsStr| complete(word, true))),
            "words" | "kind" | "name" => argument.add(ArgValueCompleter::new(|word: &OsStr| complete(word, false))),
            _ => argument,
        })
    })
}

fn complete(word: &OsStr, is_namespace: bool) -> Vec<CompletionCandidate> {
    terminal::silence_remarks();
    let word = word.to_string_lossy();
    let finding = async {
        let typed = Typed::before(&word)?;
        if is_namespace { typed.namespaces().await } else { typed.kinds_or_names(&word).await }
    };
    let runtime = tokio::runtime::Handle::current();
    let found = tokio::task::block_in_place(|| runtime.block_on(tokio::time::timeout(PATIENCE, finding)));
    let fitting = found.ok().flatten().into_iter().flatten().filter(|candidate| candidate.starts_with(&*word));
    fitting.map(CompletionCandidate::new).collect()
}

/// The command line before the word that is being completed.
struct Typed {
    verb: String,
    matches: ArgMatches,
}

impl Typed {
    fn before(word: &str) -> Option<Self> {
        let mut words: Vec<_> = std::env::args_os().skip_while(|word| word != "--").skip(1).collect();
        words.pop_if(|last| last == word);
        words.pop_if(|last| last == "-n" || last == "--namespace");
        let command = Verb::augment_subcommands(Command::new("muster")).ignore_errors(true);
        let (verb, matches) = command.try_get_matches_from(crate::arguments(words)).ok()?.remove_subcommand()?;
        Some(Self { verb, matches })
    }

    async fn session(&self) -> Option<Session> {
        // `check` has a namespace, but talks to no Muster.
        self.matches.try_contains_id("builds_url").ok()?;
        Session::open(&Target::from_arg_matches(&self.matches).ok()?).await.ok()
    }

    async fn namespaces(&self) -> Option<BTreeSet<String>> {
        let (session, mut found) = (self.session().await?, BTreeSet::new());
        for kind in ["worker_pool", "build"].into_iter().filter_map(kinds::named) {
            let records = list(&session, kind, "", "").await;
            found.extend(records.iter().map(|record| record.header().namespace.to_owned()));
        }
        found.retain(|namespace| is_dns_name(namespace, 63));
        Some(found)
    }

    async fn kinds_or_names(&self, word: &str) -> Option<BTreeSet<String>> {
        let given = ["words", "kind"].into_iter().find_map(|id| self.matches.try_get_one::<String>(id).ok()?);
        match (given, word.split_once('/')) {
            (Some(kind), _) => self.names(Noun::parse(kind).ok()?, word).await,
            (None, Some((kind, start))) => {
                let names = self.names(Noun::parse(kind).ok()?, start).await?;
                Some(names.iter().map(|name| format!("{kind}/{name}")).collect())
            }
            (None, None) => {
                let is_plural = self.verb == "get";
                let of_records = kinds::all().map(|kind| if is_plural { kind.plural } else { kind.singular });
                let of_objects = OBJECT_KINDS.iter().map(|kind| kind.words[usize::from(is_plural)]);
                Some(of_records.chain(of_objects).map(str::to_owned).collect())
            }
        }
    }

    async fn names(&self, noun: Noun, start: &str) -> Option<BTreeSet<String>> {
        let is_safe_in_filter = start.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.');
        let starting = Some(format!("name = \"{start}*\"")).filter(|_| is_safe_in_filter)?;
        let (session, scope) = (self.session().await?, Scope::from_arg_matches(&self.matches).ok()?);
        let filter = all_of([if start.is_empty() { "" } else { &starting }, noun.filter()]);
        let records = list(&session, noun.kind, scope.of(noun.kind, &session), &filter).await;
        // The shell is given only what is safe to paste.
        let names = records.iter().map(|record| record.header().name).filter(|name| is_dns_name(name, 253));
        Some(names.map(str::to_owned).collect())
    }
}

async fn list(session: &Session, kind: &KindInfo, namespace: &str, filter: &str) -> Vec<Box<dyn AnyRecord>> {
    session.list_any(kind, namespace, filter, MOST_RECORDS).await.map(|page| page.records).unwrap_or_default()
}
