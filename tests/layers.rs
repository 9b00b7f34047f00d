//! Holds the architecture: which folder may import which, and where foreign calls may be made.

use std::fs;
use std::path::PathBuf;

use regex::Regex;

const LAYERS: [&str; 13] = [
    "model",
    "expr",
    "device",
    "telemetry",
    "process",
    "steps",
    "verdict",
    "scenario",
    "worker",
    "executor",
    "report",
    "fleet",
    "cli",
];

fn sources(layer: &str) -> Vec<(PathBuf, String)> {
    let paths = glob::glob(&format!("src/{layer}/**/*.rs")).unwrap().map(Result::unwrap);
    let sources: Vec<_> = paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect();
    assert!(!sources.is_empty(), "src/{layer} has no source");
    sources
}

/// The layers that `crate::layer` and `crate::{layer, layer}` name.
fn imports(source: &str) -> Vec<&'static str> {
    let paths = Regex::new(r"crate::(\w+|\{[^;]*\})").unwrap();
    let words = paths
        .captures_iter(source)
        .flat_map(|found| found.get(1).unwrap().as_str().split(|c: char| !c.is_alphanumeric()));
    words.filter_map(|word| LAYERS.into_iter().find(|layer| *layer == word)).collect()
}

#[test]
fn every_folder_is_a_layer() {
    let folders = fs::read_dir("src").unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    for folder in folders {
        assert!(LAYERS.iter().any(|layer| folder.ends_with(layer)), "{folder:?} has no place in the order");
    }
}

#[test]
fn a_layer_imports_only_from_those_above_it() {
    assert_eq!(
        imports("use crate::{process, telemetry::Report};\ncrate::model::Num"),
        ["process", "telemetry", "model"]
    );
    for (place, layer) in LAYERS.into_iter().enumerate() {
        let allowed = if layer == "report" { &["model", "report"] } else { &LAYERS[..=place] };
        for (path, source) in sources(layer) {
            for import in imports(&source) {
                assert!(allowed.contains(&import), "{path:?} imports from `{import}`");
            }
        }
    }
}

#[test]
fn only_the_device_layer_names_the_driver_libraries() {
    let library = Regex::new(r"\b(cudarc|nvml_wrapper|nvml_wrapper_sys|libloading)::").unwrap();
    for (path, source) in LAYERS.into_iter().filter(|layer| *layer != "device").flat_map(sources) {
        assert!(!library.is_match(&source), "{path:?} reaches past the device layer");
    }
}
