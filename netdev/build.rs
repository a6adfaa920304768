//! Compiles each `bpf/NAME.c` of the package to `NAME.o` in the output directory.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=bpf");
    let out_dir = env::var("OUT_DIR")?;
    let target = if env::var("CARGO_CFG_TARGET_ENDIAN")? == "big" { "bpfeb" } else { "bpfel" };
    for entry in fs::read_dir("bpf")? {
        let source = entry?.path();
        let (Some(name), Some("c")) =
            (source.file_name(), source.extension().and_then(|text| text.to_str()))
        else {
            continue;
        };
        let object = Path::new(&out_dir).join(name).with_extension("o");
        let status = Command::new("clang")
            .args(["-O2", "-g", "-Wall", "-target", target, "-c"])
            // Without CAP_PERFMON, verifiers refuse an instruction that adds different offsets to a pointer
            // on different paths, which is what merging the ends of two branches makes.
            .args(["-mllvm", "-simplifycfg-sink-common=false"])
            .args([&source, Path::new("-o"), &object])
            .status()
            .map_err(|error| format!("cannot run clang, which compiles BPF programs: {error}"))?;
        if !status.success() {
            return Err(format!("clang could not compile {}", source.display()).into());
        }
    }
    Ok(())
}
