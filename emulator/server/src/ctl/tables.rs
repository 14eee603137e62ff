//! Counters as text, under the names that they have in JSON.

use serde_json::Value;

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.2}", number.as_f64().unwrap_or(0.0))
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// A list of objects has a column for each member, and one object has a row for each.
fn rows(section: &Value) -> Vec<Vec<String>> {
    let Some(list) = section.as_array() else {
        let width = members(section).map(|(name, _)| name.len()).max().unwrap_or(0);
        return members(section)
            .map(|(name, value)| vec![format!("{name:width$}"), cell(value)])
            .collect();
    };
    let heading = list.first().map(|first| members(first).map(|(name, _)| name.clone()).collect());
    let body = list.iter().map(|row| members(row).map(|(_, value)| cell(value)).collect());
    heading.into_iter().chain(body).collect()
}

pub fn render(counters: &Value) -> String {
    let table = |(title, section)| {
        let rows = rows(section);
        let width = |column| rows.iter().filter_map(|row| row.get(column)).map(String::len).max();
        let widths: Vec<_> = (0..).map_while(width).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:>width$}"));
            cells.collect::<String>() + "\n"
        };
        (!rows.is_empty())
            .then(|| format!("{title}\n{}", rows.iter().map(line).collect::<String>()))
    };
    members(counters).filter_map(table).collect::<Vec<_>>().join("\n")
}
