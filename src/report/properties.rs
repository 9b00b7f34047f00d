//! What must hold of the reports for any text, any number and any cut of the journal.

use std::collections::HashSet;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::files::Files;
use super::folder::{CHECKS, JOURNAL, JUNIT, METRICS, PAGE, RESULT};
use super::mask::Mask;
use super::{journal, load, text};
use crate::model::*;

const GPU: DeviceId = DeviceId::Gpu(0);

/// A passing run of two steps, with `words` wherever a scenario or a command can put text, and `number` likewise.
fn run(words: &str, number: f64, status: Status) -> Vec<Record> {
    let text = || words.to_owned();
    let (step, load) = (|| format!("a{words}"), || format!("b{words}"));
    let planned = |name, kind: &str| PlannedStep {
        name,
        kind: kind.into(),
        params: [(GPU, serde_json::json!({ "run": [words] }))].into(),
        expect: vec![text()],
        warn: vec![text()],
        ..Default::default()
    };
    let verdict = Verdict {
        metric: Some(format!("{words}.max")),
        source: Some(SourceLine { file: text(), line: 1, column: 1, text: text() }),
        ..Verdict::new(GPU, words, status, words).values(Operand::Text(text()), number)
    };
    let metric = format!("{words}.last");
    let metrics =
        vec![Measurement { device: GPU, metric, value: Num(number), unit: String::new(), better: Better::Neither }];
    let finished = |step| StepResult { step, checks: vec![verdict.clone(); 2], metrics: metrics.clone() };
    let device = Device { id: GPU, fault: Some(Fault::untestable(words)), ..Default::default() };
    let header = Header { format: FORMAT, host: text(), scenario: text(), args: vec![text()], ..Default::default() };
    let values = vec![Num(number), Num(-number), Num(number * 1.000_000_1)];
    let events = [
        Event::Begin(header),
        Event::Machine(Machine { devices: vec![device], ..Default::default() }),
        Event::Plan(PlanRecord {
            name: text(),
            description: text(),
            vars: [("var".into(), words.into())].into(),
            sources: vec![SourceText { file: text(), text: text() }],
            steps: vec![planned(step(), "command"), planned(load(), "matmul")],
        }),
        Event::StepStarted { step: step() },
        Event::Measuring { step: step(), device: GPU, seconds: None },
        Event::Values { step: step(), device: GPU, metric: text(), values: values.clone() },
        Event::Detail { step: step(), device: GPU, detail: Detail::Log { path: text() } },
        Event::Detail { step: step(), device: GPU, detail: Detail::Detached { pid: 1, pid_file: text(), log: text() } },
        Event::Note { step: step(), text: text() },
        Event::StepFinished(finished(step())),
        Event::StepStarted { step: load() },
        Event::Sample { step: load(), device: GPU, values: vec![Some(number); 5] },
        Event::Values { step: load(), device: GPU, metric: "tflops".into(), values },
        Event::Detail { step: load(), device: GPU, detail: Detail::Settings([("seed".into(), text())].into()) },
        Event::StepFinished(finished(load())),
        Event::End(Ending { exit: Exit::Pass, untested: vec![text()] }),
    ];
    events.into_iter().zip(0..).map(|(event, tick)| Record { t: f64::from(tick) * 0.559, event }).collect()
}

fn reports(records: Vec<Record>) -> TempDir {
    let (dir, mut files) = (TempDir::new().unwrap(), Files::default());
    records.into_iter().for_each(|record| files.apply(record));
    files.summary.close();
    assert!(files.write_all_but_junit(dir.path()).is_empty());
    files.write_junit(dir.path()).unwrap();
    dir
}

fn read(dir: &TempDir, name: &str) -> String {
    fs::read_to_string(dir.path().join(name)).unwrap()
}

fn any_text() -> impl Strategy<Value = String> {
    let traps =
        ["]]>", "\x1b[31m", "\x1b", "\0", "\u{fffe}", "\r", "\n", "\"", ",", "=", "-", "&", "<b>", "</script>", " (2)"];
    let piece = prop_oneof![
        proptest::sample::select(traps.to_vec()).prop_map(String::from),
        any::<char>().prop_map(String::from)
    ];
    proptest::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

fn any_status() -> impl Strategy<Value = Status> {
    proptest::sample::select(vec![Status::Pass, Status::Fail, Status::Error, Status::Warn, Status::Skip])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_and_number_give_valid_files(words in any_text(), number in proptest::num::f64::ANY, status in any_status()) {
        let dir = reports(run(&words, number, status));

        let xml = read(&dir, JUNIT);
        let xml = roxmltree::Document::parse(&xml).unwrap();
        let named = |tag: &'static str| xml.descendants().filter(move |node| node.has_tag_name(tag));
        let names: HashSet<_> = named("testcase").map(|case| case.attribute("name")).collect();
        prop_assert_eq!(names.len(), 4);
        prop_assert_eq!(named("failure").chain(named("error")).count(), if status.is_bad() { 4 } else { 0 });
        for failure in named("failure") {
            prop_assert!(failure.text().unwrap().contains(text::plain(words.trim_end()).trim_end()));
        }
        for suite in named("testsuite") {
            prop_assert!(suite.attribute("time").unwrap().len() <= "0.000".len());
        }

        for (name, rows, numeric) in [(CHECKS, 4, 5), (METRICS, 2, 3)] {
            let table: Vec<_> = csv::Reader::from_reader(read(&dir, name).as_bytes()).records().map(Result::unwrap).collect();
            prop_assert_eq!(table.len(), rows);
            for (column, cell) in table.iter().flat_map(|row| row.iter().enumerate()) {
                if column == numeric {
                    let value: f64 = cell.parse().unwrap();
                    prop_assert!(value == number || (value.is_nan() && number.is_nan()));
                } else {
                    prop_assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']) && !cell.contains(['\0', '\x1b', '\r']));
                }
            }
        }

        let result: serde_json::Value = serde_json::from_str(&read(&dir, RESULT)).unwrap();
        prop_assert_eq!(result["checks"][0]["message"].as_str(), Some(words.as_str()));

        let page = read(&dir, PAGE);
        let main = &page[page.find("<main>").unwrap()..page.find("</main>").unwrap() + "</main>".len()];
        let main = roxmltree::Document::parse(main).unwrap();
        prop_assert!(!main.descendants().any(|node| node.has_tag_name("b") || node.has_tag_name("script")));
    }
}

#[test]
fn a_journal_cut_at_any_byte_is_read_and_is_no_pass() {
    let dir = TempDir::new().unwrap();
    let mut records = run("é", f64::NAN, Status::Pass).into_iter();
    let Some(Record { event: Event::Begin(header), .. }) = records.next() else { unreachable!() };
    let mut writer = journal::Writer::create(dir.path(), &header).unwrap();
    records.for_each(|record| writer.append(&record).unwrap());
    writer.flush().unwrap();
    assert_eq!(load(dir.path()).unwrap().exit(), Exit::Pass);

    let whole = read(&dir, JOURNAL);
    let finished: Vec<_> =
        whole.match_indices("step_finished").map(|(at, _)| at + whole[at..].find('\n').unwrap()).collect();
    let file = fs::File::options().write(true).open(dir.path().join(JOURNAL)).unwrap();
    for length in (0..whole.len() - 1).rev() {
        file.set_len(length as u64).unwrap();
        let summary = load(dir.path()).unwrap();
        assert_eq!((summary.exit(), summary.status()), (Exit::Error, Status::Error), "cut at {length}");
        let recovered = summary.results.iter().filter(|result| result.status() == Status::Pass).count();
        assert_eq!(recovered, finished.iter().filter(|&&end| end <= length).count(), "cut at {length}");
    }
}

#[test]
fn no_field_keeps_a_secret_even_one_that_a_colour_code_splits() {
    let (mut mask, mut secrets) = (Mask::default(), Secrets::default());
    secrets.consider("HF_TOKEN", "hf_0123456789");
    mask.extend(&secrets);
    for words in ["is hf_0123456789.", "hf_0123\x1b[0m456789"] {
        for mut record in run(words, 1.0, Status::Fail) {
            mask.event(&mut record.event);
            let line = serde_json::to_string(&record).unwrap();
            assert!(!line.contains("456789") && line.contains(MASK), "{line}");
        }
    }
}

#[test]
fn every_exit_but_a_pass_leaves_a_failing_case() {
    for exit in [Exit::Fail, Exit::Usage, Exit::Error, Exit::Signal(2)] {
        let mut records = run("", 1.0, Status::Pass);
        records.last_mut().unwrap().event = Event::End(Ending { exit, untested: Vec::new() });
        assert!(read(&reports(records), JUNIT).contains(&format!("runplan exited with code {}", exit.code())));
    }
}
