fn main() -> std::process::ExitCode {
    vswitch_tools::cli::main()
}
