name: Training speed-up
description: >-
  Tests the claim that fp16 at batch 2560 trains at least 60% more samples a second than fp32 at batch 1536.
  It trains the same model both ways on the first GPU, and needs PyTorch.

vars:
  gain: 1.6
  fp32_batch: 1536
  fp16_batch: 2560
  seconds: 20
  python: python3
  # Your own script, in place of the one beside this file. It gets `--precision`, `--batch` and `--seconds`.
  script: null
  # Regular expressions for its output.
  rate_pattern: 'samples_per_s=(\S+)'
  loss_pattern: 'loss=(\S+)'

requires:
  commands:
    - run: ["${{ python }}", -c, import torch]
      hint: This scenario needs PyTorch. Run `pip install torch`.

x-metrics: &metrics
  samples_per_s: ${{ rate_pattern }}
  loss: ${{ loss_pattern }}

steps:
  - devices: ["${{ devices[0].index }}"]
    # Five minutes to load PyTorch and build the model, so that a stuck script cannot hold the run.
    timeout: ${{ seconds + 300 }}s
    sequence:
      - name: fp32
        command:
          run: >-
            ${{ python }} -u ${{ script or run.workloads ~ '/train_throughput.py' }}
            --precision fp32 --batch ${{ fp32_batch }} --seconds ${{ seconds }}
          metrics: *metrics
        required: true
        expect:
          - samples_per_s.p50 > 0
          # Speed counts only if the model learns. One NaN among the losses fails this too.
          - loss.last < loss.first

      - name: fp16
        command:
          run: >-
            ${{ python }} -u ${{ script or run.workloads ~ '/train_throughput.py' }}
            --precision fp16 --batch ${{ fp16_batch }} --seconds ${{ seconds }}
          metrics: *metrics
        expect:
          # Medians, so that a slow first step counts against neither side.
          - samples_per_s.p50 >= gain * steps.fp32.samples_per_s.p50
          - loss.last < loss.first
