// A driver that passes its calls on to the emulator's, and spoils some. FAULT names how:
//   zeros      card 0's results are all zero
//   garbage    each of card 0's results begins with a random number
//   miscounts  the same, once it has packed the scalars of a proof with a derived key
//   full       other programs leave card 0 a megabyte
//   stuck-CALL once the file that STUCK names is there, card 0's alloc, free or pin returns only when it is gone
//   no-events  no event can be made, and the process aborts if an upload returns before its stream has been waited for

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, MEGABYTE = 1 << 20 };

static void* context_of_card_0;
static _Atomic int has_packed;
static __thread void* current;
static __thread int is_uploading;

static int has(const char* fault) { return !strcmp(getenv("FAULT"), fault); }
static int card_0_has(const char* fault) { return current == context_of_card_0 && has(fault); }

static void stick(const char* fault) {
    while (card_0_has(fault) && !access(getenv("STUCK"), F_OK)) usleep(10000);
}

// The emulator's function of this name.
#define NEXT(name) ((__typeof__(name)*)dlsym(dlopen(EMULATOR, RTLD_NOW), #name))

int cuDevicePrimaryCtxRetain(void** context, int card) {
    int status = NEXT(cuDevicePrimaryCtxRetain)(context, card);
    if (card == 0) context_of_card_0 = *context;
    return status;
}

int cuCtxSetCurrent(void* context) {
    if (is_uploading && has("no-events") && is_uploading++ > 1) abort();
    return NEXT(cuCtxSetCurrent)(current = context);
}

int cuMemcpyDtoHAsync_v2(void* to, size_t from, size_t size, void* stream) {
    int status = NEXT(cuMemcpyDtoHAsync_v2)(to, from, size, stream);
    if (size > 64 && card_0_has("zeros")) memset(to, 0, size);
    if (size >= sizeof(int) && (card_0_has("garbage") || (has_packed && card_0_has("miscounts")))) *(int*)to = rand();
    return status;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
    if (!strcmp(name, "nonzero_pack")) has_packed = 1;
    return NEXT(cuModuleGetFunction)(function, module, name);
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    int status = NEXT(cuMemGetInfo_v2)(free, total);
    if (card_0_has("full")) *free = MEGABYTE;
    return status;
}

int cuMemHostRegister_v2(void* start, size_t size, unsigned flags) {
    stick("stuck-pin");
    return NEXT(cuMemHostRegister_v2)(start, size, flags);
}

int cuMemFree_v2(size_t address) {
    stick("stuck-free");
    return NEXT(cuMemFree_v2)(address);
}

int cuMemAlloc_v2(size_t* address, size_t size) {
    stick("stuck-alloc");
    return size > MEGABYTE && card_0_has("full") ? OUT_OF_MEMORY : NEXT(cuMemAlloc_v2)(address, size);
}

int cuEventCreate(void** event, unsigned flags) {
    return has("no-events") ? OUT_OF_MEMORY : NEXT(cuEventCreate)(event, flags);
}

// Waiting selects the card once more. Any later call of this thread finds the upload's memory given back too soon.
int cuMemcpyHtoDAsync_v2(size_t to, const void* from, size_t size, void* stream) {
    is_uploading = 1;
    return NEXT(cuMemcpyHtoDAsync_v2)(to, from, size, stream);
}

int cuStreamSynchronize(void* stream) {
    is_uploading = 0;
    return NEXT(cuStreamSynchronize)(stream);
}
