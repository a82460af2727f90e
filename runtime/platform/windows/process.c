/* process.c: the children of platform/process.h, on Windows. A group is a job object.
 *
 * Invariant: a child inherits only the three handles that are listed for it. They are inheritable
 * only while it is being started.
 */
#include "platform/signal.h"
#include "platform/windows/command_line.h"
#include "platform/windows/win32.h"

#define ENDED_BY_CTRL_C 0xC000013A

enum { LONGEST_COMMAND_LINE = 32767, MOST_ON_CONSOLE = 1024 };

gmprt_status gmprt_command_pipe(gmprt_command *command, int stream, gmprt_fd *ours) {
  HANDLE theirs;
  gmprt_status status =
      gmprt_pipe_open(stream == GMPRT_STDIN ? GMPRT_WRITE : GMPRT_READ, ours, &theirs);
  if (status == GMPRT_OK) {
    command->fds[stream] = gmprt_fd_of_handle(theirs);
    command->redirections[stream] = GMPRT_TO_FD;
  }
  return status;
}

void gmprt_await_spawns(void) {}

/* Starting */

/* All that CreateProcessW takes. It starts as zero. */
typedef struct launch {
  wchar_t *program, *line, *environment, *directory;
  HANDLE streams[3];
  LPPROC_THREAD_ATTRIBUTE_LIST attributes;
} launch;

static void clear_launch(launch *self) {
  for (int stream = 0; stream < 3; stream++)
    if (self->streams[stream])
      CloseHandle(self->streams[stream]);
  if (self->attributes)
    DeleteProcThreadAttributeList(self->attributes);
  void *blocks[] = {self->program, self->line, self->environment, self->directory,
                    self->attributes};
  for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
    free(blocks[i]);
}

static gmprt_status set_directory(launch *self, const char *path) {
  gmprt_path_info info;
  gmprt_status status = gmprt_path_stat(path, true, &info);
  if (status != GMPRT_OK)
    return status;
  return strcmp(info.type, "directory") == 0 ? gmprt_widen_short_path(path, &self->directory)
                                             : GMPRT_ENOTDIR;
}

static gmprt_status set_command_line(launch *self, const gmprt_command *command) {
  gmprt_buffer program = {0}, line = {0};
  gmprt_status status = gmprt_command_line(command, &program, &line);
  if (status == GMPRT_OK)
    status = gmprt_widen(program.bytes, -1, &self->program);
  if (status == GMPRT_OK)
    status = gmprt_widen(line.bytes, -1, &self->line);
  gmprt_buffer_free(&program);
  gmprt_buffer_free(&line);
  return status == GMPRT_OK && wcslen(self->line) >= LONGEST_COMMAND_LINE
             ? gmprt_system_status(E2BIG)
             : status;
}

/* An empty string ends the list, and an empty list needs two. */
static gmprt_status set_environment(launch *self, const gmprt_buffer *strings) {
  gmprt_buffer block = {0};
  bool is_copied = strings->end < INT_MAX / 2 &&
                   gmprt_buffer_append(&block, strings->bytes, strings->end) &&
                   gmprt_buffer_append(&block, "\0", 2);
  gmprt_status status =
      is_copied ? gmprt_widen(block.bytes, (int)block.end, &self->environment) : GMPRT_NOMEM;
  gmprt_buffer_free(&block);
  return status;
}

/* A stream of ours that is missing, as in a program with no console, becomes NUL. */
static bool set_stream(launch *self, const gmprt_command *command, int stream) {
  FILE *const own[] = {stdin, stdout, stderr};
  gmprt_redirection redirection = command->redirections[stream];
  HANDLE source = redirection == GMPRT_TO_FD       ? gmprt_fd_handle(command->fds[stream])
                  : redirection == GMPRT_TO_STDOUT ? self->streams[GMPRT_STDOUT]
                  : redirection == GMPRT_INHERIT   ? gmprt_fd_handle(gmprt_stream_fd(own[stream]))
                                                   : NULL;
  if (source)
    return DuplicateHandle(GetCurrentProcess(), source, GetCurrentProcess(), &self->streams[stream],
                           0, TRUE, DUPLICATE_SAME_ACCESS);
  SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
  HANDLE null = CreateFileW(L"NUL", GENERIC_READ | GENERIC_WRITE, GMPRT_SHARE_ALL, &inherited,
                            OPEN_EXISTING, 0, NULL);
  self->streams[stream] = null == INVALID_HANDLE_VALUE ? NULL : null;
  return self->streams[stream] != NULL;
}

static gmprt_status set_streams(launch *self, const gmprt_command *command) {
  SIZE_T size = 0;
  for (int stream = 0; stream < 3; stream++)
    if (!set_stream(self, command, stream))
      return gmprt_win32_result(false);
  InitializeProcThreadAttributeList(NULL, 1, 0, &size);
  if (!(self->attributes = calloc(1, size)))
    return GMPRT_NOMEM;
  return gmprt_win32_result(
      InitializeProcThreadAttributeList(self->attributes, 1, 0, &size) &&
      UpdateProcThreadAttribute(self->attributes, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                                self->streams, sizeof self->streams, NULL, NULL));
}

/* A game has no console, and a child that is a console program must not open a window for one. */
static DWORD creation_flags(bool leads_group) {
  bool has_console = GetConsoleCP() != 0;
  return CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT | CREATE_SUSPENDED |
         (has_console ? 0 : CREATE_NO_WINDOW) | (leads_group ? CREATE_NEW_PROCESS_GROUP : 0);
}

/* The child runs only once it is in its job, so that all of its own children are too. */
static gmprt_status create(launch *self, gmprt_process *out) {
  STARTUPINFOEXW start = {{.cb = sizeof start,
                           .dwFlags = STARTF_USESTDHANDLES,
                           .hStdInput = self->streams[GMPRT_STDIN],
                           .hStdOutput = self->streams[GMPRT_STDOUT],
                           .hStdError = self->streams[GMPRT_STDERR]},
                          self->attributes};
  PROCESS_INFORMATION made;
  if (!CreateProcessW(self->program, self->line, NULL, NULL, TRUE, creation_flags(out->leads_group),
                      self->environment, self->directory, &start.StartupInfo, &made))
    return gmprt_win32_result(false);
  out->id = (int)made.dwProcessId;
  out->handle = made.hProcess;
  out->job = out->leads_group ? CreateJobObjectW(NULL, NULL) : NULL;
  gmprt_status status = gmprt_win32_result(
      !out->leads_group || (out->job && AssignProcessToJobObject(out->job, made.hProcess)));
  if (status == GMPRT_OK) {
    ResumeThread(made.hThread);
  } else {
    TerminateProcess(made.hProcess, 1);
    gmprt_process_reap(out);
  }
  CloseHandle(made.hThread);
  return status;
}

gmprt_status gmprt_process_start(const gmprt_command *command, gmprt_process *out,
                                 bool *bad_directory) {
  launch self = {0};
  gmprt_status status =
      command->directory.bytes ? set_directory(&self, command->directory.bytes) : GMPRT_OK;
  *bad_directory = status != GMPRT_OK;
  out->leads_group = command->leads_group;
  if (status == GMPRT_OK)
    status = set_command_line(&self, command);
  if (status == GMPRT_OK)
    status = set_environment(&self, &command->environment);
  if (status == GMPRT_OK)
    status = set_streams(&self, command);
  if (status == GMPRT_OK)
    status = create(&self, out);
  clear_launch(&self);
  return status;
}

/* Ending. It is the open handle that reserves the child's number. */

gmprt_status gmprt_process_wait(const gmprt_process *process, gmprt_exit *out) {
  DWORD code;
  if (WaitForSingleObject(process->handle, INFINITE) != WAIT_OBJECT_0 ||
      !GetExitCodeProcess(process->handle, &code))
    return gmprt_win32_result(false);
  DWORD signal = code == ENDED_BY_CTRL_C ? GMPRT_SIGINT : code - GMPRT_SIGNAL_EXIT_CODE(0);
  *out = signal > 0 && signal < GMPRT_SIGNAL_LIMIT ? (gmprt_exit){.signal = (int)signal}
                                                   : (gmprt_exit){.code = code};
  return GMPRT_OK;
}

static bool is_on_our_console(DWORD id) {
  DWORD ids[MOST_ON_CONSOLE], count = GetConsoleProcessList(ids, MOST_ON_CONSOLE);
  for (DWORD i = 0; count <= MOST_ON_CONSOLE && i < count; i++)
    if (ids[i] == id)
      return true;
  return false;
}

/* Ctrl-Break can be sent to a group whose leader is on our console. For any other process the
 * system reports success, and sends it to nobody or to the whole console. */
gmprt_status gmprt_process_signal(const gmprt_process *process, int signal) {
  if (signal == GMPRT_SIGQUIT && process->leads_group && is_on_our_console((DWORD)process->id))
    return gmprt_win32_result(GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, (DWORD)process->id));
  if (signal != GMPRT_SIGKILL && signal != GMPRT_SIGTERM)
    return gmprt_system_status(GMPRT_ECANNOT_SIGNAL);
  if (process->job)
    return gmprt_win32_result(TerminateJobObject(process->job, GMPRT_SIGNAL_EXIT_CODE(signal)));
  /* We have every right to our own child, so a refusal says that it is ending already. */
  return gmprt_win32_result(TerminateProcess(process->handle, GMPRT_SIGNAL_EXIT_CODE(signal)) ||
                            GetLastError() == ERROR_ACCESS_DENIED);
}

void gmprt_process_reap(const gmprt_process *process) {
  CloseHandle(process->handle);
  if (process->job)
    CloseHandle(process->job);
}
