/* procfs.c: CPU quotas and thread states, as Linux shows them in /proc and /sys. */
#include "platform/thread.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "platform/lock.h"

/* Reads the start of `directory`/`name` as a string, which is empty if the file cannot be read. */
static char *read_text(const char *directory, const char *name, char *text, size_t size) {
  char path[PATH_MAX];
  ssize_t length = -1;
  gmprt_check(gmprt_holds_no_lock()); /* These files take locks in the kernel, and may sleep. */
  if (snprintf(path, sizeof path, "%s/%s", directory, name) < (int)sizeof path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
      length = read(fd, text, size - 1);
      close(fd);
    }
  }
  text[length > 0 ? length : 0] = '\0';
  return text;
}

/* Version 2 has "QUOTA PERIOD" in one file and version 1 has two files. Without a limit, the quota
 * reads "max" or -1. */
static int quota_in(const char *directory, bool unified) {
  char text[64];
  char *rest;
  const char *name = unified ? "cpu.max" : "cpu.cfs_quota_us";
  long long quota = strtoll(read_text(directory, name, text, sizeof text), &rest, 10);
  if (!unified)
    rest = read_text(directory, "cpu.cfs_period_us", text, sizeof text);
  long long period = strtoll(rest, NULL, 10);
  if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
    return INT_MAX;
  return (int)((quota - 1) / period + 1);
}

/* Lowers `cpus` to the tightest quota of `group` and its ancestors. */
static int limit_by_cgroup(int cpus, const char *controllers, char *group) {
  for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
    char directory[PATH_MAX];
    *end = '\0';
    if (snprintf(directory, PATH_MAX, "/sys/fs/cgroup/%s%s", controllers, group) < PATH_MAX) {
      int quota = quota_in(directory, *controllers == '\0');
      cpus = quota < cpus ? quota : cpus;
    }
  }
  return cpus;
}

int gmprt_limit_by_quota(int cpus) {
  char text[4096];
  char *lines = read_text("/proc/self", "cgroup", text, sizeof text);
  for (char *line; (line = strsep(&lines, "\n"));) { /* "4:cpu,cpuacct:/group", or "0::/group" */
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (line && (*controllers == '\0' || strstr(controllers, "cpu")))
      cpus = limit_by_cgroup(cpus, controllers, line);
  }
  return cpus;
}

bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  char directory[48];
  char text[64];
  (void)snprintf(directory, sizeof directory, "/proc/self/task/%d", probe.id);
  const char *name_end = strrchr(read_text(directory, "stat", text, sizeof text), ')');
  return name_end && strncmp(name_end, ") R", 3) == 0; /* "1234 (name) R ..." */
}
