#[global_allocator]
static ALLOCATOR: mcp_conform::memory::Metered = mcp_conform::memory::Metered;

fn main() -> std::process::ExitCode {
    mcp_conform::cli::main()
}
