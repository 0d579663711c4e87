//! Holds the sources to the table of modules in `docs/architecture.md`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// The first group of each match.
fn find_all<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn sources(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn a_module_imports_only_from_the_rows_above_it() {
    let (_, section) = include_str!("../../docs/architecture.md").split_once("## Modules").unwrap();
    let rows = find_all(r"(?m)^\| `(\w+)` \|", section.split("\n## ").next().unwrap());
    let declared = find_all(r"mod (\w+);", include_str!("../../src/lib.rs"));
    assert_eq!(BTreeSet::from_iter(&rows), BTreeSet::from_iter(&declared), "the table lists every module");

    // `crate::a::b` names `a`, and `crate::{a, b::c}` both `a` and `b`.
    let (import, head) = (Regex::new(r"\bcrate::(\w+|\{[^}]*)").unwrap(), Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap());
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut breaches = BTreeSet::new();
    for file in sources(&src) {
        let name = file.strip_prefix(&src).unwrap();
        let module = Path::new(name.iter().next().unwrap()).file_stem().unwrap();
        let Some(row) = rows.iter().position(|row| module == *row) else { continue };
        let text = fs::read_to_string(&file).unwrap();
        let code: String = text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect();
        for paths in import.captures_iter(&code) {
            let below = head.captures_iter(&paths[1]).filter(|used| rows[row + 1..].contains(&&used[1]));
            breaches.extend(below.map(|used| format!("{} uses {}", name.display(), &used[1])));
        }
    }
    assert!(breaches.is_empty(), "{breaches:#?}");
}
