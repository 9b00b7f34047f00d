name: Quick check
description: >-
  Checks any NVIDIA machine in about five seconds, for a job prolog. It finds wrong results, bad memory,
  narrow links and what the driver holds against a GPU, and a GPU that is already throttled, but is too
  short to heat one up.

vars:
  # What the machine should have: `--set gpus=8 --set nvlinks=18`. Unset, any number of GPUs will do,
  # and each must have as many NVLinks as the others of its model.
  gpus: null
  nvlinks: null
  # The width of each host link. Unset, it is what card and slot allow, which a virtual machine may overstate.
  lanes: null
  # The fraction of its rated speed that a host link must reach. Healthy links reach 0.63 in a virtual
  # machine and up to 0.88 outside one; half the lanes, or one generation less, gives 0.44 at best.
  link_floor: 0.5
  burn: 500ms
  size: null
  cores: 200ms
  memory_size: null
  copy_size: 64MiB

requires:
  devices: ${{ 1 if gpus is none else 'exactly ' ~ gpus }}

steps:
  - name: health
    health:
    expect:
      - check: unbound_gpus == 0
        when: unbound_gpus is defined

  - name: burn
    matmul:
      size: ${{ size }}
      duration: ${{ burn }}
    expect:
      # The clocks are still settling, so this looks only for a card that is stuck far below its speed.
      # A healthy 70 W T4 sustains about 0.3 of its rating, and large cards 0.6 or more.
      - check: tflops.mean >= 0.2 * device.peak.tflops
        when: device.peak.known
      - tflops.mean >= 0.7 * peers.tflops.mean

  - name: cores
    cores:
      duration: ${{ cores }}

  - name: memory
    memory:
      size: ${{ memory_size }}
      passes: 1

  - name: links
    bandwidth:
      size: ${{ copy_size }}
      lanes: ${{ lanes }}
      trials: 3
      # Each GPU sends once and receives once. Every pair takes far longer: `qualify` does that.
      neighbours: 1
    expect:
      - check: h2d_gbps >= link_floor * device.peak.pcie_gbps * (lanes / device.pcie_lanes if lanes else 1)
        when: device.peak.pcie_gbps is defined
      - check: d2h_gbps >= link_floor * device.peak.pcie_gbps * (lanes / device.pcie_lanes if lanes else 1)
        when: device.peak.pcie_gbps is defined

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
      # The built-in checks need two seconds of slowdown. A GPU that was held down all through the burn has shown enough.
      - check: steps.burn.hw_slowdown_pct < 90
        when: steps.burn.hw_slowdown_pct is defined
      - check: steps.burn.thermal_throttle_pct < 90
        when: steps.burn.thermal_throttle_pct is defined and 'GeForce' not in device.name
