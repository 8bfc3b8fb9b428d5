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
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    fs::write(out.join("request_conversions.rs"), request_conversions(&compiler))?;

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

/// The structs of `src/request.rs`, and their fields.
const SHARED_FIELDS: [(&str, &[&str]); 3] = [
    ("ListOptions", &["cluster", "namespace", "filter", "page_size", "page_token"]),
    ("Lookup", &["cluster", "namespace", "name", "uid"]),
    ("WatchOptions", &["cluster", "namespace", "filter", "resume_token", "changes_only"]),
];

/// A `From` implementation for each public request that has all the fields of a shared struct.
fn request_conversions(compiler: &protox::Compiler) -> String {
    let mut code = String::new();
    let pool = compiler.descriptor_pool();
    for request in pool.all_messages().filter(|it| it.package_name() == "muster.v1" && it.name().ends_with("Request")) {
        for (shared, fields) in SHARED_FIELDS {
            if fields.iter().all(|field| request.get_field_by_name(field).is_some()) {
                let (from, fields) = (format!("crate::v1::{}", request.name()), fields.join(", "));
                code += &format!(
                    "impl From<{from}> for {shared} {{ fn from({from} {{ {fields}, .. }}: {from}) -> Self {{ Self {{ {fields} }} }} }}\n"
                );
            }
        }
    }
    code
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
