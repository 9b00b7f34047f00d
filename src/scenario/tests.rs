//! The plans that scenarios give on machines of several kinds. Refusals are tested through the binary.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::expr::{Origin, Reference, Unresolved};
use crate::model::{Device, DeviceId, Dtype, Fault, Operand, Peaks};
use crate::steps::Work;

fn gpu(index: u32) -> Device {
    Device {
        id: DeviceId::Gpu(index),
        name: "NVIDIA A40".into(),
        uuid: format!("GPU-{index}"),
        dtypes: vec![Dtype::Fp32, Dtype::Bf16],
        memory_mib: Some(48_000),
        peak: Peaks { tflops: [(Dtype::Fp32, 37.0), (Dtype::Bf16, 150.0)].into(), ..Peaks::default() },
        ..Device::default()
    }
}

fn lost(index: u32) -> Device {
    Device { id: DeviceId::Gpu(index), fault: Some(Fault::unresponsive("it fell off the bus")), ..Device::default() }
}

fn load(text: &str, overrides: &Overrides) -> Result<Scenario, Mistake> {
    Scenario::new(Files::from_text(text)?, overrides)
}

fn on<T>(devices: &[Device], with: impl FnOnce(Setting) -> T) -> T {
    let machine = Machine { devices: devices.to_vec(), ..Machine::default() };
    with(Setting { run_id: "run-1", dir: Path::new("/out"), host: "node", machine: &machine })
}

#[track_caller]
fn plan(text: &str, devices: &[Device]) -> Plan {
    let plan = load(text, &Overrides::default()).and_then(|scenario| on(devices, |setting| scenario.plan(setting)));
    plan.unwrap_or_else(|mistake| panic!("{mistake}"))
}

fn steps(nodes: &[Node]) -> Vec<&Step> {
    let within = nodes.iter().flat_map(|node| match node {
        Node::Step(step) => vec![&**step],
        Node::Sequence(inner) | Node::Parallel(inner) => steps(inner),
        Node::Control(..) => Vec::new(),
    });
    within.collect()
}

fn shape(nodes: &[Node]) -> String {
    let one = |node: &Node| match node {
        Node::Step(step) => step.name.clone(),
        Node::Sequence(inner) => shape(inner),
        Node::Parallel(inner) => format!("({})", inner.chunks(1).map(shape).collect::<Vec<_>>().join(" | ")),
        Node::Control(Control::Sleep(_), _) => "sleep".into(),
        Node::Control(Control::Wait(names), _) => format!("wait:{}", names.join("+")),
        Node::Control(Control::Stop(names), _) => format!("stop:{}", names.join("+")),
    };
    nodes.iter().map(one).collect::<Vec<_>>().join(" ")
}

/// What the step's conditions come to on each GPU.
fn gates(step: &Step) -> Vec<Result<bool, Unresolved>> {
    let gate = |scope| {
        step.gate.when.iter().try_fold(true, |open, guard| Ok(open && guard.condition.evaluate(scope, &|_| Ok(1.0))?))
    };
    step.gate.scopes.iter().filter(|(id, _)| id.is_gpu()).map(|(_, scope)| gate(scope)).collect()
}

#[test]
fn steps_are_named_and_ordered() {
    let text = "
x-serve: &serve { command: { run: serve, background: true } }
steps:
  - health:
  - health:
  - { name: health_2, monitor: }
  - { name: burn, matmul: , matrix: { dtype: [bf16, fp32], n: [1.10] }, repeat: 2 }
  - repeat: 2
    sequence:
      - { <<: *serve, name: a }
      - stop: a
  - parallel:
      - { <<: *serve, name: b, matrix: { port: [1, 2] } }
      - { memory: , repeat: 2 }
  - wait: b
finally:
  - stop: a";
    let plan = plan(text, &[gpu(0)]);
    assert_eq!(
        shape(&plan.steps),
        "health health_3 health_2 burn[dtype=bf16,n=1.10]#1 burn[dtype=bf16,n=1.10]#2 burn[dtype=fp32,n=1.10]#1 \
         burn[dtype=fp32,n=1.10]#2 a#1 stop:a#1 a#2 stop:a#2 (b[port=1] | b[port=2] | memory#1 memory#2) \
         wait:b[port=1]+b[port=2]"
    );
    assert_eq!(shape(&plan.finally), "stop:a#1+a#2");
    assert_eq!(steps(&plan.steps)[4].pool, "burn[dtype=bf16,n=1.10]");
    assert_eq!(plan.record.steps.len(), steps(&plan.steps).len());
}

#[test]
fn a_group_hands_its_keys_down() {
    let text = "
steps:
  - devices: [1, GPU-2]
    when: device.index == 2
    interval: 1s
    required: true
    per_device: in_turn
    sequence:
      - command: { run: 'echo ${{ device.uuid }}' }
      - { health: , interval: 2s, devices: [gpu0] }";
    let plan = plan(text, &[gpu(0), gpu(1), gpu(2)]);
    let [command, health] = steps(&plan.steps)[..] else { panic!() };
    assert_eq!(gates(command), [Ok(false), Ok(true)]);
    assert_eq!(command.work[&DeviceId::Gpu(2)].params_json()["run"][1], "GPU-2");
    assert!(command.in_turn && command.required && health.required);
    assert_eq!([command.interval, health.interval], [1, 2].map(Duration::from_secs));
    assert_eq!(health.work.keys().collect::<Vec<_>>(), [&DeviceId::Gpu(0)]);
}

#[test]
fn a_value_is_one_argument_with_its_source_text() {
    let text = r#"
vars: { odd: 'a "b"; c', version: 3.10, more: [--x, 007] }
steps:
  - command:
      run: go ${{ odd }} v${{ version }} '${{ run.id }} |' "" a\ b ${{ more }} ${HOME} "\d"
      env: { A: NO, B: 007, C: 3.10, D: "${{ odd }}", E: , F: null }"#;
    let plan = plan(text, &[]);
    let Work::Command(params) = &steps(&plan.steps)[0].work[&DeviceId::Host] else { panic!() };
    assert_eq!(params.argv(), ["go", r#"a "b"; c"#, "v3.10", "run-1 |", "", "a b", "--x", "007", "${HOME}", r"\d"]);
    assert_eq!(params.env.values().collect::<Vec<_>>(), ["NO", "007", "3.10", r#"a "b"; c"#, "", "null"]);
}

#[test]
fn nothing_in_a_literal_scenario_is_a_template() {
    let document =
        serde_json::json!({ "steps": [{ "command": { "run": ["echo", "${{ x }}"], "env": { "${{": "${{" } } }] });
    let scenario = Scenario::literal("launch", &document, &Overrides::default()).unwrap();
    let plan = on(&[], |setting| scenario.plan(setting)).unwrap();
    assert_eq!(plan.record.steps[0].params[&DeviceId::Host]["run"][1], "${{ x }}");
}

#[test]
fn the_peak_is_that_of_the_steps_dtype() {
    let text = "
steps:
  - matrix: { dtype: '${{ devices[0].dtypes }}' }
    matmul: { dtype: '${{ matrix.dtype }}', seed: '${{ device.peak.tflops }}' }
    expect: [tflops.mean > device.peak.tflops]
  - { health: , when: \"steps['matmul[dtype=bf16]'].products > 0\" }";
    let plan = plan(text, &[gpu(0)]);
    for (step, peak) in steps(&plan.steps).iter().zip([37_u32, 150]) {
        let comparison = step.checks[0].check.evaluate(&step.gate.scopes[&DeviceId::Gpu(0)], &|_| Ok(1.0));
        assert_eq!(comparison.unwrap().right, Operand::from(f64::from(peak)));
        assert_eq!(step.work[&DeviceId::Gpu(0)].params_json()["seed"], peak);
    }
}

#[test]
fn a_sick_gpu_costs_only_its_own_steps() {
    let text = "
steps:
  - matrix: { dtype: '${{ devices[0].dtypes }}' }
    matmul: { dtype: '${{ matrix.dtype }}' }
  - memory: { size: '${{ device.memory_mib // 2 }}MiB' }
    devices: [GPU-0, 1]";
    let mixed = plan(text, &[lost(0), gpu(1)]);
    assert_eq!(shape(&mixed.steps), "matmul[dtype=fp32] matmul[dtype=bf16] memory");
    let memory = steps(&mixed.steps)[2];
    assert!(matches!(&gates(memory)[..], [Err(Unresolved::Missing(why)), Ok(true)] if why.contains("fell off")));
    assert_eq!(memory.work[&DeviceId::Gpu(1)].params_json()["size"], "24000MiB");
    let dead = plan(text, &[lost(0), lost(1)]);
    assert!(steps(&dead.steps).iter().flat_map(|step| gates(step)).all(|gate| gate.is_err()));
}

#[test]
fn what_a_false_when_guards_need_not_exist() {
    let text = "
vars: { script: '', extra: [] }
steps:
  - { when: devices | length > 1, devices: [1], memory: { passes: '${{ devices[1].index }}' } }
  - { when: device.index == 0 and script, command: { run: '${{ script }}', grace: '${{ env.UNSET }}' } }
  - { when: extra, matrix: { size: '${{ extra }}' }, pipeline: { size: '${{ matrix.size }}' } }";
    let plan = plan(text, &[gpu(0)]);
    assert_eq!(
        steps(&plan.steps).iter().flat_map(|step| gates(step)).collect::<Vec<_>>(),
        [Ok(false), Ok(false), Ok(false)]
    );
}

#[test]
fn a_device_that_is_not_there_is_found_on_the_machine() {
    let text = "vars: { sixth: '${{ devices[5].index }}' }\nrequires: { devices: exactly 8 }\nsteps: [health: ]";
    let scenario = load(text, &Overrides::default()).unwrap();
    let requirements = on(&[gpu(0)], |setting| scenario.requirements(setting)).unwrap();
    assert_eq!(requirements.devices.unwrap().0, DeviceCount::Exactly(8));
    let scenario = load("steps: [{ health: , devices: [5] }]", &Overrides::default()).unwrap();
    assert!(on(&[gpu(5)], |setting| scenario.plan(setting)).is_ok());
    assert!(on(&[gpu(0)], |setting| scenario.plan(setting)).unwrap_err().message.contains("this run has gpu0"));
}

#[test]
fn within_a_matrix_a_name_means_the_step_of_the_same_cell() {
    let text = "
steps:
  - matrix: { n: [1, 2] }
    sequence:
      - { name: job, command: { run: job, background: true } }
      - { name: watch, monitor: { process: job } }
      - stop: job
      - { name: after, health: , expect: [steps.job.exit_code == 0] }";
    let plan = plan(text, &[gpu(0)]);
    assert!(shape(&plan.steps).ends_with("job[n=2] watch[n=2] stop:job[n=2] after[n=2]"));
    let [.., watch, after] = steps(&plan.steps)[..] else { panic!() };
    assert_eq!(watch.work[&DeviceId::Gpu(0)].params_json()["process"], "job[n=2]");
    let references = after.checks[0].check.references(&after.gate.scopes[&DeviceId::Gpu(0)]);
    assert!(matches!(&references[..], [Reference { origin: Origin::Step(name), .. }] if name == "job[n=2]"));
}

#[test]
fn a_commands_own_checks_are_judged_once_and_need_no_device() {
    let scenario = |check: &str| {
        format!(
            "steps:\n- {{ name: a, command: {{ run: a }} }}\n- command: {{ run: b, metrics: {{ loss: (.) }} }}\n  expect: ['{check}']"
        )
    };
    for (check, on_host) in [
        ("loss.max < steps.a.duration_s", true),
        ("exit_code == 3", true),
        ("loss.max < device.index", false),
        ("power_w.max < 300", false),
        ("loss.max < steps.a.energy_j", false),
    ] {
        assert_eq!(steps(&plan(&scenario(check), &[gpu(0)]).steps)[1].checks[0].on_host, on_host, "{check}");
        assert_eq!(load(&scenario(check), &Overrides::default()).unwrap().needs_devices(), !on_host, "{check}");
    }
}

#[test]
fn only_keeps_the_named_steps_with_their_ends_and_finally() {
    let text = "
steps:
  - { name: burn, matmul: , matrix: { n: [1, 2] }, repeat: 2 }
  - sleep: 1s
  - { name: job, command: { run: job, background: true } }
  - sleep: 1s
  - stop: job
finally: [health: ]";
    for (only, kept) in [
        ("burn", "burn[n=1]#1 burn[n=1]#2 burn[n=2]#1 burn[n=2]#2"),
        ("burn[n=2]", "burn[n=2]#1 burn[n=2]#2"),
        ("burn[n=2]#1", "burn[n=2]#1"),
        ("job", "job sleep stop:job"),
    ] {
        let scenario = load(text, &Overrides { only: vec![only.into()], ..Overrides::default() }).unwrap();
        let plan = on(&[gpu(0)], |setting| scenario.plan(setting)).unwrap();
        assert_eq!([shape(&plan.steps), shape(&plan.finally)], [kept, "health"]);
    }
}

#[test]
fn secrets_come_from_every_environment_and_the_vars() {
    let text = "
vars: { api_key: from-a-var }
env: { A_TOKEN: 'from-${{ run.id }}' }
steps: [command: { run: x, env: { PASSWORD: from-a-step } }]";
    let overrides = Overrides { env: vec![("SECRET".into(), "inherited".into())], ..Overrides::default() };
    let plan = on(&[], |setting| load(text, &overrides).unwrap().plan(setting)).unwrap();
    assert_eq!(plan.secrets.mask("from-a-var from-run-1 from-a-step inherited"), "*** *** *** ***");
    assert_eq!(plan.env, [("A_TOKEN".into(), "from-run-1".into())]);
}

#[test]
fn every_built_in_scenario_plans_on_sound_and_sick_machines() {
    for builtin in builtins() {
        assert!(builtin.summary().ends_with('.'), "{}", builtin.name);
        let scenario =
            Scenario::load(builtin.name, &Overrides::default()).unwrap_or_else(|mistake| panic!("{mistake}"));
        for devices in [vec![gpu(3)], vec![lost(0), gpu(1)], vec![lost(0)]] {
            on(&devices, |setting| scenario.requirements(setting)).unwrap_or_else(|mistake| panic!("{mistake}"));
            let plan = on(&devices, |setting| scenario.plan(setting)).unwrap_or_else(|mistake| panic!("{mistake}"));
            assert!(!plan.record.steps.is_empty());
        }
    }
}

#[test]
#[ignore = "a long sweep"]
fn full_soak_of_eight_gpus_is_within_the_limits() {
    let scenario =
        Scenario::load("soak", &Overrides { set: vec!["rounds=1600".into()], ..Overrides::default() }).unwrap();
    let plan = on(&(0..8).map(gpu).collect::<Vec<_>>(), |setting| scenario.plan(setting)).unwrap();
    assert!(plan.record.steps.len() > 20_000);
}

const SLIPS: [&str; 32] = [
    "",
    " ",
    "\n",
    "\t",
    "\r",
    "\u{feff}",
    "é",
    "烧",
    ":",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "'",
    "\"",
    "#",
    "&a ",
    "*a",
    "<<: ",
    "!x ",
    "|",
    "${{",
    "}}",
    "0",
    "\n---\n",
    "\n    repeat: 2\n",
    "\n    when: false\n",
    "\n    matrix: {a: [1, []]}\n",
    "${{ devices[1].dtypes }}",
    "\n  - stop: train\n",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_scenario_is_a_plan_or_a_mistake(
        builtin in 0..builtins().len(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12_usize, prop::sample::select(&SLIPS[..])), 1..4),
    ) {
        let lines = builtins()[builtin].text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let mut text = lines.collect::<Vec<_>>().join("\n");
        for (place, length, slip) in edits {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length.saturating_sub(4)), slip);
        }
        let outcome = load(&text, &Overrides::default()).and_then(|scenario| on(&[lost(0), gpu(1)], |setting| scenario.plan(setting)));
        prop_assert!(outcome.err().is_none_or(|mistake| mistake.place.is_some()));
    }

    #[test]
    fn any_text_is_refused_in_words(slips in prop::collection::vec(prop::sample::select(&SLIPS[..]), 0..12)) {
        let mistake = load(&format!("steps:{}", slips.concat()), &Overrides::default()).unwrap_err();
        prop_assert!(mistake.to_string().contains("test.yaml:"), "{mistake}");
    }
}
