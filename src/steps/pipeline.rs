//! `pipeline`: upload, compute and download, in series and overlapped on streams.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::model::{Bytes, Cause, Device, Fault, Metric};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How much data makes the round trip.
    pub size: Bytes,
    /// Streams in the overlapped mode.
    pub streams: u32,
    /// Pieces that the data is cut into. The default suits the size.
    pub chunks: Option<u32>,
    /// Multiply-adds for each element.
    pub iterations: u32,
    /// Timed round trips in each mode. The median counts.
    pub trials: u32,
}

impl Default for Params {
    fn default() -> Self {
        Self { size: Bytes::from_mib(16), streams: 4, chunks: None, iterations: 100, trials: 21 }
    }
}

pub const SPEC: Spec = Spec {
    summary: "Upload, compute and download, in series and overlapped on streams, with every element checked.",
    metrics: &[
        Metric::scalar("serial_pageable_ms", "ms", "A round trip on one stream, from pageable memory")
            .lower()
            .blames(Cause::Slot),
        Metric::scalar("serial_ms", "ms", "A round trip on one stream, from pinned memory").lower().blames(Cause::Slot),
        Metric::scalar("streamed_ms", "ms", "A round trip overlapped on streams, from pinned memory")
            .lower()
            .blames(Cause::Slot),
        Metric::scalar("speedup", "x", "`serial_ms` over `streamed_ms`").higher().blames(Cause::Slot),
        Metric::scalar("speedup_pageable", "x", "`serial_pageable_ms` over `streamed_ms`"),
        Metric::scalar("link_efficiency_pct", "%", "The time of a bare two-way copy, of `streamed_ms`")
            .higher()
            .blames(Cause::Slot),
        Metric::total("mismatches", "", "Wrong elements").lower().blames(Cause::Gpu),
    ],
    loads: true,
    on_cpu: true,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        vec![Builtin::no_mismatch()]
    }
}

pub(super) fn run(_params: &Params, _job: &Job, _channel: &dyn Channel) -> Result<(), Fault> {
    todo!()
}
