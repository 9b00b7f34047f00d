//! The shipped training scripts, at their tiny size on the CPU.

use crate::support::{Finished, Standin};

fn train(arguments: &str, keys: &str, checks: &str) -> Finished {
    let scenario = format!(
        r"
steps:
  - name: train
    command:
      run: python3 -B ${{{{ env.WORKLOADS }}}}/{arguments}
      env: {{OMP_NUM_THREADS: 1}}
      metrics: {{loss: 'loss=(\S+)', rate: 'samples_per_s=(\S+)'}}
      {keys}
    expect: [{checks}]
"
    );
    let workloads = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/workloads");
    Standin::no_nvidia().runplan().env("WORKLOADS", workloads).scenario(&scenario, &[])
}

#[test]
#[ignore = "needs python3 with PyTorch"]
fn diffusion_learns_and_samples_with_either_sampler() {
    for sampler in ["ddim", "ddpm"] {
        let arguments =
            format!("train_diffusion.py --cpu --exp_name test --seed 42 --steps 120 --sampling_type {sampler}");
        let run = train(&arguments, "", "loss.last < 0.8 * loss.first, rate.min > 0").exits(0);
        assert!(run.read("logs/train.log").contains(&format!("images with {sampler}")));
    }
}

#[test]
#[ignore = "needs python3 with PyTorch"]
fn diffusion_ends_cleanly_when_it_is_stopped() {
    let run = train("train_diffusion.py --cpu", "background: true\n      ready: 'step 1 '", "loss.count >= 2").exits(0);
    assert!(run.read("logs/train.log").ends_with("finished diffusion\n"));
}

#[test]
#[ignore = "needs python3 with PyTorch"]
fn throughput_gives_a_rate_and_a_finite_loss_at_either_precision() {
    for precision in ["fp32", "fp16"] {
        let arguments = format!("train_throughput.py --cpu --precision {precision} --batch 32 --seconds 1");
        train(&arguments, "", "rate.min > 0, loss.count >= 2, loss.max < 10").exits(0);
    }
}

#[test]
#[ignore = "needs python3 with PyTorch"]
fn training_never_falls_back_to_the_cpu() {
    let run = train("train_diffusion.py --device_id 99 --steps 1", "", "").exits(1);
    run.has(["train", "host", "exit_code"], "fail", "PyTorch");
}
