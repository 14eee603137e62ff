//! The fuzz targets.

mod commands;
mod control;
mod image;
mod profile;
mod registers;

use fastrand::Rng;

pub use self::commands::random_commands;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// For a parser of text, some that is valid.
    examples: fn() -> Vec<String>,
}

pub const TARGETS: [Target; 5] = [
    Target { name: "registers", run: registers::run, examples: Vec::new },
    Target { name: "commands", run: commands::run, examples: Vec::new },
    Target { name: "profile", run: profile::run, examples: profile::examples },
    Target { name: "image", run: image::run, examples: Vec::new },
    Target { name: "control", run: control::run, examples: control::examples },
];

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// An input that starts with an ASCII character is text. Any other is a series of choices.
fn as_text(input: &[u8]) -> Result<&[u8], &[u8]> {
    match input {
        [0x80..=0xff, choices @ ..] => Err(choices),
        text => Ok(text),
    }
}

impl Target {
    /// Where fuzzing starts from. The tests run these too.
    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        let random = (0..60).map(|seed| noise(seed, 64 << (seed % 6)));
        (self.examples)().into_iter().map(String::into_bytes).chain(random)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_survives_its_seeds() {
        TARGETS.iter().for_each(|target| target.seeds().for_each(|seed| (target.run)(&seed)));
    }

    #[test]
    fn many_random_commands_get_past_validation_under_the_guard() {
        let tally = random_commands(20_000, 1);

        assert!(tally.succeeded > tally.sent / 3 && tally.guarded > tally.sent * 9 / 10, "{tally}");
    }
}
