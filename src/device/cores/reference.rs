//! The host's twin of `kernels/cores.cuh`, for the chains whose results are exactly defined.

use std::array;

use half::{bf16, f16};

use super::{Circuit, STEPS_IN_A_SUM, Task};
use crate::device::random::{mix, random};

const LANES: usize = 32;

struct Chain<'a> {
    task: &'a Task,
    noise: u32,
    digest: u32,
}

impl Chain<'_> {
    fn draw(&mut self) -> u32 {
        self.noise = self.noise.wrapping_mul(0x2c92_77b5).wrapping_add(0xac56_4b05);
        self.noise ^ (self.noise >> 15)
    }

    fn operand(&mut self, which: usize) -> u32 {
        self.draw() & self.task.keep as u32 | self.task.scales[which] as u32
    }

    fn wide_operand(&mut self, which: usize) -> u64 {
        (u64::from(self.draw()) << 32 | u64::from(self.draw())) & self.task.keep | self.task.scales[which]
    }

    fn fold(&mut self, results: impl IntoIterator<Item = u32>) {
        for result in results {
            self.digest = self.digest.wrapping_mul(0x9e37_79b1).wrapping_add(result).rotate_left(13);
        }
    }

    fn step(&mut self) {
        match self.task.circuit {
            Circuit::Fp32 => {
                let [a, b, c] = [0, 1, 2].map(|which| f32::from_bits(self.operand(which)));
                self.fold([a.mul_add(b, c), a * b, a * b + c].map(f32::to_bits));
            }
            Circuit::Fp64 => {
                let [a, b, c] = [0, 1, 2].map(|which| f64::from_bits(self.wide_operand(which)));
                for result in [a.mul_add(b, c), a * b, a * b + c].map(f64::to_bits) {
                    self.fold([result as u32, (result >> 32) as u32]);
                }
            }
            Circuit::Int32 => {
                let [a, b, c] = [0, 1, 2].map(|which| self.operand(which));
                self.fold([
                    a.wrapping_mul(b).wrapping_add(c),
                    ((u64::from(a) * u64::from(c)) >> 32) as u32,
                    (a << (b % 32)).wrapping_sub(c >> (a % 32)),
                    a.min(b).wrapping_add(((a & b) ^ c).count_ones()),
                ]);
            }
            Circuit::Shared => {
                let stored = self.draw();
                self.fold([stored]);
            }
            other => unreachable!("a lane cannot compute {other} alone"),
        }
    }
}

/// The elements of a register, padded with zeros.
fn unpack(circuit: Circuit, packed: u32) -> [f32; 4] {
    let (low, high) = (packed as u16, (packed >> 16) as u16);
    match circuit {
        Circuit::Int8 => packed.to_le_bytes().map(|byte| f32::from(byte as i8)),
        Circuit::Fp16 => [f16::from_bits(low).to_f32(), f16::from_bits(high).to_f32(), 0.0, 0.0],
        Circuit::Bf16 => [bf16::from_bits(low).to_f32(), bf16::from_bits(high).to_f32(), 0.0, 0.0],
        _ => [f32::from_bits(packed), 0.0, 0.0, 0.0],
    }
}

/// One `mma`, laid out as `kernels/platform_units.cuh` says. Every partial sum is exact in 32 bits, those of
/// int8 too, so the order of the additions does not matter.
fn tensor_step(circuit: Circuit, warp: &mut [Chain; LANES], sums: &mut [[f32; 4]; LANES]) {
    let held = warp.each_mut().map(|chain| [0, 0, 1].map(|which| unpack(circuit, chain.operand(which))));
    for (lane, (chain, sums)) in warp.iter_mut().zip(sums).enumerate() {
        for (out, sum) in sums.iter_mut().enumerate() {
            let (row, column) = (lane / 4 * 4, (lane % 4 * 2 + out % 2) * 4);
            let product = |part: usize, at: usize| held[row + part][out / 2][at] * held[column + part][2][at];
            let parts: [f32; 4] = array::from_fn(|at| (0..4).map(|part| product(part, at)).sum());
            *sum += parts.iter().sum::<f32>();
        }
        chain.fold(sums.map(|sum| if circuit == Circuit::Int8 { sum as i32 as u32 } else { (sum + 0.0).to_bits() }));
    }
}

pub(super) fn digest(task: &Task) -> u64 {
    let mut warp = array::from_fn(|lane| Chain { task, noise: random(task.seed, lane as u64) as u32, digest: 0 });
    for _ in 0..task.steps / STEPS_IN_A_SUM {
        let mut sums = [[0.0; 4]; LANES];
        for _ in 0..STEPS_IN_A_SUM {
            if task.circuit.is_tensor() {
                tensor_step(task.circuit, &mut warp, &mut sums);
            } else {
                warp.iter_mut().for_each(Chain::step);
            }
        }
    }
    let lanes = warp.iter().zip(0u64..).map(|(chain, lane)| mix(lane << 32 | u64::from(chain.digest)));
    lanes.fold(0, u64::wrapping_add).wrapping_mul(task.repeats.into())
}
