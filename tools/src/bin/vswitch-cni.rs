fn main() -> std::process::ExitCode {
    vswitch_tools::cni::main()
}
