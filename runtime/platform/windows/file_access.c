/* file_access.c: see file_access.h.
 *
 * A list has entries that allow or deny rights to a user or a group, and the first that names a
 * right decides it. Who is in a group cannot be known here, so a doubt counts as a denial.
 */
#include "platform/windows/file_access.h"

#include <aclapi.h>

/* Entries that allow and that deny have the same form. */
static ACCESS_ALLOWED_ACE *entry_at(ACL *list, DWORD index) {
  void *entry;
  return GetAce(list, index, &entry) ? entry : NULL;
}

static bool is_about_reading(const ACCESS_ALLOWED_ACE *entry) {
  return entry->Mask & (FILE_READ_DATA | GENERIC_READ | GENERIC_ALL);
}

/* `*list` lies in `*owner`, which the caller passes to LocalFree. */
static gmprt_status read_list(HANDLE file, ACL **list, void **owner) {
  *list = *owner = NULL;
  DWORD error = GetFileType(file) != FILE_TYPE_DISK
                    ? 0
                    : GetSecurityInfo(file, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL,
                                      list, NULL, owner);
  return error == 0 || error == ERROR_NOT_SUPPORTED ? GMPRT_OK : gmprt_win32_status(error);
}

static void describe(SECURITY_DESCRIPTOR *out, ACL *list) {
  InitializeSecurityDescriptor(out, SECURITY_DESCRIPTOR_REVISION);
  SetSecurityDescriptorDacl(out, TRUE, list, FALSE);
  SetSecurityDescriptorControl(out, SE_DACL_PROTECTED, SE_DACL_PROTECTED);
}

/* Makes the entries the list's own, since an inherited one goes when its folder's does. */
static void stop_inheriting(ACL *list) {
  for (DWORD i = 0; i < list->AceCount; i++)
    entry_at(list, i)->Header.AceFlags &= (BYTE)~INHERITED_ACE;
}

static gmprt_status copy_list(ACL *source, ACL **out) {
  union {
    TOKEN_USER token;
    char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
  } user;
  DWORD size = (DWORD)(source->AclSize + sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE);
  if (!(*out = malloc(size)))
    return GMPRT_NOMEM;
  bool is_copied = GetTokenInformation(GetCurrentThreadEffectiveToken(), TokenUser, &user,
                                       sizeof user, &(DWORD){0}) &&
                   InitializeAcl(*out, size, source->AclRevision) &&
                   AddAccessAllowedAce(*out, ACL_REVISION, FILE_ALL_ACCESS, user.token.User.Sid);
  for (DWORD i = 0; is_copied && i < source->AceCount; i++)
    is_copied = AddAce(*out, source->AclRevision, MAXDWORD, entry_at(source, i),
                       entry_at(source, i)->Header.AceSize);
  return gmprt_win32_result(is_copied);
}

gmprt_status gmprt_access_for_copy(HANDLE source, gmprt_access *out) {
  ACL *list;
  void *owner;
  out->list = NULL;
  gmprt_status status = read_list(source, &list, &owner);
  if (list && (status = copy_list(list, &out->list)) == GMPRT_OK) {
    stop_inheriting(out->list);
    describe(&out->descriptor, out->list);
  }
  LocalFree(owner);
  return status;
}

void gmprt_access_clear(gmprt_access *access) { free(access->list); }

static bool lets_read(ACL *list, PSID who) {
  for (DWORD i = 0; i < list->AceCount; i++) {
    ACCESS_ALLOWED_ACE *entry = entry_at(list, i);
    if (!is_about_reading(entry))
      continue;
    if (entry->Header.AceType != ACCESS_ALLOWED_ACE_TYPE)
      return false;
    if (EqualSid(&entry->SidStart, who) || IsWellKnownSid(&entry->SidStart, WinWorldSid))
      return true;
  }
  return false;
}

/* Returns whether the list has changed. */
static bool drop_readers(ACL *list, ACL *allowed) {
  bool has_changed = false;
  for (DWORD i = 0; i < list->AceCount; i++) {
    ACCESS_ALLOWED_ACE *entry = entry_at(list, i);
    BYTE type = entry->Header.AceType;
    bool allows = type == ACCESS_ALLOWED_ACE_TYPE || type == ACCESS_ALLOWED_CALLBACK_ACE_TYPE;
    if (allows && is_about_reading(entry) && !lets_read(allowed, &entry->SidStart)) {
      entry->Mask &= ~(DWORD)(FILE_READ_DATA | GENERIC_READ | GENERIC_ALL);
      has_changed = true;
    }
  }
  return has_changed;
}

static gmprt_status write_list(HANDLE file, ACL *list) {
  SECURITY_DESCRIPTOR descriptor;
  stop_inheriting(list);
  describe(&descriptor, list);
  HANDLE again = ReOpenFile(file, WRITE_DAC, GMPRT_SHARE_ALL, 0);
  if (again == INVALID_HANDLE_VALUE)
    return gmprt_win32_result(false);
  gmprt_status status =
      gmprt_win32_result(SetKernelObjectSecurity(again, DACL_SECURITY_INFORMATION, &descriptor));
  CloseHandle(again);
  return status;
}

/* A file with no list is on a disk that keeps none. */
gmprt_status gmprt_access_restrict(HANDLE file, const gmprt_access *allowed) {
  ACL *list = NULL;
  void *owner = NULL;
  gmprt_status status = allowed->list ? read_list(file, &list, &owner) : GMPRT_OK;
  if (list && drop_readers(list, allowed->list))
    status = write_list(file, list);
  LocalFree(owner);
  return status;
}
