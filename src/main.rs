use std::process::ExitCode;

// Built without huge pages, which would double the resident memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    escrow_release::run()
}
