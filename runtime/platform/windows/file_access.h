/* file_access.h: who may use the copy of a file. */
#ifndef GMPRT_PLATFORM_WINDOWS_FILE_ACCESS_H
#define GMPRT_PLATFORM_WINDOWS_FILE_ACCESS_H

#include "platform/windows/win32.h"

typedef struct gmprt_access {
  ACL *list;                      /* NULL if the source has none, as on FAT or for a pipe. */
  SECURITY_DESCRIPTOR descriptor; /* Has that list, and inherits nothing from a folder. */
} gmprt_access;

/* The source's list, after an entry that gives this user every right. Clear it whatever the result.
 */
gmprt_status gmprt_access_for_copy(HANDLE source, gmprt_access *out);
void gmprt_access_clear(gmprt_access *access);

/* Takes the right to read `file` from those whom `allowed` does not give it. Gives no new right. */
gmprt_status gmprt_access_restrict(HANDLE file, const gmprt_access *allowed);

#endif
