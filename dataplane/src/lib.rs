//! Poll threads, the megaflow cache and datapath actions.
