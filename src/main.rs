fn main() -> std::process::ExitCode {
    tidegate::run()
}
