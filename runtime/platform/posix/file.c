/* file.c: opening files, file_calls.h and the operations on paths, on POSIX. */
#include "platform/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "platform/file_calls.h"
#include "platform/posix/native.h"
#include "platform/socket.h"

#define RETRY_PAUSE (5 * GMPRT_MILLISECOND)

static gmprt_status status_of(int64_t result) {
  return result == -1 ? gmprt_last_error() : GMPRT_OK;
}

/* Opening and closing */

static gmprt_file *new_file(int fd, int flags, bool is_standard, struct stat *info) {
  gmprt_file *file = malloc(sizeof *file);
  if (!file)
    return NULL;
  if (fstat(fd, info) != 0) /* The first call on it will say why. */
    *info = (struct stat){0};
  *file = (gmprt_file){
      .references = 1,
      .fd = fd,
      .flags = flags,
      .is_standard = is_standard,
      .is_stream = S_ISFIFO(info->st_mode) || S_ISCHR(info->st_mode) || S_ISSOCK(info->st_mode),
      .size_at_open = (size_t)info->st_size,
      .largest_write = is_standard ? PIPE_BUF : GMPRT_FILE_BUFFER,
  };
  return file;
}

gmprt_file *gmprt_file_standard(int stream) {
  struct stat info;
  return new_file(stream, stream == GMPRT_STDIN ? GMPRT_FILE_READ : GMPRT_FILE_WRITE, true, &info);
}

static int open_flags(int flags) {
  int writing = flags & GMPRT_FILE_READ ? O_RDWR : O_WRONLY;
  return (flags & GMPRT_FILE_WRITE ? writing : O_RDONLY) |
         (flags & GMPRT_FILE_CREATE ? O_CREAT : 0) | (flags & GMPRT_FILE_EXCLUSIVE ? O_EXCL : 0) |
         (flags & GMPRT_FILE_TRUNCATE ? O_TRUNC : 0) | (flags & GMPRT_FILE_APPEND ? O_APPEND : 0);
}

/* Nothing announces a FIFO's first reader, or the end of a lease, so the caller must try again. */
static gmprt_status open_failure(const char *path, int error) {
  struct stat info;
  if (error != EAGAIN && error != EINTR &&
      !(error == ENXIO && stat(path, &info) == 0 && S_ISFIFO(info.st_mode)))
    return gmprt_system_status(error);
  nanosleep(&(struct timespec){.tv_nsec = RETRY_PAUSE}, NULL);
  return GMPRT_AGAIN;
}

/* Only a stream stays in non-blocking mode. */
static gmprt_status open_path(const char *path, int flags, mode_t mode, struct stat *info,
                              gmprt_file **out) {
  int fd = open(path, open_flags(flags) | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, mode);
  if (fd < 0)
    return open_failure(path, errno);
  *out = new_file(fd, flags, false, info);
  if (!*out)
    close(fd);
  else if (!(*out)->is_stream)
    fcntl(fd, F_SETFL, open_flags(flags) & O_APPEND);
  return *out ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_status gmprt_file_open(const char *path, int flags, gmprt_file **out) {
  struct stat info;
  return open_path(path, flags, 0666, &info, out);
}

/* The most that a copy of `source` may permit, if it belongs to `group`. With another group, users
 * change class, so both classes get only what both had. */
static mode_t copy_permissions(const struct stat *source, gid_t group) {
  mode_t mode = (source->st_mode & 0777) | S_IRUSR | S_IWUSR;
  mode_t common = mode >> 3 & mode & S_IRWXO;
  return group == source->st_gid ? mode : (mode & S_IRWXU) | common << 3 | common;
}

/* macOS has no dirname that threads can share. */
static gid_t group_of_new_file(const char *path) {
  char parent[PATH_MAX];
  struct stat folder;
  const char *slash = strrchr(path, '/');
  (void)snprintf(parent, sizeof parent, "%.*s.", slash ? (int)(slash - path) + 1 : 0, path);
  if (stat(parent, &folder) != 0)
    return getegid();
  return GMPRT_FOLDER_GIVES_GROUP || folder.st_mode & S_ISGID ? folder.st_gid : getegid();
}

/* A file that existed is emptied only once it has lost the readers that the source lacks. */
static gmprt_status restrict_and_empty(int fd, const struct stat *target,
                                       const struct stat *source) {
  if (!S_ISREG(target->st_mode)) /* Its fstat failed. */
    return GMPRT_EIO;
  mode_t excess = target->st_mode & ~copy_permissions(source, target->st_gid) & 0044;
  if (excess && fchmod(fd, target->st_mode & 07777 & ~excess) != 0)
    return gmprt_last_error();
  return status_of(ftruncate(fd, 0));
}

/* Permissions are checked only by `open`, so a new file must have its own from the start. */
gmprt_status gmprt_file_open_copy(const char *path, gmprt_fd source, gmprt_file **out) {
  struct stat original, target = {0};
  if (fstat(source, &original) != 0)
    return gmprt_last_error();
  gmprt_status status =
      open_path(path, GMPRT_FILE_WRITE | GMPRT_FILE_CREATE,
                copy_permissions(&original, group_of_new_file(path)), &target, out);
  if (status == GMPRT_OK && !(*out)->is_stream && !S_ISBLK(target.st_mode))
    status = restrict_and_empty((*out)->fd, &target, &original);
  if (status != GMPRT_OK)
    gmprt_file_release(out);
  return status;
}

/* One call each */

gmprt_status gmprt_native_close(gmprt_fd fd) { return status_of(close(fd)); }
FILE *gmprt_native_open_output(gmprt_fd fd) { return fdopen(fd, "w"); }
gmprt_status gmprt_native_close_output(gmprt_file *file) { return status_of(fclose(file->output)); }
gmprt_status gmprt_native_sync_file(gmprt_fd fd) { return status_of(gmprt_native_sync(fd)); }

gmprt_status gmprt_native_read(gmprt_fd fd, char *bytes, size_t size, size_t *count) {
  return gmprt_pipe_read(fd, bytes, size, count);
}

gmprt_status gmprt_native_write(const gmprt_file *file, const char *bytes, size_t size,
                                size_t *count) {
  if (!file->is_standard)
    return gmprt_pipe_write(file->fd, &(gmprt_piece){bytes, size}, 1, count);
  ssize_t written = write(file->fd, bytes, size);
  *count = written > 0 ? (size_t)written : 0;
  return written >= 0 || errno == EINTR ? GMPRT_OK : gmprt_attempt_status(errno);
}

gmprt_status gmprt_native_seek(gmprt_fd fd, int origin, int64_t *offset) {
  *offset = lseek(fd, *offset, origin);
  return status_of(*offset);
}

/* Paths */

static const char *type_name(mode_t mode) {
  static const mode_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK};
  static const char *const names[] = {"file", "directory", "link", "fifo", "socket"};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++)
    if ((mode & S_IFMT) == types[i])
      return names[i];
  return "device";
}

static double seconds(struct timespec time) {
  return (double)time.tv_sec + (double)time.tv_nsec / GMPRT_SECOND;
}

gmprt_status gmprt_path_stat(const char *path, bool follows_link, gmprt_path_info *out) {
  struct stat info;
  if ((follows_link ? stat(path, &info) : lstat(path, &info)) != 0)
    return gmprt_last_error();
  *out = (gmprt_path_info){.type = type_name(info.st_mode),
                           .permissions = info.st_mode & 07777,
                           .size = info.st_size,
                           .uid = info.st_uid,
                           .gid = info.st_gid,
                           .links = (int64_t)info.st_nlink,
                           .device = (int64_t)info.st_dev,
                           .inode = (int64_t)info.st_ino,
                           .accessed = seconds(GMPRT_STAT_TIME(info, a)),
                           .modified = seconds(GMPRT_STAT_TIME(info, m)),
                           .changed = seconds(GMPRT_STAT_TIME(info, c))};
  return GMPRT_OK;
}

static gmprt_status add_string(gmprt_buffer *out, const char *string) {
  return gmprt_buffer_append(out, string, strlen(string) + 1) ? GMPRT_OK : GMPRT_NOMEM;
}

static int is_real_entry(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
  return strcmp((*a)->d_name, (*b)->d_name);
}

gmprt_status gmprt_path_list(const char *path, gmprt_buffer *out) {
  struct dirent **entries = NULL;
  int count = scandir(path, &entries, is_real_entry, compare_entries);
  gmprt_status status = status_of(count);
  for (int i = 0; i < count; i++) {
    if (status == GMPRT_OK)
      status = add_string(out, entries[i]->d_name);
    free(entries[i]);
  }
  free((void *)entries);
  return status;
}

gmprt_status gmprt_path_readlink(const char *path, gmprt_buffer *out) {
  char target[PATH_MAX + 1] = {0};
  return readlink(path, target, PATH_MAX) < 0 ? gmprt_last_error() : add_string(out, target);
}

gmprt_status gmprt_path_resolve(const char *path, gmprt_buffer *out) {
  char resolved[PATH_MAX];
  return realpath(path, resolved) ? add_string(out, resolved) : gmprt_last_error();
}

gmprt_status gmprt_path_mkdtemp(const char *pattern, gmprt_buffer *out) {
  if (add_string(out, pattern) != GMPRT_OK)
    return GMPRT_NOMEM;
  return mkdtemp(out->bytes + out->end - strlen(pattern) - 1) ? GMPRT_OK : gmprt_last_error();
}

gmprt_status gmprt_path_mkdir(const char *path) { return status_of(mkdir(path, 0777)); }
gmprt_status gmprt_path_remove(const char *path) { return status_of(remove(path)); }

gmprt_status gmprt_path_rename(const char *from, const char *to) {
  return status_of(rename(from, to));
}

gmprt_status gmprt_path_symlink(const char *target, const char *path) {
  return status_of(symlink(target, path));
}

gmprt_status gmprt_path_chmod(const char *path, unsigned permissions) {
  return status_of(chmod(path, (mode_t)permissions));
}

/* Streams of stdio */

gmprt_status gmprt_stream_create(const char *path, FILE **out) {
  *out = fopen(path, "we");
  return *out ? GMPRT_OK : gmprt_last_error();
}

gmprt_fd gmprt_stream_fd(FILE *stream) { return fileno(stream); }
