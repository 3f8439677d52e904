use std::process::ExitCode;

fn main() -> ExitCode {
    escrow_release::run()
}
