/* path.c: the operations on paths of platform/file.h, on Windows. A junction counts as a link. */
#include <wchar.h>

#include "platform/file.h"
#include "platform/thread.h"
#include "platform/windows/win32.h"

#include <sddl.h>
#include <winioctl.h>

#define UNIX_EPOCH 116444736000000000 /* In the system's units of 100 ns, since 1601. */
#define TAG_UNIX_SOCKET 0x80000023

enum { LONGEST_PATH = 32767 };

/* Runs `call` with the path in the system's form. */
static gmprt_status with_path(const char *path,
                              gmprt_status (*call)(const wchar_t *path, void *argument),
                              void *argument) {
  wchar_t *wide;
  gmprt_status status = gmprt_widen_path(path, &wide);
  if (status == GMPRT_OK)
    status = call(wide, argument);
  free(wide);
  return status;
}

/* Opens a file or a folder only to ask about it. Nothing has a name that the system forbids. */
static gmprt_status open_to_look(const char *path, bool follows_link, HANDLE *out) {
  wchar_t *wide;
  gmprt_status status = gmprt_widen_path(path, &wide);
  if (status != GMPRT_OK)
    return status;
  DWORD flags = FILE_FLAG_BACKUP_SEMANTICS | (follows_link ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
  *out = CreateFileW(wide, FILE_READ_ATTRIBUTES, GMPRT_SHARE_ALL, NULL, OPEN_EXISTING, flags, NULL);
  status = gmprt_win32_result(*out != INVALID_HANDLE_VALUE);
  free(wide);
  return status == gmprt_win32_status(ERROR_INVALID_NAME) ? GMPRT_ENOENT : status;
}

/* Describing */

static const char *type_name(HANDLE file, DWORD attributes) {
  FILE_ATTRIBUTE_TAG_INFO tag = {0};
  if (attributes & FILE_ATTRIBUTE_REPARSE_POINT)
    GetFileInformationByHandleEx(file, FileAttributeTagInfo, &tag, sizeof tag);
  if (IsReparseTagNameSurrogate(tag.ReparseTag))
    return "link";
  if (tag.ReparseTag == TAG_UNIX_SOCKET)
    return "socket";
  return attributes & FILE_ATTRIBUTE_DIRECTORY ? "directory" : "file";
}

static double seconds(LARGE_INTEGER time) { return (double)(time.QuadPart - UNIX_EPOCH) / 1e7; }

static int64_t join_halves(DWORD high, DWORD low) { return (int64_t)((uint64_t)high << 32 | low); }

static gmprt_status describe(HANDLE file, gmprt_path_info *out) {
  BY_HANDLE_FILE_INFORMATION info;
  FILE_BASIC_INFO times;
  DWORD type = GetFileType(file);
  *out = (gmprt_path_info){
      .type = type == FILE_TYPE_PIPE ? "fifo" : "device", .permissions = 0666, .links = 1};
  if (type != FILE_TYPE_DISK)
    return GMPRT_OK;
  if (!GetFileInformationByHandle(file, &info) ||
      !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times))
    return gmprt_win32_result(false);
  DWORD attributes = info.dwFileAttributes;
  *out = (gmprt_path_info){.type = type_name(file, attributes),
                           .permissions = attributes & FILE_ATTRIBUTE_DIRECTORY  ? 0777
                                          : attributes & FILE_ATTRIBUTE_READONLY ? 0444
                                                                                 : 0666,
                           .size = join_halves(info.nFileSizeHigh, info.nFileSizeLow),
                           .links = info.nNumberOfLinks,
                           .device = info.dwVolumeSerialNumber,
                           .inode = join_halves(info.nFileIndexHigh, info.nFileIndexLow),
                           .accessed = seconds(times.LastAccessTime),
                           .modified = seconds(times.LastWriteTime),
                           .changed = seconds(times.ChangeTime)};
  return GMPRT_OK;
}

/* What leads nowhere, as a socket's file does not, cannot be followed, and is described itself. */
gmprt_status gmprt_path_stat(const char *path, bool follows_link, gmprt_path_info *out) {
  HANDLE file;
  gmprt_status status = open_to_look(path, follows_link, &file);
  if (follows_link && status == gmprt_win32_status(ERROR_CANT_ACCESS_FILE))
    status = open_to_look(path, false, &file);
  if (status != GMPRT_OK)
    return status;
  status = describe(file, out);
  CloseHandle(file);
  return status;
}

/* Listing */

static gmprt_status add_entries(const wchar_t *pattern, void *names) {
  WIN32_FIND_DATAW entry;
  HANDLE search =
      FindFirstFileExW(pattern, FindExInfoBasic, &entry, FindExSearchNameMatch, NULL, 0);
  if (search == INVALID_HANDLE_VALUE) /* The root of an empty drive has no entry at all. */
    return gmprt_win32_result(GetLastError() == ERROR_FILE_NOT_FOUND);
  gmprt_status status = GMPRT_OK;
  do
    if (wcscmp(entry.cFileName, L".") != 0 && wcscmp(entry.cFileName, L"..") != 0)
      status = gmprt_add_narrowed(names, entry.cFileName, wcslen(entry.cFileName));
  while (status == GMPRT_OK && FindNextFileW(search, &entry));
  if (status == GMPRT_OK)
    status = gmprt_win32_result(GetLastError() == ERROR_NO_MORE_FILES);
  FindClose(search);
  return status;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(char *const *)a, *(char *const *)b);
}

static gmprt_status add_sorted(const gmprt_buffer *names, gmprt_buffer *out) {
  size_t count = 0;
  char **list = gmprt_split_strings(names);
  if (!list || !gmprt_buffer_reserve(out, names->end, SIZE_MAX)) {
    free((void *)list);
    return GMPRT_NOMEM;
  }
  while (list[count])
    count++;
  qsort((void *)list, count, sizeof *list, compare_names);
  for (size_t i = 0; i < count; i++)
    gmprt_buffer_append(out, list[i], strlen(list[i]) + 1);
  free((void *)list);
  return GMPRT_OK;
}

gmprt_status gmprt_path_list(const char *path, gmprt_buffer *out) {
  gmprt_path_info info;
  gmprt_status status = gmprt_path_stat(path, true, &info);
  if (status != GMPRT_OK || strcmp(info.type, "directory") != 0)
    return status == GMPRT_OK ? GMPRT_ENOTDIR : status;
  gmprt_buffer pattern = {0}, names = {0};
  const char *all = strchr(":\\/", path[strlen(path) - 1]) ? "*" : "\\*";
  bool has_pattern = gmprt_buffer_append(&pattern, path, strlen(path)) &&
                     gmprt_buffer_append(&pattern, all, strlen(all) + 1);
  status = has_pattern ? with_path(pattern.bytes, add_entries, &names) : GMPRT_NOMEM;
  if (status == GMPRT_OK)
    status = add_sorted(&names, out);
  gmprt_buffer_free(&pattern);
  gmprt_buffer_free(&names);
  return status;
}

/* Links */

/* Takes off the prefix of four characters by which the system marks a path as its own form. */
static gmprt_status add_plain(gmprt_buffer *out, wchar_t *path, size_t length) {
  bool has_prefix = length > 6 && path[0] == L'\\' && path[2] == L'?' && path[3] == L'\\';
  size_t skipped = has_prefix && path[5] == L':' ? 4 : 0;
  if (has_prefix && wcsncmp(path + 4, L"UNC\\", 4) == 0)
    path[skipped = 6] = L'\\';
  else if (has_prefix)
    path[1] = L'\\';
  return gmprt_add_narrowed(out, path + skipped, length - skipped);
}

/* How a symbolic link and a junction begin. Names follow: in the first, after a word of flags. */
typedef struct link_data {
  DWORD tag;
  WORD size, reserved, target_offset, target_size, shown_offset, shown_size;
  wchar_t rest[MAXIMUM_REPARSE_DATA_BUFFER_SIZE / sizeof(wchar_t)];
} link_data;

gmprt_status gmprt_path_readlink(const char *path, gmprt_buffer *out) {
  HANDLE file;
  link_data data = {0};
  DWORD size;
  gmprt_status status = open_to_look(path, false, &file);
  if (status != GMPRT_OK)
    return status;
  DeviceIoControl(file, FSCTL_GET_REPARSE_POINT, NULL, 0, &data, sizeof data, &size, NULL);
  CloseHandle(file);
  if (data.tag != IO_REPARSE_TAG_SYMLINK && data.tag != IO_REPARSE_TAG_MOUNT_POINT)
    return gmprt_system_status(EINVAL);
  wchar_t *names = data.rest + (data.tag == IO_REPARSE_TAG_SYMLINK ? 2 : 0);
  return add_plain(out, names + data.target_offset / sizeof *names,
                   data.target_size / sizeof *names);
}

gmprt_status gmprt_path_resolve(const char *path, gmprt_buffer *out) {
  HANDLE file;
  wchar_t *resolved = malloc((LONGEST_PATH + 1) * sizeof *resolved);
  gmprt_status status = resolved ? open_to_look(path, true, &file) : GMPRT_NOMEM;
  if (status == GMPRT_OK) {
    DWORD length = GetFinalPathNameByHandleW(file, resolved, LONGEST_PATH + 1, 0);
    status = length > 0 && length <= LONGEST_PATH ? add_plain(out, resolved, length)
                                                  : gmprt_win32_result(false);
    CloseHandle(file);
  }
  free(resolved);
  return status;
}

/* A link must say whether it leads to a folder. A relative target starts from the link's folder. */
static bool leads_to_folder(const char *target, const char *path) {
  size_t folder = strlen(path);
  while (folder > 0 && !strchr(":\\/", path[folder - 1]))
    folder--;
  gmprt_buffer joined = {0};
  gmprt_path_info info;
  bool is_absolute = target[0] == '/' || target[0] == '\\' || (target[0] && target[1] == ':');
  bool is_folder = gmprt_buffer_append(&joined, path, is_absolute ? 0 : folder) &&
                   gmprt_buffer_append(&joined, target, strlen(target) + 1) &&
                   gmprt_path_stat(joined.bytes, true, &info) == GMPRT_OK &&
                   strcmp(info.type, "directory") == 0;
  gmprt_buffer_free(&joined);
  return is_folder;
}

typedef struct new_link {
  wchar_t *target;
  DWORD flags;
} new_link;

/* Wine reports success, and makes nothing. */
static gmprt_status make_link(const wchar_t *path, void *argument) {
  const new_link *link = argument;
  DWORD error = CreateSymbolicLinkW(path, link->target, link->flags) ? 0 : GetLastError();
  bool cannot_link = error == ERROR_PRIVILEGE_NOT_HELD || error == ERROR_INVALID_FUNCTION ||
                     (error == 0 && GetFileAttributesW(path) == INVALID_FILE_ATTRIBUTES);
  if (cannot_link)
    return gmprt_system_status(GMPRT_ECANNOT_LINK);
  return error ? gmprt_win32_status(error) : GMPRT_OK;
}

gmprt_status gmprt_path_symlink(const char *target, const char *path) {
  new_link link = {.flags = SYMBOLIC_LINK_FLAG_ALLOW_UNPRIVILEGED_CREATE |
                            (leads_to_folder(target, path) ? SYMBOLIC_LINK_FLAG_DIRECTORY : 0)};
  gmprt_status status = gmprt_widen(target, -1, &link.target);
  if (status != GMPRT_OK)
    return status;
  for (wchar_t *slash = link.target; (slash = wcschr(slash, L'/'));)
    *slash = L'\\'; /* The system follows no other. */
  status = with_path(path, make_link, &link);
  free(link.target);
  return status;
}

/* Changes */

static gmprt_status make_folder(const wchar_t *path, void *security) {
  return gmprt_win32_result(
      CreateDirectoryW(path, &(SECURITY_ATTRIBUTES){sizeof(SECURITY_ATTRIBUTES), security}));
}

/* The root of a drive gives ERROR_ACCESS_DENIED. */
gmprt_status gmprt_path_mkdir(const char *path) {
  gmprt_path_info info;
  gmprt_status status = with_path(path, make_folder, NULL);
  return gmprt_errno(status) == EACCES && gmprt_path_stat(path, false, &info) == GMPRT_OK
             ? GMPRT_EEXIST
             : status;
}

/* Replaces the six characters at `place`, in the path `name`. */
static gmprt_status make_with_new_name(char *name, char *place, void *security) {
  enum { TRIES = 100, LENGTH = 6 };
  static const char letters[] = "abcdefghijklmnopqrstuvwxyz012345"; /* Case would not count. */
  gmprt_status status = GMPRT_EEXIST;
  for (int tries = 0; tries < TRIES && status == GMPRT_EEXIST; tries++) {
    if ((status = gmprt_entropy(place, LENGTH)) != GMPRT_OK)
      return status;
    for (int i = 0; i < LENGTH; i++)
      place[i] = letters[(unsigned char)place[i] % (sizeof letters - 1)];
    status = with_path(name, make_folder, security);
  }
  return status;
}

/* Adds the user's folder for temporary files, with a backslash and no terminator. */
static bool add_temporary_folder(gmprt_buffer *out) {
  wchar_t folder[MAX_PATH + 2];
  DWORD length = GetTempPathW(MAX_PATH + 2, folder);
  if (length == 0 || length > MAX_PATH + 1 || gmprt_add_narrowed(out, folder, length) != GMPRT_OK)
    return false;
  out->end--;
  return true;
}

gmprt_status gmprt_path_mkdtemp(const char *pattern, gmprt_buffer *out) {
  const wchar_t *owner_and_system_alone = L"D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)";
  PSECURITY_DESCRIPTOR security;
  size_t start = out->end;
  if (!strpbrk(pattern, ":\\/") && !add_temporary_folder(out))
    return GMPRT_ENOENT;
  if (!gmprt_buffer_append(out, pattern, strlen(pattern) + 1) ||
      !ConvertStringSecurityDescriptorToSecurityDescriptorW(owner_and_system_alone, SDDL_REVISION_1,
                                                            &security, NULL))
    return GMPRT_NOMEM;
  char *end = out->bytes + out->end;
  gmprt_status status = make_with_new_name(out->bytes + start, end - sizeof "XXXXXX", security);
  LocalFree(security);
  return status;
}

/* As on POSIX, that a file is read-only does not keep it from being removed. */
static gmprt_status remove_path(const wchar_t *path, void *unused) {
  (void)unused;
  DWORD attributes = GetFileAttributesW(path);
  if (attributes == INVALID_FILE_ATTRIBUTES)
    return gmprt_win32_result(false);
  bool is_read_only = attributes & FILE_ATTRIBUTE_READONLY;
  if (is_read_only)
    SetFileAttributesW(path, (attributes & ~FILE_ATTRIBUTE_READONLY) | FILE_ATTRIBUTE_NORMAL);
  gmprt_status status = gmprt_win32_result(
      attributes & FILE_ATTRIBUTE_DIRECTORY ? RemoveDirectoryW(path) : DeleteFileW(path));
  if (is_read_only && status != GMPRT_OK)
    SetFileAttributesW(path, attributes);
  return status;
}

gmprt_status gmprt_path_remove(const char *path) { return with_path(path, remove_path, NULL); }

static gmprt_status move_to(const wchar_t *to, void *from) {
  return gmprt_win32_result(MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING));
}

static gmprt_status move_from(const wchar_t *from, void *to) {
  return with_path(to, move_to, (void *)from);
}

gmprt_status gmprt_path_rename(const char *from, const char *to) {
  return with_path(from, move_from, (void *)to);
}

/* On a folder, the read-only attribute forbids nothing. */
static gmprt_status set_writable(const wchar_t *path, void *argument) {
  bool is_writable = *(bool *)argument;
  DWORD attributes = GetFileAttributesW(path);
  if (attributes == INVALID_FILE_ATTRIBUTES)
    return gmprt_win32_result(false);
  if (attributes & FILE_ATTRIBUTE_DIRECTORY)
    return is_writable ? GMPRT_OK : gmprt_system_status(GMPRT_EUNSAFE_PERMISSIONS);
  DWORD wanted =
      is_writable ? attributes & ~FILE_ATTRIBUTE_READONLY : attributes | FILE_ATTRIBUTE_READONLY;
  return gmprt_win32_result(SetFileAttributesW(path, wanted ? wanted : FILE_ATTRIBUTE_NORMAL));
}

/* There is only the read-only attribute. To accept "600" would claim a secrecy that is not there.
 * The system would set the attribute on a link itself, so a link is resolved first. */
gmprt_status gmprt_path_chmod(const char *path, unsigned permissions) {
  if ((permissions & 0444) != 0444)
    return gmprt_system_status(GMPRT_EUNSAFE_PERMISSIONS);
  gmprt_buffer resolved = {0};
  gmprt_path_info info;
  gmprt_status status = gmprt_path_stat(path, false, &info);
  if (status == GMPRT_OK && strcmp(info.type, "link") == 0)
    status = gmprt_path_resolve(path, &resolved);
  if (status == GMPRT_OK)
    status = with_path(resolved.bytes ? resolved.bytes : path, set_writable,
                       &(bool){permissions & 0200});
  gmprt_buffer_free(&resolved);
  return status;
}
