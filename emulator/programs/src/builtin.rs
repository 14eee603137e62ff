//! The programs that need no download. Each reads its first range, and writes to its second.
//! docs/reference/compute.md gives their parameters.

use crc_fast::{CrcAlgorithm, Digest};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};

use crate::job::{Arguments, Effort, Fault, Progress};

/// Bytes of input for one turn.
const SLICE: usize = 8192;
const LONGEST_PATTERN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Checksum,
    Search,
    Filter,
    Decompress,
}

impl Builtin {
    pub const ALL: [Self; 4] = [Self::Checksum, Self::Search, Self::Filter, Self::Decompress];
}

enum Task {
    Checksum(Box<Digest>),
    Search,
    Filter,
    Decompress(Box<InflateState>),
}

pub struct State {
    task: Task,
    /// Bytes of input taken, and of output made.
    taken: usize,
    made: usize,
    matches: u64,
}

fn size(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

/// The program data if there is any, and otherwise the first bytes of the second parameter.
fn pattern<'a>(data: &'a [u8], parameter: &'a [u8; 8], length: u64) -> Result<&'a [u8], Fault> {
    let pattern = if data.is_empty() { parameter.get(..size(length)) } else { Some(data) };
    pattern
        .filter(|pattern| (1..=LONGEST_PATTERN).contains(&pattern.len()))
        .ok_or(Fault::BadArguments)
}

impl State {
    pub fn new(builtin: Builtin) -> Self {
        let task = match builtin {
            Builtin::Checksum => Task::Checksum(Box::new(Digest::new(CrcAlgorithm::Crc32Iscsi))),
            Builtin::Search => Task::Search,
            Builtin::Filter => Task::Filter,
            Builtin::Decompress => Task::Decompress(InflateState::new_boxed(DataFormat::Zlib)),
        };
        Self { task, taken: 0, made: 0, matches: 0 }
    }

    pub fn advance(
        &mut self,
        arguments: &Arguments,
        ranges: &mut [&mut [u8]],
        effort: &mut Effort,
    ) -> Progress {
        let (input, others) = ranges.split_first_mut().ok_or(Fault::BadArguments)?;
        let output = others.first_mut().map(|output| &mut **output);
        let ([first, second], data) = (arguments.parameters, &arguments.data);
        let progress = match &mut self.task {
            Task::Checksum(digest) => {
                let input = if first == 0 {
                    input
                } else {
                    input.get(..size(first)).ok_or(Fault::BadArguments)?
                };
                let end = input.len().min(self.taken + SLICE);
                digest.update(&input[std::mem::replace(&mut self.taken, end)..end]);
                Ok((end == input.len()).then(|| digest.finalize()))
            }
            Task::Search => {
                Ok(self.search(input, pattern(data, &second.to_le_bytes(), first)?, output))
            }
            Task::Filter => {
                let (record, offset) = (size(first & 0xffff), size(first >> 16 & 0xffff));
                let value = second.to_le_bytes();
                let output = output.ok_or(Fault::BadArguments)?;
                self.filter(input, record, offset, pattern(data, &value, first >> 32)?, output)
            }
            Task::Decompress(inflater) => {
                let output = &mut output.ok_or(Fault::BadArguments)?[self.made..];
                let (input, room) = (&input[self.taken..], output.len().min(SLICE / 2));
                let step = inflate(
                    inflater,
                    &input[..input.len().min(SLICE / 8)],
                    &mut output[..room],
                    MZFlush::None,
                );
                (self.taken, self.made) =
                    (self.taken + step.bytes_consumed, self.made + step.bytes_written);
                match step.status {
                    Ok(MZStatus::StreamEnd) => Ok(Some(self.made as u64)),
                    Ok(_) if step.bytes_consumed + step.bytes_written > 0 => Ok(None),
                    _ if room == 0 => Err(Fault::OutputFull),
                    _ => Err(Fault::BadInput),
                }
            }
        };
        effort.bytes = (self.taken + self.made) as u64;
        progress
    }

    /// Counts every match, overlapping ones too, and lists as many offsets as fit.
    fn search(&mut self, input: &[u8], pattern: &[u8], output: Option<&mut [u8]>) -> Option<u64> {
        let (finder, output) = (memchr::memmem::Finder::new(pattern), output.unwrap_or_default());
        let end = input.len().min(self.taken + SLICE);
        let window = &input[..input.len().min(end + pattern.len() - 1)];
        // Input that matches everywhere must not make a turn long.
        for _ in 0..SLICE / 64 {
            let Some(found) = finder.find(&window[self.taken..]).map(|at| self.taken + at) else {
                self.taken = end;
                break;
            };
            if let Some(entry) = output.get_mut(self.made..self.made + 8) {
                entry.copy_from_slice(&found.to_le_bytes());
                self.made += 8;
            }
            (self.taken, self.matches) = (found + 1, self.matches + 1);
        }
        (self.taken == input.len()).then_some(self.matches)
    }

    fn filter(
        &mut self,
        input: &[u8],
        size: usize,
        offset: usize,
        value: &[u8],
        output: &mut [u8],
    ) -> Progress {
        if offset + value.len() > size {
            return Err(Fault::BadArguments);
        }
        for record in input[self.taken..].chunks_exact(size).take(SLICE.div_ceil(size)) {
            if record[offset..].starts_with(value) {
                let place = output.get_mut(self.made..self.made + size).ok_or(Fault::OutputFull)?;
                place.copy_from_slice(record);
                (self.made, self.matches) = (self.made + size, self.matches + 1);
            }
            self.taken += size;
        }
        Ok((input.len() - self.taken < size).then_some(self.matches))
    }
}
