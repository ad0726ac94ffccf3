//! The `xjob` binary. Its `main` is C's, because Rust's would change what a job inherits.

#![no_main]

#[unsafe(no_mangle)]
extern "C" fn main(_count: i32, _arguments: *const *const u8) -> i32 {
    xjob_cli::main()
}
