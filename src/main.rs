fn main() -> std::process::ExitCode {
    runplan::cli::main()
}
