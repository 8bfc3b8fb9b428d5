//! The limits that keep a small archive from taking all of this machine's time or memory.

use std::{
    cell::Cell,
    io::{self, Read},
};

use anyhow::ensure;

use crate::check::dump::Dump;

/// The most of one text file or one zip archive. Both are held in memory.
pub(super) const FILE_BYTES: u64 = 1 << 30;
/// How many archives and layers of compression may lie within each other. A `.tar.gz` is two.
pub(super) const MOST_LAYERS: usize = 6;
/// A file may unpack to this many times its size, plus [`SMALL_BYTES`]. Real dumps unpack to 10 to 50 times theirs.
const MOST_RATIO: u64 = 200;
const SMALL_BYTES: u64 = 64 << 20;
const UNPACKED_BYTES: u64 = 16 << 30;
const MOST_MEMBERS: u64 = 1_000_000;
const MOST_OBJECTS: usize = 1_000_000;
const OBJECT_BYTES: u64 = 4 << 30;

/// Fails if the objects that have been read are too many to judge.
pub(super) fn check_objects(dump: &Dump) -> anyhow::Result<()> {
    ensure!(dump.objects.len() <= MOST_OBJECTS, "there are over {MOST_OBJECTS} objects; check each namespace apart");
    let limit = OBJECT_BYTES >> 30;
    ensure!(dump.object_bytes <= OBJECT_BYTES, "the objects take over {limit} GiB; check each namespace apart");
    Ok(())
}

/// Counts what one file unpacks to, through all its layers. It trusts no size that an archive states.
pub(super) struct Meter {
    /// The file's size. It is zero for a pipe, whose size is what has been read of it.
    size: u64,
    packed: Cell<u64>,
    unpacked: Cell<u64>,
    members: Cell<u64>,
}

impl Meter {
    pub(super) fn new(size: u64) -> Self {
        Self { size, packed: Cell::new(0), unpacked: Cell::new(0), members: Cell::new(0) }
    }

    /// Counts the bytes of the file itself.
    pub(super) fn packed<R: Read>(&self, source: R) -> Metered<'_, R> {
        Metered { source, meter: self, count: &self.packed }
    }

    /// Counts the bytes that come out of a decompressor.
    pub(super) fn unpacked<R: Read>(&self, source: R) -> Metered<'_, R> {
        Metered { source, meter: self, count: &self.unpacked }
    }

    /// Counts one member of an archive.
    pub(super) fn count_member(&self) -> io::Result<()> {
        self.members.set(self.members.get() + 1);
        self.check()
    }

    /// Fails once any limit has been passed.
    pub(super) fn check(&self) -> io::Result<()> {
        let in_proportion = self.size.max(self.packed.get()).saturating_mul(MOST_RATIO).saturating_add(SMALL_BYTES);
        let problem = if self.unpacked.get() > UNPACKED_BYTES {
            format!("it unpacks to over the limit of {} GiB", UNPACKED_BYTES >> 30)
        } else if self.unpacked.get() > in_proportion {
            format!("it unpacks to over the limit of {MOST_RATIO} times its size")
        } else if self.members.get() > MOST_MEMBERS {
            format!("it has over the limit of {MOST_MEMBERS} files")
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!("{problem}; if you trust it, unpack it and check the folder")))
    }
}

/// A reader that adds to one of a meter's counts, and fails once the meter does.
pub(super) struct Metered<'a, R> {
    source: R,
    meter: &'a Meter,
    count: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.meter.check()?;
        let length = self.source.read(buffer)?;
        self.count.set(self.count.get() + length as u64);
        Ok(length)
    }
}
