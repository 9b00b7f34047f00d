// What the host link does with nothing checked: the baseline for `pipeline` and `bandwidth`.
//
//   nvcc -O2 -o link link.cu && ./link [MIB]
//
// Prints medians in milliseconds, as JSON. `duplex_ms` is the bare two-way copy. Allocation is never timed.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int STREAMS = 4, THREADS = 256, WARM_UPS = 3, TRIALS = 21;

static void ok(cudaError_t status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    exit(1);
}

// The same hundred multiply-adds for each element as `pipeline` makes by default.
__global__ void advance(unsigned *elements, unsigned multiplier, unsigned addend) {
    unsigned *element = elements + size_t(blockIdx.x) * blockDim.x + threadIdx.x, x = *element;
    for (int step = 0; step < 100; ++step) x = x * multiplier + addend;
    *element = x;
}

template <class Work> static void report(const char *name, Work work) {
    std::vector<double> times;
    for (int trial = -WARM_UPS; trial < TRIALS; ++trial) {
        auto began = std::chrono::steady_clock::now();
        work();
        ok(cudaDeviceSynchronize());
        std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - began;
        if (trial >= 0) times.push_back(time.count());
    }
    std::sort(times.begin(), times.end());
    printf(", \"%s_ms\": %.4f", name, times[TRIALS / 2]);
}

int main(int argc, char **argv) {
    char *rest = nullptr;
    const long mib = argc > 1 ? strtol(argv[1], &rest, 10) : 16;
    if (argc > 2 || (rest && *rest) || mib < 1 || mib > 16384) {
        fprintf(stderr, "usage: %s [MIB], with MIB from 1 to 16384\n", argv[0]);
        return 2;
    }
    const size_t bytes = size_t(mib) << 20, count = bytes / sizeof(unsigned);
    std::vector<unsigned> pageable_input(count), pageable_output(count);
    unsigned *input, *output, *work, *spare;
    ok(cudaMallocHost(&input, bytes));
    ok(cudaMallocHost(&output, bytes));
    ok(cudaMalloc(&work, bytes));
    ok(cudaMalloc(&spare, bytes));
    for (size_t i = 0; i < count; ++i) input[i] = pageable_input[i] = unsigned(i) * 0x9e3779b1u;
    ok(cudaMemcpy(spare, input, bytes, cudaMemcpyHostToDevice));
    cudaStream_t streams[STREAMS];
    for (auto &stream : streams) ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    // The textbook form: one chunk on each stream.
    auto round_trip = [&](const unsigned *from, unsigned *to, int chunks) {
        const size_t part = count / chunks;
        for (int chunk = 0; chunk < chunks; ++chunk) {
            const size_t at = chunk * part;
            ok(cudaMemcpyAsync(work + at, from + at, bytes / chunks, cudaMemcpyHostToDevice, streams[chunk]));
            advance<<<part / THREADS, THREADS, 0, streams[chunk]>>>(work + at, 0x2c9277b5u, 1);
            ok(cudaGetLastError());
            ok(cudaMemcpyAsync(to + at, work + at, bytes / chunks, cudaMemcpyDeviceToHost, streams[chunk]));
        }
    };
    auto upload = [&] { ok(cudaMemcpyAsync(work, input, bytes, cudaMemcpyHostToDevice, streams[0])); };
    auto download = [&] { ok(cudaMemcpyAsync(output, spare, bytes, cudaMemcpyDeviceToHost, streams[1])); };

    printf("{\"mib\": %ld", mib);
    report("serial_pageable", [&] { round_trip(pageable_input.data(), pageable_output.data(), 1); });
    report("serial_pinned", [&] { round_trip(input, output, 1); });
    report("four_streams", [&] { round_trip(input, output, STREAMS); });
    report("upload", upload);
    report("download", download);
    report("duplex", [&] { upload(), download(); });
    puts("}");
}
