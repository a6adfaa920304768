//! One port floods, and the others carry on.
