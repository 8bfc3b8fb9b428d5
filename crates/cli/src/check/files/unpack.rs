//! Reading one file, which may be text, gzip, tar or zip. Its first bytes say which. Nothing is written to disk.

use std::{
    borrow::Cow,
    io::{self, Cursor, Read},
};

use flate2::read::MultiGzDecoder;
use muster_text::clip;

use super::{
    admit, is_hidden,
    limits::{self, FILE_BYTES, MOST_LAYERS, Meter},
};
use crate::check::dump::{Dump, Skip, logs};

pub(super) const OTHER_COMPRESSION: &str = "of compressed files Muster reads only gzip and zip; unpack it first";
const NAME_BYTES: usize = 1024;
/// A tar archive says what it is at this offset.
const TAR_MARK_OFFSET: usize = 257;
const HEAD_BYTES: u64 = 512;

/// A file on disk, or something inside one.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    /// A member of an archive is named as if the archive were a folder.
    name: &'a str,
    size: Option<u64>,
    /// Whether the user named it, so that it must have objects.
    was_named: bool,
    /// How many archives and layers of compression it lies within.
    layers: usize,
}

impl<'a> Input<'a> {
    pub(super) fn outermost(name: &'a str, size: Option<u64>, was_named: bool) -> Self {
        Self { name, size, was_named, layers: 0 }
    }
}

enum Format {
    Text,
    Gzip,
    Tar,
    Zip,
    /// bzip2, LZ4, xz or Zstandard.
    OtherCompression,
}

impl Format {
    fn of(head: &[u8]) -> Self {
        let tar_mark = head.get(TAR_MARK_OFFSET..).unwrap_or_default();
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::Zip,
            _ if tar_mark.starts_with(b"ustar\0") || tar_mark.starts_with(b"ustar  \0") => Self::Tar,
            [b'B', b'Z', b'h', b'1'..=b'9', ..]
            | [0x04, 0x22, 0x4d, 0x18, ..]
            | [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::OtherCompression,
            _ => Self::Text,
        }
    }
}

/// Adds the objects of one input to `dump`, and notes what could not be read.
pub(super) fn add(dump: &mut Dump, input: Input<'_>, source: &mut dyn Read, meter: &Meter) {
    let objects_before = dump.objects.len();
    let Err(error) = read(dump, input, source, meter) else { return };
    // An archive that breaks off may have had more objects of the kinds that it began with.
    let begun = dump.objects[objects_before..].iter().map(|object| object.kind.kind);
    dump.spoiled.extend(begun);
    // A limit is passed by the whole file, so it is reported once, under that file's name.
    if input.layers == 0 || meter.check().is_ok() {
        dump.note(input.name, format!("{}: {}", input.name, clip(error.to_string(), 256)), "");
    }
}

fn read(dump: &mut Dump, input: Input<'_>, source: &mut dyn Read, meter: &Meter) -> io::Result<()> {
    let mut head = Vec::new();
    (&mut *source).take(HEAD_BYTES).read_to_end(&mut head)?;
    let mut source = head.as_slice().chain(source);
    match Format::of(&head) {
        Format::Text => {
            let bytes = read_whole(&mut source, input.size)?;
            dump.add(input.name, &decode(&bytes)?, input.was_named);
            Ok(())
        }
        _ if input.layers >= MOST_LAYERS => {
            Err(io::Error::other(format!("it is packed over the limit of {MOST_LAYERS} layers deep")))
        }
        Format::Gzip => {
            let content = Input { size: None, layers: input.layers + 1, ..input };
            read(dump, content, &mut meter.unpacked(MultiGzDecoder::new(source)), meter)
        }
        Format::Tar => read_tar(dump, input, &mut source, meter),
        Format::Zip => read_zip(dump, input, read_whole(&mut source, input.size)?, meter),
        Format::OtherCompression => Err(io::Error::other(OTHER_COMPRESSION)),
    }
}

fn read_whole(source: &mut dyn Read, stated_size: Option<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if stated_size > Some(FILE_BYTES) || source.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES {
        let limit = FILE_BYTES >> 20;
        return Err(io::Error::other(format!("it is over the limit of {limit} MiB; dump each namespace apart")));
    }
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, is_clean) = muster_text::file::decode(bytes);
    // The output of `kubectl cluster-info dump` holds containers' logs, which may be any bytes and are not read.
    if is_clean || logs::has_any(&text) { Ok(text) } else { Err(io::Error::other(muster_text::file::NOT_TEXT)) }
}

fn read_tar(dump: &mut Dump, archive: Input<'_>, source: &mut dyn Read, meter: &Meter) -> io::Result<()> {
    let mut members = tar::Archive::new(source);
    for member in members.entries()? {
        let mut member = member?;
        meter.count_member()?;
        let (kind, size) = (member.header().entry_type(), member.size());
        let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        if let Some(name) = admit_member(dump, archive, &path, kind.is_file()) {
            let input = Input { name: &name, size: Some(size), was_named: false, layers: archive.layers + 1 };
            add(dump, input, &mut member, meter);
            limits::check_objects(dump).map_err(io::Error::other)?;
        }
    }
    // gzip checks its checksum only when it is read to its end.
    io::copy(&mut members.into_inner(), &mut io::sink())?;
    meter.check()
}

fn read_zip(dump: &mut Dump, archive: Input<'_>, bytes: Vec<u8>, meter: &Meter) -> io::Result<()> {
    let mut members = zip::ZipArchive::new(Cursor::new(bytes))?;
    for index in 0..members.len() {
        meter.count_member()?;
        let (path, is_file) = {
            let member = members.by_index_raw(index)?;
            // Windows PowerShell separates folders with backslashes.
            (String::from_utf8_lossy(member.name_raw()).replace('\\', "/"), !member.is_symlink())
        };
        if path.ends_with('/') {
            continue;
        }
        let Some(name) = admit_member(dump, archive, &path, is_file) else { continue };
        match members.by_index(index) {
            Ok(member) => {
                let input = Input { name: &name, size: None, was_named: false, layers: archive.layers + 1 };
                add(dump, input, &mut meter.unpacked(member), meter);
            }
            Err(error) => dump.note(&name, format!("{name}: {error}"), ""),
        }
        limits::check_objects(dump).map_err(io::Error::other)?;
    }
    meter.check()
}

/// The full name of an archive's member, if it is to be read. If not, it notes why.
fn admit_member(dump: &mut Dump, archive: Input<'_>, path: &str, is_file: bool) -> Option<String> {
    let name = clip(format!("{}/{}", archive.name, path.trim_start_matches("./")), NAME_BYTES);
    if path.split('/').any(is_hidden) {
        dump.passed_over.add_file(&name, Skip::Hidden);
        return None;
    }
    if !is_file {
        dump.passed_over.add_file(&name, Skip::NotAFile);
        return None;
    }
    admit(dump, &name).then_some(name)
}
