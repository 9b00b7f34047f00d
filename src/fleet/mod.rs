//! Runs a scenario on many nodes through Slurm or Kubernetes.
