/* cuBLASLt's descriptors and its rules on types and alignment. */
#include <stdlib.h>
#include <string.h>

#include "../cuda/cuda.h"
#include "product.h"

enum { LT_NOT_INITIALIZED = 1, LT_INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { COMPUTE_32F = 68, COMPUTE_32F_PEDANTIC = 69, COMPUTE_64F = 70, COMPUTE_32I = 72, COMPUTE_TF32 = 77 };

#define ALGORITHMS 2
/* The share of the rated speed that a healthy product reaches. */
#define EFFICIENCY 0.8
#define TILE 32

#undef ENTER
#define ENTER() TRY(standin_enter(__func__, current_gpu(), EXECUTION_FAILED, EXECUTION_FAILED))

struct description {
    int compute, scale_type, transpose_a, transpose_b;
};

struct layout {
    int type, row_major;
    uint64_t rows, columns;
    int64_t leading;
};

struct algorithm {
    uint64_t id, unused[7];
};

struct heuristic {
    struct algorithm algorithm;
    size_t workspace_bytes;
    int status;
    float waves;
    int reserved[4];
};

static int current_gpu(void) { return standin_context() ? standin_context()->gpu : NO_GPU; }

static int create(void *handle, const void *content, size_t size) {
    *(void **)handle = memcpy(malloc(size), content, size);
    return SUCCESS;
}

#define DESTROY(call)                                                                                                  \
    int call(void *handle) {                                                                                           \
        ENTER();                                                                                                       \
        free(handle);                                                                                                  \
        return SUCCESS;                                                                                                \
    }

DESTROY(cublasLtDestroy)
DESTROY(cublasLtMatmulDescDestroy)
DESTROY(cublasLtMatrixLayoutDestroy)
DESTROY(cublasLtMatmulPreferenceDestroy)

size_t cublasLtGetVersion(void) { return (size_t)standin_number(NO_GPU, "cublaslt") * 10000 + 100; }

const char *cublasLtGetStatusName(int status) {
    switch (status) {
    case LT_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case LT_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "<unknown>";
    }
}

int cublasLtCreate(int **handle) {
    ENTER();
    /* The library's own runtime needs a driver of its major version. */
    if (standin_number(NO_GPU, "cuda") < standin_number(NO_GPU, "cublaslt") * 1000) return LT_NOT_INITIALIZED;
    return create(handle, &(int){0}, sizeof(int));
}

int cublasLtMatmulDescCreate(struct description **description, int compute, int scale_type) {
    ENTER();
    return create(description, &(struct description){compute, scale_type}, sizeof **description);
}

static int set_int(int *field, const void *value, size_t size) {
    if (size != sizeof *field) return LT_INVALID_VALUE;
    memcpy(field, value, size);
    return SUCCESS;
}

int cublasLtMatmulDescSetAttribute(struct description *description, int attribute, const void *value, size_t size) {
    ENTER();
    switch (attribute) {
    case 3: return set_int(&description->transpose_a, value, size);
    case 4: return set_int(&description->transpose_b, value, size);
    case 15: return set_int(&(int){0}, value, size);        /* The number of SMs to aim for. */
    case 25: return size == 1 ? SUCCESS : LT_INVALID_VALUE; /* Fast accumulation. */
    default: standin_die("matmul attribute %d is not modelled", attribute);
    }
}

int cublasLtMatrixLayoutCreate(struct layout **layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    ENTER();
    return create(layout, &(struct layout){type, false, rows, columns, leading}, sizeof **layout);
}

int cublasLtMatrixLayoutSetAttribute(struct layout *layout, int attribute, const void *value, size_t size) {
    ENTER();
    if (attribute != 1) standin_die("layout attribute %d is not modelled", attribute);
    return set_int(&layout->row_major, value, size);
}

int cublasLtMatmulPreferenceCreate(int **preference) {
    ENTER();
    return create(preference, &(int){0}, sizeof(int));
}

int cublasLtMatmulPreferenceSetAttribute(int *preference, int attribute, const void *value, size_t size) {
    ENTER();
    /* The workspace's size and the mask of implementations have 64 bits. */
    return size == (attribute == 1 || attribute == 12 ? 8 : 4) ? SUCCESS : LT_INVALID_VALUE;
}

int cublasLtMatmulAlgoConfigGetAttribute(const struct algorithm *algorithm, int attribute, void *value, size_t size,
                                         size_t *written) {
    ENTER();
    /* The inner and cluster shapes have 16 bits. Attribute 2 is the number of splits of K. */
    size_t needed = attribute >= 7 ? 2 : 4;
    uint32_t answer = attribute == 0 ? (uint32_t)algorithm->id : attribute == 2;
    if (size != needed) return LT_INVALID_VALUE;
    memcpy(value, &answer, needed);
    if (written) *written = needed;
    return SUCCESS;
}

static struct matrix view(const struct layout *layout, const void *data, bool transposed) {
    size_t along = 1, across = (size_t)layout->leading;
    bool by_rows = layout->row_major != transposed;
    return (struct matrix){(void *)data,
                           layout->type,
                           transposed ? layout->columns : layout->rows,
                           transposed ? layout->rows : layout->columns,
                           by_rows ? across : along,
                           by_rows ? along : across};
}

static bool has_types(const struct description *how, enum type in, enum type out, int capability) {
    bool single = (how->compute == COMPUTE_32F || how->compute == COMPUTE_32F_PEDANTIC) && how->scale_type == FP32;
    switch (in) {
    case FP64: return how->compute == COMPUTE_64F && how->scale_type == FP64 && out == FP64;
    case FP32: return (single || (how->compute == COMPUTE_TF32 && how->scale_type == FP32)) && out == FP32;
    case FP16: return single && (out == FP16 || out == FP32);
    case BF16: return single && capability >= 80 && (out == BF16 || out == FP32);
    case FP8_E4M3: return single && capability >= 89 && (out == BF16 || out == FP16 || out == FP32);
    case INT8: return how->compute == COMPUTE_32I && how->scale_type == INT32 && out == INT32;
    default: return false;
    }
}

/* What pointers and leading dimensions must be multiples of, in bytes. */
static size_t alignment(enum type in, enum type own) { return in == FP8_E4M3 ? 16 : in == INT8 ? 4 : size_of(own); }

static int check(const struct description *how, const struct layout *layouts[3]) {
    if (current_gpu() == NO_GPU) return LT_NOT_INITIALIZED;
    struct matrix a = view(layouts[0], NULL, how->transpose_a), b = view(layouts[1], NULL, how->transpose_b);
    struct matrix d = view(layouts[2], NULL, false);
    if (a.columns != b.rows || a.rows != d.rows || b.columns != d.columns) return LT_INVALID_VALUE;
    if (a.type != b.type || !has_types(how, a.type, d.type, standin_capability(current_gpu()))) return NOT_SUPPORTED;
    if (size_of(a.type) == 1 && (a.column_step != 1 || b.row_step != 1)) return NOT_SUPPORTED;
    for (int i = 0; i < 3; i++) {
        const struct layout *layout = layouts[i];
        if ((uint64_t)layout->leading < (layout->row_major ? layout->columns : layout->rows)) return LT_INVALID_VALUE;
        if ((size_t)layout->leading * size_of(layout->type) % alignment(a.type, layout->type)) return NOT_SUPPORTED;
    }
    return SUCCESS;
}

int cublasLtMatmulAlgoGetHeuristic(int *handle, const struct description *how, const struct layout *a,
                                   const struct layout *b, const struct layout *c, const struct layout *d,
                                   int *preference, int wanted, struct heuristic *results, int *found) {
    ENTER();
    *found = 0;
    TRY(check(how, (const struct layout *[]){a, b, d}));
    for (; *found < wanted && *found < ALGORITHMS; ++*found)
        results[*found] = (struct heuristic){.algorithm.id = 1 + (unsigned)*found, .waves = 1};
    return SUCCESS;
}

static double operations_per_second(int gpu, enum type type, bool tf32) {
    int capability = standin_capability(gpu);
    double tensor = capability >= 100 ? 8192 : capability >= 90 ? 4096 : capability == 80 ? 2048 : 1024;
    double plain = capability <= 80 ? 128 : 256;
    double per_clock = type == FP32   ? (tf32 ? tensor / 2 : plain)
                       : type == FP64 ? plain
                                      : tensor * 2 / (double)size_of(type);
    double clock = standin_number(gpu, "max_sm_clock_mhz") * 1e6;
    return EFFICIENCY * per_clock * clock * standin_number(gpu, "sms") * standin_number(gpu, "speed");
}

static void flip_lowest_bit(struct matrix d, size_t row, size_t column) {
    ((char *)d.data)[(row * d.row_step + column * d.column_step) * size_of(d.type)] ^= 1;
}

static void spoil(int gpu, struct matrix d) {
    if (standin_number(gpu, "wrong_product")) flip_lowest_bit(d, d.rows / 3, d.columns / 2);
    /* Tiles go to the SMs in turn, so the wrong SM's first tile has its own number. */
    size_t tile = (size_t)standin_number(gpu, "wrong_sm"), down = (d.rows + TILE - 1) / TILE;
    if (*standin_text(gpu, "wrong_sm") && tile / down * TILE < d.columns)
        flip_lowest_bit(d, tile % down * TILE, tile / down * TILE);
}

static double scalar(const void *value, enum type type) {
    return type == FP64 ? *(const double *)value : type == FP32 ? *(const float *)value : *(const int32_t *)value;
}

/* A call that a graph holds, with its own copy of the scalars. */
struct recorded {
    const struct description *how;
    const struct layout *a_layout, *b_layout, *d_layout;
    const void *a, *b;
    void *d;
    struct algorithm algorithm;
    uint64_t alpha, beta;
};

static int replay(const void *arguments, struct stream *stream);

int cublasLtMatmul(int *handle, const struct description *how, const void *alpha, const void *a_data,
                   const struct layout *a_layout, const void *b_data, const struct layout *b_layout, const void *beta,
                   const void *c_data, const struct layout *c_layout, void *d_data, const struct layout *d_layout,
                   const struct algorithm *algorithm, void *workspace, size_t workspace_bytes, struct stream *stream) {
    if (standin_context() && !standin_resolve(&stream) && stream->recording) {
        struct recorded call = {how, a_layout, b_layout, d_layout, a_data, b_data, d_data, *algorithm};
        memcpy(&call.alpha, alpha, size_of(how->scale_type));
        memcpy(&call.beta, beta, size_of(how->scale_type));
        return standin_record(stream->recording, replay, &call, sizeof call);
    }
    ENTER();
    TRY(check(how, (const struct layout *[]){a_layout, b_layout, d_layout}));
    if (standin_resolve(&stream)) return EXECUTION_FAILED;
    if (scalar(beta, how->scale_type)) standin_die("a beta other than 0 is not modelled");
    if (algorithm && (algorithm->id < 1 || algorithm->id > ALGORITHMS)) return LT_INVALID_VALUE;

    LOCKED();
    int gpu = current_gpu();
    if (workspace_bytes && (standin_owner(workspace, workspace_bytes) != gpu || (uintptr_t)workspace % 256))
        return LT_INVALID_VALUE;
    struct matrix a = view(a_layout, a_data, how->transpose_a), b = view(b_layout, b_data, how->transpose_b);
    struct matrix d = view(d_layout, d_data, false), all[] = {a, b, d};
    for (struct matrix *each = all; each < all + COUNT(all); each++) {
        size_t elements = (each->rows - 1) * each->row_step + (each->columns - 1) * each->column_step + 1;
        if (standin_owner(each->data, elements * size_of(each->type)) != gpu) return EXECUTION_FAILED;
        if ((uintptr_t)each->data % alignment(a.type, each->type)) return NOT_SUPPORTED;
    }
    bool tf32 = how->compute == COMPUTE_TF32 && standin_capability(gpu) >= 80;
    standin_busy_until(gpu, standin_now());
    multiply(a, b, d, scalar(alpha, how->scale_type) * standin_number(gpu, "product_scale"), tf32);
    spoil(gpu, d);
    standin_stick_bits();
    double operations = 2.0 * (double)d.rows * (double)d.columns * (double)a.columns;
    standin_queue(stream, COMPUTE, operations / operations_per_second(gpu, a.type, tf32));
    return SUCCESS;
}

static int replay(const void *arguments, struct stream *stream) {
    const struct recorded *call = arguments;
    return cublasLtMatmul(NULL, call->how, &call->alpha, call->a, call->a_layout, call->b, call->b_layout, &call->beta,
                          call->d, call->d_layout, call->d, call->d_layout, &call->algorithm, NULL, 0, stream);
}
