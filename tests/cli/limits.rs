//! Scenarios past each limit are refused by name, and large ones within the limits are planned.

use crate::support::{Finished, Runplan};

/// Checks `s.yaml` with 1 GiB of address space.
fn check(runplan: &Runplan) -> Finished {
    let mut capped = runplan.program("sh");
    capped.args(["-c", "ulimit -v 1048576 && exec \"$0\" check s.yaml"]).arg(Runplan::binary());
    runplan.spawn(&mut capped).wait()
}

#[track_caller]
fn refused(yaml: &str, limit: &str) {
    let run = check(Runplan::new().write("s.yaml", yaml)).exits(2).says(limit);
    assert!(run.stderr.len() < 2000, "the message is {} bytes long", run.stderr.len());
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|number| line(number) + "\n").collect()
}

#[test]
fn a_file_has_a_size_limit() {
    refused(&"# padding\n".repeat(500_000), "limit of 4 MiB");
    Runplan::new().run(&["check", "/dev/zero"]).exits(2).says("limit of 4 MiB");
}

#[test]
fn aliases_cannot_multiply() {
    let laughs = |alias: &dyn Fn(usize) -> String| lines(30, |n| format!("x-{n}: &a{n} {}", alias(n - 1)));
    let lists = laughs(&|n| format!("[*a{n}, *a{n}, *a{n}]"));
    refused(&format!("x-0: &a0 [ha]\n{lists}steps: [health: ]"), "limit of 1000000 values");
    let merges = laughs(&|n| format!("{{ <<: [*a{n}, *a{n}] }}"));
    refused(&format!("x-0: &a0 {{ k: v }}\n{merges}steps: [health: ]"), "limit of 1000000 values");
    let copies = "*a,".repeat(10_000);
    refused(&format!("x-a: &a {}\nsteps: [command: {{ run: [{copies}] }}]", "x".repeat(500_000)), "limit of 128 MiB");
}

#[test]
fn nesting_has_limits() {
    refused(&format!("steps: {}", "[".repeat(100_000)), "limit of 100 levels");
    refused(&format!("steps:\n{}x", "- ".repeat(100_000)), "limit of 100 levels");
    let chain = lines(200, |n| format!("x-{n}: &a{n} [*a{}]", n - 1));
    refused(&format!("x-0: &a0 []\n{chain}steps: [health: ]"), "limit of 100 levels");
    refused(&format!("steps: {}[health: ]{}", "[sequence: ".repeat(40), "]".repeat(40)), "limit of 32 levels");
    let vars = lines(200, |n| format!("  v{n}: ${{{{ [v{}] }}}}", n - 1));
    refused(&format!("vars:\n  v0: 1\n{vars}steps: [health: ]"), "limit of 64 levels");
}

#[test]
fn includes_have_limits() {
    let runplan = Runplan::new();
    runplan.write("s.yaml", "steps: [include: b.yaml]").write("b.yaml", "steps: [include: ./s.yaml]");
    check(&runplan).exits(2).says("includes itself").says("b.yaml:1:18");

    for level in 1..=12 {
        runplan.write(
            &format!("{level}.yaml"),
            format!("steps:\n{}", format!("- include: {}.yaml\n", level + 1).repeat(6)),
        );
    }
    runplan.write("13.yaml", "steps: [sleep: 1s]").write("s.yaml", "steps: [include: 1.yaml]");
    check(&runplan).exits(2).says("limit of 50000 steps");

    for number in 1..=100 {
        runplan.write(&format!("{number}.yaml"), "steps: [sleep: 1s]");
    }
    runplan.write("s.yaml", format!("steps:\n{}", lines(100, |n| format!("- include: {n}.yaml"))));
    check(&runplan).exits(2).says("limit of 100 files");
}

#[test]
fn expanded_steps_have_a_limit() {
    let axes = lines(30, |n| format!("    a{n}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"));
    refused(&format!("steps:\n- health:\n  matrix:\n{axes}"), "limit of 50000 steps");
    refused("steps: [{ health: , repeat: 18446744073709551615 }]", "limit of 50000 steps");
    refused("steps: [{ repeat: 1000, sequence: [{ repeat: 1000, sleep: 1s }] }]", "limit of 50000 steps");
    let thousand = "matrix: { n: '${{ range(1000) }}' }";
    refused(&format!("steps: [{{ {thousand}, sequence: [{{ {thousand}, health: }}] }}]"), "limit of 50000 steps");
    refused("steps: [parallel: [{ health: , matrix: { n: '${{ range(1001) }}' } }]]", "limit of 1000 steps at once");
    refused("steps: [{ repeat: 40000, command: { run: \"${{ 'x' * 100000 }}\" } }]", "limit of 128 MiB");
}

#[test]
fn names_and_vars_have_limits() {
    refused("steps: [{ health: , name: \"${{ 'x' * 3000 }}\" }]", "limit of 1000 bytes");
    refused(
        "steps: [{ health: , matrix: { a: [\"${{ 'x' * 900000 }}\"], n: '${{ range(9000) }}' } }]",
        "limit of 1000 bytes",
    );
    refused(&format!("vars:\n{}steps: [health: ]", lines(2000, |n| format!("  v{n}: 1"))), "limit of 1000 vars");
}

#[test]
fn template_work_and_output_have_limits() {
    let template = |expression: &str| format!("vars:\n  v: \"${{{{ {expression} }}}}\"\nsteps: [health: ]");
    for expression in
        ["'x' * 10**9", "[0] * 10**8", "range(10**12)", "'%999999999s' | format('x')", "'a' | indent(10**10, true)"]
    {
        refused(&template(expression), "limit of 1 MiB");
    }
    refused(&template(&"1 + ".repeat(1000)), "limit of 2000 bytes");
    refused(&template(&format!("{}1", "-".repeat(1900))), "limit of 100 levels");
    let doubling =
        |twice: &str| lines(60, |n| format!("  v{n}: ${{{{ {} }}}}", twice.replace('v', &format!("v{}", n - 1))));
    for twice in ["v ~ v", "[v, v]"] {
        refused(&format!("vars:\n  v0: x\n{}steps: [health: ]", doubling(twice)), "limit of 1 MiB");
    }
    let heavy = "steps: [{ matrix: { n: '${{ range(9000) }}' }, sleep: '${{ range(9000) | sum }}ms' }]";
    refused(heavy, "limit of 5000000 operations");
}

#[test]
fn twenty_thousand_steps_are_planned() {
    let step = |n| {
        format!(
            "- {{ name: s{n}, command: {{ run: 'echo ${{{{ run.id }}}}' }}, when: steps.s{}.exit_code == 0 }}",
            n - 1
        )
    };
    let written = format!("steps:\n- {{ name: s0, command: {{ run: 'true' }} }}\n{}", lines(20_000, step));
    check(Runplan::new().write("s.yaml", written)).exits(0).says("s20000: command");
    let repeated =
        "steps: [{ repeat: 20000, sequence: [{ name: a, command: { run: a, background: true } }, stop: a] }]";
    check(Runplan::new().write("s.yaml", repeated)).exits(0).says("stop a#20000\n");
}
