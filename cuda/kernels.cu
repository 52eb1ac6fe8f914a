// Every kernel, as one module. crates/cuzk-gpu/src/kernels/ launches them.
#include "keys.cuh"
#include "msm.cuh"
#include "nonzero.cuh"
#include "ntt.cuh"
#include "r1cs.cuh"
#include "scan.cuh"
#include "sort.cuh"
#include "transform.cuh"
