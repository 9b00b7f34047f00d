//! Workloads on the host, with the same verification as on a GPU.
