//! Reading the files of `muster apply`.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use muster_api::duration;
use muster_text::{parse_duration, pasted, quote};
use prost_reflect::{DynamicMessage, MessageDescriptor};
use serde_json::{Map, Value, json};

use super::Declared;
use crate::{json::descriptor, kind::required_counts};

const MOST_BYTES: u64 = 8 << 20;
const MOST_DEPTH: usize = 64;

pub(super) struct Document {
    /// Where it came from, for errors.
    pub origin: String,
    pub kind: String,
    fields: Map<String, Value>,
}

/// The documents at all these paths, in order.
pub(super) fn all(paths: &[PathBuf]) -> anyhow::Result<Vec<Document>> {
    let of_each = paths.iter().map(|path| documents(path)).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(of_each.into_iter().flatten().collect())
}

/// The documents in a file, in a folder's `.yaml`, `.yml` and `.json` files, or in standard input for `-`.
fn documents(path: &Path) -> anyhow::Result<Vec<Document>> {
    if path == Path::new("-") {
        let text =
            muster_text::file::read(std::io::stdin().lock(), MOST_BYTES).context("cannot read standard input")?;
        return parse(&text, "standard input");
    }
    let unreadable = |path: &Path| format!("cannot read {}", path.display());
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let entries = std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        files = entries.with_context(|| unreadable(path))?;
        let has_ending =
            |path: &PathBuf, ending| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending));
        files.retain(|path| {
            path.is_file() && ["yaml", "yml", "json"].into_iter().any(|ending| has_ending(path, ending))
        });
        files.sort();
    }
    let mut all = Vec::new();
    for path in files {
        let text = File::open(&path).and_then(|file| muster_text::file::read(file, MOST_BYTES));
        all.extend(parse(&text.with_context(|| unreadable(&path))?, &path.to_string_lossy())?);
    }
    Ok(all)
}

fn parse(text: &str, name: &str) -> anyhow::Result<Vec<Document>> {
    let text = &*pasted::tidy(text);
    // A snippet would copy the file, which may be the wrong one and hold secrets, into a log.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_depth: MOST_DEPTH },
    };
    let values: Vec<Value> = match serde_saphyr::from_multiple_with_options(text, options) {
        Ok(values) => values,
        // Several JSON values in a row, as jq prints them, are not YAML.
        Err(error) => serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|_| anyhow!("{name}: {error}{}", pasted::no_break_space_hint(text, 1)))?,
    };
    let items = |mut value: Value| {
        let list = if value["kind"] == "List" { value["items"].take() } else { value };
        match list {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            one => vec![one],
        }
    };
    let document = |(number, value): (usize, Value)| {
        let origin = format!("{name}, document {number}");
        let Value::Object(mut fields) = value else { bail!("{origin}: expected fields such as kind and name") };
        let kind = fields.remove("kind").and_then(|kind| kind.as_str().map(str::to_owned)).unwrap_or_default();
        Ok(Document { origin, kind, fields })
    };
    (1..).zip(values.into_iter().flat_map(items)).map(document).collect()
}

impl Document {
    /// What the document declares. Fields that only Muster sets are dropped, so the output of `muster get` will do.
    pub fn record<R: Declared>(&self, given_namespace: Option<&str>, default_namespace: &str) -> anyhow::Result<R> {
        let (message, settable, mut fields) = (descriptor(R::INFO.message)?, R::settable()?, Map::new());
        for (key, value) in &self.fields {
            let Some(field) = message.get_field_by_json_name(key).or_else(|| message.get_field_by_name(key)) else {
                bail!(
                    "a {} has no field {}; it takes kind, namespace, name, {}",
                    R::INFO.message,
                    quote(key),
                    settable.join(", ")
                );
            };
            if settable.iter().map(String::as_str).chain(["namespace", "name"]).any(|name| name == field.json_name())
                && !value.is_null()
            {
                let mut alone = json!({field.json_name(): value});
                spell_out_durations(&mut alone, &message).with_context(|| key.clone())?;
                DynamicMessage::deserialize(message.clone(), &alone).map_err(|error| {
                    let hint = match error.to_string() {
                        words if words.contains("expected a string") => "; put it in quotes",
                        words if words.contains("invalid digit") => "; give a whole number",
                        _ => "",
                    };
                    anyhow!("{key}: {error}{hint}")
                })?;
                let earlier = fields.insert(field.json_name().to_owned(), alone[field.json_name()].take());
                ensure!(earlier.is_none(), "{} is given twice, in two spellings", field.json_name());
            }
        }
        fields.insert("namespace".to_owned(), self.identity(given_namespace, default_namespace)?.0.into());
        let record: R = DynamicMessage::deserialize(message, Value::Object(fields.clone()))?.transcode_to()?;
        for count in required_counts(R::INFO) {
            match (fields.contains_key(*count), record.kept_by_muster().contains(count)) {
                (false, false) => bail!("it has no {count}; give a count, or `{count}: 0` for none"),
                (true, true) => bail!("{count} needs `managed: true`; leave it out to scale with kubectl"),
                _ => {}
            }
        }
        Ok(record)
    }

    /// The namespace and the name of the document's record.
    pub fn identity(&self, given_namespace: Option<&str>, default_namespace: &str) -> anyhow::Result<(String, String)> {
        let text = |field: &str| match self.fields.get(field) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.as_str())),
            Some(_) => Err(anyhow!("{field}: expected a string; put it in quotes")),
        };
        let name = text("name")?.filter(|name| !name.is_empty()).context("it has no name")?;
        let namespace = text("namespace")?.or(given_namespace).unwrap_or(default_namespace);
        ensure!(
            given_namespace.is_none_or(|given| namespace == given),
            "its namespace is {}, and -n gives another",
            quote(namespace)
        );
        Ok((namespace.to_owned(), name.to_owned()))
    }
}

/// Protobuf's JSON has only seconds, and people write `10m`.
fn spell_out_durations(value: &mut Value, message: &MessageDescriptor) -> anyhow::Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| spell_out_durations(item, message))?,
        Value::String(_) | Value::Number(_) if message.full_name() == "google.protobuf.Duration" => {
            let parsed =
                parse_duration(value.as_str().unwrap_or_default()).map_err(|rule| anyhow!("{value}: {rule}"))?;
            *value = duration::to_proto(parsed).to_string().into();
        }
        Value::Object(fields) if message.package_name() == "muster.v1" && !message.is_map_entry() => {
            for (key, value) in fields {
                let field = message.get_field_by_json_name(key).or_else(|| message.get_field_by_name(key));
                if let Some(prost_reflect::Kind::Message(inner)) = field.map(|field| field.kind()) {
                    spell_out_durations(value, &inner)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use muster_api::v1::{BuildDefinition, MachineHealthPolicy, MachineSet, WorkerPool};
    use prost_reflect::Kind as FieldKind;

    use super::*;

    fn read<R: Declared>(text: &str) -> Result<R, String> {
        parse(text, "a.yaml")
            .and_then(|documents| documents[0].record(None, "here"))
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn what_is_exported_reads_back_the_same() {
        let text = "name: app\nfailed_job_retention: 1h30m\nphase: FAILED\ninputs: {A: \"1.10\", B: no, C: \"x\\u202e\\e\"}\n\
                    jobTemplate: {spec: {backoffLimit: 0, mode: 0644, script: \"a\\n b\\n\\n\", flag: \"on\"}}";
        let definition: BuildDefinition = read(text).unwrap();
        assert_eq!(
            (&*definition.namespace, definition.phase, definition.failed_job_retention.unwrap().seconds),
            ("here", 0, 5400)
        );
        let exported = definition.yaml().unwrap();
        assert!(exported.contains("mode: 420\n") && !exported.contains('\u{202e}'), "{exported}");
        assert_eq!(read(&exported), Ok(definition));
        let everywhere = MachineHealthPolicy { name: "all".into(), ..Default::default() };
        assert_eq!(read(&everywhere.yaml().unwrap()), Ok(everywhere));
    }

    #[test]
    fn a_set_must_give_its_replicas_and_is_always_written_with_them() {
        for text in ["name: a", "name: a\npaused: true", "name: a\nreplicas:", "name: a\nreplicas: null"] {
            assert!(read::<MachineSet>(text).unwrap_err().contains("it has no replicas"), "{text}");
        }
        assert!(read::<MachineSet>("name: a\nreplicas: n/a").unwrap_err().ends_with("give a whole number"));
        let empty: MachineSet = read("name: a\nreplicas: 0").unwrap();
        assert!(empty.yaml().unwrap().contains("replicas: 0\n"));
        let printed_by_get = crate::kind::record_value(&empty).unwrap().to_string();
        assert_eq!((read(&empty.yaml().unwrap()), read(&printed_by_get)), (Ok(empty.clone()), Ok(empty)));
    }

    #[test]
    fn no_number_that_a_manifest_leaves_out_is_read_as_zero() {
        fn check<R: Declared>() {
            let (message, settable) = (descriptor(R::INFO.message).unwrap(), R::settable().unwrap());
            let fields = settable.iter().map(|name| message.get_field_by_json_name(name).unwrap());
            let is_number =
                |kind| matches!(kind, FieldKind::Int32 | FieldKind::Int64 | FieldKind::Uint32 | FieldKind::Uint64);
            let bare_numbers = fields.filter(|field| is_number(field.kind()) && !field.supports_presence());
            let names: Vec<_> = bare_numbers.map(|field| field.json_name().to_owned()).collect();
            assert_eq!(names, required_counts(R::INFO), "{}", R::INFO.message);
        }
        check::<BuildDefinition>();
        check::<MachineSet>();
        check::<MachineHealthPolicy>();
        check::<WorkerPool>();
    }

    #[test]
    fn a_pool_gives_its_count_exactly_if_it_is_managed_and_never_resumes_itself() {
        assert!(read::<WorkerPool>("name: a\nmanaged: true").unwrap_err().contains("it has no desired"));
        assert!(read::<WorkerPool>("name: a\ndesired: 2").unwrap_err().contains("desired needs `managed: true`"));
        let halted = WorkerPool { halted: true, ..read("name: a\nmanaged: true\ndesired: 0").unwrap() };
        assert!(halted.yaml().unwrap().ends_with("managed: true\ndesired: 0\n"));
        assert_eq!(halted.update_mask(), ["managed", "desired", "paused", "settings"]);
        assert_eq!(read::<WorkerPool>("name: a").unwrap().update_mask(), ["managed", "paused", "settings"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("name: a\nremedy: true", r#"no field "remedy"; it takes kind, namespace, name, labels"#),
            (
                "name: a\nmaxUnhealthy: 2",
                "maxUnhealthy: invalid type: integer `2`, expected a string; put it in quotes",
            ),
            ("name: a\nnodeConditions: [{timeout: 300}]", "nodeConditions: 300: expected a duration with a unit"),
            ("name: a\nmaxUnhealthy: '1'\nmax_unhealthy: '2'", "given twice"),
            ("name: a\nname: b", "line 2"),
            ("kind:\u{a0}A\nname: a", "line 1 has a no-break space"),
            ("remediate: true", "it has no name"),
            ("just words", "document 1: expected fields"),
            (&"[".repeat(100_000), "a.yaml: "),
        ] {
            let error = read::<MachineHealthPolicy>(text).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn lists_documents_and_json_lines_are_all_read() {
        for text in [
            "---\nkind: A\n---\n# none\n---\nkind: B\n",
            "```yaml\nkind: A\n---\n\u{feff}kind: B\n```\n",
            "// Saved.\n{\"kind\":\"A\"}\n{\"kind\":\"B\"}",
            "kind: List\nitems: [{kind: A}, {kind: B}]",
            "{\"kind\":\"A\"}\n{\"kind\":\"B\"}",
        ] {
            assert_eq!(parse(text, "").unwrap().iter().map(|document| &*document.kind).collect::<String>(), "AB");
        }
    }
}
