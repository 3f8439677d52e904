//! Imports point one way, and the core knows no feature.

use std::{fs, path::Path};

use regex_lite::Regex;

use crate::support::process::ROOT;

/// Each may use those after it, except that `redis` and `store` do not know each other.
const LAYERS: [&str; 10] = [
    "cli",
    "routes",
    "features",
    "controller",
    "service",
    "redis",
    "store",
    "runtime",
    "config",
    "domain",
];
/// The same, for the features.
const FEATURES: [&str; 5] = ["dashboard", "events", "books", "corrections", "chain"];

/// A module's or an item's path, from the crate's root.
type ModulePath = Vec<String>;

struct Import {
    from: ModulePath,
    to: ModulePath,
}

/// Every path inside the crate that a source file names, in a `use` or in its code.
fn imports() -> Vec<Import> {
    let source = Path::new(ROOT).join("src");
    let statement =
        Regex::new(r"\buse ((?:crate|super)::[^;]*);|\b(crate(?:::\w+)+)[^:\w]").unwrap();

    let mut imports = Vec::new();
    let mut unread = vec![source.clone()];
    while let Some(path) = unread.pop() {
        if let Ok(entries) = fs::read_dir(&path) {
            unread.extend(entries.map(|entry| entry.unwrap().path()));
            continue;
        }
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
        let Some(module) = name.strip_suffix(".rs") else {
            continue;
        };
        let from = Vec::from_iter(
            module
                .trim_end_matches("/mod")
                .split('/')
                .map(str::to_owned),
        );

        let text = fs::read_to_string(&path).unwrap();
        // A test module's `super` is the file itself.
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        for found in statement.captures_iter(code) {
            let tree = found.get(1).or(found.get(2)).unwrap().as_str();
            for written in flatten(tree) {
                imports.push(Import {
                    to: absolute(&from, &written),
                    from: from.clone(),
                });
            }
        }
    }
    imports
}

/// `a::{b, c::{d, e}}` gives `a::b`, `a::c::d` and `a::c::e`.
fn flatten(tree: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = vec![String::new()];
    let mut word = String::new();
    for character in tree
        .chars()
        .chain([','])
        .filter(|character| !character.is_whitespace())
    {
        let path = format!("{}{word}", prefixes.last().unwrap());
        match character {
            '{' => prefixes.push(path),
            ',' | '}' if !word.is_empty() => paths.push(path),
            ',' | '}' => {}
            _ => {
                word.push(character);
                continue;
            }
        }
        if character == '}' {
            prefixes.pop();
        }
        word.clear();
    }
    paths
}

fn absolute(from: &ModulePath, written: &str) -> ModulePath {
    let mut path = from.clone();
    for segment in written.split("::") {
        match segment {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.to_owned()),
        }
    }
    path
}

fn position(names: &[&str], name: &str) -> usize {
    names
        .iter()
        .position(|known| *known == name)
        .unwrap_or_else(|| panic!("{name} has no place in {names:?}"))
}

#[test]
fn each_layer_imports_only_those_below_it_so_the_core_uses_no_feature() {
    let imports = imports();
    assert!(
        imports
            .iter()
            .any(|import| import.from[0] == "routes" && import.to[0] == "features")
    );

    for Import { from, to } in imports {
        let skips_the_service = from[0] == "controller" && to[0] == "store";
        let is_sideways = from[0] == "redis" && to[0] == "store";
        let points_up = position(&LAYERS, &to[0]) < position(&LAYERS, &from[0]);
        assert!(
            !points_up && !skips_the_service && !is_sideways,
            "{from:?} imports {to:?}"
        );
    }
}

#[test]
fn a_feature_is_used_only_through_what_its_mod_rs_offers_and_never_in_a_circle() {
    let mut uses = 0;
    for Import { from, to } in imports() {
        let [layer, feature, inner, _, ..] = to.as_slice() else {
            continue;
        };
        if layer != "features" || from.starts_with(&to[..2]) {
            continue;
        }
        // Webhooks are a part of their own, and the property tests share their generators.
        assert!(
            ["webhooks", "properties"].contains(&inner.as_str()),
            "{from:?} reaches into {feature}: {to:?}"
        );
    }

    for Import { from, to } in imports() {
        if from[0] == "features" && to[0] == "features" && from[1] != to[1] {
            uses += 1;
            assert!(
                position(&FEATURES, &from[1]) < position(&FEATURES, &to[1]),
                "{from:?} imports {to:?}"
            );
        }
    }
    assert!(uses > 0);
}
