//! Seeded bits that the host and the kernels make alike. `kernels/random.cuh` is the twin.

/// A bijection in which each input bit flips about half of the output bits (SplitMix64's finaliser).
#[inline(always)]
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// Word number `index` of the stream that `seed` names. No word comes twice in a stream. A word makes a
/// good seed for another stream.
#[inline(always)]
pub fn random(seed: u64, index: u64) -> u64 {
    mix(seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stream_is_splitmix64() {
        assert_eq!([0, 1].map(|index| super::random(0, index)), [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }
}
