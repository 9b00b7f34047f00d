//! The manual's command lines, recipes, tables and links, held to the program.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use regex::Regex;
use runplan::model::Cause;
use serde_json::Value;
use strum::VariantArray;

use crate::shipped::{QUALIFY, machine};
use crate::support::{Runplan, Standin};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct Page {
    path: PathBuf,
    text: String,
}

/// Each match's first two groups.
fn pairs<'a>(pattern: &str, text: &'a str) -> Vec<(&'a str, &'a str)> {
    let group = |found: &regex::Captures<'a>, number| found.get(number).map_or("", |group| group.as_str());
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| (group(&found, 1), group(&found, 2))).collect()
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(ROOT).join(path);
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn all() -> impl Iterator<Item = Self> {
        let paths = ["*.md", "docs/*.md"].map(|pages| glob::glob(&format!("{ROOT}/{pages}")).unwrap());
        paths.into_iter().flatten().map(|path| Self::read(path.unwrap()))
    }

    /// The text outside code blocks.
    fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }

    /// The arguments of each call of runplan in a code block.
    fn calls(&self) -> Vec<Vec<String>> {
        let script = |(language, block): (&str, &str)| {
            let lines = |pattern| pairs(pattern, block).iter().map(|(line, _)| format!("{line}\n")).collect();
            match language {
                "sh" => block.to_owned(),
                "console" => lines(r"(?m)^\$ (.*)"),
                "groovy" => lines(r"sh '(.*)'"),
                "yaml" if self.path.ends_with("ci.md") => recipe_script(&serde_saphyr::from_str(block).unwrap()),
                _ => String::new(),
            }
        };
        let scripts: String = pairs(r"(?s)```(\w*)\n(.*?)```", &self.text).into_iter().map(script).collect();
        scripts.replace("\\\n", " ").lines().filter_map(call).collect()
    }

    /// Writes each scenario that the page says to save, changed by `edit`.
    fn save_scenarios(&self, runplan: &Runplan, edit: impl Fn(&str) -> String) {
        for (name, yaml) in pairs(r"(?s)Save this as `([^`]+)`.*?```yaml\n(.*?)```", &self.text) {
            runplan.write(name, edit(yaml));
        }
    }

    /// The cells of each table's row under this heading, without the table's own head.
    fn table(&self, heading: &str) -> Vec<Vec<&str>> {
        let section = self.text.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.strip_suffix(" |"));
        rows.skip(1).map(|row| row.split(" | ").collect()).collect()
    }
}

/// What a GitHub or GitLab job runs.
fn recipe_script(recipe: &Value) -> String {
    match recipe {
        Value::Array(items) => items.iter().map(recipe_script).collect(),
        Value::Object(fields) => {
            let script = |(key, value): (&String, &Value)| match (key.as_str(), value) {
                ("run", Value::String(script)) => format!("{script}\n"),
                ("script", Value::Array(lines)) => {
                    lines.iter().map(|line| format!("{}\n", line.as_str().unwrap())).collect()
                }
                _ => recipe_script(value),
            };
            fields.iter().map(script).collect()
        }
        _ => String::new(),
    }
}

/// The arguments that a line of shell gives runplan, if it runs it.
fn call(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line).unwrap_or_else(|| panic!("a shell cannot read `{line}`"));
    let starts_command = |at: usize| at == 0 || ["--", "&&", "|", "sudo", "exec", "if"].contains(&&*words[at - 1]);
    let program = if line.starts_with("cargo run") {
        words.iter().position(|word| word == "--")
    } else {
        (0..words.len()).find(|&at| starts_command(at) && words[at].rsplit('/').next() == Some("runplan"))
    };
    let arguments = words[program? + 1..].iter();
    Some(
        arguments
            .take_while(|word| !word.starts_with(['>', '|', '&', ';']) && !word.starts_with("2>"))
            .cloned()
            .collect(),
    )
}

fn strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

/// Runs a call that takes no time. Any other must parse, and its scenario must take its options.
fn try_call(runplan: &Runplan, call: &[String]) {
    let named = runplan::cli::scenario_in(call).unwrap_or_else(|why| panic!("runplan {}\n{why}", call.join(" ")));
    let in_checkout = |name: String| if name.starts_with("scenarios/") { format!("{ROOT}/{name}") } else { name };
    let call = &Vec::from_iter(call.iter().cloned().map(in_checkout));
    let scenario_file = call.iter().find(|word| word.ends_with(".yaml"));
    // A file that no page gives is the reader's own.
    if scenario_file.is_some_and(|file| !runplan.path(file).exists()) {
        return;
    }
    if let Some(scenario) = named.map(in_checkout) {
        let shaping = call.windows(2).filter(|pair| ["--set", "--only", "--baseline"].contains(&&*pair[0]));
        runplan.run(&[vec!["check", &scenario], shaping.flat_map(strs).collect()].concat()).exits(0);
    } else if ["check", "list", "show", "schema", "completions", "devices"].contains(&&*call[0]) {
        runplan.run(&strs(call)).exits(0);
    }
}

#[test]
fn every_command_line_in_a_code_block_is_accepted() {
    let mut calls = 0;
    for page in Page::all() {
        let runplan = Standin::gpus(1).runplan();
        page.save_scenarios(&runplan, str::to_owned);
        for call in page.calls() {
            try_call(&runplan, &call);
            calls += 1;
        }
    }
    assert!(calls >= 10, "only {calls} were found");
}

#[test]
fn every_command_line_in_the_prose_is_accepted_as_far_as_it_goes() {
    for page in Page::all() {
        for (line, _) in pairs(r"`(runplan [^`]*)`", &page.prose()) {
            if let Err(why) = runplan::cli::scenario_in(&call(&line.replace('\n', " ")).unwrap()) {
                let is_a_mention = [ErrorKind::MissingRequiredArgument, ErrorKind::DisplayHelp].contains(&why.kind());
                assert!(is_a_mention, "in {}: {line}\n{why}", page.path.display());
            }
        }
    }
}

#[test]
fn every_example_in_the_help_is_accepted() {
    let runplan = Standin::gpus(1).runplan();
    let mut help = runplan.run(&["--help"]).exits(0).stdout;
    for (subcommand, _) in pairs(r"(?m)^  ([a-z]+)  ", &help.clone()) {
        help += &runplan.run(&["help", subcommand]).exits(0).stdout;
    }
    let examples = pairs(r"(?m)^  (runplan .*?)(  |$)", &help);
    assert!(examples.len() >= 10, "{help}");
    examples.iter().for_each(|(line, _)| try_call(&runplan, &call(line).unwrap()));
}

#[test]
fn the_ci_recipes_run_one_command_whose_results_are_where_they_look() {
    let mut recipes = Page::read("docs/ci.md").calls();
    recipes.retain(|call| call[0] == "qualify");
    assert!(recipes.len() == 3 && recipes.iter().all(|call| *call == recipes[0]), "{recipes:?}");
    let small = QUALIFY.split_whitespace().flat_map(|var| ["--set", var]);
    let runplan = machine(7, &[]);
    runplan.run(&[strs(&recipes[0]), small.collect()].concat()).exits(1).says("missing GPU");
    assert!(runplan.read("results/junit.xml").contains("<failure"));
    runplan.run(&["report", "results"]).exits(1).says("missing GPU");
}

#[test]
fn the_baseline_recipe_fails_a_gpu_that_has_slowed() {
    let (page, runplan) = (Page::read("docs/ci.md"), Standin::gpus(1).runplan());
    page.save_scenarios(&runplan, |yaml| yaml.replace("60s", "300ms, size: 128").replace("warmup: 5s", "warmup: 50ms"));
    let nightly = page.calls().into_iter().filter(|call| call[0] == "nightly.yaml");
    let nearby = |call: Vec<String>| Vec::from_iter(call.iter().map(|word| word.trim_start_matches('/').to_owned()));
    let [record, compare] = <[_; 2]>::try_from(Vec::from_iter(nightly.map(nearby))).unwrap();
    runplan.run(&strs(&record)).exits(0);
    runplan.run(&strs(&compare)).exits(0);
    runplan.change("speed=0.8");
    runplan.run(&strs(&compare)).exits(1).says("baseline.tflops.mean");
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for page in Page::all() {
        for (file, fragment) in pairs(r"\]\(([^):#]*)(?:#([^)]*))?\)", &page.prose()) {
            let path = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
            let has_heading = || {
                pairs(r"(?m)^#+ (.*)", &Page::read(&path).prose()).iter().any(|(title, _)| anchor(title) == fragment)
            };
            if !path.exists() || !(fragment.is_empty() || has_heading()) {
                broken.push(format!("{}: {file} {fragment}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_tables_of_causes_and_xids_are_those_of_the_code() {
    let page = Page::read("docs/failures.md");
    let causes: Vec<_> = Cause::VARIANTS.iter().map(|cause| vec![cause.part(), cause.next_step()]).collect();
    assert_eq!(page.table("Causes"), causes);
    let xids = page.table("Xids");
    for code in 0..256 {
        let row = xids.iter().find(|row| row[0].split(", ").any(|each| each == code.to_string())).or(xids.last());
        let cause = Cause::of_xid(code);
        let status = if cause == Cause::Application { "warn" } else { "fail" };
        assert_eq!(row.unwrap()[1..3], [status, cause.part()], "Xid {code}");
    }
}

#[test]
fn every_built_in_check_of_every_kind_is_explained() {
    let scenario = "
steps:
  - health:
  - matmul: {size: 128, duration: 100ms}
  - cores: {duration: 50ms}
  - memory: {passes: 1}
  - bandwidth: {size: 1MiB, trials: 1}
  - pipeline: {size: 64KiB, trials: 1}
  - monitor: {duration: 50ms}
  - command: {run: echo up, background: true, ready: up}
";
    let page = Page::read("docs/failures.md").text;
    let checks = Standin::gpus(2).set("memory_mib=64").runplan().scenario(scenario, &[]).csv("checks.csv");
    assert!(checks.len() > 100);
    for check in checks.iter().map(|row| Regex::new(r"(\.max >= )\d+").unwrap().replace(&row["check"], "${1}N")) {
        assert!(page.contains(&format!("`{check}`")), "docs/failures.md lacks `{check}`");
    }
}
