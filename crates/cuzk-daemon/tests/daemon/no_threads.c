// Refuses every new thread while there is a file at the path in NO_THREADS, as when the user has reached its limit.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*), void* argument) {
    if (!access(getenv("NO_THREADS"), F_OK)) return EAGAIN;
    return ((__typeof__(pthread_create)*)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, run, argument);
}
