/* native.h: the calls that each POSIX system spells in its own way. Only platform/ includes it.
 *
 * Each system's folder has a system_calls.h, and the build puts one of those folders on the include
 * path. That header defines the inline functions that are declared here, and these constants:
 *
 *   GMPRT_MAP_SPARSE         For mmap: only the pages that are touched need be backed.
 *   GMPRT_O_SEARCH           For open: a directory that is only to be entered.
 *   GMPRT_TCP_KEEPIDLE       The silence before the first keep-alive probe.
 *   GMPRT_SO_REUSEPORT       Shares a port, and its connections too if the system can.
 *   GMPRT_ABSTRACT_SOCKETS   Whether a unix socket can have a name that is not a file.
 *   GMPRT_SOCKADDR_HAS_SIZE  Whether the first byte of a socket address is its size.
 *   GMPRT_FOLDER_GIVES_GROUP Whether a new file always has its folder's group.
 *   GMPRT_OWN_SIGNALS(X)     X(name), with a comma, for each signal that POSIX does not have.
 *   GMPRT_FIRST_FREE_SIGNAL  The first signal that has no name, and that programs may use.
 *   GMPRT_STAT_TIME(s, x)    The timespec of a `struct stat`, where x is a, m or c.
 */
#ifndef GMPRT_PLATFORM_POSIX_NATIVE_H
#define GMPRT_PLATFORM_POSIX_NATIVE_H

#include <netdb.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>

#include "platform/clock.h"

static inline void gmprt_native_name_thread(const char *name);

/* A condition variable whose deadlines are on gmprt_clock. Both return 0 or an errno code. */
static inline int gmprt_native_cond_init(pthread_cond_t *cond);
static inline int gmprt_native_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex,
                                         gmprt_time deadline);

static inline char **gmprt_native_environment(void);

/* As gmprt_trim_memory. */
static inline void gmprt_native_trim(void);

/* As fsync, but as far as the disk itself. */
static inline int gmprt_native_sync(int fd);

/* As gmprt_socket_unacknowledged. */
static inline int gmprt_native_unacknowledged(int fd);

/* A write that raises no SIGPIPE, with the results of writev. */
struct iovec;
static inline ssize_t gmprt_native_write_quietly(int fd, const struct iovec *pieces, int count);

/* Looks up `ip`, or `name` if that is NULL. The result may be in `entry` and `scratch`, and lasts
 * until this thread's next look-up. If it is NULL, `*error` is an h_errno code. */
static inline struct hostent *gmprt_native_find_host(const char *name, const struct in_addr *ip,
                                                     struct hostent *entry, char *scratch,
                                                     size_t size, int *error);

#include "system_calls.h"

#endif
