//! Locking that outlasts a panic. A panic on one thread must not take down those that free the
//! guest and report it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex, even one whose last holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
