/* wrappers.c: a stand-in for each call that can fail. scripts/tests.cmake reads the names from the
 * definitions below. All accesses are relaxed, to hide no race. */
#include <dirent.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "../support/new_state.h"
#include "base/base.h"
#include "faults.h"

static atomic_int failing_kind = -1;
static atomic_long calls, first_failure, failure_count, outstanding;

static long add(atomic_long *counter, long amount) {
  return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void faults_begin(fault_kind kind, long first, long length) {
  gmprt_store_relaxed(&calls, 0);
  gmprt_store_relaxed(&first_failure, first);
  gmprt_store_relaxed(&failure_count, length);
  gmprt_store_relaxed(&failing_kind, kind);
}

bool faults_end(void) {
  gmprt_store_relaxed(&failing_kind, -1);
  return gmprt_load_relaxed(&calls) > gmprt_load_relaxed(&first_failure);
}

long faults_outstanding(void) { return gmprt_load_relaxed(&outstanding); }

static bool fails(fault_kind kind, int error) {
  if (gmprt_load_relaxed(&failing_kind) != (int)kind)
    return false;
  long place = add(&calls, 1) - gmprt_load_relaxed(&first_failure);
  if (place < 0 || place >= gmprt_load_relaxed(&failure_count))
    return false;
  errno = error;
  return true;
}

/* `change` is what a call that succeeds does to the count of things outstanding. */
#define COUNTED(name, kind, error, type, failure, change, parameters, arguments)                   \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters {                                                                  \
    if ((change) >= 0 && fails(FAULT_##kind, error))                                               \
      return failure;                                                                              \
    type result = __real_##name arguments;                                                         \
    add(&outstanding, result == (failure) ? 0 : (change));                                         \
    return result;                                                                                 \
  }
#define FALLIBLE(name, kind, error, type, failure, parameters, arguments)                          \
  COUNTED(name, kind, error, type, failure, 0, parameters, arguments)

typedef struct sockaddr address;
typedef const char *text;

/* clang-format off */
FALLIBLE(malloc, C_MEMORY, ENOMEM, void *, NULL, (size_t a), (a))
FALLIBLE(calloc, C_MEMORY, ENOMEM, void *, NULL, (size_t a, size_t b), (a, b))
FALLIBLE(realloc, C_MEMORY, ENOMEM, void *, NULL, (void *a, size_t b), (a, b))
FALLIBLE(aligned_alloc, C_MEMORY, ENOMEM, void *, NULL, (size_t a, size_t b), (a, b))
FALLIBLE(strdup, C_MEMORY, ENOMEM, char *, NULL, (text a), (a))
FALLIBLE(open_memstream, C_MEMORY, ENOMEM, FILE *, NULL, (char **a, size_t *b), (a, b))

COUNTED(mmap, MAPPING, ENOMEM, void *, MAP_FAILED, (d & MAP_FIXED ? 0 : 1),
        (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
COUNTED(munmap, MAPPING, 0, int, -1, -1, (void *a, size_t b), (a, b))
FALLIBLE(madvise, MAPPING, ENOMEM, int, -1, (void *a, size_t b, int c), (a, b, c))
FALLIBLE(mprotect, MAPPING, ENOMEM, int, -1, (void *a, size_t b, int c), (a, b, c))

FALLIBLE(pthread_create, THREAD, EAGAIN, int, EAGAIN,
         (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))

COUNTED(timer_create, SYSTEM_CALL, EAGAIN, int, -1, 1,
        (clockid_t a, struct sigevent *b, timer_t *c), (a, b, c))
COUNTED(timer_delete, SYSTEM_CALL, 0, int, -1, -1, (timer_t a), (a))
FALLIBLE(epoll_create1, SYSTEM_CALL, EMFILE, int, -1, (int a), (a))
FALLIBLE(eventfd, SYSTEM_CALL, EMFILE, int, -1, (unsigned a, int b), (a, b))
FALLIBLE(timerfd_create, SYSTEM_CALL, EMFILE, int, -1, (int a, int b), (a, b))
FALLIBLE(poll, SYSTEM_CALL, ENOMEM, int, -1, (struct pollfd *a, nfds_t b, int c), (a, b, c))
FALLIBLE(socket, SYSTEM_CALL, EMFILE, int, -1, (int a, int b, int c), (a, b, c))
FALLIBLE(bind, SYSTEM_CALL, ENOMEM, int, -1, (int a, const address *b, socklen_t c), (a, b, c))
FALLIBLE(listen, SYSTEM_CALL, ENOMEM, int, -1, (int a, int b), (a, b))
FALLIBLE(connect, SYSTEM_CALL, ENOMEM, int, -1, (int a, const address *b, socklen_t c), (a, b, c))
FALLIBLE(accept4, SYSTEM_CALL, EMFILE, int, -1,
         (int a, address *b, socklen_t *c, int d), (a, b, c, d))
FALLIBLE(accept, SYSTEM_CALL, EMFILE, int, -1, (int a, address *b, socklen_t *c), (a, b, c))
FALLIBLE(getsockname, SYSTEM_CALL, ENOBUFS, int, -1, (int a, address *b, socklen_t *c), (a, b, c))
FALLIBLE(getpeername, SYSTEM_CALL, ENOBUFS, int, -1, (int a, address *b, socklen_t *c), (a, b, c))
FALLIBLE(setsockopt, SYSTEM_CALL, ENOMEM, int, -1,
         (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))
FALLIBLE(shutdown, SYSTEM_CALL, ENOBUFS, int, -1, (int a, int b), (a, b))
FALLIBLE(recv, SYSTEM_CALL, ENOMEM, ssize_t, -1, (int a, void *b, size_t c, int d), (a, b, c, d))
FALLIBLE(send, SYSTEM_CALL, ENOBUFS, ssize_t, -1,
         (int a, const void *b, size_t c, int d), (a, b, c, d))
FALLIBLE(sendmsg, SYSTEM_CALL, ENOBUFS, ssize_t, -1,
         (int a, const struct msghdr *b, int c), (a, b, c))
FALLIBLE(recvfrom, SYSTEM_CALL, ENOMEM, ssize_t, -1,
         (int a, void *b, size_t c, int d, address *e, socklen_t *f), (a, b, c, d, e, f))
FALLIBLE(sendto, SYSTEM_CALL, ENOBUFS, ssize_t, -1,
         (int a, const void *b, size_t c, int d, const address *e, socklen_t f), (a, b, c, d, e, f))
FALLIBLE(getaddrinfo, SYSTEM_CALL, ENOMEM, int, EAI_MEMORY,
         (text a, text b, const struct addrinfo *c, struct addrinfo **d), (a, b, c, d))
FALLIBLE(open, SYSTEM_CALL, EMFILE, int, -1, (text a, int b, mode_t c), (a, b, c))
FALLIBLE(fopen, SYSTEM_CALL, EMFILE, FILE *, NULL, (text a, text b), (a, b))
FALLIBLE(fstat, SYSTEM_CALL, ENOMEM, int, -1, (int a, struct stat *b), (a, b))
FALLIBLE(read, SYSTEM_CALL, ENOMEM, ssize_t, -1, (int a, void *b, size_t c), (a, b, c))
FALLIBLE(writev, SYSTEM_CALL, ENOMEM, ssize_t, -1, (int a, const struct iovec *b, int c), (a, b, c))
FALLIBLE(pipe, SYSTEM_CALL, EMFILE, int, -1, (int *a), (a))
FALLIBLE(pipe2, SYSTEM_CALL, EMFILE, int, -1, (int *a, int b), (a, b))
FALLIBLE(posix_spawnp, SYSTEM_CALL, ENOMEM, int, ENOMEM,
         (pid_t *a, text b, const posix_spawn_file_actions_t *c, const posix_spawnattr_t *d,
          char *const *e, char *const *f), (a, b, c, d, e, f))
/* clang-format on */

/* Removing a descriptor needs no resource, so it cannot fail for lack of one. */
int __real_epoll_ctl(int set, int operation, int fd, struct epoll_event *event);
int __wrap_epoll_ctl(int set, int operation, int fd, struct epoll_event *event) {
  if (operation != EPOLL_CTL_DEL && fails(FAULT_SYSTEM_CALL, ENOMEM))
    return -1;
  return __real_epoll_ctl(set, operation, fd, event);
}

static bool refuses(const void *block, size_t old_size, size_t size) {
  return size > (block ? old_size : 0) && fails(FAULT_LUA_MEMORY, ENOMEM);
}

/* Spawned heaps keep gmp's own allocator, behind this one. */
static _Atomic lua_Alloc own_allocator;

static void *allocate_in_heap(void *memory, void *block, size_t old_size, size_t size) {
  lua_Alloc allocate = gmprt_load_relaxed(&own_allocator);
  return refuses(block, old_size, size) ? NULL : allocate(memory, block, old_size, size);
}

lua_State *__real_lua_newstate(lua_Alloc allocate, void *memory AND_SEED(unsigned seed));
lua_State *__wrap_lua_newstate(lua_Alloc allocate, void *memory AND_SEED(unsigned seed)) {
  gmprt_store_relaxed(&own_allocator, allocate);
  return __real_lua_newstate(allocate_in_heap, memory AND_SEED(seed));
}

static void *allocate_in_main(void *unused, void *block, size_t old_size, size_t size) {
  (void)unused;
  if (refuses(block, old_size, size))
    return NULL;
  add(&outstanding, (size > 0) - (block != NULL));
  if (size > 0)
    return __real_realloc(block, size);
  free(block);
  return NULL;
}

lua_State *faults_new_state(void) {
  return __real_lua_newstate(allocate_in_main, NULL AND_SEED(0));
}
