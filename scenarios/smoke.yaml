name: Smoke test
description: >-
  Shows in a few seconds that runplan works on this machine. It runs a small step of each of the
  four main kinds, on the processor if there is no NVIDIA GPU, and sets no limit on speed.
backend: auto

vars:
  burn: 2s
  size: 512

steps:
  # Every step has built-in checks: work was done, no result was wrong, and the GPU raised no error.
  - name: burn
    matmul:
      dtype: fp32
      size: ${{ size }}
      duration: ${{ burn }}
    expect:
      - tflops.min > 0

  - name: overlap
    pipeline: { size: 1MiB, streams: 4, trials: 5 }

  - name: idle
    monitor: { duration: 500ms }
    interval: 100ms
    # A `warn` is reported and never changes the exit code.
    warn:
      - memory_used_pct.max < 95

  - name: count-down
    command:
      shell: for left in 3 2 1; do echo "left=$left"; done
      metrics:
        left: 'left=(\d+)'
    expect:
      - left.count == 3
      - left.last < left.first
