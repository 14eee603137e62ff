//! The crate's top-level modules are layers, in the order of the table in its documentation.

use std::fs;
use std::path::{Path, PathBuf};

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(entry.path())).collect(),
        Err(_) => vec![path],
    }
}

/// The words in the paths that lead out of a file's top-level module, which is `depth` modules up.
/// Of each path only the first counts, or all that are in braces in its place.
fn reached_from(text: &str, depth: usize) -> Vec<&str> {
    let root = "super::".repeat(depth);
    let paths = text.split("crate::").skip(1).chain(text.split(&root).skip(1));
    let is_gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let words = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split(';').take(1).flat_map(|list| list.split(is_gap)).collect(),
        None => path.split(is_gap).take(1).collect::<Vec<_>>(),
    });
    words.collect()
}

#[test]
fn no_module_uses_one_above_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let rows = root.lines().filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
    let layers: Vec<_> = rows.collect();

    for file in files_under(source.clone()).iter().filter(|file| !file.ends_with("lib.rs")) {
        let name = file.strip_prefix(&source).unwrap().with_extension("");
        let parts: Vec<_> = name.iter().filter(|part| *part != "mod").collect();
        let place = layers.iter().position(|layer| parts[0] == *layer);
        let above = &layers[..place.expect("each module has a row in lib.rs")];
        let text = fs::read_to_string(file).unwrap();
        for word in reached_from(&text, parts.len()) {
            // The root exports types from every layer, and they would hide where they come from.
            let is_export = word.starts_with(char::is_uppercase);
            assert!(!above.contains(&word) && !is_export, "{} uses `{word}`", file.display());
        }
    }
}
