name: Soak
description: >-
  Loads any NVIDIA machine for an hour, to find faults that need heat or time. Each round takes about five
  minutes and has new operands, so `--set rounds=140` runs through a night.

vars:
  rounds: 11
  # A round has twelve steps of this length.
  slice: 25s
  # Long enough for a heat sink to reach its working temperature.
  warmup: 2m
  # Fractions of the rated peak, below which a card fails. Published bf16 results are 0.62 to 0.87,
  # and lower where power is tight; cards that draw 75 W or less from the slot hold about 0.3.
  tensor_floor: 0.35
  slot_powered_floor: 0.2
  # The rate that a GPU must keep, of its own first one. A warm card at its power limit wanders by a few percent.
  drift_floor: 0.85
  pulses: [200ms, 2s]
  # The width of each host link. Unset, it is what card and slot allow, which a virtual machine may overstate.
  lanes: null
  size: null
  burn_memory: 90%
  memory_size: null
  copy_size: 256MiB

x-full-power: &full_power device.peak.known and device.power_limit_w is defined and device.power_limit_w > 75

steps:
  - name: health
    health:

  - name: first
    matmul:
      size: ${{ size }}
      duration: ${{ slice }}
      memory: ${{ burn_memory }}
    warmup: ${{ warmup }}
    expect:
      - { check: tflops.p50 >= tensor_floor * device.peak.tflops, when: *full_power }
      - { check: tflops.p50 >= slot_powered_floor * device.peak.tflops, when: device.peak.known }

  - matrix:
      round: ${{ range(1, rounds + 1) | list }}
    interval: 1s
    sequence:
      # Silent faults depend on the data type and the values.
      - name: dtype
        matrix:
          dtype: [fp64, fp32, tf32, fp16, bf16, fp8, int8]
        when: matrix.dtype in device.dtypes
        matmul:
          dtype: ${{ matrix.dtype }}
          size: ${{ size }}
          duration: ${{ slice }}
          seed: ${{ 100 + matrix.round }}
        expect:
          # Healthy GPUs in one machine differ by 5% or more, and by more once their places in the airflow tell.
          - tflops.mean >= 0.8 * peers.tflops.mean

      # The first step again, on a card that is as hot as it gets.
      - name: drift
        matmul:
          size: ${{ size }}
          duration: ${{ slice }}
          memory: ${{ burn_memory }}
          seed: ${{ 1 + matrix.round }}
        expect:
          - tflops.mean >= drift_floor * steps.first.tflops.mean
        warn:
          - droop_pct < 10
          # Most cards start to slow down a few degrees above this. Slowing down is a built-in failure.
          - temperature_c.max < 88

      # All GPUs leap from idle to full load together, which trips a weak power supply.
      - name: pulses
        matrix:
          period: ${{ pulses }}
        matmul:
          size: ${{ size }}
          duration: ${{ slice }}
          pulse: ${{ matrix.period }}

      - name: cores
        cores:
          duration: ${{ slice }}

      - name: memory
        memory:
          size: ${{ memory_size }}
          duration: ${{ slice }}
        warn:
          # ECC has done its job, but errors within seconds suggest memory that is wearing out.
          - ecc_corrected == 0

      - name: links
        bandwidth:
          size: ${{ copy_size }}
          lanes: ${{ lanes }}
        expect:
          # DCGM allows a Gen5 x16 link 31 replays in a whole minute, and slower links fewer.
          - check: pcie_replays <= 31
            when: pcie_replays is defined

# Also after an interrupt: links drop and rows are marked for remapping under load.
finally:
  - name: health_after
    health:
    expect:
      - nvlinks_up >= steps.health.nvlinks_up
      - check: nvlink_errors <= steps.health.nvlink_errors
        when: nvlink_errors is defined
