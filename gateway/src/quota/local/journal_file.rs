//! A file of numbered records that is mapped into memory, so that a record costs no system call and still survives `kill -9`.
//!
//! A record is its length (4 bytes), a checksum (4 bytes), its number (8 bytes) and its payload, in little-endian order.
//! The file is reused from its start, so its records end at the first one that is damaged or out of order.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Buf, BufMut};
use memmap2::MmapMut;
use twox_hash::XxHash3_64;

const HEADER_BYTES: usize = 8;
const GROWTH_BYTES: usize = 256 << 10;
/// This is reached only if saves keep failing.
const MAX_FILE_BYTES: usize = 256 << 20;

pub struct JournalFile {
    file: File,
    map: MmapMut,
    /// Where the next record goes.
    end: usize,
    buffer: Vec<u8>,
}

impl JournalFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        let map = map(&file)?;
        let end =
            records(&map).map(|(number, payload)| HEADER_BYTES + size_of_val(&number) + payload.len()).sum();
        Ok(Self { file, map, end, buffer: Vec::new() })
    }

    /// Returns each record's number and payload.
    pub fn records(&self) -> impl Iterator<Item = (u64, &[u8])> {
        records(&self.map[..self.end])
    }

    /// `number` must be larger than that of any earlier record.
    pub fn append(&mut self, number: u64, write_payload: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.put_u64_le(number);
        write_payload(&mut self.buffer);
        let end = self.end + HEADER_BYTES + self.buffer.len();
        while end > self.map.len() {
            self.grow()?;
        }
        let mut space = &mut self.map[self.end..end];
        space.put_u32_le(self.buffer.len() as u32);
        space.put_u32_le(checksum(&self.buffer));
        space.put_slice(&self.buffer);
        self.end = end;
        Ok(())
    }

    /// Lets new records overwrite the old ones.
    pub fn rewind(&mut self) {
        self.end = 0;
    }

    /// Zeros are written, so that a full disk is an error here and not a signal when a page is first used.
    fn grow(&mut self) -> io::Result<()> {
        if self.map.len() >= MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(&vec![0; GROWTH_BYTES], self.map.len() as u64)?;
        self.map = map(&self.file)?;
        Ok(())
    }
}

#[expect(unsafe_code, reason = "there is no safe way to map a file")]
fn map(file: &File) -> io::Result<MmapMut> {
    // SAFETY: the data folder's lock keeps other gateways away from the file, and this one never shortens it.
    unsafe { MmapMut::map_mut(file) }
}

fn checksum(record: &[u8]) -> u32 {
    XxHash3_64::oneshot(record) as u32
}

fn records(mut rest: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let mut last_number = 0;
    std::iter::from_fn(move || {
        let (length, expected) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
        let mut record = rest.split_off(..length as usize).filter(|record| checksum(record) == expected)?;
        last_number = record.try_get_u64_le().ok().filter(|number| *number > last_number)?;
        Some((last_number, record))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(path: &Path) -> Vec<u64> {
        JournalFile::open(path).unwrap().records().map(|(number, _)| number).collect()
    }

    #[test]
    fn records_outlive_growth_and_end_at_an_old_or_damaged_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let append =
            |file: &mut JournalFile, number| file.append(number, |it| it.put_bytes(7, 1008)).unwrap();
        let mut file = JournalFile::open(&path).unwrap();
        (1..=1000).for_each(|number| append(&mut file, number));
        assert_eq!(numbers(&path), Vec::from_iter(1..=1000));

        file.rewind();
        (1001..=1003).for_each(|number| append(&mut file, number));
        assert_eq!(numbers(&path), [1001, 1002, 1003]);

        file.map[2500] = 0;
        append(&mut JournalFile::open(&path).unwrap(), 1004);
        assert_eq!(numbers(&path), [1001, 1002, 1004]);
    }
}
