//! Finds a cuBLASLt that the driver can run, wherever it was installed.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};

use libloading::Library;

use super::driver::cu;
use crate::model::Fault;

/// Where toolkits, conda and NVIDIA's pip wheels put it, under a prefix.
const FOLDERS: [&str; 4] =
    ["lib64", "lib", "lib*/python3*/*-packages/nvidia/cu13/lib", "lib*/python3*/*-packages/nvidia/cublas/lib"];

/// A folder of runplan's own under the user's home. pip installs into one even where it refuses to touch the
/// system's Python.
const OWN_WHEELS: &str = ".local/share/runplan";

pub(super) fn load() -> Result<Library, Fault> {
    let mut driver = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDriverGetVersion(&raw mut driver)) }?;
    let (names, advice): (&[_], _) = match driver {
        13000.. => (&["libcublasLt.so.13", "libcublasLt.so.12"], ""),
        _ => (&["libcublasLt.so.12"], " (this driver is too old for cuBLASLt 13)"),
    };
    let installed = patterns().flat_map(|folder| names.iter().map(move |name| format!("{folder}/{name}")));
    let installed = installed.flat_map(|pattern| glob::glob(&pattern).into_iter().flatten().flatten());
    let mut refusal = String::new();
    for path in names.iter().map(PathBuf::from).chain(installed) {
        // SAFETY: the library's initialisers are sound to run.
        match unsafe { Library::new(&path) } {
            Ok(library) => return Ok(library),
            Err(error) if path.is_absolute() => refusal = format!(" ({})", error.source().unwrap_or(&error)),
            Err(_) => {}
        }
    }
    Err(Fault::untestable(format!(
        "matmul needs cuBLASLt, and no {} could be loaded from the loader's path, a CUDA toolkit, a conda \
         environment or a Python on PATH{advice}{refusal}. Install it: \
         python3 -m pip install --target ~/{OWN_WHEELS} nvidia-cublas-cu12",
        names.join(" or ")
    )))
}

/// Glob patterns for the folders to try: first those that the environment names.
fn patterns() -> impl Iterator<Item = String> {
    let paths = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect::<Vec<_>>();
    // A relative entry would load a library from wherever runplan happened to be started.
    let literal = |path: &Path| path.to_str().filter(|_| path.is_absolute()).map(glob::Pattern::escape);
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(paths);
    let programs = paths("PATH").into_iter().filter_map(|bin| bin.parent().map(Path::to_path_buf));
    let user = env::home_dir().map(|home| home.join(".local"));
    let usual = ["/usr/local/cuda", "/usr/local/cuda-1[23]*", "/opt/cuda", "/opt/conda", "/usr/local", "/usr"];
    let prefixes = named.chain(programs).chain(user).filter_map(move |path| literal(&path));
    let own = env::home_dir().map(|home| home.join(OWN_WHEELS));
    let wheels = paths("PYTHONPATH").into_iter().chain(own).filter_map(move |path| literal(&path));
    wheels
        .map(|site| format!("{site}/nvidia/cu*/lib"))
        .chain(prefixes.chain(usual.map(String::from)).flat_map(|prefix| FOLDERS.map(|at| format!("{prefix}/{at}"))))
}
