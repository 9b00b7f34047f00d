//! `junit.xml`: a suite for each step, and a case for each device and check.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::{self, Write};

use indexmap::IndexMap;
use junit_report::{Duration, Report, TestCase, TestCaseBuilder, TestSuite};

use super::{Summary, findings, text};
use crate::model::{Status, Verdict};

/// In characters. CI servers refuse a file with a very large node.
const LONGEST_TEXT: usize = 16_000;
const LONGEST_NAME: usize = 500;

pub fn write(out: &mut dyn Write, suites: impl IntoIterator<Item = TestSuite>) -> io::Result<()> {
    let mut report = Report::new();
    report.add_testsuites(suites);
    let mut xml = Vec::new();
    report.write_xml(&mut xml).map_err(io::Error::other)?;
    // junit-report writes one line, which nobody can read or grep.
    let xml = String::from_utf8_lossy(&xml).replace("><testsuite ", ">\n<testsuite ");
    writeln!(out, "{}", xml.replace("><testcase ", ">\n  <testcase "))
}

/// The suites of one run, in which all that it has not done yet is an error. `prefix` goes before
/// every name, which keeps the cases of several runs apart.
pub fn suites(summary: &Summary, prefix: &str) -> Vec<TestSuite> {
    let outstanding = summary.outstanding();
    let clock = summary.clock();
    let mut names = Names::default();
    let mut suites = IndexMap::new();
    for result in summary.results.iter().chain(&outstanding) {
        let (started, finished) = summary.span(&result.step).unwrap_or_default();
        let suite = suites.entry(&result.step).or_insert_with(|| TestSuite {
            name: name(&format!("{prefix}{}", result.step)),
            package: name(summary.title()),
            timestamp: clock.at(started).into(),
            hostname: name(&summary.header.host),
            testcases: Vec::new(),
            system_out: None,
            system_err: None,
        });
        // A suite's time is the sum of its cases', so they share the step's.
        let (total, cases) = (milliseconds(finished - started), result.checks.len() as i64);
        for (number, verdict) in (0..).zip(&result.checks) {
            let time = Duration::milliseconds(total / cases + i64::from(number < total % cases));
            let case_name = names.unique(name(&format!("{} [{}] {}", suite.name, verdict.device, verdict.check)));
            let case = case(&case_name, time, verdict);
            suite.add_testcase(TestCase { classname: Some(suite.name.clone()), ..case });
        }
    }
    suites.into_values().collect()
}

/// Jenkins' schema allows a suite's time three decimals, and junit-report prints 1118 ms as
/// 1.1179999999999999. This gives the next time that it prints exactly.
fn milliseconds(seconds: f64) -> i64 {
    let prints_exactly = |&time: &i64| Duration::milliseconds(time).as_seconds_f64() == time as f64 / 1e3;
    ((seconds.min(1e9) * 1e3).round() as i64..).find(prints_exactly).expect("each whole second prints exactly")
}

fn name(text: &str) -> String {
    text::shorten(&text::line(text), LONGEST_NAME).into_owned()
}

/// How often each name has been asked for. CI servers drop a case whose name they have seen.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn unique(&mut self, name: String) -> String {
        let uses = self.0.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        match *uses {
            1 => name,
            uses => self.unique(format!("{name} ({uses})")),
        }
    }
}

fn case(case_name: &str, time: Duration, verdict: &Verdict) -> TestCase {
    let values = findings::values(verdict);
    let brief = || name(&findings::brief(verdict));
    let account = text::cdata(&text::shorten(&account(verdict, &values), LONGEST_TEXT));
    let case = match verdict.status {
        Status::Fail => TestCaseBuilder::failure(case_name, time, "fail", &brief()).set_trace(&account).build(),
        Status::Error => TestCaseBuilder::error(case_name, time, "error", &brief()).set_trace(&account).build(),
        Status::Skip => TestCase { time, ..TestCase::skipped_with_cause(case_name, "skip", &brief()) },
        Status::Pass | Status::Warn => TestCase::success(case_name, time),
    };
    let system_out = if verdict.status.is_bad() { text::cdata(&values) } else { account };
    TestCase { system_out: Some(system_out).filter(|out| !out.is_empty()), ..case }
}

/// All that is known of a verdict, a line each.
fn account(verdict: &Verdict, values: &str) -> String {
    let mut account = String::new();
    if verdict.status == Status::Warn {
        account.push_str("WARNING: this check was not met\n");
    }
    for line in [values, verdict.message.trim_end()].into_iter().filter(|line| !line.is_empty()) {
        let _ = writeln!(account, "{line}");
    }
    if let Some(source) = verdict.source.as_ref().filter(|_| verdict.status > Status::Pass) {
        let _ = writeln!(account, "{source}: {}", source.text.trim());
    }
    if let Some(cause) = verdict.cause {
        let _ = writeln!(account, "Likely cause: {}\nNext step: {}", cause.part(), cause.next_step());
    }
    account.trim_end().to_owned()
}
