fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../proto/trace.proto");
    Ok(prost_build::compile_fds(protox::compile(["trace.proto"], ["../proto"])?)?)
}
