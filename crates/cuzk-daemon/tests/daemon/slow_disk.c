// A library for LD_PRELOAD that slows the reads of key files' points.
//
// The file that SLOW_DISK names holds a number of milliseconds. Each read waits that long, or until the file changes.
// It slows the files whose names hold SLOW_FILES, or else ".params".
// With SLOW_SYNC set, it slows every fsync instead.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A key's counts and its verifying key take fewer bytes than this.
enum { LARGEST_HEADER = 16384, STEP_MS = 10 };

static long delay_ms(void) {
    FILE* file = fopen(getenv("SLOW_DISK"), "r");
    long delay = 0;
    if (file && fscanf(file, "%ld", &delay) != 1) delay = 0;
    if (file) fclose(file);
    return delay;
}

static void stall(void) {
    for (long waited = 0; waited < delay_ms(); waited += STEP_MS) usleep(1000 * STEP_MS);
}

static int is_key(int descriptor) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("SLOW_FILES") ?: ".params");
}

ssize_t pread64(int descriptor, void* buffer, size_t count, off64_t offset) {
    if (count > LARGEST_HEADER && !getenv("SLOW_SYNC") && is_key(descriptor)) stall();
    ssize_t (*next)(int, void*, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
    return next(descriptor, buffer, count, offset);
}

int fsync(int descriptor) {
    if (getenv("SLOW_SYNC")) stall();
    int (*next)(int) = dlsym(RTLD_NEXT, "fsync");
    return next(descriptor);
}
