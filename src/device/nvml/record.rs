//! What the driver has on record against a GPU: repairs to its memory, and the state of its NVLinks.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::{self as sys, field_id::*};

use super::{Answer, Gpu, Refusal, ask, call};

/// `NVML_NVLINK_MAX_LINKS` in the newest header.
const MOST_LINKS: u32 = 36;

/// The error counters of NVLink 3 and older. Flow-control CRC errors are left out: healthy links have some.
const LINK_COUNTERS: [ErrorCounter; 3] = [ErrorCounter::DlReplay, ErrorCounter::DlRecovery, ErrorCounter::DlCrcData];

/// The error fields of NVLink 4, then those of NVLink 5. Errors that the link's own coding corrects are left out.
const LINK_FIELDS: [&[u32]; 2] = [
    &[NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, NVML_FI_DEV_NVLINK_ERROR_DL_CRC],
    &[
        NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
        NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
        NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
        NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
        NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    ],
];

#[derive(Clone, Copy, Debug)]
pub struct Remapping {
    pub for_corrected: u32,
    pub for_uncorrected: u32,
    pub pending: bool,
    pub failed: bool,
}

/// The numbers of a GPU's NVLinks.
#[derive(Clone, Debug, Default)]
pub struct Links {
    pub up: Vec<u32>,
    pub down: Vec<u32>,
}

impl Gpu {
    pub fn remapping(&self) -> Answer<Remapping> {
        let (mut corrected, mut uncorrected, mut pending, mut failed) = (0, 0, 0, 0);
        // SAFETY: the four numbers outlive the call.
        unsafe {
            call!(
                self.0.nvml(),
                nvmlDeviceGetRemappedRows(self.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
            )
        }?;
        Ok(Remapping {
            for_corrected: corrected,
            for_uncorrected: uncorrected,
            pending: pending != 0,
            failed: failed != 0,
        })
    }

    pub fn retired_pages(&self) -> Answer<u64> {
        let count = |cause| {
            let (mut count, mut address) = (0, 0);
            // SAFETY: with a count of 0 no address is written, and both numbers outlive the call.
            match unsafe {
                call!(self.0.nvml(), nvmlDeviceGetRetiredPages(self.handle(), cause, &mut count, &mut address))
            } {
                Ok(()) | Err(Refusal { error: NvmlError::InsufficientSize(_), .. }) => Ok(u64::from(count)),
                Err(refusal) => Err(refusal),
            }
        };
        Ok(count(sys::nvmlPageRetirementCause_enum_NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS)?
            + count(sys::nvmlPageRetirementCause_enum_NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR)?)
    }

    pub fn retirement_pending(&self) -> Answer<bool> {
        ask("nvmlDeviceGetRetiredPagesPendingStatus", self.0.are_pages_pending_retired())
    }

    pub fn ecc_enabled(&self) -> Answer<bool> {
        ask("nvmlDeviceGetEccMode", self.0.is_ecc_enabled()).map(|mode| mode.currently_enabled)
    }

    pub fn ecc_uncorrected_in_life(&self) -> Answer<u64> {
        self.ecc_errors(MemoryError::Uncorrected, EccCounter::Aggregate)
    }

    /// A link that is "not supported" is not up: drivers say that of ports with no bridge and of links
    /// that never trained, as well as of cards with no NVLink.
    pub fn links(&self) -> Answer<Links> {
        let mut links = Links::default();
        for link in 0..MOST_LINKS {
            match ask("nvmlDeviceGetNvLinkState", self.0.link_wrapper_for(link).is_active()) {
                Ok(true) => links.up.push(link),
                Ok(false) => links.down.push(link),
                Err(Refusal { error: NvmlError::NotSupported, .. }) => {}
                Err(Refusal { error: NvmlError::InvalidArg, .. }) => break,
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(links)
    }

    /// The errors of one link, from the first generation of counters that the GPU has.
    pub fn link_errors(&self, link: u32) -> Answer<f64> {
        let counter = |counter| {
            let count = self.0.link_wrapper_for(link).error_counter(counter);
            ask("nvmlDeviceGetNvLinkErrorCounter", count).map(|count| count as f64)
        };
        let mut errors = sum_of_supported(LINK_COUNTERS.map(counter));
        for fields in LINK_FIELDS {
            if errors.as_ref().is_err_and(lacks_counter) {
                errors = sum_of_supported(fields.iter().map(|field| self.field(*field, link)));
            }
        }
        errors
    }
}

fn lacks_counter(refusal: &Refusal) -> bool {
    refusal.is_unsupported() || refusal.is_missing_symbol() || matches!(refusal.error, NvmlError::InvalidArg)
}

/// It is unsupported only if every counter is.
fn sum_of_supported(counters: impl IntoIterator<Item = Answer<f64>>) -> Answer<f64> {
    let mut sum = None;
    for counter in counters {
        match counter {
            Err(refusal) if lacks_counter(&refusal) => {}
            counter => *sum.get_or_insert(0.0) += counter?,
        }
    }
    ask("nvmlDeviceGetNvLinkErrorCounter", sum.ok_or(NvmlError::NotSupported))
}
