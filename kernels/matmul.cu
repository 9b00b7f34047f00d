// Makes the operands of `matmul`, and checks its products. src/device/cuda/matmul.rs launches these.
#include "random.cuh"

#define SAMPLE_SIDE 8
#define LONGEST_RUN 15
#define EXPONENT_DROPS 0x6443332222211110ull

struct Generate {
    u64 *to;
    u64 seed;
    u64 words;
    // The words are stored `repeats` times end to end, in each of `replicas` places `spacing` words apart.
    u64 repeats, replicas, spacing;
    u32 element_bits, mantissa_bits;
    u64 top_exponent;
};

// The twin of `Operand::word` in src/device/matmul/operands.rs.
KERNEL(matmul_generate, struct Generate) {
    const u64 exponent_mask = (1ull << (args.element_bits - 1 - args.mantissa_bits)) - 1;
    for (u64 index = global_index(); index < args.words; index += global_count()) {
        u64 word = random_word(args.seed, index);
        if (args.mantissa_bits)
            for (u32 at = args.mantissa_bits; at < 64; at += args.element_bits) {
                u64 drop = EXPONENT_DROPS >> 4 * (word >> at & 15) & 15;
                word = (word & ~(exponent_mask << at)) | (args.top_exponent - drop) << at;
            }
        for (u64 replica = 0; replica < args.replicas; replica++)
            for (u64 repeat = 0; repeat < args.repeats; repeat++)
                args.to[replica * args.spacing + repeat * args.words + index] = word;
    }
}

// What one batch of products showed. It starts as zeros.
struct Tally {
    u64 checked, wrong_products, wrong_words, wrong_sum;
    // The first difference.
    u64 latched, product, lane, row, output_row, offset, got, expected;
    u64 digest[2];
    u64 samples[2][SAMPLE_SIDE * SAMPLE_SIDE];
    // One more than the number of the last wrong product in each place of a run, to count it only once.
    u64 marks[LONGEST_RUN];
};

// A row is shared among `shares` threads, each of which takes every `shares`th vector. Each share has a
// digest of its own, so threads never talk to each other, and a right product is read only once.
struct Result {
    const Wide *reference;
    u64 *digests;
    struct Tally *tally;
    // The bytes that count in a last, partial vector.
    u64 tail_low, tail_high;
    u32 rows, pitch, whole_vectors, shares, lane, element_bytes;
};

// One round of Philox: a bijection that takes two instructions. At the power limit, every instruction that
// the check spends is taken from the products.
DEVICE u64 scramble(u64 x) {
    const u64 product = (u64)(u32)x * 0xd256d193u;
    return product << 32 | ((u32)(product >> 32) ^ (u32)(x >> 32));
}

// After two rounds, each half of a word has been through the multiplier before the next word meets it.
DEVICE Wide absorb(Wide state, Wide vector) {
    state.low = scramble(scramble(state.low ^ vector.low));
    state.high = scramble(scramble(state.high ^ vector.high));
    return state;
}

DEVICE Wide load_masked(const struct Result *result, const Wide *row, u32 index) {
    Wide vector = load_streaming(row + index);
    if (index == result->whole_vectors) {
        vector.low &= result->tail_low;
        vector.high &= result->tail_high;
    }
    return vector;
}

DEVICE u32 vectors(const struct Result *result) { return result->whole_vectors + (result->tail_low != 0); }

// Each step is a bijection of both the state and the word, so one wrong word always changes the digest.
// It is also nonlinear, and chained in order, so that several wrong words cancel only by chance.
DEVICE u64 digest_share(const struct Result *result, const Wide *row, u32 share) {
    const u32 step = result->shares;
    Wide state = {0x9e3779b97f4a7c15ull, 0xd1b54a32d192ed03ull};
    u32 index = share;
    for (; index + 3 * step < result->whole_vectors; index += 4 * step) {
        Wide loaded[4];
        UNROLL for (u32 i = 0; i < 4; i++) loaded[i] = load_streaming(row + (index + i * step));
        UNROLL for (u32 i = 0; i < 4; i++) state = absorb(state, loaded[i]);
    }
    for (; index < vectors(result); index += step) state = absorb(state, load_masked(result, row, index));
    return mix(state.low) + state.high;
}

struct Keep {
    struct Result result;
    u32 sample_rows[SAMPLE_SIDE], sample_columns[SAMPLE_SIDE];
};

// Digests a new reference, and hands the host its samples.
KERNEL(matmul_keep, struct Keep) {
    const struct Result *result = &args.result;
    const u32 index = (u32)global_index(), row = index / result->shares;
    u64 digest = 0;
    if (row < result->rows) {
        digest = digest_share(result, result->reference + (u64)row * result->pitch, index % result->shares);
        result->digests[index] = digest;
        digest = random_word(digest, index);
    }
    warp_add(&result->tally->digest[result->lane], digest);
    if (index == 0) atomic_add(&result->tally->checked, 1);
    UNROLL for (u32 r = 0; r < SAMPLE_SIDE; r++) {
        UNROLL for (u32 c = 0; c < SAMPLE_SIDE; c++) {
            if (index != r * SAMPLE_SIDE + c) continue;
            const u64 *words = (const u64 *)(result->reference + (u64)args.sample_rows[r] * result->pitch);
            const u32 offset = args.sample_columns[c] * result->element_bytes;
            result->tally->samples[result->lane][index] = words[offset / 8] >> offset % 8 * 8;
        }
    }
}

struct Check {
    struct Result result;
    const Wide *outputs;
    u64 first_product;
    u32 products, rotation, rotation_step;
};

// Checks a run of products, which lie end to end, against the reference.
KERNEL(matmul_check, struct Check) {
    const struct Result *result = &args.result;
    struct Tally *tally = result->tally;
    const u32 index = (u32)global_index(), share = index % result->shares, line = index / result->shares;
    const u32 place = line / result->rows, output_row = line % result->rows;
    if (place >= args.products) return;
    if (index == 0) atomic_add(&tally->checked, args.products);
    const u32 row = (output_row + args.rotation + place * args.rotation_step) % result->rows;
    const Wide *output = args.outputs + (u64)line * result->pitch;
    const u64 wanted = result->digests[row * result->shares + share];
    if (digest_share(result, output, share) == wanted) return;

    // If no word differs now, a read or the digest itself went wrong. That is a mismatch too.
    u64 words = 0, sum = 0, offset = share * 16, got = 0, expected = 0;
    for (u32 vector = share; vector < vectors(result); vector += result->shares) {
        const Wide ours = load_masked(result, output, vector);
        const Wide theirs = load_masked(result, result->reference + (u64)row * result->pitch, vector);
        UNROLL for (u32 half = 0; half < 2; half++) {
            const u64 one = half ? ours.high : ours.low, other = half ? theirs.high : theirs.low;
            if (one == other) continue;
            sum += random_word(one, (u64)row << 32 | (2 * vector + half));
            if (words++) continue;
            offset = vector * 16 + half * 8;
            got = one;
            expected = other;
        }
    }
    const u64 product = args.first_product + place;
    atomic_add(&tally->wrong_words, words);
    atomic_add(&tally->wrong_sum, sum);
    if (atomic_exchange(&tally->marks[place], product + 1) != product + 1) atomic_add(&tally->wrong_products, 1);
    if (atomic_exchange(&tally->latched, 1)) return;
    tally->product = product;
    tally->lane = result->lane;
    tally->row = row;
    tally->output_row = output_row;
    tally->offset = offset;
    tally->got = got;
    tally->expected = expected;
}
