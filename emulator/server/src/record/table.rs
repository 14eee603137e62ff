//! A CSV file of numbers that is whole after each row, and gains columns as they are needed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

/// Each cell has its column's name, which needs no quotes. None is an empty cell.
pub type Row = Vec<(String, Option<f64>)>;

pub struct Table {
    path: PathBuf,
    file: File,
    /// Each column's place, by its name.
    columns: HashMap<String, usize>,
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create_new(true).open(path)
}

impl Table {
    /// Fails if the file exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), file: create(path)?, columns: HashMap::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn append(&mut self, row: &Row) -> io::Result<()> {
        let names = row.iter().map(|(name, _)| name.as_str());
        let new: Vec<_> = names.filter(|name| !self.columns.contains_key(*name)).collect();
        if !new.is_empty() {
            self.widen(&new)?;
        }
        let mut cells = vec![String::new(); self.columns.len()];
        for (name, value) in row {
            cells[self.columns[name]] = value.map_or_else(String::new, |value| value.to_string());
        }
        let length = self.file.metadata()?.len();
        // A full disk may have taken a part of the row.
        let written = self.file.write_all((cells.join(",") + "\n").as_bytes());
        written.inspect_err(|_| drop(self.file.set_len(length)))
    }

    /// Adds columns on the right. Once there are rows, it puts a wider copy in the file's place.
    fn widen(&mut self, names: &[&str]) -> io::Result<()> {
        if self.is_empty() {
            self.file.write_all((names.join(",") + "\n").as_bytes())?;
        } else {
            let draft = self.path.with_added_extension("new");
            let wider = create(&draft)?;
            let copied =
                self.copy(&wider, names).and_then(|()| std::fs::rename(&draft, &self.path));
            copied.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
            self.file = wider;
        }
        let places = self.columns.len()..;
        self.columns.extend(names.iter().map(|name| name.to_string()).zip(places));
        Ok(())
    }

    fn copy(&mut self, wider: &File, names: &[&str]) -> io::Result<()> {
        let (heading, padding) = (format!(",{}", names.join(",")), ",".repeat(names.len()));
        let mut wider = BufWriter::new(wider);
        self.file.rewind()?;
        for (number, line) in BufReader::new(&self.file).lines().enumerate() {
            writeln!(wider, "{}{}", line?, if number == 0 { &heading } else { &padding })?;
        }
        wider.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_whole_after_each_row_and_gains_columns() -> io::Result<()> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("samples.csv");
        let mut table = Table::create(&path)?;
        let mut after = |cells: &[(&str, Option<f64>)]| {
            table
                .append(&cells.iter().map(|(name, value)| (name.to_string(), *value)).collect())?;
            std::fs::read_to_string(&path)
        };

        assert_eq!(after(&[("a", Some(1.0)), ("b", None)])?, "a,b\n1,\n");
        assert_eq!(after(&[("c", Some(0.5)), ("a", Some(2.0))])?, "a,b,c\n1,,\n2,,0.5\n");
        assert_eq!(after(&[("b", Some(3e9))])?, "a,b,c\n1,,\n2,,0.5\n,3000000000,\n");
        assert_eq!(std::fs::read_dir(&directory)?.count(), 1);
        assert!(Table::create(&path).is_err());
        Ok(())
    }
}
