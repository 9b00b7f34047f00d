//! Plain data that every other layer shares: units, devices, metrics, events and verdicts.

mod cause;
mod device;
mod event;
mod exit;
mod fault;
mod metric;
mod number;
mod plant;
mod secrets;
pub mod telemetry;
mod units;
mod verdict;

pub use cause::Cause;
pub use device::{Backend, Device, DeviceId, Dtype, Machine, Peaks};
pub use event::{
    Activity, Detail, Ending, Event, FORMAT, Header, PlanRecord, PlannedStep, RUN_STEP, Record, SourceText, StepResult,
    TimelineBar,
};
pub use exit::Exit;
pub use fault::{Fault, FaultKind};
pub use metric::{Better, Form, Measurement, Metric, Reading, Statistic};
pub use number::{Num, grouped, median, quantile};
pub use plant::{Plant, Planted, Planting};
pub use secrets::{MASK, Secrets};
pub use units::{Amount, Bytes, Length, Shape, Span};
pub use verdict::{Operand, Severity, SourceLine, Status, Verdict};
