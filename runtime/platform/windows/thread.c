/* thread.c: platform/thread.h and semaphore.h on Windows.
 *
 * The system's condition variable cannot wait for a precise timer. So a thread whose deadline is
 * near waits for such a timer and an event of its own, and every signal sets all those events.
 */
#include <process.h>
#ifdef _UCRT
#include <corecrt_startup.h>
#endif

#include "platform/lock.h"
#include "platform/semaphore.h"
#include "platform/windows/win32.h"

#define DEFAULT_STACK ((size_t)2 << 20)

/* MinGW's headers lack it. */
WINBASEAPI HRESULT WINAPI SetThreadDescription(HANDLE thread, PCWSTR description);

/* Threads */

typedef struct start_record {
  void *(*run)(void *);
  void *argument;
  HANDLE handle; /* NULL if it is detached. */
} start_record;

static _Thread_local HANDLE own_handle;

static unsigned WINAPI run_thread(void *argument) {
  start_record start = *(start_record *)argument;
  free(argument);
  own_handle = start.handle;
  start.run(start.argument);
  return 0;
}

bool gmprt_thread_start(gmprt_thread *thread, size_t stack_size, void *(*run)(void *),
                        void *argument) {
  start_record *start = malloc(sizeof *start);
  unsigned size = (unsigned)(stack_size ? stack_size : DEFAULT_STACK);
  unsigned flags = CREATE_SUSPENDED | STACK_SIZE_PARAM_IS_A_RESERVATION;
  HANDLE handle = start ? (HANDLE)_beginthreadex(NULL, size, run_thread, start, flags, NULL) : NULL;
  if (!handle) {
    free(start);
    return false;
  }
  *start = (start_record){run, argument, thread ? handle : NULL};
  if (thread)
    *thread = handle;
  ResumeThread(handle);
  if (!thread)
    CloseHandle(handle);
  return true;
}

void gmprt_thread_join(gmprt_thread thread) {
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
}

void gmprt_thread_detach(gmprt_thread thread) { CloseHandle(thread); }
gmprt_thread gmprt_thread_self(void) { return own_handle; }
void gmprt_thread_yield(void) { SwitchToThread(); }

/* Waits for `event`, which may be NULL. It may return early. */
static void wait_for(HANDLE event, gmprt_time timeout) {
  HANDLE timer = timeout > 0 && timeout < GMPRT_PRECISE_WAIT ? gmprt_precise_timer_new() : NULL;
  if (timer) {
    gmprt_precise_timer_set(timer, timeout);
    WaitForMultipleObjects(event ? 2 : 1, (HANDLE[]){timer, event}, FALSE, INFINITE);
    CloseHandle(timer);
  } else if (event) {
    WaitForSingleObject(event, gmprt_coarse_timeout(timeout));
  } else {
    Sleep((DWORD)gmprt_poll_milliseconds(timeout));
  }
}

void gmprt_thread_sleep(gmprt_time duration) { wait_for(NULL, duration); }

void gmprt_signal_mask_get(gmprt_signal_mask *mask) { *mask = 0; }
void gmprt_signal_mask_set(const gmprt_signal_mask *mask) { (void)mask; }

void gmprt_thread_name(const char *name) {
  wchar_t *wide;
  if (gmprt_widen(name, -1, &wide) == GMPRT_OK)
    SetThreadDescription(GetCurrentThread(), wide);
  free(wide);
}

void gmprt_thread_raise_priority(void) {
  SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_HIGHEST);
}

void gmprt_call_once(gmprt_once *once, void (*run)(void)) {
  BOOL is_first;
  if (InitOnceBeginInitialize((INIT_ONCE *)once, 0, &is_first, NULL) && is_first) {
    run();
    InitOnceComplete((INIT_ONCE *)once, 0, NULL);
  }
}

bool gmprt_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return true;
}

/* What a DLL gives to atexit is called only after the other threads have been killed. The program's
 * own list is the C runtime's. */
bool gmprt_at_exit(void (*run)(void)) {
#ifdef _UCRT
  return _crt_atexit(run) == 0;
#else
  FARPROC add = GetProcAddress(GetModuleHandleW(L"msvcrt.dll"), "atexit");
  return ((int (*)(void (*)(void)))(void (*)(void))add)(run) == 0;
#endif
}

/* Mutexes and condition variables */

typedef struct gmprt_precise_waiter {
  struct gmprt_precise_waiter *_Atomic next; /* Atomic only to match the head of the list. */
  HANDLE event;
} precise_waiter;

void gmprt_thread_lock(gmprt_thread_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void gmprt_thread_unlock(gmprt_thread_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }
void gmprt_thread_mutex_destroy(gmprt_thread_mutex *mutex) { (void)mutex; }

void gmprt_thread_cond_destroy(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex) {
  (void)cond, (void)mutex;
}

/* Relaxed: a waiter adds itself under the caller's mutex, which orders this if anything must. */
static void wake_precise(gmprt_thread_cond *cond) {
  if (!gmprt_load_relaxed(&cond->precise))
    return;
  gmprt_thread_lock(&cond->lock);
  for (precise_waiter *waiter = cond->precise; waiter; waiter = waiter->next)
    SetEvent(waiter->event);
  gmprt_thread_unlock(&cond->lock);
}

void gmprt_thread_signal(gmprt_thread_cond *cond) {
  wake_precise(cond);
  WakeConditionVariable((CONDITION_VARIABLE *)&cond->native);
}

void gmprt_thread_broadcast(gmprt_thread_cond *cond) {
  wake_precise(cond);
  WakeAllConditionVariable((CONDITION_VARIABLE *)&cond->native);
}

static void wait_precisely(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex, HANDLE event,
                           gmprt_time timeout) {
  gmprt_thread_lock(&cond->lock);
  precise_waiter self = {cond->precise, event};
  cond->precise = &self;
  gmprt_thread_unlock(&cond->lock);
  gmprt_thread_unlock(mutex);
  wait_for(event, timeout);
  gmprt_thread_lock(mutex);
  gmprt_thread_lock(&cond->lock);
  precise_waiter *_Atomic *place = &cond->precise;
  while (*place != &self)
    place = &(*place)->next;
  *place = self.next;
  gmprt_thread_unlock(&cond->lock);
  CloseHandle(event);
}

bool gmprt_thread_wait(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex, gmprt_time deadline) {
  gmprt_time left = gmprt_time_until(deadline);
  if (left == 0)
    return false;
  HANDLE event = left < GMPRT_PRECISE_WAIT ? CreateEventW(NULL, FALSE, FALSE, NULL) : NULL;
  if (event)
    wait_precisely(cond, mutex, event, left);
  else
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&cond->native, (SRWLOCK *)mutex,
                              gmprt_coarse_timeout(left), 0);
  return gmprt_time_until(deadline) > 0;
}

/* Semaphores. One thread waits, so an event is enough. Setting it takes no lock. */

bool gmprt_thread_semaphore_open(gmprt_thread_semaphore *sem) {
  if (!atomic_load(&sem->event))
    atomic_store(&sem->event, CreateEventW(NULL, FALSE, FALSE, NULL));
  return atomic_load(&sem->event) != NULL;
}

void gmprt_thread_semaphore_close(gmprt_thread_semaphore *sem, bool is_forked) {
  (void)is_forked;
  HANDLE event = atomic_exchange(&sem->event, NULL);
  for (unsigned rounds = 0; atomic_load(&sem->posters) > 0;)
    gmprt_back_off(&rounds);
  if (event)
    CloseHandle(event);
}

void gmprt_thread_semaphore_post(gmprt_thread_semaphore *sem) {
  atomic_fetch_add(&sem->posters, 1);
  HANDLE event = atomic_load(&sem->event);
  if (event)
    SetEvent(event);
  atomic_fetch_sub(&sem->posters, 1);
}

void gmprt_thread_semaphore_wait(gmprt_thread_semaphore *sem, gmprt_time deadline) {
  wait_for(atomic_load(&sem->event), gmprt_time_until(deadline));
}
