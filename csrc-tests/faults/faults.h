/* faults.h: making gmp's calls fail. The linker sends them through wrappers.c with --wrap, so the
 * product needs no hook, and calls made by Lua or the C library themselves are left alone. */
#ifndef FAULTS_H
#define FAULTS_H

#include <lua.h>
#include <stdbool.h>

typedef enum fault_kind {
  FAULT_C_MEMORY,
  FAULT_LUA_MEMORY, /* In every heap. */
  FAULT_MAPPING,
  FAULT_THREAD,
  FAULT_SYSTEM_CALL
} fault_kind;

/* Lets `first` calls of that kind succeed, on whichever threads, and fails the next `length`. */
void faults_begin(fault_kind kind, long first, long length);

/* Returns whether any call has been failed since faults_begin. */
bool faults_end(void);

/* A state for the main heap, whose allocator can fail. */
lua_State *faults_new_state(void);

/* The number of that state's blocks, and of mappings and timers that have been made and not freed.
 */
long faults_outstanding(void);

/* Exercises the C library, and raises the words for any status that it returns. */
int faults_native_scenario(lua_State *L);

#endif
