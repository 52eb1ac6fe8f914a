// cuzk's multiplier, compiled as sppark's is.
#include "../../../../cuda/field.cuh"
#include "chains.cuh"

extern "C" int own_chains(bool is_base, uint32_t* words, size_t count, uint32_t products, double* time) {
    return (is_base ? run_chains<Fp> : run_chains<Fr>)(words, count, products, time);
}
