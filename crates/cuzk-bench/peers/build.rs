//! Compiles the calls into sppark, with the flags that sppark itself chooses.

fn main() {
    println!("cargo::rerun-if-changed=src/sppark.cu");
    let mut nvcc = sppark::build::ccmd();
    nvcc.define("FEATURE_BLS12_381", None).define("__BLST_PORTABLE__", None);
    nvcc.file("src/sppark.cu").compile("sppark_calls");
}
