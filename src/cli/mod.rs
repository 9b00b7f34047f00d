//! Arguments in, exit code out.

pub fn main() -> std::process::ExitCode {
    todo!()
}
