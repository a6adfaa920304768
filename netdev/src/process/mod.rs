//! What the daemon needs of Linux in order to outlast itself, where that takes `unsafe`.

mod descriptors;
mod faults;
mod mapped_file;

pub use self::descriptors::{receive_descriptors, send_descriptors};
pub use self::faults::mark_faults_in;
pub use self::mapped_file::MappedFile;
