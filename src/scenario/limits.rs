//! How large a scenario may be. Each limit is far above real use, and keeps a refusal quick.

/// The text of a scenario and all that it includes.
pub const FILE_BYTES: usize = 4 << 20;
pub const FILES: usize = 100;
/// Keys and values in one file, with each alias counted as what it stands for.
pub const NODES: usize = 1_000_000;
pub const YAML_DEPTH: usize = 100;
/// `sequence`, `parallel` and `include` within each other.
pub const GROUP_DEPTH: usize = 32;
/// With `matrix`, `repeat` and `include` expanded.
pub const STEPS: usize = 50_000;
/// The branches of one `parallel`.
pub const BRANCHES: usize = 1000;
pub const VARS: usize = 1000;
/// A step's name, with its matrix values and the names of its groups.
pub const NAME_BYTES: usize = 1000;
/// The parameters and checks of all expanded steps.
pub const PLAN_BYTES: usize = 128 << 20;
