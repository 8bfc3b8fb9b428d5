//! Compiles the protos with protox, so that building needs no protoc.

use std::{
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut files = Vec::new();
    collect(Path::new("proto"), &mut files)?;
    files.sort();

    let mut compiler = protox::Compiler::new(["proto"])?;
    // Source info carries the comments that `grpcurl describe` shows.
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    tonic_prost_build::configure()
        // Sorted maps make equal messages encode to equal bytes.
        .btree_map(".")
        .bytes(".")
        .extern_path(".google.protobuf.Timestamp", "crate::Time")
        .type_attribute(".muster.store.v1.Key", "#[derive(PartialOrd, Ord)]")
        .enum_attribute(
            ".muster.v1",
            "#[derive(strum::VariantNames)] #[strum(serialize_all = \"SCREAMING_SNAKE_CASE\")]",
        )
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    Ok(())
}
