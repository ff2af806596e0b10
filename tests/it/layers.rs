//! The architecture, read from the source.

use std::{fs, path::PathBuf};

use regex::Regex;

/// A module may name only those before it.
const LAYERS: [&str; 18] = [
    "types",
    "agent",
    "budget",
    "policy",
    "wire",
    "workflow",
    "store",
    "telemetry",
    "model",
    "state",
    "tool",
    "team",
    "actors",
    "runtime",
    "testing",
    "batch",
    "fleet",
    "server",
];
const PURE: [&str; 5] = ["types", "agent", "budget", "policy", "wire"];

/// Each file of a module that is no test, without its comments and its inline tests.
fn sources(module: &str) -> Vec<(PathBuf, String)> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in ignore::Walk::new(root.join(module)) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if name.ends_with(".rs") && !name.contains("tests") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            files.push((path, code.filter(|line| !line.trim().starts_with("//")).collect()));
        }
    }
    files
}

/// The first segment of each path that begins with `crate::`, within braces too.
fn imports(code: &str) -> Vec<String> {
    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let (mut depth, mut top_level) = (0, String::new());
        for c in rest.chars() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match depth {
                0 if !c.is_alphanumeric() => break,
                0 | 1 if !"{} ".contains(c) => top_level.push(c),
                _ => {}
            }
        }
        found.extend(top_level.split(',').map(|path| path.split("::").next().unwrap().into()));
    }
    found
}

#[test]
fn every_module_has_its_layer() {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in fs::read_dir(root).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(
            LAYERS.contains(&&*name)
                || ["cli", "fuzzing.rs", "lib.rs", "main.rs"].contains(&&*name),
            "{name}"
        );
    }
}

#[test]
fn imports_point_one_way() {
    assert_eq!(imports("use crate::{a::{b, c}, d}; crate::e::f()"), ["a", "d", "e"]);
    for (layer, module) in LAYERS.iter().enumerate() {
        for (path, code) in sources(module) {
            for import in imports(&code).iter().filter(|import| !import.is_empty()) {
                assert!(LAYERS[..=layer].contains(&&**import), "{} names {import}", path.display());
            }
        }
    }
}

#[test]
fn only_the_actors_name_ractor() {
    for module in LAYERS.iter().chain(&["cli"]).filter(|module| **module != "actors") {
        for (path, code) in sources(module) {
            assert!(!code.contains("ractor::"), "{}", path.display());
        }
    }
}

#[test]
fn the_pure_layers_have_no_runtime_clock_or_randomness() {
    let impure =
        Regex::new(r"tokio|(Instant|SystemTime|Timestamp)::now|\.elapsed\(\)|fastrand").unwrap();
    for (path, code) in PURE.into_iter().flat_map(sources) {
        assert_eq!(impure.find(&code).map(|it| it.as_str()), None, "{}", path.display());
    }
}
