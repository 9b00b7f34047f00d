// The kernels of `cores` that every supported GPU runs.
#include "cores.cuh"

KERNEL(cores_fp32, struct Task) { test(args, FP32); }
KERNEL(cores_fp64, struct Task) { test(args, FP64); }
KERNEL(cores_int32, struct Task) { test(args, INT32); }
KERNEL(cores_sfu, struct Task) { test(args, SFU); }
KERNEL(cores_shared, struct Task) { test(args, SHARED); }
KERNEL(cores_fp16, struct Task) { test(args, MMA_FP16); }
KERNEL(cores_int8, struct Task) { test(args, MMA_INT8); }
