// Seeded bits that the kernels and the host make alike. src/device/random.rs is the twin.
#pragma once
#include <platform.cuh>

// A bijection in which each input bit flips about half of the output bits (SplitMix64's finaliser).
DEVICE u64 mix(u64 x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

// Word number `index` of the stream that `seed` names.
DEVICE u64 random_word(u64 seed, u64 index) { return mix(seed + (index + 1) * 0x9e3779b97f4a7c15ull); }
