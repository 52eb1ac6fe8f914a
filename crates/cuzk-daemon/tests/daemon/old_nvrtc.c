// A stand-in for the NVRTC of CUDA MAJOR.MINOR, which are macros. What it compiles is one byte, and only the emulated
// driver takes that for kernels.
#include <stddef.h>

int nvrtcVersion(int* major, int* minor) {
    *major = MAJOR;
    *minor = MINOR;
    return 0;
}
int nvrtcCreateProgram(void) { return 0; }
int nvrtcCompileProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }
int nvrtcGetCUBINSize(void* program, size_t* size) {
    *size = 1;
    return 0;
}
int nvrtcGetCUBIN(void* program, char* cubin) {
    *cubin = MAJOR;
    return 0;
}
