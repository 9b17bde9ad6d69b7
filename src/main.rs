fn main() -> std::process::ExitCode {
    gputop::command::main()
}
