//! strace logs: written out here, made by the installed strace, and damaged at random.

mod fuzz;
mod log;
mod real;
mod written;
