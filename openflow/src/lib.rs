//! OpenFlow and the Nicira extensions as values, bytes and text.
