/* signal.c: platform/signal.h on a console's events.
 *
 * The system makes a thread for each event, and calls the handlers there, the newest first, until
 * one takes it. An event that no script listens for goes on to the host's handler, which may set a
 * hook. That interrupts no wait, so the pollsets are woken once the event's thread has ended.
 *
 * Invariant: the list of handlers is not changed while ours waits for the end of the process. The
 * system holds its lock on that list for as long as a handler runs.
 */
#include <signal.h>

#include "platform/signal_calls.h"
#include "platform/thread.h"
#include "platform/windows/win32.h"

/* With Linux's numbers. The first six have a meaning here; the rest are known so that they can be
 * refused by name. */
const gmprt_named_signal gmprt_named_signals[] = {
    {"HUP", GMPRT_SIGHUP},
    {"INT", GMPRT_SIGINT},
    {"QUIT", GMPRT_SIGQUIT},
    {"BREAK", GMPRT_SIGQUIT},
    {"KILL", GMPRT_SIGKILL},
    {"TERM", GMPRT_SIGTERM},
    {"ILL", 4},
    {"TRAP", 5},
    {"ABRT", 6},
    {"BUS", 7},
    {"FPE", 8},
    {"USR1", 10},
    {"SEGV", 11},
    {"USR2", 12},
    {"PIPE", 13},
    {"ALRM", 14},
    {"CHLD", 17},
    {"CONT", 18},
    {"STOP", 19},
    {"TSTP", 20},
    {"TTIN", 21},
    {"TTOU", 22},
    {"URG", 23},
    {"WINCH", 28},
    {NULL, 0},
};

bool gmprt_signal_exists(int64_t signal) {
  return signal > 0 && signal < GMPRT_SIGNAL_LIMIT && gmprt_signal_name((int)signal);
}

const char *gmprt_signal_why_uncatchable(int signal) {
  if (signal == GMPRT_SIGKILL)
    return "cannot be caught";
  if (signal <= GMPRT_SIGQUIT || signal == GMPRT_SIGTERM)
    return NULL;
  return "does not exist on Windows, which has INT, QUIT, HUP and TERM";
}

/* Catching */

/* Both are sequentially consistent, as they are rarely used. */
static _Atomic gmprt_signal_set caught;
static atomic_bool is_ending; /* A handler may be waiting for the process to end. */

static bool deliver(int signal) {
  bool is_caught = gmprt_signal_set_has(atomic_load(&caught), signal);
  if (is_caught)
    gmprt_signal_arrive(signal);
  return is_caught;
}

static void *wake_after(void *thread) {
  gmprt_thread_join(thread);
  gmprt_wake_pollsets();
  return NULL;
}

static void wake_after_this_thread(void) {
  HANDLE thread = OpenThread(SYNCHRONIZE, FALSE, GetCurrentThreadId());
  if (thread && !gmprt_thread_start(NULL, 0, wake_after, thread))
    CloseHandle(thread);
}

/* After any event but the two keys, the process ends when the handler returns. The system gives it
 * a few seconds, which a script that is listening needs. */
static BOOL WINAPI on_event(DWORD event) {
  if (event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT) {
    if (deliver(event == CTRL_C_EVENT ? GMPRT_SIGINT : GMPRT_SIGQUIT))
      return TRUE;
    wake_after_this_thread();
    return FALSE;
  }
  atomic_store(&is_ending, true);
  bool hangs_up = event == CTRL_CLOSE_EVENT && deliver(GMPRT_SIGHUP);
  if (deliver(GMPRT_SIGTERM) || hangs_up)
    Sleep(INFINITE);
  return FALSE;
}

static BOOL WINAPI on_event_first(DWORD event) { return on_event(event); }

static void add_handler(void) { SetConsoleCtrlHandler(on_event, TRUE); }

void gmprt_console_watch(void) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, add_handler);
}

/* The host may have added a handler since ours, so a second goes to the front when catching starts.
 * Nothing is caught at that moment, so a handler that `is_ending` does not show will not wait. */
void gmprt_signal_catch(gmprt_signal_set set) {
  if (set && !atomic_load(&caught) && !atomic_load(&is_ending)) {
    SetConsoleCtrlHandler(on_event_first, FALSE);
    SetConsoleCtrlHandler(on_event_first, TRUE);
  }
  atomic_store(&caught, set);
  gmprt_thread_semaphore_post(&gmprt_signal_wakeup);
}

void gmprt_signal_wait(gmprt_signal_set set) {
  (void)set;
  gmprt_thread_semaphore_wait(&gmprt_signal_wakeup, GMPRT_NEVER);
}

/* Sending */

static gmprt_status terminate(int process_id, int signal) {
  HANDLE process = OpenProcess(PROCESS_TERMINATE, FALSE, (DWORD)process_id);
  if (!process)
    return GetLastError() == ERROR_INVALID_PARAMETER ? gmprt_system_status(ESRCH)
                                                     : gmprt_win32_result(false);
  gmprt_status status =
      gmprt_win32_result(TerminateProcess(process, GMPRT_SIGNAL_EXIT_CODE(signal)));
  CloseHandle(process);
  return status;
}

/* A key's event would go to every process on the console, so only this one can be sent it. */
gmprt_status gmprt_signal_send(int process_id, int signal) {
  bool is_own = (DWORD)process_id == GetCurrentProcessId();
  if (is_own && signal < GMPRT_SIGNAL_LIMIT && deliver(signal))
    return GMPRT_OK;
  if (signal == GMPRT_SIGKILL || signal == GMPRT_SIGTERM)
    return terminate(process_id, signal);
  if (!is_own || (signal != GMPRT_SIGINT && signal != GMPRT_SIGQUIT))
    return gmprt_system_status(GMPRT_ECANNOT_SIGNAL);
  (void)raise(signal == GMPRT_SIGINT ? SIGINT : SIGBREAK);
  gmprt_wake_pollsets();
  return GMPRT_OK;
}
