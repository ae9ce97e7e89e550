use std::process::ExitCode;

/// Requests are allocated on one thread and freed on another, which glibc's allocator does slowly.
/// jemalloc, tcmalloc and huge pages each gain about 3%, within the noise, and cost build tools or memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    quorate::run()
}
