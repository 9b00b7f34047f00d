//! Takes a folder for a fleet, and moves an earlier fleet aside.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use super::{FAILED, MANIFEST, Manifest, NODES, OUTLIERS, is_fleet, node_dir};
use crate::report::folder::{self, EARLIER_JUNIT, JOURNAL, JUNIT, Lock, REPORTS, move_if_present};
use crate::report::{FolderError, recorder, refusal};

fn ours() -> impl Iterator<Item = &'static str> {
    REPORTS.into_iter().chain([FAILED, OUTLIERS, NODES])
}

/// Locks the folder of an earlier fleet, to add to it or to report on it.
pub fn reopen(dir: &Path) -> Result<(Lock, Manifest), FolderError> {
    Manifest::read(dir)?;
    Ok((folder::lock(dir)?, Manifest::read(dir)?))
}

/// Makes and locks `dir` for a new fleet. It may hold an earlier one, but nothing else of the same names.
pub fn claim(dir: &Path) -> Result<Lock, FolderError> {
    refusal::clear(dir);
    if is_fleet(dir) {
        return Ok(reopen(dir)?.0);
    }
    if let Some(name) = ours().chain([JOURNAL]).find(|name| dir.join(name).symlink_metadata().is_ok()) {
        return Err(FolderError(format!(
            "{} is in the way, and no {MANIFEST} shows that a fleet wrote it. Move it, or choose another folder with --out.",
            dir.join(name).display()
        )));
    }
    fs::create_dir_all(dir).map_err(|error| folder::unwritable(dir, error))?;
    folder::lock(dir)
}

/// Moves the fleet in `dir`, if there is one, to `earlier/`.
pub fn move_aside(dir: &Path) -> Result<(), FolderError> {
    if is_fleet(dir) {
        move_fleet(dir, &Manifest::read(dir)?).map_err(|error| folder::unwritable(dir, error))
    } else {
        Ok(())
    }
}

fn move_fleet(dir: &Path, earlier: &Manifest) -> io::Result<()> {
    for run in [dir.into()].into_iter().chain(earlier.nodes.keys().map(|node| node_dir(dir, node))) {
        move_if_present(&run.join(JUNIT), &run.join(EARLIER_JUNIT))?;
    }
    let target = folder::unused_folder(&dir.join("earlier"), &earlier.run.run_id);
    ours().chain([EARLIER_JUNIT, MANIFEST]).try_for_each(|name| move_if_present(&dir.join(name), &target.join(name)))
}

/// Puts a journal that came from a node in that node's folder, in place of an earlier run.
pub fn store_journal(node_dir: &Path, journal: &mut dyn Read) -> Result<(), FolderError> {
    let (lock, path) = (folder::claim(node_dir)?, node_dir.join(JOURNAL));
    folder::replace(&path, |out| io::copy(journal, out).map(drop)).map_err(|error| folder::unwritable(&path, error))?;
    drop(lock);
    // The merge tries again, and reports a failure under the node's name.
    let _ = recorder::rewrite(node_dir);
    Ok(())
}
