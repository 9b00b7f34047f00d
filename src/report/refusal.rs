//! The failing JUnit case of a run that could not have its folder or must not change it, so that CI reads no earlier pass there.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::folder::{self, JUNIT, REFUSED_JUNIT};
use super::{FolderError, Summary, journal, junit};
use crate::model::{Cause, DeviceId, Header, RUN_STEP, Status, StepResult, Verdict};

const FOLDER_CHECK: &str = "the results folder could be used";
const COMMAND_CHECK: &str = "the command was accepted";

/// Does what the folder allows, and returns `why` with what became of a file that was in the way.
pub fn report(dir: &Path, header: &Header, FolderError(why): FolderError) -> FolderError {
    FolderError(leave(dir, header, FOLDER_CHECK, why))
}

/// The same for a refused command that may have been meant to add to the results in `dir`, which all stay.
pub fn report_command(dir: &Path, header: &Header, why: &str) -> String {
    let _ = fs::create_dir_all(dir);
    leave(dir, header, COMMAND_CHECK, format!("{}\n", why.trim_end()))
}

fn leave(dir: &Path, header: &Header, check: &str, mut why: String) -> String {
    let name = if folder::is_in_use(dir) { REFUSED_JUNIT } else { JUNIT };
    let path = dir.join(name);
    // A run's own file can be rebuilt from its journal. Any other is kept.
    if path.symlink_metadata().is_ok() && !is_refusal(&path) {
        match (name == JUNIT).then(|| folder::shelve_junit(dir)) {
            Some(Ok(kept)) => {
                let space = if why.ends_with('\n') { "" } else { " " };
                why += &format!("{space}So that CI does not read it, {JUNIT} is now {}.", kept.display());
            }
            Some(Err(_)) if journal::expect_in(dir).is_ok() => {}
            _ => return why,
        }
    }
    let checks = vec![Verdict::new(DeviceId::Host, check, Status::Error, &why).blame(Cause::Setup)];
    let results = vec![StepResult { step: RUN_STEP.into(), checks, metrics: Vec::new() }];
    let summary = Summary { header: header.clone(), results, closed: true, ..Summary::default() };
    let write = |out: &mut dyn Write| junit::write(out, junit::suites(&summary, ""));
    // A folder that takes no new file may still let an old one be rewritten.
    let _ = folder::replace(&path, write).or_else(|_| write(&mut File::create(&path)?));
    why
}

/// Removes what `report` and `report_command` wrote.
pub fn clear(dir: &Path) {
    for path in [JUNIT, REFUSED_JUNIT].map(|name| dir.join(name)).iter().filter(|path| is_refusal(path)) {
        let _ = fs::remove_file(path);
    }
}

fn is_refusal(path: &Path) -> bool {
    let cases = [FOLDER_CHECK, COMMAND_CHECK].map(|check| format!("name=\"{RUN_STEP} [host] {check}\""));
    path.is_file() && fs::read_to_string(path).is_ok_and(|xml| cases.iter().any(|case| xml.contains(case)))
}
