//! What tools/fuzz runs. One program holds every target, and `$NVMELAB_FUZZ` names one.

#![cfg_attr(feature = "libfuzzer", no_main)]

use std::path::Path;
use std::sync::LazyLock;

use nvmelab_fuzz::targets::{self, TARGETS, Target};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}, or run tools/fuzz"))
}

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = variable("NVMELAB_FUZZ");
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

fn start() {
    if variable("NVMELAB_FUZZ") == "random" {
        let [count, seed] = ["NVMELAB_FUZZ_COUNT", "NVMELAB_FUZZ_SEED"]
            .map(|name| variable(name).parse().expect("give a whole number"));
        println!("{}", targets::random_commands(count, seed));
        std::process::exit(0);
    }
    let corpus = variable("NVMELAB_FUZZ_CORPUS");
    for (number, seed) in TARGET.seeds().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("the corpus must be writable");
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| (TARGET.run)(input));

#[cfg(not(feature = "libfuzzer"))]
fn main() -> Result<(), &'static str> {
    Err("this was built without libFuzzer; run tools/fuzz")
}
