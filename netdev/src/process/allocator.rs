//! Having the allocator give large buffers back.
#![expect(unsafe_code)]

/// Buffers of this size and more get a mapping of their own.
const LARGE: libc::c_int = 2 << 20;

/// Left to itself, glibc raises its threshold to the largest buffer that was ever freed. After one
/// long request, such buffers come from the heap, and the holes that they leave stay resident.
pub fn return_large_buffers() {
    for (parameter, value) in [(libc::M_MMAP_THRESHOLD, LARGE), (libc::M_TRIM_THRESHOLD, 2 * LARGE)]
    {
        // SAFETY: the call takes no pointer, and locks the allocator while it changes it.
        unsafe { libc::mallopt(parameter, value) };
    }
}
