//! Dumps that are compressed or archived, and files that are passed over.

use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};

use super::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Reads a folder that has these files. The names in what it reports are relative to that folder.
fn read_folder(files: &[(&str, &[u8])]) -> (Dump, impl Fn(&str) -> String + use<>) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let dump = files::read(&[folder.path().to_owned()]).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), files.len(), "something was unpacked");
    let prefix = format!("{}/", folder.path().display());
    (dump, move |text: &str| text.replace(&prefix, ""))
}

#[test]
fn every_way_of_packing_reads_the_same() {
    let (all, expected) = (lines(&cluster()), records(&check(&lines(&cluster()), None)));
    let (first, rest) = (lines(&cluster()[..3]), gzip(lines(&cluster()[3..]).as_bytes()));
    let members = [("dump/first.json", first.as_bytes()), ("dump/rest.JSON.gz", &rest), ("dump/._first.json", b"\xff")];
    for (name, bytes) in [
        ("all.json.gz", gzip(all.as_bytes())),
        ("appended.jsonl.gz", [gzip(first.as_bytes()), rest.clone()].concat()),
        ("misnamed.json", gzip(all.as_bytes())),
        ("dump.tar", tar(&members)),
        ("dump.tar.gz", gzip(&tar(&members))),
        ("dump.tgz", gzip(&tar(&members))),
        ("dump.zip", zip(&members)),
        ("ticket.zip", zip(&[("attached\\dump.tar.gz", &gzip(&tar(&members)))])),
    ] {
        let report = examine(read_folder(&[(name, &bytes)]).0, None).unwrap();
        assert_eq!((records(&report), &report.unreadable), (expected.clone(), &Vec::new()), "{name}");
    }
}

#[test]
fn every_file_and_kind_that_is_passed_over_is_named() {
    let others = [
        json!({"apiVersion": "apps/v1", "kind": "ControllerRevisionList", "items": [{}, {}]}),
        json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}),
    ];
    let (dump, relative) = read_folder(&[
        ("all.json", lines(&cluster()).as_bytes()),
        ("others.json", lines(&others).as_bytes()),
        ("version.json", b"{\"major\": \"1\"}"),
        (".hidden.json", b"{}"),
        ("kubelet.log.gz", &gzip(b"text")),
        ("logs.zip", &zip(&[("pod/logs.txt", b"text")])),
        ("pods.json.xz", b"unread"),
    ]);
    let report = examine(dump, None).unwrap();
    assert_eq!(
        report.passed_over.sentences().iter().map(|sentence| relative(sentence)).collect::<Vec<_>>(),
        [
            "Kinds that Muster does not judge were passed over: \
             ControllerRevision.apps (2), Job.batch.volcano.sh (1).",
            "Files that are not named as YAML, JSON or an archive were passed over: kubelet.log.gz, logs.zip/pod/logs.txt.",
            "Files that are hidden were passed over: .hidden.json.",
            "Files that have no Kubernetes object were passed over: version.json.",
        ]
    );
    assert!(report.render(Terminal::default()).contains("logs.zip/pod/logs.txt"));
    assert!(
        relative(&report.unreadable[0]).starts_with("pods.json.xz: of compressed files"),
        "{:?}",
        report.unreadable
    );
}

#[test]
fn an_archive_that_is_cut_off_is_named_and_proves_no_absence() {
    let nodes = lines(&cluster()[5..6]);
    let whole = gzip(&tar(&[("n1.json", nodes.as_bytes()), ("pod.log", &[b'x'; 100_000])]));
    // The second cut leaves all but the checksum.
    for length in [whole.len() - 40, whole.len() - 4] {
        let (dump, relative) = read_folder(&[("dump.tgz", &whole[..length])]);
        assert!(relative(&dump.unreadable[0]).starts_with("dump.tgz: "), "{:?}", dump.unreadable);
        assert!(dump.spoiled.contains("Node"));
    }
    let whole = zip(&[("n1.json", nodes.as_bytes())]);
    assert_eq!(read_folder(&[("dump.zip", &whole[..whole.len() / 2])]).0.unreadable.len(), 1);
}

#[test]
fn an_archive_bomb_is_refused_once_and_costs_only_itself() {
    // gzip members may be appended, so this is 4 GiB of spaces in a few kilobytes.
    let bomb = gzip(&gzip(&vec![b' '; 1 << 20]).repeat(4096));
    let nested = (0..7).fold(b"{}".to_vec(), |bytes, _| gzip(&bytes));
    for (name, bytes, words) in [
        ("bomb.json.gz", bomb.clone(), "200 times its size"),
        ("bomb.zip", zip(&[("a.json.gz", &bomb), ("b.json.gz", &bomb)]), "200 times its size"),
        ("nested.json.gz", nested, "6 layers"),
    ] {
        let (dump, relative) = read_folder(&[(name, &bytes), ("rest.json", lines(&cluster()).as_bytes())]);
        let [problem] = &dump.unreadable[..] else { panic!("{:?}", dump.unreadable) };
        assert!(relative(problem).starts_with(&format!("{name}: ")) && problem.contains(words), "{problem}");
        assert_eq!(dump.objects.len(), cluster().len());
    }
}
