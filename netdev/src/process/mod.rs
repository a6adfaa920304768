//! What the daemon needs of Linux for its own process, where that takes `unsafe`.

mod allocator;
mod descriptors;
mod faults;
mod foreign_mapping;
mod mapped_file;

pub use self::allocator::return_large_buffers;
pub use self::descriptors::{receive_descriptors, send_descriptors};
pub use self::faults::mark_faults_in;
pub(crate) use self::foreign_mapping::ForeignMapping;
pub use self::mapped_file::MappedFile;
