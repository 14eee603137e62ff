//! From a profile's name or file, and `--set`, to a checked configuration.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use crate::namespace::ERASING;
use crate::{Config, Revision, Size};

macro_rules! stock {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../fixtures/profiles/", $name, ".toml")))),*]
    };
}

pub const STOCK: &[(&str, &str)] = stock![
    "nvm",
    "null",
    "pi",
    "zns",
    "kv",
    "fdp",
    "optane",
    "tlc",
    "compute",
    "multipath",
    "all",
    "mixed",
    "client",
    "datacenter"
];
/// The keys whose values are words from a list, in which letter case does not matter.
const CHOICES: &[&str] = &["kind", "collector", "slc_full", "drop", "corrupt", "then"];
/// The keys of text that has no default, and that may look like a number.
const HEXADECIMAL: &[&str] = &["fguid", "vendor_bytes", "eui64", "nguid", "uuid"];
const OPTIONS_OF_ERASING: &[&str] = &[
    "capacity",
    "erase_all",
    "format_all",
    "format_time",
    "no_deallocate",
    "sanitize_modifies_media",
    "sanitize_time",
];
const LARGEST_FILE: u64 = 1 << 20;
const MOST_KEY_PARTS: usize = 8;

/// Every key, with its type, its doc comment and its default, as a JSON Schema. It describes the
/// usual spelling of each value, so it is for reading and not for validation.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(Config).into()
}

/// Reads a stock profile or a file, and changes some of its keys.
pub fn load(profile: &Path, settings: &[String]) -> Result<Config> {
    let (text, directory) = (read(profile)?, profile.parent().unwrap_or(Path::new("")));
    parse_in(directory, &text, settings).with_context(|| format!("profile {}", profile.display()))
}

fn read(profile: &Path) -> Result<String> {
    if let Some((_, text)) =
        STOCK.iter().find(|(name, _)| profile.as_os_str().eq_ignore_ascii_case(name))
    {
        return Ok((*text).into());
    }
    let mut text = String::new();
    let read = std::fs::File::open(profile)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
    read.map_err(|error| {
        let names = STOCK.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let profile = profile.display();
        anyhow!(
            "cannot read profile {profile}: {error}; give a TOML file in UTF-8, or one of: {names}"
        )
    })?;
    ensure!(
        text.len() as u64 <= LARGEST_FILE,
        "{} is over 1 MiB, which no profile is",
        profile.display()
    );
    Ok(text)
}

/// A profile's text, with some keys changed.
pub fn parse(text: &str, settings: &[String]) -> Result<Config> {
    parse_in(Path::new(""), text, settings)
}

/// Paths in the text are relative to `directory`, and those in the settings to the current one.
fn parse_in(directory: &Path, text: &str, settings: &[String]) -> Result<Config> {
    let table = text.parse().map_err(|error| {
        anyhow!("{error}(text, and sizes with a unit, go in quotes: size = \"1 GiB\")")
    })?;
    let mut config = interpret_table(table, settings)?;
    for (nsid, namespace) in &mut config.namespaces {
        let Some(file) = &mut namespace.file else { continue };
        let is_set = |key: &str| {
            let keys = settings.iter().filter_map(|setting| setting.split_once('='));
            keys.map(|(key, _)| normalise(key)).any(|it| it == format!("namespace.{nsid}.{key}"))
        };
        let path = if is_set("file") { file.clone() } else { directory.join(&file) };
        // The profile's size is that of another namespace than the one which a setting brings.
        let size = if is_set("file") && !is_set("size") { Size(0) } else { namespace.size };
        *file = std::path::absolute(&path)?;
        namespace.size = size_in(&path, size, namespace.block_size())
            .with_context(|| format!("namespace.{nsid}.file: {}", path.display()))?;
    }
    config.validate()?;
    Ok(config)
}

/// The size of a namespace in a raw file, of which `wanted` is zero for all its whole blocks.
fn size_in(file: &Path, wanted: Size, block: Size) -> Result<Size> {
    let found = file.metadata().map_err(|error| anyhow!("{error}; name a file that exists"))?;
    let (size, has) = (Size(found.len()), found.len());
    ensure!(found.is_file(), "it is not a regular file; name one, such as a copy of this");
    ensure!(has > 0, "it is empty; give it a size, as with `truncate -s 1G`");
    ensure!(wanted <= size, "it has only {has} bytes; make it larger, or remove the size");
    let whole = Size(has - has.checked_rem(block.0).unwrap_or(0));
    Ok(if wanted.is_zero() { whole } else { wanted })
}

/// A profile to which a setting brings a raw file was written for a drive that could be erased.
fn forget_erasing(table: &mut Table, settings: &[String]) {
    let mut given = settings.iter().filter_map(|setting| setting.split_once('='));
    if given.any(|(key, path)| normalise(key).ends_with(".file") && !path.trim().is_empty())
        && let Some(Value::Table(controller)) = table.get_mut("controller")
    {
        controller.retain(|key, _| !ERASING.contains(&key) && !OPTIONS_OF_ERASING.contains(&key));
    }
}

/// A drive with a raw file lacks the commands that would erase that, unless they are asked for.
fn switch_off_erasing(table: &mut Table) {
    let namespaces = table.get("namespace").and_then(Value::as_table);
    if namespaces.is_some_and(|all| all.values().any(|it| it.get("file").is_some()))
        && let Value::Table(controller) = table.entry("controller").or_insert(Table::new().into())
    {
        for key in ERASING {
            controller.entry(key).or_insert(false.into());
        }
    }
}

/// A profile of one table, such as `["latency"]`, with some keys changed. It has yet to be checked.
pub fn section(path: &[&str], base: Table, settings: &[String]) -> Result<Config> {
    let prefix = format!("{}.", path.join("."));
    let full = |setting: &String| match normalise(setting).starts_with(&prefix) {
        true => setting.clone(),
        false => format!("{prefix}{setting}"),
    };
    let settings: Vec<_> = settings.iter().map(full).collect();
    let nest = |table: Table, key: &&str| Table::from_iter([((*key).into(), table.into())]);
    interpret_table(path.iter().rfold(base, nest), &settings)
}

fn interpret_table(table: Table, settings: &[String]) -> Result<Config> {
    let mut table = normalise_keys(table)?;
    if let Some(namespaces) = table.get("namespace") {
        let numbered =
            namespaces.as_table().is_some_and(|table| table.values().all(Value::is_table));
        ensure!(
            numbered,
            "namespace: give each namespace a table with its NSID, as in [namespace.1]"
        );
    }
    if let Some(rules) = table.get("fault") {
        let named = rules.as_table().is_some_and(|table| table.values().all(Value::is_table));
        ensure!(named, "fault: give each rule a table with a name, as in [fault.bad_sector]");
    }
    forget_erasing(&mut table, settings);
    for setting in settings {
        apply(&mut table, setting).with_context(|| format!("setting {setting}"))?;
    }
    switch_off_erasing(&mut table);
    ensure!(!table.is_empty(), "it is empty; start from what `nvmelab profiles nvm` prints");
    if let Some(Value::Table(controller)) = table.get_mut("controller") {
        switch_off_later_features(controller);
    }
    // Through JSON, whose reader takes the key "1" for the number that it is.
    serde_path_to_error::deserialize(serde_json::to_value(table)?).map_err(|error| {
        anyhow!("{}: {}", error.path(), in_plain_words(&error.inner().to_string()))
    })
}

/// A version that cannot be read is left for the deserializer to refuse.
fn switch_off_later_features(controller: &mut Table) {
    let version = controller.get("version").and_then(|it| it.clone().try_into::<Revision>().ok());
    for key in version.into_iter().flat_map(Revision::later_switches) {
        controller.entry(key).or_insert(false.into());
    }
}

fn in_plain_words(message: &str) -> String {
    [
        ("unknown field", "unknown key"),
        ("missing field", "add the key"),
        ("unknown variant", "unknown value"),
        ("invalid type: floating point", "put it in quotes, or use a whole number: found"),
        ("expected u8", "expected a whole number from 0 to 255"),
        ("expected u16", "expected a whole number from 0 to 65535"),
        ("expected u32", "expected a whole number from 0 to 4294967295"),
        ("expected i32", "expected a whole number"),
        ("expected a sequence", "expected a list, as in [1, 2]"),
        ("expected u64", "expected a whole number, with no quotes"),
        ("expected a boolean", "expected true or false"),
        ("expected a string", "expected text in quotes"),
        (
            "expected key to be a number in quotes",
            "name a namespace by its NSID, as in namespace.1, and a sensor by its number",
        ),
    ]
    .iter()
    .fold(message.into(), |message: String, (term, words)| message.replace(term, words))
}

/// Letter case does not matter in a key, nor does `-` for `_`.
pub fn normalise(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

fn normalise_keys(table: Table) -> Result<Table> {
    let mut result = Table::new();
    for (key, value) in table {
        if result.insert(normalise(&key), normalise_value(&normalise(&key), value)?).is_some() {
            bail!("{}: the key is given twice, in different spellings; keep one", normalise(&key));
        }
    }
    Ok(result)
}

fn normalise_value(key: &str, value: Value) -> Result<Value> {
    Ok(match value {
        Value::String(word) if CHOICES.contains(&key) => {
            word.trim().to_lowercase().replace(['_', ' '], "-").into()
        }
        Value::Table(table) => Value::Table(normalise_keys(table)?),
        Value::Array(items) => Value::Array(
            items.into_iter().map(|item| normalise_value(key, item)).collect::<Result<_>>()?,
        ),
        other => other,
    })
}

fn apply(table: &mut Table, setting: &str) -> Result<()> {
    let (key, text) =
        setting.split_once('=').context("write KEY=VALUE, as in namespace.1.size=4G")?;
    let mut parts: Vec<_> = key.split('.').map(normalise).collect();
    ensure!(parts.len() <= MOST_KEY_PARTS, "no key has that many parts");
    let value = interpret(text.trim(), takes_text(&parts));
    let last = parts.pop().unwrap_or_default();
    let value = normalise_value(&last, value)?;
    let mut table = table;
    for part in parts {
        let entry = table.entry(&part).or_insert_with(|| Table::new().into());
        table =
            entry.as_table_mut().with_context(|| format!("{part} is a value, and has no keys"))?;
    }
    if text.trim().is_empty() {
        table.remove(&last).with_context(|| format!("{last} is not set; give it a value"))?;
    } else {
        table.insert(last, value);
    }
    Ok(())
}

/// Whether this key holds text, so that `firmware=2.0` is not taken for a number.
fn takes_text(key: &[String]) -> bool {
    if key.last().is_some_and(|name| name == "file" || HEXADECIMAL.contains(&name.as_str())) {
        return true;
    }
    let defaults = Value::try_from(Config::default()).ok();
    key.iter()
        .try_fold(defaults.as_ref(), |value, part| Some(value?.get(part)))
        .flatten()
        .is_some_and(Value::is_str)
}

/// A TOML value if it is one, and otherwise text, since shells eat quotes.
fn interpret(text: &str, takes_text: bool) -> Value {
    match text.parse::<Value>().or_else(|_| text.to_lowercase().parse()) {
        Ok(value) if value.is_str() || !takes_text => value,
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: &str = "[namespace.1]\nsize = \"1G\"\n";

    fn refusal(text: &str, settings: &[&str]) -> String {
        let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
        format!("{:#}", parse(text, &settings).unwrap_err())
    }

    #[test]
    fn what_is_shown_of_a_stock_profile_loads_again_unchanged() {
        for (_, text) in STOCK {
            let shown = toml::to_string(&parse(text, &[]).unwrap().filled()).unwrap();
            assert_eq!(toml::to_string(&parse(&shown, &[]).unwrap()).unwrap(), shown);
        }
    }

    #[test]
    fn a_file_saved_on_windows_in_other_case_reads_like_a_clean_one() {
        let config =
            parse("\u{feff}[Namespace.1]\r\nSIZE = '1 gib'\r\nBlock-Size = '4k'\r\n", &[]).unwrap();
        assert_eq!(config.namespaces[&1].size, Size(1 << 30));
        assert_eq!(config.namespaces[&1].block_size(), Size(4096));
    }

    #[test]
    fn settings_need_no_quotes_and_can_add_a_namespace() {
        let settings =
            ["controller.firmware=2.10", "controller.sgl=False", "namespace.7.size=2 MiB"];
        let config = parse(BASE, &settings.map(String::from)).unwrap();
        assert_eq!(config.controller.firmware, "2.10");
        assert!(!config.controller.sgl);
        assert_eq!(config.namespaces[&7].size, Size(2 << 20));
    }

    #[test]
    fn a_bad_setting_is_refused_with_its_key_and_the_fix() {
        for (setting, key, fix) in [
            ("controller.queues=4", "controller.queues", "`io_queues`"),
            ("controller.io_queues=600", "controller.io_queues", "1 to 511"),
            ("controller.io_queues=-1", "controller.io_queues", "whole number"),
            ("controller.sgl=maybe", "controller.sgl", "true or false"),
            ("controller.model=Gerät", "controller.model", "ASCII"),
            ("namespace.1.size=1GB", "namespace.1.size", "1 GiB"),
            ("namespace.1.size=1000", "namespace.1.size", "1 KiB"),
            ("namespace.1.size=1P", "namespace.1.size", "32 TiB"),
            ("namespace.1.block_size=1000", "namespace.1.block_size", "power of two"),
            ("namespace.0.size=1G", "namespace.0", "1 to 256"),
            ("namespace.one.size=1G", "namespace", "NSID"),
            ("namespace.2.block_size=512", "namespace.2", "add the key `size`"),
            ("size", "setting size", "KEY=VALUE"),
        ] {
            let message = refusal(BASE, &[setting]);
            assert!(message.contains(key) && message.contains(fix), "{message}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_the_fix() {
        for (text, fix) in [
            ("[namespace.1]\nsize = 1G", "in quotes"),
            ("[[namespace]]\nsize = '1G'", "[namespace.1]"),
            ("[namespace]\nsize = '1G'", "[namespace.1]"),
            ("[namespace.1]\nsize = '1G'\nSize = '2G'", "twice"),
        ] {
            assert!(refusal(text, &[]).contains(fix), "{}", refusal(text, &[]));
        }
    }

    const TWO: &str = "namespace.1.size = '1M'\nnamespace.2 = { size = '2M', endurance_group = 2 }";

    #[test]
    fn groups_share_the_spare_capacity_and_the_first_takes_what_is_odd() {
        let config = parse(TWO, &["controller.capacity=4100K".into()]).unwrap();

        assert_eq!([1, 2].map(|group| config.group_capacity(group).0), [1540 << 10, 2560 << 10]);
    }

    #[test]
    fn a_gap_among_the_groups_is_refused() {
        let refusal =
            parse(TWO, &["namespace.2.endurance_group=3".into()]).unwrap_err().to_string();

        assert!(refusal.starts_with("namespace.2.endurance_group: group 2 has no"), "{refusal}");
    }
}
