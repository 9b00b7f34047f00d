/* One matrix product, as the stand-in cuBLASLt computes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The values of cudaDataType_t. */
enum type { FP32 = 0, FP64 = 1, FP16 = 2, INT8 = 3, INT32 = 10, BF16 = 14, FP8_E4M3 = 28 };

/* Element (row, column) is number `row * row_step + column * column_step`. */
struct matrix {
    void *data;
    enum type type;
    size_t rows, columns, row_step, column_step;
};

size_t size_of(enum type type);
/* Sets d to `scale * a * b`. Every element is summed in the same order, wherever it stands. */
void multiply(struct matrix a, struct matrix b, struct matrix d, double scale, bool tf32);
