/* The arithmetic of a product, with the rounding of each number format. */
#include "product.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The sums of this many rows and columns stay in registers. */
#define TILE_BYTES 32
#define TILE_COLUMNS 8

size_t size_of(enum type type) {
    switch (type) {
    case FP64: return 8;
    case FP32:
    case INT32: return 4;
    case FP16:
    case BF16: return 2;
    default: return 1;
    }
}

static inline float float_of(uint32_t bits) {
    return (union {
               uint32_t bits;
               float value;
           }){bits}
        .value;
}

static inline uint32_t bits_of(float value) {
    return (union {
               float value;
               uint32_t bits;
           }){value}
        .bits;
}

/* Rounds away the lowest bits, to nearest and ties to even. */
static inline uint32_t round_off(uint32_t bits, int dropped) {
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline float from_fp16(uint32_t bits) {
    float size =
        (bits & 0x7c00) == 0x7c00 ? (bits & 0x3ff ? NAN : INFINITY) : float_of((bits & 0x7fff) << 13) * 0x1p112f;
    return float_of(bits_of(size) | (bits & 0x8000) << 16);
}

static inline float from_fp8(uint32_t bits) {
    uint32_t rest = bits & 0x7f;
    float size = rest == 0x7f ? NAN : rest < 8 ? (float)rest * 0x1p-9f : float_of((rest << 20) + (120u << 23));
    return float_of(bits_of(size) | (bits & 0x80) << 24);
}

static inline uint16_t to_fp16(float value) {
    float size = fabsf(value);
    uint32_t rest = isnan(size)       ? 0x7e00
                    : size >= 65520   ? 0x7c00
                    : size < 0x1p-14f ? (uint32_t)lrintf(size * 0x1p24f)
                                      : round_off(bits_of(size) - (112u << 23), 13);
    return (uint16_t)(rest | (bits_of(value) >> 16 & 0x8000));
}

static inline double load(struct matrix from, size_t row, size_t column, bool tf32) {
    size_t at = row * from.row_step + column * from.column_step;
    switch (from.type) {
    case FP64: return ((double *)from.data)[at];
    case FP32: return tf32 ? float_of(round_off(((uint32_t *)from.data)[at], 13) << 13) : ((float *)from.data)[at];
    case FP16: return from_fp16(((uint16_t *)from.data)[at]);
    case BF16: return float_of((uint32_t)((uint16_t *)from.data)[at] << 16);
    case FP8_E4M3: return from_fp8(((uint8_t *)from.data)[at]);
    default: return ((int8_t *)from.data)[at];
    }
}

static inline void store(struct matrix to, size_t row, size_t column, double value) {
    size_t at = row * to.row_step + column * to.column_step;
    switch (to.type) {
    case FP64: ((double *)to.data)[at] = value; break;
    case FP32: ((float *)to.data)[at] = (float)value; break;
    case FP16: ((uint16_t *)to.data)[at] = to_fp16((float)value); break;
    case BF16:
        ((uint16_t *)to.data)[at] = isnan(value) ? 0x7fff : (uint16_t)round_off(bits_of((float)value), 16);
        break;
    default: ((int32_t *)to.data)[at] = (int32_t)(int64_t)value;
    }
}

/* Operands are unpacked into strips, padded with zeros, so that one loop serves every format and edge. */
#define DEFINE_PRODUCT(name, Sum)                                                                                      \
    static void name(struct matrix a, struct matrix b, struct matrix d, double scale, bool tf32) {                     \
        typedef Sum Rows __attribute__((vector_size(TILE_BYTES), aligned(sizeof(Sum))));                               \
        const size_t height = TILE_BYTES / sizeof(Sum), depth = a.columns;                                             \
        Rows *strips = calloc((d.rows / height + 1) * depth, sizeof *strips);                                          \
        Sum(*panel)[TILE_COLUMNS] = calloc(depth, sizeof *panel);                                                      \
        for (size_t row = 0; row < d.rows; row++)                                                                      \
            for (size_t k = 0; k < depth; k++) strips[row / height * depth + k][row % height] = load(a, row, k, tf32); \
        for (size_t left = 0; left < d.columns; left += TILE_COLUMNS) {                                                \
            size_t width = d.columns - left < TILE_COLUMNS ? d.columns - left : TILE_COLUMNS;                          \
            for (size_t j = 0; j < width; j++)                                                                         \
                for (size_t k = 0; k < depth; k++) panel[k][j] = load(b, k, left + j, tf32);                           \
            for (size_t top = 0; top < d.rows; top += height) {                                                        \
                Rows sums[TILE_COLUMNS] = {0}, *strip = strips + top / height * depth;                                 \
                for (size_t k = 0; k < depth; k++)                                                                     \
                    _Pragma("GCC unroll 8") for (size_t j = 0; j < TILE_COLUMNS; j++) sums[j] +=                       \
                        strip[k] * panel[k][j];                                                                        \
                Sum tile[TILE_COLUMNS][TILE_BYTES / sizeof(Sum)];                                                      \
                memcpy(tile, sums, sizeof tile);                                                                       \
                for (size_t j = 0; j < width; j++)                                                                     \
                    for (size_t i = 0; i < height && top + i < d.rows; i++)                                            \
                        store(d, top + i, left + j, scale * tile[j][i]);                                               \
            }                                                                                                          \
        }                                                                                                              \
        free(strips);                                                                                                  \
        free(panel);                                                                                                   \
    }

DEFINE_PRODUCT(in_single_precision, float)
DEFINE_PRODUCT(in_double_precision, double)

void multiply(struct matrix a, struct matrix b, struct matrix d, double scale, bool tf32) {
    /* Doubles hold every sum of 8-bit integers exactly. */
    (a.type == FP64 || a.type == INT8 ? in_double_precision : in_single_precision)(a, b, d, scale, tf32);
}
