name: H100 acceptance
description: >-
  Accepts an H100 machine with the steps of the a40 scenario and tighter limits.
  `--set model=H200` suits an H200.

# These lie over the vars of a40.yaml, and `--set` reaches those too.
vars:
  model: H100
  # A 700 W H100 sustains 0.75 of its fp32 rating and 0.69 of its bf16 rating. The PCIe and NVL
  # cards have half the power for nearly as many SMs, and these floors leave room for them.
  fp32_floor: 0.45
  tensor_floor: 0.4
  train: true
  python: python3

# An include brings steps and vars, and no requirements.
requires:
  model: ${{ model }}
  commands:
    - run: ["${{ python }}", -c, import torch]
      when: train
      hint: The training step needs PyTorch. Run `pip install torch`, or leave the step out with `--set train=false`.

steps:
  - include: a40.yaml
