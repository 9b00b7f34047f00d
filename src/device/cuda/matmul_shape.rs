//! The size of product that loads a GPU best.

use crate::model::Shape;

/// The libraries' largest tiles are 256 by 128, so a square of this side is two of them either way round.
const SQUARE: usize = 256;

/// At the rated speed a product takes no longer than this, so that pulses and interrupts stay sharp.
const LONGEST_SECONDS: f64 = 0.01;

/// A result that is whole waves of tiles leaves no SM idle, and a long K makes it cheap to write and check.
pub(super) fn default_shape(sm_count: u32, peak_tflops: Option<f64>) -> Shape {
    let sms = sm_count.max(1) as usize;
    let sides = || (sms.isqrt() * 3).div_ceil(4)..=2 * sms.isqrt();
    let idle_pct = |tiles: usize| 100 * (tiles.next_multiple_of(sms) - tiles) / tiles;
    let squares = sides().flat_map(|rows| sides().map(move |columns| (rows, columns)));
    let (rows, columns) = squares
        .filter(|&(rows, columns)| rows >= columns && rows * columns >= sms)
        .min_by_key(|&(rows, columns)| (idle_pct(2 * rows * columns), rows + columns, rows))
        .expect("the largest square has enough tiles");
    let mut shape = Shape { m: rows * SQUARE, n: columns * SQUARE, k: (16 * sms * sms).next_power_of_two().min(32768) };
    while shape.k > 512 && peak_tflops.is_some_and(|peak| shape.flop() > peak * 1e12 * LONGEST_SECONDS) {
        shape.k /= 2;
    }
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_fills_whole_waves() {
        assert_eq!(default_shape(132, Some(989.0)), Shape { m: 3072, n: 2816, k: 32768 });
        for sms in 16..=256 {
            let Shape { m, n, .. } = default_shape(sms, None);
            let tiles = m * n / (256 * 128);
            assert!(tiles * 100 >= tiles.next_multiple_of(sms as usize) * 95, "{sms} SMs: {m}x{n}");
        }
    }

    #[test]
    fn a_slow_dtype_gets_a_shorter_product() {
        assert!(default_shape(84, Some(0.58)).flop() < default_shape(84, Some(149.7)).flop() / 8.0);
    }
}
