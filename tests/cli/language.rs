//! The scenario language: what is refused and how, what files may look like, and what reaches a command.

use std::path::Path;

use crate::support::{Finished, Runplan};

fn check(yaml: impl AsRef<[u8]>) -> Finished {
    Runplan::new().write("s.yaml", yaml).run(&["check", "s.yaml"])
}

/// Each scenario is exit 2, at this `LINE:COLUMN` and with this advice.
fn refused(cases: &[(&str, &str, &str)]) {
    for (yaml, place, advice) in cases {
        let run = check(yaml);
        let is_right = run.stderr.contains(&format!("s.yaml:{place}\n")) && run.stderr.contains(advice);
        assert!(run.code == 2 && is_right, "wanted `{advice}` at {place} for:\n{yaml}\n{}{}", run.stdout, run.stderr);
    }
}

#[test]
fn a_mistake_shows_its_place_its_line_and_the_nearest_name() {
    let run = check("steps:\n  - name: 烧机\n    matmul: { size: 64, duraton: 5s }\n").exits(2);
    let expected = "\
error: unknown parameter `duraton`: did you mean `duration`?
 --> s.yaml:3:25
  |
3 |     matmul: { size: 64, duraton: 5s }
  |                         ^^^^^^^
";
    assert_eq!(run.stderr, expected);
    refused(&[(&format!("{{ description: {}, steps: [sleep: 5] }}", "é".repeat(1000)), "1:1033", "`5s`")]);
}

#[test]
fn yaml_slips_say_what_to_write() {
    refused(&[
        ("steps:\n\t- health:\n", "2:2", "spaces, not tabs"),
        ("steps:\n- health:\n  expect: [nvlinks_up > 0]\n  expect: []\n", "4:3", "`expect` is repeated"),
        ("vars: {t: 5s}\nsteps:\n- matmul: { duration: ${{ t }} }\n", "3:24", "a template needs quotes"),
        ("steps:\n- health:\n  devices: [${{ a }}]\n", "3:14", "a template needs quotes"),
        ("steps:\n- sleep: {{ t }}\n", "2:11", "a template is written `${{ name }}`"),
        ("steps:\n- command:\n    run: echo a: b\n", "3:16", "in quotes"),
        ("steps:\n- command:\n    ready: \"\\d\"\n", "3:12", "single quotes"),
        ("steps:\n- health:\n  when: !train\n", "3:9", "write `not`"),
        ("steps: [health: ]\n---\nsteps: [health: ]\n", "3:1", "one scenario"),
        ("```yaml\nsteps: [health: ]\n```\n", "1:1", "Markdown fence"),
        ("name:\u{a0}x\nsteps: [health: ]\n", "2:6", "the line above has a no-break"),
        ("steps:\n- matmul:\n    duration：5s\n", "3:5", "full-width"),
        ("steps:\n- command:\n    run: echo “a b”\n", "3:10", "curly quotes"),
        ("steps:\n- command:\n    run: train –seed 1\n", "3:10", "a long dash"),
        ("- health:\n", "1:1", "put `steps:` above"),
        ("name: x\n", "1:1", "needs `steps`"),
        ("steps: &a [*a]\n", "1:12", "its own anchor"),
    ]);
    check("# nothing\n").exits(2).says("s.yaml is empty");
    check(b"\xff\xfes\0t\0").exits(2).says("save the file as UTF-8");
}

#[test]
fn wrong_keys_and_values_say_what_to_write() {
    refused(&[
        ("stesp: []\n", "1:1", "did you mean `steps`"),
        ("steps:\n", "1:1", "`steps` is empty"),
        ("steps:\n- matmull:\n", "2:3", "did you mean `matmul`"),
        ("steps:\n- health\n", "2:3", "write `health:`"),
        ("steps:\n- name: a\n", "2:3", "does nothing"),
        ("steps:\n- health:\n  memory:\n", "3:3", "already a `health`"),
        ("steps:\n- matmul:\n  duration: 5s\n", "3:3", "indent `duration` under `matmul`"),
        ("steps:\n- matmul:\n    expect: []\n", "3:5", "belongs to the step"),
        ("steps:\n- matmul: { duration: 60 }\n", "2:23", "`60s`"),
        ("steps:\n- pipeline: { size: 16M }\n", "2:21", "`16MiB`"),
        ("steps:\n- pipeline: { streams: -1 }\n", "2:24", "whole number from 0"),
        ("steps:\n- matmul: { dtype: BF16 }\n", "2:20", "`fp16`, `bf16`"),
        ("steps:\n- cores: { units: [fp32, tensr] }\n", "2:26", "`int32`, `tensor`"),
        ("steps:\n- { health: , required: yes }\n", "2:25", "`true` or `false`"),
        ("steps:\n- { health: , interval: 0s }\n", "2:25", "1ms or more"),
        ("steps:\n- { health: , repeat: 0 }\n", "2:23", "1 or more"),
        ("steps:\n- { health: , devices: [] }\n", "2:24", "`devices` is empty"),
        ("steps:\n- { health: , devices: 2 }\n", "2:24", "a list of indices"),
        ("steps:\n- { health: , devices: [0-3] }\n", "2:25", "not a device"),
        ("steps:\n- { health: , matrix: { a: [] } }\n", "2:28", "no values"),
        ("steps:\n- { health: , matrix: { a: [1, 1] } }\n", "2:3", "comes twice"),
        ("steps:\n- { health: , name: runplan }\n", "2:21", "the run's own"),
        ("steps:\n- { health: , name: a }\n- { memory: , name: a, repeat: 2 }\n", "3:21", "s.yaml:2:3 is already"),
        ("steps:\n- { sleep: 1s, expect: [a > 1] }\n", "2:16", "takes no `expect`"),
        ("requires: { devices: many }\nsteps: [health: ]\n", "1:22", "`exactly 8`"),
        ("backend: gpu\nsteps: [health: ]\n", "1:10", "`cuda`, `cpu`, `auto`"),
    ]);
}

#[test]
fn wrong_templates_and_vars_are_refused() {
    refused(&[
        ("vars: { burn: 5s }\nsteps:\n- sleep: ${{ brun }}\n", "3:10", "did you mean `burn`"),
        ("vars: { burn: 5s }\nsteps:\n- sleep: ${{ brun }}\n  when: false\n", "3:10", "did you mean `burn`"),
        ("steps:\n- matmul:\n    seed: ${{ device.idnex }}\n", "3:11", "did you mean `index`"),
        ("steps:\n- command:\n    run: echo ${{ device.index }}\n", "3:10", "set `per_device`"),
        ("steps:\n- sleep: ${{ steps.a.duration_s }}s\n", "2:10", "only checks and `when`"),
        ("vars: { m: { run: x } }\nsteps:\n- command:\n    env: ${{ m }}\n", "4:10", "not a map"),
        ("vars: { n: 0 }\nsteps:\n- sleep: ${{ 60 / n }}s\n", "3:10", "60 / 0"),
        ("vars: { tflops: 600 }\nsteps: [matmul: ]\n", "1:9", "is a metric"),
        ("vars: { loss: 1 }\nsteps: [command: { run: x, metrics: { loss: (.) } }]\n", "1:9", "is a metric"),
        ("vars: { devices: 8 }\nsteps: [health: ]\n", "1:9", "a meaning of its own"),
        ("vars: { burn-time: 8 }\nsteps: [health: ]\n", "1:9", "cannot spell"),
        ("vars: { train: no }\nsteps: [{ health: , when: train }]\n", "2:27", "write `false`"),
    ]);
}

#[test]
fn checks_that_no_run_could_judge_are_refused() {
    for (check_text, advice) in [
        ("tflops > 600", "`tflops.mean`"),
        ("tflop.mean > 600", "did you mean `tflops`"),
        ("tflops.avg > 600", "unknown statistic"),
        ("products.max > 1", "is one value"),
        ("speedup > 1", "this `matmul` measures"),
        ("products > flor", "did you mean `floor`"),
        ("products > floor", "`high` is not a number"),
        ("products > devcie.index", "did you mean `device`"),
        ("products > device.peak.tflop", "did you mean `tflops`"),
        ("1 < products < 5", "one comparison"),
        ("products > baseline.products", "--baseline"),
        ("products > steps.later.products", "only earlier steps"),
        ("products > steps.frist.products", "did you mean `first`"),
        ("products > steps.first.products", "steps['first[n=1]']"),
        ("products > steps['first[n=1]'].speedup", "unknown metric"),
        ("products > steps.job.exit_code", "still in the background"),
    ] {
        let yaml = format!(
            "vars: {{ floor: high }}\nsteps:\n- {{ name: first, matmul: , matrix: {{ n: [1, 2] }} }}\n\
             - {{ name: job, command: {{ run: x, background: true }} }}\n\
             - matmul:\n  expect:\n  - {check_text}\n- {{ name: later, matmul: }}\n"
        );
        refused(&[(&yaml, "7:5", advice)]);
    }
    refused(&[
        ("steps:\n- matmul:\n  when: tflops.mean > 1\n", "3:9", "not measured yet"),
        ("steps:\n- monitor: { until: energy_j > 5 }\n", "2:21", "needs a series"),
        ("steps:\n- command: { run: x }\n  warn: [duration_s < peers.duration_s]\n", "3:10", "runs once"),
        (
            "steps:\n- parallel:\n  - { name: a, matmul: }\n  - { health: , when: steps.a.products }\n",
            "4:23",
            "only earlier",
        ),
    ]);
}

#[test]
fn commands_that_could_not_work_are_refused() {
    refused(&[
        ("steps:\n- command:\n", "2:3", "needs `run` or `shell`"),
        ("steps:\n- command: ls\n", "2:12", "command: { run: PROGRAM }"),
        ("steps:\n- command: { run: a, shell: b }\n", "2:29", "not both"),
        ("steps:\n- command: { run: a | b }\n", "2:19", "use `shell`"),
        ("steps:\n- command: { run: a>b }\n", "2:19", "use `shell`"),
        ("steps:\n- command: { run: a && b }\n", "2:19", "`&&`"),
        ("steps:\n- command: { run: \"a\\nb\" }\n", "2:19", "one command"),
        ("steps:\n- command: { run: A=1 b }\n", "2:19", "put it in `env`"),
        ("steps:\n- command: { run: echo it's }\n", "2:19", "never closed"),
        ("steps:\n- command: { shell: 'echo ${{ run.id }}' }\n", "2:21", "never templated"),
        ("steps:\n- command: { run: a, ready: b }\n", "2:29", "`background: true`"),
        ("steps:\n- command: { run: a, detach: true }\n", "2:30", "PID file"),
        ("steps:\n- command: { run: a, metrics: { b: 'c(' } }\n", "2:31", "unclosed group"),
        ("steps:\n- command: { run: a, metrics: { b: c } }\n", "2:31", "needs a group"),
        ("steps:\n- command: { run: a, metrics: { power_w: (.) } }\n", "2:31", "a meaning of its own"),
        ("steps:\n- { name: a, command: { run: a } }\n- stop: a\n", "3:9", "not in the background"),
        ("steps:\n- wait: a\n- { name: a, command: { run: a, background: true } }\n", "2:9", "not started yet"),
        ("steps:\n- { name: a, command: { run: a } }\n- monitor: { process: a }\n", "3:23", "has ended"),
    ]);
}

#[test]
fn a_mistake_in_the_last_step_keeps_the_first_from_running() {
    let run = Runplan::new().scenario("steps:\n- command: { run: touch ran }\n- sleep: 5\n", &[]).exits(2);
    assert!(!run.runplan.path("ran").exists() && !run.junit_is_green());
}

#[test]
fn check_accepts_what_only_the_machine_can_settle() {
    let yaml = "
steps:
  - name: burn
    devices: [5]
    matrix: { dtype: '${{ devices[0].dtypes }}' }
    matmul: { dtype: '${{ matrix.dtype }}', memory: '${{ device.memory_mib // 2 }}MiB' }
  - health:
    repeat: ${{ devices | length }}
    when: steps['burn[dtype=bf16]'].tflops.mean > 1
";
    check(yaml).exits(0).says("memory: ${{ device.memory_mib // 2 }}MiB").says("on devices [5]");
}

#[test]
fn files_as_editors_save_them_give_the_same_plan() {
    let clean = "name: 验收\nsteps:\n  - name: 烧机\n    command:\n      shell: |\n        echo a\n        echo b\n";
    let plan = check(clean).exits(0).says("烧机").stdout;
    for variant in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        format!("\u{feff}---\r\n{clean}...\r\n"),
        format!("%YAML 1.2\n---\n{clean}---\n"),
        format!("# a comment\n\n{clean}\n\n"),
    ] {
        assert_eq!(check(&variant).exits(0).stdout, plan, "{variant:?}");
    }
    check("\u{feff}steps:\r\n- name: 烧机\r\n  sleep: 5\r\n").exits(2).says("s.yaml:3:10");
}

#[test]
fn a_key_merged_from_an_anchor_can_be_overridden() {
    let yaml = "x-a: &a { matmul: { size: 64 }, expect: [products > 1] }\nsteps:\n- <<: *a\n  expect: [products > 2]\n";
    assert!(!check(yaml).exits(0).says("size: 64").says("products > 2").stdout.contains("products > 1"));
}

#[test]
fn values_reach_a_command_as_they_were_written() {
    let yaml = r#"
vars: { odd: 'a "b"; c', version: 3.10, late: x }
env: { COUNTRY: NO }
steps:
  - name: words
    command:
      run: printf '<%s>' ${{ odd }} ${{ version }} ${{ version * 10 }} ${{ late }} ${{ env.COUNTRY }} ${HOME}
  - name: variables
    command:
      shell: printf '<%s>' "$ODD" "$COUNTRY" "$AGENT" "${#ODD}" '{{.ID}}'
      env: { ODD: "${{ odd }}", AGENT: 007 }
"#;
    let run = Runplan::new().scenario(yaml, &["--set", "late=${{ odd }}: #1"]).exits(0);
    assert_eq!(run.read("logs/words.log"), r#"<a "b"; c><3.10><31><${{ odd }}: #1><NO><${HOME}>"#);
    assert_eq!(run.read("logs/variables.log"), r#"<a "b"; c><NO><007><8><{{.ID}}>"#);
}

#[test]
fn set_reads_yaml_and_refuses_what_vars_lacks() {
    let yaml = "vars: { words: [] }\nsteps:\n- name: say\n  command: { run: 'echo ${{ words }}' }\n";
    let runplan = Runplan::new();
    assert_eq!(
        runplan.scenario(yaml, &["--set", "words=[a, 'b  c', 007]"]).exits(0).read("logs/say.log"),
        "a b  c 007\n"
    );
    runplan.scenario(yaml, &["--set", "wrods=1"]).exits(2).says("did you mean `words`");
    runplan.scenario(yaml, &["--set", "words"]).exits(2).says("NAME=VALUE");
    runplan.scenario(yaml, &["--set", "words=[a"]).exits(2).says("--set words");
    runplan.scenario(yaml, &["--only", "sya"]).exits(2).says("did you mean `say`");
}

#[test]
fn an_include_brings_steps_and_default_vars_and_nothing_else() {
    let part = "
vars: { a: default, b: default, c: default, d: default, loud: true }
env: { LEAK: 1 }
requires: { devices: 99 }
steps:
  - name: say
    command: { run: \"echo ${{ a }} ${{ b }} ${{ c }} ${{ d }} ${{ env.LEAK | default('-') }} ${{ run.scenario_dir }}\" }
finally: [command: { run: 'false' }]
";
    let whole = "
vars: { b: outer, c: outer, loud: true }
steps:
  - include: parts/part.yaml
    vars: { c: 'beside-${{ c }}', loud: false }
    when: loud
";
    let runplan = Runplan::new();
    runplan.write("sub/parts/part.yaml", part).write("sub/whole.yaml", whole);
    let run = runplan.run(&["sub/whole.yaml", "--out", "out", "--set", "d=set"]).exits(0);
    let folder = runplan.path("sub/parts").canonicalize().unwrap();
    assert_eq!(run.read("logs/say.log"), format!("default outer beside-outer set - {}\n", folder.display()));

    runplan.write("sub/whole.yaml", whole.replace("loud: false", "luod: false"));
    runplan.run(&["check", "sub/whole.yaml"]).exits(2).says("did you mean `loud`");
    runplan.write("sub/whole.yaml", whole).write("sub/parts/part.yaml", "vars: { c: 1, loud: 1 }\nsteps: [sleep: 5]");
    runplan.run(&["check", "sub/whole.yaml"]).exits(2).says("sub/parts/part.yaml:2:16");
    check("steps: [include: gone.yaml]").exits(2).says("no file gone.yaml");
}

#[test]
fn a_saved_copy_of_a_built_in_scenario_finds_what_it_needs() {
    let runplan = Runplan::new();
    runplan.write("mine.yaml", runplan.run(&["show", "h100"]).exits(0).stdout);
    runplan
        .run(&["check", "mine.yaml"])
        .exits(0)
        .says("train: command")
        .says("[python3, ${{ run.workloads }}/train_diffusion.py, --exp_name, ${{ run.id }}, ");
    let yaml = "steps: [command: { run: 'test -s ${{ run.workloads }}/train_diffusion.py' }]";
    runplan.scenario(yaml, &[]).exits(0);
    runplan.write("workloads/train_diffusion.py", "");
    runplan.scenario(yaml, &[]).exits(1);
}

#[test]
fn every_scenario_in_the_docs_is_accepted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = ["*.md", "docs/*.md"].map(|pages| glob::glob(root.join(pages).to_str().unwrap()).unwrap());
    let mut checked = 0;
    for page in pages.into_iter().flatten().flatten() {
        let text = std::fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
            let has = |key| block.lines().any(|line| line.starts_with(key));
            if page.ends_with("scenarios.md") || has("steps:") && !has("jobs:") && !has("apiVersion:") {
                let run = Runplan::new().write("s.yaml", block).run(&["check", "s.yaml", "--baseline", "earlier"]);
                assert_eq!(run.code, 0, "in {}:\n{}", page.display(), run.stderr);
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}
