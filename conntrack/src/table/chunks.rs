//! An array that takes memory as it is used, and whose elements never move.

use std::sync::OnceLock;

pub struct Chunks<T, const N: usize>(Box<[OnceLock<Box<[T; N]>>]>);

impl<T: Default, const N: usize> Chunks<T, N> {
    pub fn new(len: usize) -> Self {
        Self((0..len.div_ceil(N)).map(|_| OnceLock::new()).collect())
    }

    /// `None` if nothing in the element's chunk was ever made.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        Some(&self.0.get(index / N)?.get()?[index % N])
    }

    #[inline]
    pub fn get_or_make(&self, index: usize) -> &T {
        &self.0[index / N].get_or_init(Self::make)[index % N]
    }

    #[cold]
    fn make() -> Box<[T; N]> {
        let chunk: Box<[T]> = (0..N).map(|_| T::default()).collect();
        chunk.try_into().ok().expect("a chunk has N elements")
    }
}
