//! Statistics and judging: evidence in, verdicts out.

mod agreement;
mod baseline;
mod coverage;
mod evidence;
mod expectation;
mod figures;
mod gpu;
mod history;
mod judge;
mod planted;
mod series;
mod whole_run;

pub use agreement::Agreement;
pub use baseline::Baseline;
pub use coverage::Coverage;
pub use evidence::{Evidence, Outcome};
pub use expectation::{Expectation, Guard};
pub use history::History;
pub use judge::{Judge, RESPONDING};
pub use whole_run::WholeRun;
