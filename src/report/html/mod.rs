//! `report.html`: one file that works offline, with the verdict and the failures first.

mod evidence;
mod graphs;
mod identity;
pub mod page;
pub mod plot;
mod traces;
mod verdict;

use std::io::{self, Write};

pub(super) use traces::Traces;
pub use verdict::finding;

use super::Summary;
use super::findings::Outcome;
use page::Page;

pub(super) fn write(out: &mut dyn Write, summary: &Summary, traces: &Traces) -> io::Result<()> {
    let outcome = Outcome::of(summary);
    let mut page = Page::new(&format!("{}: {} on {}", outcome.word, summary.title(), summary.header.host));
    verdict::banner(&mut page, summary, &outcome);
    verdict::devices(&mut page, summary);
    verdict::findings(&mut page, summary);
    graphs::over_time(&mut page, summary, traces)?;
    verdict::steps(&mut page, summary);
    evidence::pipelines(&mut page, summary)?;
    evidence::peer_copies(&mut page, summary);
    graphs::of_commands(&mut page, summary, traces)?;
    identity::machine(&mut page, summary);
    verdict::everything(&mut page, summary);
    identity::recipe(&mut page, summary);
    page.write(out)
}
