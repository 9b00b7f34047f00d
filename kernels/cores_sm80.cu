// The kernels of `cores` for the tensor formats that came with compute capability 8.0.
#include "cores.cuh"

KERNEL(cores_bf16, struct Task) { test(args, MMA_BF16); }
KERNEL(cores_tf32, struct Task) { test(args, MMA_TF32); }
