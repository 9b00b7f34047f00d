//! Lists `scenarios/`, so that its scenarios and workloads are built into the binary.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=scenarios");
    let root = Path::new("scenarios");
    let include = |how: &str, path: &Path| format!("{how}!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))");
    let (mut scenarios, mut workloads) = (String::new(), String::new());
    for path in files(root)? {
        let relative = path.strip_prefix(root).expect("it was found there");
        if relative.starts_with("workloads") {
            workloads += &format!("({relative:?}, {}),", include("include_bytes", &path));
        } else if let Some(name) = relative.to_str().and_then(|name| name.strip_suffix(".yaml")) {
            scenarios += &format!("Builtin {{ name: {name:?}, text: {} }},", include("include_str", &path));
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("scenarios.rs"), format!("&[{scenarios}]"))?;
    fs::write(out.join("workloads.rs"), format!("&[{workloads}]"))
}

/// Every file under `folder`, in order, without what editors and Python leave there.
fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name == "__pycache__" {
            continue;
        }
        found.extend(if entry.path().is_dir() { files(&entry.path())? } else { vec![entry.path()] });
    }
    found.sort();
    Ok(found)
}
