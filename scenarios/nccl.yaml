name: NCCL all-reduce
description: >-
  Runs NVIDIA's nccl-tests across this machine's GPUs, and checks bus bandwidth and wrong values.
  It needs two GPUs, and `all_reduce_perf` from https://github.com/NVIDIA/nccl-tests.

vars:
  program: all_reduce_perf
  # Only large messages, so that the average shows bandwidth and not latency. The units are nccl-tests' own.
  smallest: 256M
  largest: 1G
  # GB/s. Any machine passes the default, even one that copies through the host between two sockets.
  # Set it to what the maker promises: `--set min_busbw=400`.
  min_busbw: 1

requires:
  devices: 2
  commands:
    - run: ["${{ program }}", --help]
      hint: Build https://github.com/NVIDIA/nccl-tests, then use `--set program=PATH/build/all_reduce_perf`.

steps:
  - name: health
    health:

  - name: all_reduce
    command:
      run: >-
        ${{ program }} --minbytes ${{ smallest }} --maxbytes ${{ largest }} --stepfactor 2
        --ngpus ${{ devices | length }} --check 1
      env:
        # NCCL then says why it failed.
        NCCL_DEBUG: WARN
      metrics:
        busbw_gbps: '# Avg bus bandwidth\s*:\s*(\S+)'
        wrong_values: '# Out of bounds values\s*:\s*(\S+)'
    # A collective over a broken link waits for ever.
    timeout: 5m
    expect:
      - wrong_values.max == 0
      - busbw_gbps.min >= min_busbw
      # An NVLink carries 25 GB/s or more, and on a board that joins every GPU by twelve or more, any two
      # share at least a third of them. Under 5 GB/s a link, NCCL has fallen back on PCIe. The PCIe and
      # NVL cards are left out, since their bridges join only some of the GPUs.
      - check: busbw_gbps.min >= 5 * steps.health.nvlinks_up
        when: steps.health.nvlinks_up >= 12 and 'PCIE' not in device.name | upper and 'NVL' not in device.name

  - name: health_after
    health:
    expect:
      - nvlinks_up >= steps.health.nvlinks_up
      - check: nvlink_errors <= steps.health.nvlink_errors
        when: nvlink_errors is defined
