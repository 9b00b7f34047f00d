//! What a run leaves in its folder, and `runplan report`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, Runplan, Standin};

const REPORTS: [&str; 6] = ["junit.xml", "checks.csv", "metrics.csv", "telemetry.csv", "result.json", "report.html"];
const PASSING: &str = "steps:\n  - {name: hello, command: {run: echo hello}}\n";
const WAITING: &str = "
steps:
  - {name: first, command: {run: 'true'}}
  - {name: second, command: {run: sleep 600}}
  - {name: third, command: {run: 'true'}}
";
/// One case of each status, and output that is hard to put in XML.
const MIXED: &str = r#"
name: mixed
vars: {limit: 2}
steps:
  - name: first
    command: {run: echo loss=3.5, metrics: {loss: 'loss=(\S+)'}}
    expect: [loss.last < limit]
  - name: second
    command: {run: echo loss=-1.5, metrics: {loss: 'loss=(\S+)'}}
    expect: [loss.last < limit, loss.last < limit]
    warn: [loss.last > 0]
  - name: silent
    command: {run: 'true', metrics: {loss: 'loss=(\S+)'}}
    expect: [loss.last < limit]
  - {name: unwanted, when: limit > 5, command: {run: 'true'}}
  - name: =noisy
    command:
      shell: printf '\033[31mred\033[0m lone\033\000 ]]> <b>& \357\277\276 \377\n'; exit 7
"#;

fn host() -> Runplan {
    Standin::no_nvidia().runplan()
}

fn result(run: &Finished) -> Value {
    serde_json::from_str(&run.read("result.json")).unwrap()
}

/// Each case's name, and the name of its `failure`, `error` or `skipped`, if it has one.
fn cases(run: &Finished) -> Vec<(String, String)> {
    let text = run.read("junit.xml");
    let document = roxmltree::Document::parse(&text).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let outcome = |case: roxmltree::Node| {
        let mut tags = case.children().map(|child| child.tag_name().name());
        tags.find(|tag| *tag != "system-out").unwrap_or_default().to_owned()
    };
    cases.map(|case| (case.attribute("name").unwrap().into(), outcome(case))).collect()
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn the_files_have_the_documented_columns() {
    let scenario = "
steps:
  - name: watch
    monitor: {duration: 300ms}
    interval: 50ms
    expect: [temperature_c.max < 80]
";
    let run = Standin::gpus(2).set("gpu1 power_w=unsupported").runplan().scenario(scenario, &[]).exits(0);
    let header = |name| run.read(name).lines().next().unwrap().to_owned();
    assert_eq!(header("checks.csv"), "step,device,check,status,measured,limit,message");
    assert_eq!(header("metrics.csv"), "step,device,metric,value,unit");
    assert!(header("telemetry.csv").starts_with("time,elapsed_s,step,device,utilization_pct,memory_used_mib,"));

    let check = run.check("watch", "gpu1", "temperature_c.max < 80");
    assert_eq!([&check["status"], &check["measured"], &check["limit"]], ["pass", "35", "80"]);
    assert_eq!(run.metric("watch", "gpu0", "power_w.mean"), Some(70.0));
    let samples = run.csv("telemetry.csv");
    let powers: HashSet<_> = samples.iter().map(|row| (row["device"].as_str(), row["power_w"].as_str())).collect();
    assert_eq!(powers, [("gpu0", "70"), ("gpu1", "")].into());
    assert!(samples.iter().all(|row| humantime::parse_rfc3339(&row["time"]).is_ok() && row["step"] == "watch"));

    let result = result(&run);
    assert_eq!((&result["verdict"], &result["exit_code"]), (&json!("pass"), &json!(0)));
    assert_eq!(result["machine"]["devices"][1]["uuid"], Standin::uuid(1));
    assert_eq!(result["plan"]["sources"][0]["text"], scenario);
    assert_eq!(result["metrics"].as_array().unwrap().len(), run.csv("metrics.csv").len());
    assert!(run.junit_is_green());
}

#[test]
fn junit_has_a_case_of_its_own_for_each_check() {
    let run = host().scenario(MIXED, &[]).exits(1);
    let cases = cases(&run);
    for (name, outcome) in [
        ("first [host] loss.last < limit", "failure"),
        ("second [host] loss.last < limit", ""),
        ("second [host] loss.last < limit (2)", ""),
        ("second [host] loss.last > 0", ""),
        ("silent [host] loss.last < limit", "error"),
        ("unwanted [host] when limit > 5", "skipped"),
        ("=noisy [host] exit_code == 0", "failure"),
    ] {
        assert!(cases.contains(&(name.into(), outcome.into())), "no {name} {outcome} in {cases:#?}");
    }
    assert_eq!(cases.iter().map(|(name, _)| name).collect::<HashSet<_>>().len(), run.csv("checks.csv").len());
    assert!(run.read("junit.xml").contains("measured 3.5, limit 2"));
}

#[test]
fn text_stays_text_and_numbers_stay_numbers() {
    let run = host().scenario(MIXED, &[]).exits(1);
    assert_eq!(run.check("second", "host", "loss.last < limit")["measured"], "-1.5");
    assert!(run.check("'=noisy", "host", "exit_code")["message"].contains("red lone"));
    let xml = run.read("junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert!(document.descendants().filter_map(|node| node.text()).any(|text| text.contains("]]> <b>&")));
    for text in [&run.stdout, &xml, &run.read("checks.csv"), &run.read("report.html")] {
        assert!(!text.contains(['\x1b', '\0', '\u{fffe}']));
    }
}

#[test]
#[ignore = "needs python3 with junitparser"]
fn junitparser_reads_the_cases() {
    let run = host().scenario(MIXED, &[]).exits(1);
    let script = "
from junitparser import JUnitXml
for suite in JUnitXml.fromfile('out/junit.xml'):
    for case in suite:
        print(case.name, *(type(result).__name__.lower() for result in case.result))
";
    let parsed = run.runplan.spawn(run.runplan.program("python3").args(["-c", script])).wait().exits(0);
    let expected: Vec<_> =
        cases(&run).iter().map(|(name, outcome)| format!("{name} {outcome}").trim().to_owned()).collect();
    assert_eq!(parsed.stdout.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_bad_scenario_leaves_a_failing_case_and_is_said_once() {
    let run = host().scenario("steps:\n  - comand: {run: 'true'}\n", &[]).exits(2);
    assert_eq!((run.stderr.matches("scenario.yaml:2:").count(), run.stdout.as_str()), (1, ""), "{}", run.stderr);
    assert!(!run.junit_is_green() && run.read("junit.xml").contains("comand"));
    assert_eq!(run.runplan.run(&["report", "out"]).exits(2).stderr, run.stderr);
}

#[test]
fn a_killed_run_reads_as_an_error_and_keeps_its_finished_steps() {
    let runplan = host();
    let started = runplan.start_scenario(WAITING, &[]);
    started.wait_for("out/junit.xml", "the step started, and has not finished");
    started.wait_for("out/journal.jsonl", "logs/second.log");
    started.signal(Signal::KILL);
    let killed = started.wait().leaves_no_process();
    assert!(cases(&killed).contains(&("third [host] the step finished".into(), "error".into())));

    let rebuilt = runplan.run(&["report", "out"]).exits(3).says("ERROR").says("the run has no end");
    let rebuilt = rebuilt.has(["first", "host", "exit_code"], "pass", "");
    let rebuilt = rebuilt.has(["second", "host", "the step finished"], "error", "started");
    assert_eq!((&result(&rebuilt)["verdict"], &result(&rebuilt)["finished"]), (&json!("error"), &json!(false)));
    assert!(!rebuilt.junit_is_green() && rebuilt.read("report.html").contains("<title>ERROR"));
}

#[test]
fn report_rebuilds_the_same_files_from_the_journal_alone() {
    let run = Standin::gpus(2).runplan().scenario(MIXED, &[]).exits(1);
    let before = REPORTS.map(|name| run.read(name));
    REPORTS.iter().for_each(|name| fs::remove_file(run.runplan.path("out").join(name)).unwrap());
    let rebuilt = run.runplan.run(&["report", "out"]).exits(1);
    for (name, before) in REPORTS.iter().zip(before) {
        assert_eq!(rebuilt.read(name), before, "{name}");
    }
}

#[test]
fn a_long_plan_loses_no_figure() {
    let run = Standin::gpus(8).runplan().scenario("steps:\n  - {repeat: 60, monitor: {duration: 1ms}}\n", &[]).exits(0);
    let figures = run.csv("metrics.csv");
    let of = |step: &str| figures.iter().filter(|row| row["step"] == step).count();
    assert!(figures.len() > 50_000, "only {} figures, which all stay in memory", figures.len());
    assert_eq!(of("monitor#60"), of("monitor#1"));
    assert_eq!(result(&run)["metrics"].as_array().unwrap().len(), figures.len());
}

#[test]
fn a_folder_in_use_is_refused_and_left_alone() {
    let runplan = host();
    let first = runplan.start_scenario(WAITING, &[]);
    first.wait_for("out/journal.jsonl", "logs/second.log");
    runplan.scenario(PASSING, &[]).exits(3).says("out is in use by another runplan");
    assert!(runplan.read("out/junit-refused.xml").contains("<error"));
    assert_ne!(runplan.run(&["report", "out"]).says("out is in use").code, 0);
    assert!(!runplan.path("out/earlier").exists());
    first.signal(Signal::INT);
    first.wait().exits(130).has(["first", "host", "exit_code"], "pass", "");
    runplan.scenario(PASSING, &[]).exits(0);
    assert!(!runplan.path("out/junit-refused.xml").exists());
}

#[test]
fn an_earlier_run_moves_aside_and_the_users_files_stay() {
    let runplan = host();
    runplan.write("out/notes.txt", "mine").write("out/logs/mine.log", "mine").write("out/scenario/mine.yaml", "mine");
    // The detached command outlives its run, and must not keep the folder locked.
    let scenario = "
requires: {commands: [{run: 'true'}]}
steps:
  - {name: hello, command: {run: echo hello}}
  - {name: server, command: {shell: 'while [ -e scenario.yaml ]; do sleep 0.1; done', detach: out/server.pid}}
";
    let id = result(&runplan.scenario(scenario, &[]).exits(0))["run"]["run_id"].as_str().unwrap().to_owned();
    let second = runplan.scenario("steps:\n  - {name: other, command: {run: 'false'}}\n", &[]).exits(1);
    fs::remove_file(runplan.path("scenario.yaml")).unwrap();

    let earlier = runplan.path("out/earlier").join(&id);
    for name in ["journal.jsonl", "result.json", "earlier-junit.txt", "logs/hello.log", "logs/server.log", "server.pid"]
    {
        assert!(earlier.join(name).is_file(), "{name} was not moved");
    }
    let names = |dir| -> HashSet<_> {
        files_under(&runplan.path(dir)).iter().map(|path| path.file_name().unwrap().to_owned()).collect()
    };
    assert_eq!(names("out/logs"), ["mine.log".into(), "other.log".into()].into());
    assert_eq!([second.read("notes.txt"), second.read("scenario/mine.yaml")], ["mine", "mine"]);
    let xml: Vec<_> =
        files_under(&runplan.path("out")).into_iter().filter(|path| path.extension() == Some("xml".as_ref())).collect();
    assert_eq!(xml, [runplan.path("out/junit.xml")]);
    second.leaves_no_process().runplan.run(&["report", &format!("out/earlier/{id}")]).exits(0);
}

#[test]
fn a_built_in_scenarios_workloads_move_with_its_run() {
    let runplan = host();
    let first = runplan.run(&["a40", "--out", "out"]).exits(3);
    let earlier = runplan.path("out/earlier").join(result(&first)["run"]["run_id"].as_str().unwrap());
    runplan.scenario(PASSING, &[]).exits(0);
    assert!(!files_under(&earlier.join("scenario")).is_empty() && !runplan.path("out/scenario").exists());
}

#[test]
fn a_users_file_with_a_reports_name_is_never_replaced() {
    for name in ["junit.xml", "result.json", "journal.jsonl"] {
        let runplan = host();
        runplan.write(&format!("out/{name}"), "mine\n");
        let run = runplan.scenario(PASSING, &[]).exits(3).says(&format!("out/{name} is in the way"));
        // CI must not take the user's `junit.xml` for this run's, so that one alone is moved.
        let kept = if name == "junit.xml" { "earlier/unknown/earlier-junit.txt" } else { name };
        assert_eq!(run.read(kept), "mine\n");
        assert!(!run.junit_is_green() && run.read("junit.xml").contains("is in the way"));
        fs::remove_file(runplan.path(&format!("out/{kept}"))).unwrap();
        assert!(runplan.scenario(PASSING, &[]).exits(0).junit_is_green());
    }
}

#[test]
fn a_pass_whose_journal_is_gone_does_not_outlive_a_bad_command_line() {
    let runplan = host();
    runplan.scenario(PASSING, &[]).exits(0);
    fs::remove_file(runplan.path("out/journal.jsonl")).unwrap();
    assert!(!runplan.scenario(PASSING, &["--no-such-flag"]).exits(2).junit_is_green());
}

#[test]
fn the_baseline_may_be_the_folder_that_is_written_to() {
    let runplan = host();
    let step =
        "vars: {level: 2}\nsteps:\n  - command: {run: 'echo loss=${{ level }}', metrics: {loss: 'loss=(\\S+)'}}\n";
    runplan.scenario(step, &[]).exits(0);
    let compared = format!("{step}    expect: [loss.last < baseline.loss.last]\n");
    let run = runplan.scenario(&compared, &["--baseline", "out", "--set", "level=1"]).exits(0);
    assert_eq!(run.check("command", "host", "baseline")["limit"], "2");
}

#[test]
fn secrets_are_in_no_file_and_not_on_the_console() {
    let scenario = r#"
vars: {given: none, api_key: none}
env: {DB_PASSWORD: '${{ given }}'}
steps:
  - name: leak
    command:
      run: [sh, -c, 'echo "$HF_TOKEN $DB_PASSWORD $0 $1 $SIGNING_KEY"; exit 1', '${{ env.HF_TOKEN }}', '${{ given }}']
      env: {SIGNING_KEY: written-in-the-file}
    expect: ["env.HF_TOKEN == 'other'"]
"#;
    let runplan = host().env("HF_TOKEN", "from\"the-environment").env("UNRELATED", "never-recorded");
    let runplan = runplan.clone().env("GITHUB_STEP_SUMMARY", runplan.path("out/summary.md"));
    let run =
        runplan.scenario(scenario, &["--set", "given=through-a-var", "--set", "api_key=on-the-command-line"]).exits(1);
    assert!(run.stdout.contains("*** *** *** ***"), "{}", run.stdout);
    for path in files_under(&runplan.path("out")).into_iter().chain([runplan.path("stdout"), runplan.path("stderr")]) {
        let text = fs::read_to_string(&path).unwrap().replace('\\', "");
        for secret in
            ["the-environment", "through-a-var", "on-the-command-line", "written-in-the-file", "never-recorded"]
        {
            assert!(!text.contains(secret), "{secret} is in {}", path.display());
        }
    }
}

#[test]
fn a_refusal_shows_no_secret() {
    let bad_step = "steps: [{name: a, command: {run: x}, timeot: 1s}]";
    let cases = [
        ("steps: [{name: a, command: {run: x, env: {API_KEY: hunter2hunter2}}, timeot: 1s}]".into(), None, "timeot"),
        (format!("{bad_step}\nenv:\n  API_KEY: 'my hunter2"), None, "API_KEY"),
        ("vars: {api_key: hunter2hunter2}\nsteps: [{sleep: '${{ api_key }}'}]".into(), None, "`***` is not"),
        (
            "vars: {given: x}\nenv: {API_KEY: '${{ given }}'}\n".to_owned() + bad_step,
            Some("--set=given=hunter2hunter2"),
            "timeot",
        ),
        (
            "vars: {given: x}\nsteps: [slep: 1s, command: {run: x, env: {API_KEY: '${{ given }}'}}]".into(),
            Some("--set=given=hunter2hunter2"),
            "slep",
        ),
        ("vars: {api_key: x}\nsteps: [sleep: 1s]".into(), Some("--set=api_key: hunter2hunter2"), "NAME=VALUE"),
    ];
    for (scenario, set, message) in cases {
        for command in [&["--out=out"][..], &["check"], &["fleet", "--slurm=n1", "--out=out"]] {
            let runplan = host();
            runplan.write("bad.yaml", &scenario);
            runplan
                .run(&[command, &["bad.yaml"], set.as_slice()].concat())
                .exits(2)
                .says(message)
                .never_shows("hunter2");
        }
    }
    host().run(&["quick", "api_key=hunter2hunter2"]).exits(2).says("api_key=***").never_shows("hunter2");
}

#[test]
fn a_report_that_cannot_be_written_is_an_error_in_the_others() {
    for name in ["report.html", "checks.csv", "junit.xml"] {
        let blocks = format!("until rm -f out/{name} && mkdir out/{name}; do :; done");
        let run = host().scenario(&format!("steps:\n  - command: {{shell: '{blocks}'}}\n"), &[]);
        let run = run.exits(3).says(&format!("cannot write out/{name}"));
        assert_eq!(result(&run)["verdict"], "error");
        assert!(name == "junit.xml" || !run.junit_is_green());
        fs::remove_dir(run.runplan.path("out").join(name)).unwrap();
        run.runplan.run(&["report", "out"]).exits(3);
    }
}

#[test]
fn a_journal_that_cannot_grow_stops_the_load() {
    let runplan = Runplan::new();
    runplan.write("scenario.yaml", "backend: cpu\nsteps:\n  - {interval: 10ms, command: {run: sleep 600}}\n");
    let limited = "ulimit -f 40; exec \"$0\" scenario.yaml --out out";
    let run = runplan.spawn(runplan.program("sh").args(["-c", limited]).arg(Runplan::binary())).wait();
    let run = run.exits(3).says("cannot write out/journal.jsonl").says("File too large").leaves_no_process();
    assert!(!run.junit_is_green());
    runplan.run(&["report", "out"]).exits(3);
}

#[test]
fn a_folder_that_cannot_be_made_is_named_and_nothing_runs() {
    let runplan = host();
    runplan
        .write("out", "a file")
        .scenario("steps:\n  - command: {run: touch ran}\n", &[])
        .exits(3)
        .says("cannot write to out");
    assert!(!runplan.path("ran").exists());
}

#[test]
fn a_folder_with_no_readable_run_is_named() {
    let runplan = host();
    let journal = runplan.scenario(PASSING, &[]).exits(0).read("journal.jsonl");
    fs::create_dir(runplan.path("empty")).unwrap();
    runplan.write("foreign/journal.jsonl", "{\"level\":\"info\"}\n");
    runplan.write("newer/journal.jsonl", journal.replacen("\"format\":1,", "\"format\":99,", 1));
    runplan.write("damaged/journal.jsonl", journal.replacen('\n', "\nnonsense\n", 1));
    for (dir, message) in [
        ("missing", "cannot open the folder missing"),
        ("empty", "empty holds no run"),
        ("foreign", "foreign/journal.jsonl is not a runplan journal"),
        ("newer", "newer/journal.jsonl is in journal format 99"),
        ("damaged", "line 2 of damaged/journal.jsonl is damaged"),
    ] {
        assert_ne!(runplan.run(&["report", dir]).says(message).code, 0);
        assert!(REPORTS.iter().all(|name| !runplan.path(dir).join(name).exists()));
    }
}

/// The fixture is a real journal, and is never regenerated: it stands for those that users have stored.
#[test]
fn a_journal_of_format_1_opens_whole() {
    let journal = include_str!("../fixtures/format-1/journal.jsonl");
    for line in journal.lines() {
        let record: runplan::model::Record = serde_json::from_str(line).unwrap();
        assert_holds(&serde_json::to_value(record).unwrap(), &serde_json::from_str(line).unwrap());
    }
    let run = Runplan::new().write("out/journal.jsonl", journal).run(&["report", "out"]).exits(1);
    let run = run.says("Fixture on node1").says("3 checks failed, 54 passed, 2 warned, 6 skipped");
    let run = run.has(["burn", "gpu1", "no Xid"], "fail", "Xid 63").has(["unwanted", "gpu0", "when"], "skip", "false");
    assert_eq!((cases(&run).len(), run.csv("telemetry.csv").len()), (65, 19));
    assert_eq!(run.metric("burn", "gpu1", "temperature_c.max"), Some(95.0));
    assert_eq!(result(&run)["details"].as_array().unwrap().len(), 11);
    assert!(run.read("report.html").contains("Streamed, from pinned memory") && !run.stdout.contains("kill "));
}

/// Asserts that `read` has all that was `stored`. It may have more: later releases add fields.
fn assert_holds(read: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| assert_holds(&read[name], field)),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_holds(&read[index], item)),
        _ => assert_eq!(read, stored),
    }
}

#[test]
fn github_gets_a_table_in_which_text_stays_text() {
    let runplan = host().env("GITHUB_STEP_SUMMARY", "summary.md");
    runplan.write("summary.md", "An earlier step's summary.\n").scenario(MIXED, &[]).exits(1);
    let summary = runplan.read("summary.md");
    assert!(summary.starts_with("An earlier step's summary.\n\n### ❌ FAIL: mixed on "), "{summary}");
    assert!(summary.contains(r"| ❌ fail | first | loss\.last \< limit | 3\.5 | 2 |"), "{summary}");
    assert!(summary.contains(r"\<b\>\&") && !summary.contains("<b>"), "{summary}");
}
