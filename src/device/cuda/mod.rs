//! Workloads on a GPU, through the CUDA driver and cuBLASLt.
