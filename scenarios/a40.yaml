name: A40 acceptance
description: >-
  Accepts an A40 machine in about two minutes: two burns, a copy pipeline and a watched training run.
  Its limits are fractions of each device's own peaks, so `--set model=L40S` suits another card.

vars:
  model: A40
  idle: 5s
  warmup: 2s
  burn: 35s
  fp32_size: 4096
  tensor_size: 8192
  pipeline_size: 16MiB
  # Fractions of the rated peak, below which a card fails. DCGM records 19 fp32 TFLOPS on an A40,
  # which is 0.51 of its rating, and fails a card at 0.38; the cards with the most SMs for their
  # watts settle near that. Published bf16 results are 0.62 to 0.87, and lower where power is tight.
  fp32_floor: 0.3
  tensor_floor: 0.35
  # Cards that draw 75 W or less from the slot, such as the T4 and the L4, hold far less of their boost clock.
  slot_powered_floor: 0.2
  # A round trip with no overlap at all reaches about half the speed of a bare two-way copy.
  overlap_floor_pct: 40

  # The training run. `--set train=false` leaves it out.
  train: true
  python: python3
  # Your own script, in place of the one beside this file. It gets the arguments below, then `extra_args`.
  script: null
  extra_args: []
  # Regular expressions for its output: the line that shows training has begun, and the two figures.
  ready_pattern: 'step 1 '
  loss_pattern: 'loss=(\S+)'
  rate_pattern: 'samples_per_s=(\S+)'
  # Turn this off for a script that prints no loss, or whose loss need not fall within `watch`.
  loss_falls: true
  watch: 30s

requires:
  model: ${{ model }}
  commands:
    - run: ["${{ python }}", -c, import torch]
      when: train
      hint: The training step needs PyTorch. Run `pip install torch`, or leave the step out with `--set train=false`.

x-full-power: &full_power device.peak.known and device.power_limit_w is defined and device.power_limit_w > 75

steps:
  - name: idle
    monitor:
      duration: ${{ idle }}
    # Other work on a GPU would spoil the figures that follow.
    warn:
      - utilization_pct.p50 < 5
      - memory_used_pct.max < 10

  - name: fp32
    matmul:
      dtype: fp32
      size: ${{ fp32_size }}
      duration: ${{ burn }}
    warmup: ${{ warmup }}
    expect:
      # p05 is the rate that the card holds for 95% of the time: one slow sample cannot fail it.
      - { check: tflops.p05 >= fp32_floor * device.peak.tflops, when: *full_power }
      - { check: tflops.p05 >= slot_powered_floor * device.peak.tflops, when: device.peak.known }
      # Healthy GPUs in one machine differ by 5% or more.
      - tflops.mean >= 0.85 * peers.tflops.mean
    warn:
      # Most cards start to slow down a few degrees above this. Slowing down is a built-in failure.
      - temperature_c.max < 88

  # With no dtype this is bf16, or fp16 on a card that lacks bf16.
  - name: tensor
    matmul:
      size: ${{ tensor_size }}
      duration: ${{ burn }}
    warmup: ${{ warmup }}
    expect:
      - { check: tflops.p05 >= tensor_floor * device.peak.tflops, when: *full_power }
      - { check: tflops.p05 >= slot_powered_floor * device.peak.tflops, when: device.peak.known }
      - tflops.mean >= 0.85 * peers.tflops.mean
    warn:
      # A little under the lowest published result.
      - { check: tflops.mean >= 0.55 * device.peak.tflops, when: *full_power }
      - temperature_c.max < 88

  # One GPU at a time, since neighbours often share a link to the host.
  - name: overlap
    pipeline:
      size: ${{ pipeline_size }}
      streams: 4
    per_device: in_turn
    expect:
      - link_efficiency_pct >= overlap_floor_pct
    warn:
      # Streams that overlap well reach 75% or more. A card with one copy engine cannot.
      - link_efficiency_pct >= 60
      - speedup >= 1.1

  - when: train
    devices: ["${{ devices[0].index }}"]
    sequence:
      - name: train
        command:
          # The script sees only this step's GPU, which is therefore its device 0.
          run: >-
            ${{ [python, script or run.workloads ~ '/train_diffusion.py',
            '--exp_name', run.id, '--device_id', 0, '--sampling_type', 'ddim', '--seed', 42] + extra_args }}
          env:
            PYTORCH_CUDA_ALLOC_CONF: max_split_size_mb:256
            OMP_NUM_THREADS: 16
            CUDA_LAUNCH_BLOCKING: 0
            PYTHONUNBUFFERED: 1
            NCCL_IB_DISABLE: 1
            NCCL_P2P_DISABLE: 1
          background: true
          ready: ${{ ready_pattern }}
          metrics:
            loss: ${{ loss_pattern }}
            samples_per_s: ${{ rate_pattern }}
        expect:
          # One NaN among the losses fails this too.
          - check: loss.last < loss.first
            when: loss_falls

      - name: watch
        monitor:
          duration: ${{ watch }}
          process: train
        interval: 500ms
        expect:
          # The script did train on this GPU, and not on the processor.
          - check: utilization_pct.max > 0
            when: utilization_pct.max is defined
        warn:
          # Below this the GPU mostly waits for the host.
          - utilization_pct.mean >= 50
          # This is a warning because in a container the driver may not say whose memory is whose.
          - process_memory_mib.max < 0.95 * device.memory_mib

      - stop: train
