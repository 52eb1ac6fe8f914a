//! Compiles the calls into sppark and cuzk's multiplier, with the flags that sppark itself chooses.

fn main() {
    for path in
        ["src/sppark.cu", "src/multiplier.cu", "src/chains.cuh", "src/seconds.h", "../../../cuda"]
    {
        println!("cargo::rerun-if-changed={path}");
    }
    let mut nvcc = sppark::build::ccmd();
    nvcc.define("FEATURE_BLS12_381", None).define("__BLST_PORTABLE__", None);
    nvcc.files(["src/sppark.cu", "src/multiplier.cu"]).compile("sppark_calls");
}
