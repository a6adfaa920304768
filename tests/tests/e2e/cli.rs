//! `vswitchctl`'s commands for flows and configuration.
