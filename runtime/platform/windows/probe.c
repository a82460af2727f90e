/* probe.c: looking at another thread, and interrupting it. Windows has no signals, so both stop it.
 *
 * Invariant: no thread is stopped once the process has begun to exit. The exit would kill whoever
 * was to resume it, and if that thread is the exiting one, the process would never end.
 */
#include "platform/memory.h"
#include "platform/portable/interrupt.h"
#include "platform/windows/win32.h"

#define PROBE_ACCESS (THREAD_QUERY_INFORMATION | THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT)

NTSYSAPI BOOLEAN NTAPI RtlDllShutdownInProgress(void); /* MinGW's headers lack it. */

/* Both are sequentially consistent: one who is about to stop a thread is seen, or sees the flag. */
static atomic_bool is_exiting;
static atomic_int suspenders;

static void begin_exit(void) {
  atomic_store(&is_exiting, true);
  for (unsigned rounds = 0; atomic_load(&suspenders) > 0;)
    gmprt_back_off(&rounds);
}

static void watch_exit(void) { gmprt_at_exit(begin_exit); }

/* Returns how many others have the thread stopped too, or -1 if it is not stopped. It may hold any
 * lock, so the caller takes none, and allocates nothing, before ResumeThread. */
static int suspend(HANDLE thread, CONTEXT *context) {
  atomic_fetch_add(&suspenders, 1);
  int others = atomic_load(&is_exiting) ? -1 : (int)SuspendThread(thread);
  context->ContextFlags = CONTEXT_CONTROL;
  if (others >= 0 && !GetThreadContext(thread, context)) { /* It is this call that waits. */
    ResumeThread(thread);
    others = -1;
  }
  atomic_fetch_sub(&suspenders, 1);
  return others;
}

/* Probes */

gmprt_thread_probe gmprt_probe_self(void) {
  return (gmprt_thread_probe){(int)GetCurrentThreadId()};
}

/* Returns NULL if the thread has ended. Its number may be another process's by then. */
static HANDLE open_thread(gmprt_thread_probe probe) {
  HANDLE thread = OpenThread(PROBE_ACCESS, FALSE, (DWORD)probe.id);
  if (!thread || GetProcessIdOfThread(thread) == GetCurrentProcessId())
    return thread;
  CloseHandle(thread);
  return NULL;
}

gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe) {
  HANDLE thread = open_thread(probe);
  if (!thread)
    return 0;
  gmprt_time time = gmprt_win32_cpu_time(thread);
  CloseHandle(thread);
  return time;
}

/* Every way into the kernel is a stub that ends in `syscall; ret`, and a thread that is in there
 * has stopped between the two. */
static bool is_in_kernel(const CONTEXT *context) {
  static const char stub_end[] = {0x0F, 0x05, (char)0xC3};
  const char *next = (const char *)context->Rip;
  bool begins_page = context->Rip % 4096 < 2; /* The page before may not be mapped. */
  return !begins_page && memcmp(next - 2, stub_end, 2) == 0 && next[0] == stub_end[2];
}

/* Returns where the thread waits: its stack pointer in a call of the kernel, or 0 if it is running
 * its own code. One that somebody else has stopped counts as waiting, as it may be asleep in a
 * tick. */
static DWORD64 waiting_place(HANDLE thread) {
  CONTEXT context;
  int others = suspend(thread, &context);
  if (others < 0)
    return 1;
  DWORD64 place = others > 0 || is_in_kernel(&context) ? context.Rsp : 0;
  ResumeThread(thread);
  return place;
}

/* A busy thread makes short calls of the kernel too, so it must be found in the same one twice. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  if ((DWORD)probe.id == GetCurrentThreadId())
    return true;
  HANDLE thread = open_thread(probe);
  if (!thread)
    return false;
  DWORD64 place = waiting_place(thread);
  if (place)
    gmprt_thread_sleep(GMPRT_MILLISECOND / 10);
  bool is_blocked = place && waiting_place(thread) == place;
  CloseHandle(thread);
  return !is_blocked;
}

/* Interrupts. A tick may sleep, so it runs on a thread of the system's pool. */

static void CALLBACK interrupt(PTP_CALLBACK_INSTANCE instance, void *argument, PTP_WORK work) {
  (void)work;
  gmprt_interrupt_target *target = argument;
  CONTEXT context;
  CallbackMayRunLong(instance);
  if (suspend(target->thread, &context) >= 0) {
    gmprt_interrupt_arrived(target);
    ResumeThread(target->thread);
  }
  atomic_store(&target->is_sent, false);
}

static _Atomic DWORD key = FLS_OUT_OF_INDEXES;

/* The thread that ends the process comes here too, after the holder of any lock has been killed. */
static void WINAPI on_thread_end(void *target) {
  if (!RtlDllShutdownInProgress())
    gmprt_interrupt_thread_ends(target);
}

bool gmprt_interrupt_open(gmprt_interrupt_target *target) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, watch_exit); /* Only threads that have been here are ever stopped. */
  if (atomic_load(&key) == FLS_OUT_OF_INDEXES)
    atomic_store(&key, FlsAlloc(on_thread_end));
  target->thread = OpenThread(PROBE_ACCESS, FALSE, GetCurrentThreadId());
  target->work = target->thread ? CreateThreadpoolWork(interrupt, target, NULL) : NULL;
  if (target->work && FlsSetValue(atomic_load(&key), target))
    return true;
  gmprt_interrupt_close(target);
  return false;
}

gmprt_interrupt_target *gmprt_interrupt_self(void) { return FlsGetValue(atomic_load(&key)); }

gmprt_time gmprt_interrupt_cpu_time(const gmprt_interrupt_target *target) {
  return gmprt_win32_cpu_time(target->thread);
}

void gmprt_interrupt_accept(void) {}

/* A wait in the kernel goes on after the thread is resumed. */
bool gmprt_interrupt_is_harmless(const gmprt_interrupt_target *target, gmprt_time gain) {
  (void)target, (void)gain;
  return true;
}

void gmprt_interrupt_send(gmprt_interrupt_target *target) {
  if (!atomic_exchange(&target->is_sent, true))
    SubmitThreadpoolWork(target->work);
}

void gmprt_interrupt_drain(gmprt_interrupt_target *target) { (void)target; }

void gmprt_interrupt_close(gmprt_interrupt_target *target) {
  if (target->work) {
    WaitForThreadpoolWorkCallbacks(target->work, TRUE);
    CloseThreadpoolWork(target->work);
  }
  if (target->thread)
    CloseHandle(target->thread);
}
