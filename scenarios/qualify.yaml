name: Qualification
description: >-
  Gives a verdict on the compute, memory, links, power and health of any NVIDIA machine within a minute.
  A card whose peaks are unknown is still tested for wrong results, and its speed limits show as skipped.

vars:
  # What the machine should have: `--set gpus=8 --set nvlinks=18`. Unset, any number of GPUs will do,
  # and each must have as many NVLinks as the others of its model.
  gpus: null
  nvlinks: null
  # The width of each host link. Unset, it is what card and slot allow, which a virtual machine may overstate.
  lanes: null
  # Fractions of the rated peak, below which a card fails. Published bf16 results are 0.62 to 0.87,
  # and lower where power is tight; cards that draw 75 W or less from the slot hold about 0.3.
  tensor_floor: 0.35
  slot_powered_floor: 0.2
  # HBM reads at 0.9 of its rating or more. GDDR with ECC gives less: DCGM records 0.81 on an A40,
  # and fails it at 0.61.
  memory_floor: 0.6
  # Healthy host links reach 0.63 in a virtual machine and up to 0.88 outside one. Half the lanes,
  # or one generation less, gives 0.44 at best.
  link_floor: 0.5
  warmup: 1s
  burn: 10s
  each_dtype: 1s
  pulses: 4s
  pulse: 1s
  cores: 3s
  memory_time: 3s
  size: null
  burn_memory: 90%
  memory_size: null
  copy_size: 256MiB

requires:
  devices: ${{ 1 if gpus is none else 'exactly ' ~ gpus }}

x-full-power: &full_power device.peak.known and device.power_limit_w is defined and device.power_limit_w > 75

steps:
  - name: health
    health:
    expect:
      - check: unbound_gpus == 0
        when: unbound_gpus is defined

  # Every GPU at full power at once, with products that wander through most of its memory.
  - name: burn
    matmul:
      size: ${{ size }}
      duration: ${{ burn }}
      memory: ${{ burn_memory }}
    warmup: ${{ warmup }}
    expect:
      - { check: tflops.p50 >= tensor_floor * device.peak.tflops, when: *full_power }
      - { check: tflops.p50 >= slot_powered_floor * device.peak.tflops, when: device.peak.known }
      # Healthy GPUs in one machine differ by 5% or more.
      - tflops.mean >= 0.85 * peers.tflops.mean
    warn:
      # A little under the lowest published result.
      - { check: tflops.mean >= 0.55 * device.peak.tflops, when: *full_power }
      # Most cards start to slow down a few degrees above this. Slowing down is a built-in failure.
      - temperature_c.max < 88

  # All GPUs leap from idle to full load together, which trips a weak power supply.
  - name: pulses
    matmul:
      size: ${{ size }}
      duration: ${{ pulses }}
      pulse: ${{ pulse }}
      seed: 2

  # Silent faults depend on the data type. The burn has covered bf16.
  - name: dtype
    matrix:
      dtype: [fp64, fp32, tf32, fp16, fp8, int8]
    when: matrix.dtype in device.dtypes
    matmul:
      dtype: ${{ matrix.dtype }}
      size: ${{ size }}
      duration: ${{ each_dtype }}
      seed: 3
    expect:
      # How near a card comes to its rating varies widely by dtype, so its neighbours are the better yardstick.
      - tflops.mean >= 0.75 * peers.tflops.mean

  - name: cores
    cores:
      duration: ${{ cores }}
    warn:
      # SMs run the same work at nearly the same clock.
      - slowest_sm_pct >= 80

  - name: memory
    memory:
      size: ${{ memory_size }}
      duration: ${{ memory_time }}
    expect:
      - check: read_gbps >= memory_floor * device.peak.memory_gbps
        when: device.peak.memory_gbps is defined
    warn:
      # ECC has done its job, but errors within seconds suggest memory that is wearing out.
      - ecc_corrected == 0

  - name: links
    bandwidth:
      size: ${{ copy_size }}
      lanes: ${{ lanes }}
    expect:
      - check: h2d_gbps >= link_floor * device.peak.pcie_gbps * (lanes / device.pcie_lanes if lanes else 1)
        when: device.peak.pcie_gbps is defined
      - check: d2h_gbps >= link_floor * device.peak.pcie_gbps * (lanes / device.pcie_lanes if lanes else 1)
        when: device.peak.pcie_gbps is defined
      # DCGM allows a Gen5 x16 link 31 replays in a whole minute, and slower links fewer.
      - check: pcie_replays <= 31
        when: pcie_replays is defined
    warn:
      # A built-in check holds each link to what its slot allows. Slots and routes may differ by design.
      - pcie_width.max >= peers.pcie_width.max
      - pcie_gen.max >= peers.pcie_gen.max
      - peer_gbps >= 0.7 * peers.peer_gbps

  # Links drop and rows are marked for remapping under load, so the driver is asked again.
  - name: health_after
    health:
    expect:
      - check: nvlinks_up >= nvlinks
        when: nvlinks is not none
      - check: nvlinks_up >= peers.nvlinks_up
        when: nvlinks is none
      - nvlinks_up >= steps.health.nvlinks_up
      - check: nvlink_errors <= steps.health.nvlink_errors
        when: nvlink_errors is defined
