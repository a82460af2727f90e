/* snapshot.c: memory.h's copies on Linux. Unlike fork, clone runs no handlers, and can make a
 * child that sends no signal when it ends. */
#include "platform/memory.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel makes the copy, so a bad address is an error and not a fault. */
bool gmprt_copy_racy(void *to, const void *from, size_t size) {
  struct iovec local = {to, size}, remote = {(void *)from, size};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

enum { SNAPSHOT_STACK = 64 << 10, SNAPSHOT_SECONDS = 10 };

typedef struct request {
  void (*look)(void *context);
  void *context;
} request;

/* It starts with every signal blocked, so none of the host's handlers runs here. A fault ends it
 * quietly, with no core dump, and so does a loop in a list that was being changed. */
static int run_in_copy(void *argument) {
  static const int endings[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGALRM};
  const request *asked = argument;
  sigset_t allowed;
  sigemptyset(&allowed);
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
    sigaction(endings[i], &(struct sigaction){.sa_handler = _exit}, NULL);
    sigaddset(&allowed, endings[i]);
  }
  pthread_sigmask(SIG_UNBLOCK, &allowed, NULL);
  alarm(SNAPSHOT_SECONDS);
  asked->look(asked->context);
  return 0;
}

/* The table of descriptors is shared, or the copy would keep open those that the host closes. */
bool gmprt_run_in_snapshot(gmprt_lock *lock, void (*look)(void *context), void *context) {
  _Alignas(GMPRT_CACHE_LINE) char stack[SNAPSHOT_STACK];
  sigset_t all, earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  gmprt_lock_acquire(lock);
  pid_t child = clone(run_in_copy, stack + sizeof stack, CLONE_FILES, &(request){look, context});
  gmprt_lock_release(lock);
  pthread_sigmask(SIG_SETMASK, &earlier, NULL);
  int status = -1;
  while (child > 0 && waitpid(child, &status, __WALL) < 0 && errno == EINTR)
    continue;
  return status == 0;
}
