//! Matrix products through cuBLASLt 12 or 13, with the algorithm pinned.

use std::ffi::c_void;
use std::ptr::null_mut;

use libloading::Library;

use super::{Buffer, Stream, cublaslt_search};
use crate::device::matmul::{Format, Lane, Problem};
use crate::model::{Cause, Dtype, Fault};

/// What NVIDIA advises for Hopper, and enough for the others.
pub(super) const WORKSPACE_BYTES: u64 = 32 << 20;

const CANDIDATES: usize = 8;

// From cublasLt.h, and the same in both versions.
const DESC_TRANSA: u32 = 3;
const OP_T: u32 = 1;
const PREF_MAX_WORKSPACE_BYTES: u32 = 1;
const PREF_REDUCTION_SCHEME_MASK: u32 = 3;
const CONFIG_SPLITK_NUM: u32 = 2;
/// The settings that tell algorithms apart: name, attribute and size.
const CONFIG: [(&str, u32, usize); 7] = [
    ("id", CONFIG_ID, 4),
    ("tile", CONFIG_TILE, 4),
    ("stages", 6, 4),
    ("swizzle", 4, 4),
    ("option", 5, 4),
    ("inner", 7, 2),
    ("cluster", 8, 2),
];
const CONFIG_ID: u32 = 0;
const CONFIG_TILE: u32 = 1;
/// 128 by 256, and 256 by 128.
const LARGE_TILES: [u32; 2] = [23, 24];
const STATUS_INVALID_VALUE: u32 = 7;
const STATUS_NOT_SUPPORTED: u32 = 15;

type Handle = *mut c_void;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: u32,
    waves: f32,
    reserved: [i32; 4],
}

macro_rules! functions {
    ($($field:ident = $symbol:literal fn($($parameter:ty),*) -> $result:ty;)*) => {
        /// The loaded library. It is never unloaded.
        #[derive(Clone, Copy)]
        pub(super) struct Functions {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result),*
        }

        impl Functions {
            pub(super) fn load() -> Result<Self, Fault> {
                let library: &Library = Box::leak(Box::new(cublaslt_search::load()?));
                let lacks = |symbol| Fault::untestable(format!("cuBLASLt has no {symbol}. Install version 12 or 13"));
                // SAFETY: the signatures are those of cublasLt.h.
                Ok(unsafe { Self { $($field: *library.get($symbol).map_err(|_| lacks($symbol))?),* } })
            }
        }
    };
}

functions! {
    version = "cublasLtGetVersion" fn() -> usize;
    create = "cublasLtCreate" fn(*mut Handle) -> u32;
    operation = "cublasLtMatmulDescCreate" fn(*mut Handle, u32, u32) -> u32;
    set_operation = "cublasLtMatmulDescSetAttribute" fn(Handle, u32, *const c_void, usize) -> u32;
    layout = "cublasLtMatrixLayoutCreate" fn(*mut Handle, u32, u64, u64, i64) -> u32;
    preference = "cublasLtMatmulPreferenceCreate" fn(*mut Handle) -> u32;
    set_preference = "cublasLtMatmulPreferenceSetAttribute" fn(Handle, u32, *const c_void, usize) -> u32;
    heuristic = "cublasLtMatmulAlgoGetHeuristic"
        fn(Handle, Handle, Handle, Handle, Handle, Handle, Handle, i32, *mut Heuristic, *mut i32) -> u32;
    config = "cublasLtMatmulAlgoConfigGetAttribute" fn(*const [u64; 8], u32, *mut c_void, usize, *mut usize) -> u32;
    matmul = "cublasLtMatmul" fn(
        Handle, Handle, *const u64, u64, Handle, u64, Handle, *const u64, u64, Handle, u64, Handle,
        *const [u64; 8], u64, usize, Handle
    ) -> u32;
}

fn check(call: &str, status: u32) -> Result<(), Fault> {
    let said = |name| format!("{call} failed with CUBLAS_STATUS_{name} ({status})");
    Err(match status {
        0 => return Ok(()),
        1 => Fault::untestable(said("NOT_INITIALIZED") + ": check that this cuBLASLt suits the driver"),
        3 => Fault::untestable(said("ALLOC_FAILED") + ": out of memory").blame(Cause::Busy),
        STATUS_INVALID_VALUE => Fault::untestable(said("INVALID_VALUE")),
        8 => Fault::untestable(said("ARCH_MISMATCH") + ": install a cuBLASLt that knows this GPU"),
        11 => Fault::unresponsive(said("MAPPING_ERROR")),
        13 => Fault::unresponsive(said("EXECUTION_FAILED")),
        14 => Fault::untestable(said("INTERNAL_ERROR")).blame(Cause::Driver),
        STATUS_NOT_SUPPORTED => Fault::untestable(said("NOT_SUPPORTED")),
        _ => Fault::untestable(format!("{call} failed with status {status}")),
    })
}

fn data_type(format: Format) -> u32 {
    match format {
        Format::Fp32 => 0,
        Format::Fp64 => 1,
        Format::Fp16 => 2,
        Format::Int8 => 3,
        Format::Int32 => 10,
        Format::Bf16 => 14,
        Format::Fp8 => 28,
    }
}

pub(super) struct CublasLt {
    functions: Functions,
    handle: Handle,
    workspace: Buffer,
}

pub(super) struct Algorithm {
    opaque: [u64; 8],
    family: Option<u32>,
    large_tiles: bool,
    pub description: String,
}

/// The library ranks by speed at a fixed clock. At the power limit energy decides, and large tiles spend the
/// least of it on reading operands and on padding. Only its favourite's own family is reordered: the next
/// one may not use tensor cores at all.
fn favour_large_tiles(algorithms: &mut [Algorithm]) {
    let close = algorithms.iter().take(3).take_while(|algorithm| algorithm.family == algorithms[0].family).count();
    algorithms[..close].sort_by_key(|algorithm| !algorithm.large_tiles);
}

/// One lane's product, and the algorithms that can compute it.
pub(super) struct Plan {
    operation: Handle,
    a: Handle,
    b: Handle,
    result: Handle,
    /// The number 1 in the type that scales the product.
    one: u64,
    pub algorithms: Vec<Algorithm>,
    pub selected: usize,
}

impl CublasLt {
    /// The GPU's context must be current.
    pub fn new(functions: Functions, workspace: Buffer) -> Result<Self, Fault> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        check("cublasLtCreate", unsafe { (functions.create)(&mut handle) })?;
        Ok(Self { functions, handle, workspace })
    }

    pub fn version(&self) -> String {
        // SAFETY: it takes nothing.
        let version = unsafe { (self.functions.version)() };
        format!("{}.{}.{}", version / 10000, version / 100 % 100, version % 100)
    }

    /// cuBLASLt's matrices are column-major, so it is asked for the transposed result: Bᵀ times A. That
    /// is also the one arrangement in which every dtype runs on tensor cores.
    pub fn plan(&self, problem: &Problem, lane: &Lane) -> Result<Plan, Fault> {
        let (lt, shape) = (&self.functions, problem.shape);
        let (compute, scale, one) = match problem.dtype {
            Dtype::Fp64 => (70, Format::Fp64, 1f64.to_bits()),
            Dtype::Int8 => (72, Format::Int32, 1),
            Dtype::Tf32 => (77, Format::Fp32, 1f32.to_bits().into()),
            Dtype::Fp32 | Dtype::Fp16 | Dtype::Bf16 | Dtype::Fp8 => (68, Format::Fp32, 1f32.to_bits().into()),
        };
        let layout = |format: Format, rows: usize, columns: usize, pitch: usize| {
            let (mut layout, leading) = (null_mut(), (pitch / format.bytes()) as i64);
            // SAFETY: the pointer is to a local.
            let status = unsafe { (lt.layout)(&mut layout, data_type(format), rows as u64, columns as u64, leading) };
            check("cublasLtMatrixLayoutCreate", status).map(|()| layout)
        };
        let a = layout(problem.operand, shape.k, shape.m, problem.pitch)?;
        let b = layout(problem.operand, shape.k, shape.n, problem.pitch)?;
        let result = layout(lane.format, shape.n, shape.m, lane.pitch)?;
        let (mut operation, mut wish) = (null_mut(), null_mut());
        let (mut found, mut count) = ([Heuristic::default(); CANDIDATES], 0);
        // Splitting K would add a row's terms in an order that depends on where rotation has put it.
        let (transposed, no_split, workspace) = (OP_T, 0u32, self.workspace.bytes);
        // SAFETY: each pointer is to a local of the size given, and no handle is ever destroyed.
        let status = unsafe {
            check("cublasLtMatmulDescCreate", (lt.operation)(&mut operation, compute, data_type(scale)))?;
            let status = (lt.set_operation)(operation, DESC_TRANSA, (&raw const transposed).cast(), 4);
            check("cublasLtMatmulDescSetAttribute", status)?;
            check("cublasLtMatmulPreferenceCreate", (lt.preference)(&mut wish))?;
            for status in [
                (lt.set_preference)(wish, PREF_MAX_WORKSPACE_BYTES, (&raw const workspace).cast(), 8),
                (lt.set_preference)(wish, PREF_REDUCTION_SCHEME_MASK, (&raw const no_split).cast(), 4),
            ] {
                check("cublasLtMatmulPreferenceSetAttribute", status)?;
            }
            let most = CANDIDATES as i32;
            (lt.heuristic)(self.handle, operation, b, a, result, result, wish, most, found.as_mut_ptr(), &mut count)
        };
        if status != STATUS_NOT_SUPPORTED {
            check("cublasLtMatmulAlgoGetHeuristic", status)?;
        }
        let usable = found.iter().take(count as usize).filter(|found| found.status == 0);
        let mut algorithms =
            usable.filter_map(|found| self.unsplit(found.algorithm).transpose()).collect::<Result<Vec<_>, _>>()?;
        if algorithms.is_empty() {
            return Err(Fault::untestable(format!(
                "cuBLASLt {} has no algorithm that can be verified for {} products of {shape} on this GPU. Use a \
                 `size` whose sides are multiples of 16, with a K that does not dwarf M and N, or a newer cuBLASLt",
                self.version(),
                problem.dtype
            )));
        }
        favour_large_tiles(&mut algorithms);
        Ok(Plan { operation, a, b, result, one, algorithms, selected: 0 })
    }

    /// Describes an algorithm, unless it splits K after all.
    fn unsplit(&self, opaque: [u64; 8]) -> Result<Option<Algorithm>, Fault> {
        let setting = |attribute, bytes| {
            let (mut value, mut written) = (0u32, 0);
            // SAFETY: the pointers are to locals, and `bytes` is at most 4.
            let status =
                unsafe { (self.functions.config)(&opaque, attribute, (&raw mut value).cast(), bytes, &mut written) };
            match status {
                // An older library does not know the attribute.
                STATUS_INVALID_VALUE | STATUS_NOT_SUPPORTED => Ok(None),
                _ => check("cublasLtMatmulAlgoConfigGetAttribute", status).map(|()| Some(value)),
            }
        };
        let mut settings = Vec::new();
        for (name, attribute, bytes) in CONFIG {
            settings.extend(setting(attribute, bytes)?.map(|value| format!("{name}={value}")));
        }
        let large_tiles = setting(CONFIG_TILE, 4)?.is_some_and(|tile| LARGE_TILES.contains(&tile));
        let family = setting(CONFIG_ID, 4)?;
        let algorithm = Algorithm { opaque, family, large_tiles, description: settings.join(" ") };
        Ok((setting(CONFIG_SPLITK_NUM, 4)?.unwrap_or(1) <= 1).then_some(algorithm))
    }

    /// Queues one product of the matrices at these device addresses.
    pub fn multiply(&self, plan: &Plan, [a, b, result]: [u64; 3], stream: &Stream) -> Result<(), Fault> {
        // SAFETY: the addresses hold matrices of the plan's layouts, and the scalars are read during the call.
        let status = unsafe {
            (self.functions.matmul)(
                self.handle,
                plan.operation,
                &plan.one,
                b,
                plan.b,
                a,
                plan.a,
                &0,
                result,
                plan.result,
                result,
                plan.result,
                &plan.algorithms[plan.selected].opaque,
                self.workspace.address,
                self.workspace.bytes as usize,
                stream.handle.cast(),
            )
        };
        // When the context has broken, the driver says why, and cuBLASLt does not.
        check("cublasLtMatmul", status).or_else(|fault| stream.synchronize().and(Err(fault)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_tiles_come_first_only_within_the_favourite_family() {
        let first = |listed: [(u32, bool); 3]| {
            let mut algorithms = listed.map(|(family, large_tiles)| Algorithm {
                opaque: [0; 8],
                family: Some(family),
                large_tiles,
                description: format!("{family} {large_tiles}"),
            });
            favour_large_tiles(&mut algorithms);
            algorithms[0].description.clone()
        };
        assert_eq!(first([(66, false), (66, true), (66, true)]), "66 true");
        assert_eq!(first([(43, false), (55, true), (21, false)]), "43 false");
    }
}
