//! Room for recursion. The deepest pipelines need tens of megabytes of stack, which not every thread
//! that may translate a packet can reserve.

/// More than any one level takes.
const RESERVE: usize = 1 << 20;
const GROWTH: usize = 8 << 20;

/// Runs one more `level` of a recursion that has a bound.
#[inline]
pub fn descend<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(RESERVE, GROWTH, level)
}
