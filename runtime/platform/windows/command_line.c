/* command_line.c: see command_line.h.
 *
 * A program splits its command line itself. Nearly all follow the C runtime's rules. cmd.exe, which
 * also runs every batch file, has others, and no way to quote some characters.
 *
 * Invariants:
 *   - An argument reaches the program as it is, or the command is refused.
 *   - A bare name is looked for in PATH alone. Windows itself would try the current folder first.
 */
#include "platform/windows/command_line.h"

#include "platform/windows/win32.h"

/* Builds a string. Once memory has run out, nothing more is added. */
typedef struct builder {
  gmprt_buffer *out;
  bool has_failed;
} builder;

static void add_bytes(builder *self, const char *bytes, size_t size) {
  self->has_failed = self->has_failed || !gmprt_buffer_append(self->out, bytes, size);
}

static void add(builder *self, const char *text) { add_bytes(self, text, strlen(text)); }

static gmprt_status finish(builder *self) {
  add_bytes(self, "", 1);
  return self->has_failed ? GMPRT_NOMEM : GMPRT_OK;
}

static bool ends_with(const char *text, const char *ending) {
  size_t length = strlen(text), size = strlen(ending);
  return length >= size && _stricmp(text + length - size, ending) == 0;
}

/* Finding the program */

/* Returns ENOENT unless the folder has a file of that name with one of the extensions. */
static gmprt_status try_folder(const char *folder, size_t length, const char *name,
                               gmprt_buffer *out) {
  static const char *const extensions[] = {"", ".exe", ".com", ".bat", ".cmd"};
  enum { COUNT = sizeof extensions / sizeof *extensions };
  bool has_extension = false;
  for (int i = 1; i < COUNT; i++)
    has_extension |= ends_with(name, extensions[i]);
  for (int i = !has_extension; i < (has_extension ? 1 : COUNT); i++) {
    builder path = {out};
    gmprt_path_info info;
    out->end = 0;
    add_bytes(&path, folder, length);
    add(&path, length > 0 ? "\\" : "");
    add(&path, name);
    add(&path, extensions[i]);
    if (finish(&path) != GMPRT_OK)
      return GMPRT_NOMEM;
    if (gmprt_path_stat(out->bytes, false, &info) == GMPRT_OK &&
        strcmp(info.type, "directory") != 0)
      return GMPRT_OK;
  }
  return GMPRT_ENOENT;
}

static gmprt_status read_variable(const wchar_t *name, gmprt_buffer *out) {
  enum { LONGEST = 32767 };
  wchar_t *value = malloc(LONGEST * sizeof *value);
  DWORD length = value ? GetEnvironmentVariableW(name, value, LONGEST) : 0;
  gmprt_status status =
      value ? gmprt_add_narrowed(out, value, length < LONGEST ? length : 0) : GMPRT_NOMEM;
  free(value);
  return status;
}

/* An entry of PATH may be in quotes, and then may have a semicolon. */
static gmprt_status search_path(const char *name, gmprt_buffer *out) {
  gmprt_buffer folders = {0};
  gmprt_status status = read_variable(L"PATH", &folders) == GMPRT_OK ? GMPRT_ENOENT : GMPRT_NOMEM;
  for (const char *at = folders.bytes; status == GMPRT_ENOENT && at && *at;) {
    bool is_quoted = *at == '"';
    size_t length = strcspn(at += is_quoted, is_quoted ? "\"" : ";");
    if (length > 0)
      status = try_folder(at, length, name, out);
    at += length + (at[length] != '\0');
  }
  gmprt_buffer_free(&folders);
  return status;
}

/* As on POSIX, a relative path starts from the child's folder. */
static gmprt_status find_program(const gmprt_command *command, gmprt_buffer *out) {
  const char *name = command->arguments.bytes, *folder = command->directory.bytes;
  if (!strpbrk(name, ":\\/"))
    return search_path(name, out);
  bool is_relative = folder && name[0] != '/' && name[0] != '\\' && name[1] != ':';
  return try_folder(folder, is_relative ? strlen(folder) : 0, name, out);
}

/* Quoting */

/* Backslashes are special only before a quote, and are then doubled. Some runtimes expand wildcards
 * and take single quotes, but none does so inside double quotes. */
static void add_argument(builder *line, const char *argument, const char *needs_quotes) {
  if (argument[0] && !strpbrk(argument, needs_quotes)) {
    add(line, argument);
    return;
  }
  add(line, "\"");
  for (const char *at = argument; *at;) {
    size_t slashes = strspn(at, "\\");
    add_bytes(line, at, slashes);
    if (at[slashes] == '"' || at[slashes] == '\0')
      add_bytes(line, at, slashes);
    at += slashes;
    add(line, *at == '"' ? "\\" : "");
    add_bytes(line, at, *at != '\0');
    at += *at != '\0';
  }
  add(line, "\"");
}

static gmprt_status add_arguments(builder *line, char *const *arguments) {
  for (size_t i = 0; arguments[i]; i++) {
    add(line, i > 0 ? " " : "");
    add_argument(line, arguments[i], " \t\n\v\r\"'*?[]{}");
  }
  return GMPRT_OK;
}

/* In quotes, cmd.exe leaves every character alone but those that are refused here. Outside them it
 * also splits at a no-break space, which ends in the byte A0. */
static gmprt_status add_arguments_for_cmd(builder *line, char *const *arguments) {
  for (size_t i = 0; arguments[i]; i++) {
    if (strpbrk(arguments[i], "\"%!\r\n"))
      return gmprt_system_status(GMPRT_EUNSAFE_FOR_CMD);
    add(line, i > 0 ? " " : "");
    add_argument(line, arguments[i], " \t\v\f\xA0&|<>^(),;=@'*?[]{}");
  }
  return GMPRT_OK;
}

/* With /d, cmd.exe runs no start-up command from the registry. With /s, it takes off the outer
 * quotes and runs the rest. `{"cmd", "/c", text}` is how a
 * script asks for a shell, so that text is not quoted further. */
static gmprt_status add_cmd_command(builder *line, char **arguments) {
  size_t at = 1;
  while (arguments[at] && _stricmp(arguments[at], "/c") != 0 && _stricmp(arguments[at], "/k") != 0)
    at++;
  char *option = arguments[at], **rest = arguments + at + (option != NULL);
  arguments[at] = NULL;
  gmprt_status status = add_arguments_for_cmd(line, arguments);
  if (status != GMPRT_OK || !option)
    return status;
  add(line, " /d /s ");
  add(line, option);
  add(line, " \"");
  if (rest[0] && !rest[1])
    add(line, rest[0]);
  else
    status = add_arguments_for_cmd(line, rest);
  add(line, "\"");
  return status;
}

/* The batch file becomes an argument of the system's own cmd.exe. */
static gmprt_status add_batch_command(builder *line, char **arguments, gmprt_buffer *program) {
  wchar_t folder[MAX_PATH];
  arguments[0] = program->bytes;
  add(line, "cmd.exe /d /s /c \"");
  gmprt_status status = add_arguments_for_cmd(line, arguments);
  add(line, "\"");
  program->end = 0;
  if (status == GMPRT_OK &&
      (status = gmprt_add_narrowed(program, folder, GetSystemDirectoryW(folder, MAX_PATH))) ==
          GMPRT_OK) {
    program->end--;
    status = gmprt_buffer_append(program, "\\cmd.exe", sizeof "\\cmd.exe") ? GMPRT_OK : GMPRT_NOMEM;
  }
  return status;
}

/* The path is made absolute, which also gives it the backslashes that cmd.exe needs. */
static gmprt_status make_absolute(gmprt_buffer *program) {
  wchar_t *full;
  gmprt_status status = gmprt_widen_short_path(program->bytes, &full);
  program->end = 0;
  if (status == GMPRT_OK)
    status = gmprt_add_narrowed(program, full, wcslen(full));
  free(full);
  return status;
}

gmprt_status gmprt_command_line(const gmprt_command *command, gmprt_buffer *program,
                                gmprt_buffer *line) {
  gmprt_status status = find_program(command, program);
  if (status != GMPRT_OK || (status = make_absolute(program)) != GMPRT_OK)
    return status;
  char **arguments = gmprt_split_strings(&command->arguments);
  builder text = {line};
  if (!arguments)
    return GMPRT_NOMEM;
  if (ends_with(program->bytes, ".bat") || ends_with(program->bytes, ".cmd")) {
    status = add_batch_command(&text, arguments, program);
  } else if (ends_with(program->bytes, "\\cmd.exe")) {
    arguments[0] = "cmd.exe";
    status = add_cmd_command(&text, arguments);
  } else {
    status = add_arguments(&text, arguments);
  }
  free((void *)arguments);
  return status == GMPRT_OK ? finish(&text) : status;
}
