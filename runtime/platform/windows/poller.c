/* poller.c: platform/poller.h on a completion port.
 *
 * A registration has one request at a time, for all the directions that are waited for. When that
 * ends, it reports them all, and those who still cannot go on arm it again.
 *
 * A host cannot wait for a port together with its own handles. So once it asks for a handle, a
 * thread, the relay, moves each packet to a second port and sets an event.
 *
 * Invariant: a request that nobody wants any more is freed when its packet comes.
 */
#include "base/list.h"
#include "platform/thread.h"
#include "platform/windows/request.h"

/* MinGW's headers lack it. Class 0 gives the number of packets. */
NTSYSAPI NTSTATUS NTAPI NtQueryIoCompletion(HANDLE port, int class, void *out, ULONG size,
                                            ULONG *used);

/* The keys of the packets that belong to no request. */
enum { INTERRUPT = 1, WAKE_UP, END_RELAY };

/* In milliseconds. It ends a precise wait if the pool has no thread with which to call us. */
enum { BACKSTOP = 50 };

/* A precise timer, and the wait by which the system's pool calls us when it fires. */
typedef struct alarm {
  HANDLE timer, wait;
} alarm;

struct gmprt_pollset {
  gmprt_link link;      /* all_lock */
  HANDLE _Atomic queue; /* The port that waits read. The waiting thread changes it. */
  alarm timeout;        /* The waiting thread's, as is the next. Made on first use. */
  gmprt_time timeout_at;

  gmprt_thread_mutex mutex; /* Guards the rest, and the requests. */
  gmprt_port port;
  size_t started; /* Requests whose packets have yet to be taken. */
  struct {
    HANDLE event; /* NULL until the host asks for it. */
    gmprt_thread relay;
    alarm alarm;
    gmprt_time alarm_at;
    bool is_signaled;
  } host;
};

static gmprt_thread_mutex all_lock = GMPRT_THREAD_MUTEX_INIT;
static gmprt_link all = {&all, &all};

static HANDLE new_port(void) {
  return CreateIoCompletionPort(INVALID_HANDLE_VALUE, NULL, 0,
                                MAXDWORD); /* Any number of threads. */
}

static void post(gmprt_pollset *set, ULONG_PTR key) {
  PostQueuedCompletionStatus(set->port.port, 0, key, NULL);
}

/* Alarms */

static void close_alarm(alarm *self) {
  if (self->wait)
    UnregisterWaitEx(self->wait, INVALID_HANDLE_VALUE);
  if (self->timer)
    CloseHandle(self->timer);
  *self = (alarm){0};
}

static bool open_alarm(alarm *self, WAITORTIMERCALLBACK call, gmprt_pollset *set) {
  if (!self->timer && (self->timer = gmprt_precise_timer_new()) &&
      !RegisterWaitForSingleObject(&self->wait, self->timer, call, set, INFINITE,
                                   WT_EXECUTEINWAITTHREAD))
    close_alarm(self);
  return self->timer != NULL;
}

/* Registrations */

static void abandon(gmprt_request *request) {
  request->registration = NULL;
  if (request->directions)
    gmprt_request_cancel(request);
  else
    free(request);
}

static gmprt_status arm(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd,
                        unsigned direction) {
  gmprt_request *request = registration->pointer;
  unsigned asked = request ? request->directions : 0;
  if (asked & direction)
    return GMPRT_OK;
  if (!request || asked) {
    gmprt_request *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
      return GMPRT_NOMEM;
    if (request)
      abandon(request);
    fresh->registration = registration;
    registration->pointer = request = fresh;
  }
  gmprt_status status = gmprt_request_start(request, &set->port, fd, asked | direction);
  if (status != GMPRT_OK && asked) /* Those who were waiting already must not be forgotten. */
    gmprt_request_start(request, &set->port, fd, asked);
  set->started += request->directions != 0;
  return status;
}

gmprt_status gmprt_pollset_arm(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd,
                               gmprt_direction direction) {
  gmprt_thread_lock(&set->mutex);
  gmprt_status status = arm(set, registration, fd, 1U << direction);
  gmprt_thread_unlock(&set->mutex);
  return status;
}

bool gmprt_pollset_remove(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd) {
  (void)fd;
  gmprt_thread_lock(&set->mutex);
  if (registration->pointer)
    abandon(registration->pointer);
  registration->pointer = NULL;
  gmprt_thread_unlock(&set->mutex);
  return true;
}

/* Waiting */

static void CALLBACK on_timeout(void *set, BOOLEAN unused) {
  (void)unused;
  PostQueuedCompletionStatus(atomic_load(&((gmprt_pollset *)set)->queue), 0, WAKE_UP,
                             NULL); /* Past the relay. */
}

/* A timer that is left from an earlier wait costs one wake-up. A busy heap often waits again for
 * the same deadline, so that does not set it again. */
static void set_timeout(gmprt_pollset *set, gmprt_time timeout) {
  gmprt_time now = gmprt_clock(), when = now + timeout;
  bool is_set = set->timeout_at > now + GMPRT_MILLISECOND &&
                llabs(when - set->timeout_at) < GMPRT_MILLISECOND / 20;
  if (!is_set && open_alarm(&set->timeout, on_timeout, set)) {
    gmprt_precise_timer_set(set->timeout.timer, timeout);
    set->timeout_at = when;
  }
}

/* Returns whether there is an event. The caller holds the mutex. */
static bool take_packet(gmprt_pollset *set, const OVERLAPPED_ENTRY *packet, gmprt_event *event) {
  gmprt_request *request = (gmprt_request *)packet->lpOverlapped;
  *event = (gmprt_event){0};
  if (!request)
    return packet->lpCompletionKey == INTERRUPT;
  event->registration = request->registration;
  event->ready[GMPRT_READ] = request->directions & 1 << GMPRT_READ;
  event->ready[GMPRT_WRITE] = request->directions & 1 << GMPRT_WRITE;
  gmprt_request_finish(request);
  set->started--;
  if (!event->registration)
    free(request);
  return event->registration != NULL;
}

void gmprt_pollset_prepare(gmprt_pollset *set, gmprt_time deadline) { (void)set, (void)deadline; }

int gmprt_pollset_wait(gmprt_pollset *set, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]) {
  OVERLAPPED_ENTRY packets[GMPRT_EVENT_BATCH];
  ULONG taken;
  bool is_precise = timeout > 0 && timeout < GMPRT_PRECISE_WAIT;
  if (is_precise)
    set_timeout(set, timeout);
  if (!GetQueuedCompletionStatusEx(
          gmprt_load_relaxed(&set->queue), packets, GMPRT_EVENT_BATCH, &taken,
          is_precise && set->timeout.timer ? BACKSTOP : gmprt_coarse_timeout(timeout), FALSE))
    return 0;
  int count = 0;
  gmprt_thread_lock(&set->mutex);
  for (ULONG i = 0; i < taken; i++)
    count += take_packet(set, &packets[i], &events[count]);
  gmprt_thread_unlock(&set->mutex);
  return count;
}

void gmprt_pollset_interrupt(gmprt_pollset *set) { post(set, INTERRUPT); }

bool gmprt_pollset_has_events(gmprt_pollset *set) {
  LONG count = 0;
  NtQueryIoCompletion(atomic_load(&set->queue), 0, &count, sizeof count, NULL);
  return count > 0;
}

void gmprt_wake_pollsets(void) {
  gmprt_thread_lock(&all_lock);
  gmprt_list_each(link, &all) { post(gmprt_container_of(link, gmprt_pollset, link), WAKE_UP); }
  gmprt_thread_unlock(&all_lock);
}

/* The host's event */

/* The caller holds the mutex. */
static void signal_host(gmprt_pollset *set, bool is_signaled) {
  if (set->host.is_signaled != is_signaled)
    (is_signaled ? SetEvent : ResetEvent)(set->host.event);
  set->host.is_signaled = is_signaled;
}

/* The caller holds the mutex. The timer has a clock of its own, so it may fire a little early. */
static bool is_alarm_due(gmprt_pollset *set) {
  gmprt_time left = gmprt_time_until(set->host.alarm_at);
  if (left == GMPRT_NEVER)
    CancelWaitableTimer(set->host.alarm.timer);
  else if (left > 0)
    gmprt_precise_timer_set(set->host.alarm.timer, left);
  return left == 0;
}

static void CALLBACK on_alarm(void *argument, BOOLEAN unused) {
  (void)unused;
  gmprt_pollset *set = argument;
  gmprt_thread_lock(&set->mutex);
  if (is_alarm_due(set))
    signal_host(set, true);
  gmprt_thread_unlock(&set->mutex);
}

static void *relay(void *argument) {
  gmprt_pollset *set = argument;
  OVERLAPPED_ENTRY packet;
  ULONG taken;
  gmprt_thread_name("gmp relay");
  while (GetQueuedCompletionStatusEx(set->port.port, &packet, 1, &taken, INFINITE, FALSE) &&
         packet.lpCompletionKey != END_RELAY) {
    gmprt_thread_lock(&set->mutex);
    PostQueuedCompletionStatus(atomic_load(&set->queue), 0, packet.lpCompletionKey,
                               packet.lpOverlapped);
    signal_host(set, true);
    gmprt_thread_unlock(&set->mutex);
  }
  return NULL;
}

/* The caller holds the mutex, so the relay does nothing before this returns. */
static gmprt_status start_relay(gmprt_pollset *set) {
  HANDLE event = CreateEventW(NULL, TRUE, FALSE, NULL), queue = event ? new_port() : NULL;
  if (queue && open_alarm(&set->host.alarm, on_alarm, set) &&
      gmprt_thread_start(&set->host.relay, 0, relay, set)) {
    set->host.event = event;
    atomic_store(&set->queue, queue);
    return GMPRT_OK;
  }
  if (queue)
    CloseHandle(queue);
  if (event)
    CloseHandle(event);
  return GMPRT_EAGAIN;
}

gmprt_status gmprt_pollset_fd(gmprt_pollset *set, gmprt_fd *fd) {
  gmprt_thread_lock(&set->mutex);
  gmprt_status status = set->host.event ? GMPRT_OK : start_relay(set);
  *fd = gmprt_fd_of_handle(set->host.event);
  gmprt_thread_unlock(&set->mutex);
  return status;
}

void gmprt_pollset_set_alarm(gmprt_pollset *set, gmprt_time when) {
  gmprt_thread_lock(&set->mutex);
  if (when != set->host.alarm_at || set->host.is_signaled) {
    set->host.alarm_at = when;
    signal_host(set, is_alarm_due(set) || gmprt_pollset_has_events(set));
  }
  gmprt_thread_unlock(&set->mutex);
}

/* Life */

gmprt_pollset *gmprt_pollset_new(void) {
  gmprt_pollset *set = malloc(sizeof *set);
  HANDLE port = set ? new_port() : NULL;
  if (!port) {
    free(set);
    return NULL;
  }
  *set = (gmprt_pollset){.queue = port, .port.port = port, .host.alarm_at = GMPRT_NEVER};
  gmprt_thread_lock(&all_lock);
  gmprt_list_append(&all, &set->link);
  gmprt_thread_unlock(&all_lock);
  gmprt_console_watch();
  return set;
}

/* Every registration has been removed, so each packet that is still to come is on its way. */
void gmprt_pollset_free(gmprt_pollset *set) {
  gmprt_event events[GMPRT_EVENT_BATCH];
  gmprt_thread_lock(&all_lock);
  gmprt_list_remove(&set->link);
  gmprt_thread_unlock(&all_lock);
  while (set->started > 0)
    gmprt_pollset_wait(set, GMPRT_NEVER, events);
  close_alarm(&set->timeout);
  close_alarm(&set->host.alarm);
  if (set->host.event) {
    post(set, END_RELAY);
    gmprt_thread_join(set->host.relay);
    CloseHandle(set->host.event);
    CloseHandle(atomic_load(&set->queue));
  }
  gmprt_port_close(&set->port);
  free(set);
}
