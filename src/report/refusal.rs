//! The failing JUnit case of a run that could not have its folder, so that CI reads no earlier pass there.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::folder::{self, JUNIT, REFUSED_JUNIT};
use super::{FolderError, Summary, journal, junit};
use crate::model::{Cause, DeviceId, Header, RUN_STEP, Status, StepResult, Verdict};

const CHECK: &str = "the results folder could be used";

/// Does what the folder allows, and returns `why` with what became of a file that was in the way.
pub fn report(dir: &Path, header: &Header, FolderError(mut why): FolderError) -> FolderError {
    let name = if folder::is_in_use(dir) { REFUSED_JUNIT } else { JUNIT };
    let path = dir.join(name);
    // A run's own file can be rebuilt from its journal. Any other is kept.
    if path.symlink_metadata().is_ok() && !is_refusal(&path) {
        match (name == JUNIT).then(|| folder::shelve_junit(dir)) {
            Some(Ok(kept)) => why += &format!(" So that CI does not read it, {JUNIT} is now {}.", kept.display()),
            Some(Err(_)) if journal::expect_in(dir).is_ok() => {}
            _ => return FolderError(why),
        }
    }
    let checks = vec![Verdict::new(DeviceId::Host, CHECK, Status::Error, &why).blame(Cause::Setup)];
    let results = vec![StepResult { step: RUN_STEP.into(), checks, metrics: Vec::new() }];
    let summary = Summary { header: header.clone(), results, closed: true, ..Summary::default() };
    let write = |out: &mut dyn Write| junit::write(out, junit::suites(&summary, ""));
    // A folder that takes no new file may still let an old one be rewritten.
    let _ = folder::replace(&path, write).or_else(|_| write(&mut File::create(&path)?));
    FolderError(why)
}

/// Removes what `report` wrote.
pub fn clear(dir: &Path) {
    for path in [JUNIT, REFUSED_JUNIT].map(|name| dir.join(name)).iter().filter(|path| is_refusal(path)) {
        let _ = fs::remove_file(path);
    }
}

fn is_refusal(path: &Path) -> bool {
    let case = format!("name=\"{RUN_STEP} [host] {CHECK}\"");
    path.is_file() && fs::read_to_string(path).is_ok_and(|xml| xml.contains(&case))
}
